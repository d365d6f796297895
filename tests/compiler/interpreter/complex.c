/* Complex numbers, by the C library's own functions in double precision. */
#include <complex.h>

#include "tests/compiler/interpreter/scalar.h"

static uint32_t part_bits(graft_dtype dtype) { return 4 * graft_dtype_size_bytes(dtype); }

scalar scalar_part(graft_dtype dtype, scalar value, int32_t part) {
  return scalar_of_bits(graft_dtype_real(dtype), part ? value >> part_bits(dtype) : value);
}

scalar scalar_of_parts(graft_dtype dtype, scalar real, scalar imag) {
  return real | imag << part_bits(dtype);
}

static double complex to_complex(graft_dtype dtype, scalar value) {
  union {
    double parts[2];
    double complex whole;
  } number;
  for (int32_t part = 0; part < 2; part++)
    number.parts[part] = scalar_to_real(graft_dtype_real(dtype), scalar_part(dtype, value, part));
  return number.whole;
}

static scalar of_complex(graft_dtype dtype, double complex value) {
  const graft_dtype real = graft_dtype_real(dtype);
  return scalar_of_parts(dtype, scalar_of_real(real, creal(value)),
                         scalar_of_real(real, cimag(value)));
}

scalar scalar_convert_complex(graft_dtype from, graft_dtype to, scalar value) {
  return of_complex(to, to_complex(from, value));
}

static double complex apply(graft_primitive primitive, double complex a, double complex b) {
#define UNARY(name) \
  case GRAFT_PRIMITIVE_##name: return c##name(a);
  switch (primitive) {
    /* clang-format off */
    UNARY(sqrt) UNARY(exp) UNARY(log) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos)
    UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
        /* clang-format on */
        case GRAFT_PRIMITIVE_add : return a +
                                   b;
    case GRAFT_PRIMITIVE_sub: return a - b;
    case GRAFT_PRIMITIVE_mul: return a * b;
    case GRAFT_PRIMITIVE_div: return a / b;
    case GRAFT_PRIMITIVE_neg: return -a;
    case GRAFT_PRIMITIVE_pow: return cpow(a, b);
    case GRAFT_PRIMITIVE_exp2: return cpow(2, a);
    case GRAFT_PRIMITIVE_expm1: return cexp(a) - 1;
    case GRAFT_PRIMITIVE_log2: return clog(a) / clog(2);
    case GRAFT_PRIMITIVE_log10: return clog(a) / clog(10);
    case GRAFT_PRIMITIVE_log1p: return clog(1 + a);
    default: scalar_refuse(primitive);
  }
}

scalar scalar_apply_complex(graft_primitive primitive, graft_dtype dtype, scalar a, scalar b) {
  const double complex x = to_complex(dtype, a), y = to_complex(dtype, b);
  switch (primitive) {
    case GRAFT_PRIMITIVE_real: return scalar_part(dtype, a, 0);
    case GRAFT_PRIMITIVE_imag: return scalar_part(dtype, a, 1);
    case GRAFT_PRIMITIVE_eq: return x == y;
    case GRAFT_PRIMITIVE_ne: return x != y;
    case GRAFT_PRIMITIVE_abs: return scalar_of_real(graft_dtype_real(dtype), cabs(x));
    default: return of_complex(dtype, apply(primitive, x, y));
  }
}
