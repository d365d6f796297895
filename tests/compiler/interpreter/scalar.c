#include "tests/compiler/interpreter/scalar.h"

#include <math.h>
#include <string.h>

#include "runtime/base/testing.h"

static bool is_signed(graft_dtype dtype) {
  return graft_dtype_family(dtype) == GRAFT_FAMILY_SIGNED;
}

scalar scalar_of_bits(graft_dtype dtype, uint64_t bits) {
  const uint32_t unused = 64 - 8 * graft_dtype_size_bytes(dtype);
  if (dtype == GRAFT_DTYPE_BOOL) return bits << unused != 0;
  if (is_signed(dtype)) return (scalar)((int64_t)(bits << unused) >> unused);
  return bits << unused >> unused;
}

/* These two take the machine to be little-endian. */
scalar scalar_load(graft_dtype dtype, const void *memory, int64_t index) {
  const uint32_t size_bytes = graft_dtype_size_bytes(dtype);
  uint64_t bits = 0;
  memcpy(&bits, (const char *)memory + index * size_bytes, size_bytes);
  return scalar_of_bits(dtype, bits);
}

void scalar_store(graft_dtype dtype, void *memory, int64_t index, scalar value) {
  const uint32_t size_bytes = graft_dtype_size_bytes(dtype);
  memcpy((char *)memory + index * size_bytes, &value, size_bytes);
}

/* ------------------------------------------------------------------------ Conversions */

/* A 16-bit float has a sign, then an exponent, and then this many bits of fraction. */
static int fraction_bits(graft_dtype dtype) { return dtype == GRAFT_DTYPE_FLOAT16 ? 10 : 7; }
static int exponent_bias(graft_dtype dtype) { return dtype == GRAFT_DTYPE_FLOAT16 ? 15 : 127; }

static double half_to_real(graft_dtype dtype, scalar value) {
  const int width = fraction_bits(dtype), bias = exponent_bias(dtype);
  const int exponent = (int)(value & 0x7fff) >> width;
  const int fraction = (int)value & ((1 << width) - 1);
  double size = ldexp(fraction + (1 << width), exponent - bias - width);
  if (exponent == 0) size = ldexp(fraction, 1 - bias - width);
  if (exponent == 2 * bias + 1) size = fraction ? NAN : INFINITY;
  return value & 0x8000 ? -size : size;
}

static scalar half_of_real(graft_dtype dtype, double real) {
  const int width = fraction_bits(dtype), bias = exponent_bias(dtype);
  const scalar infinity = (scalar)(2 * bias + 1) << width;
  const scalar sign = signbit(real) ? 0x8000 : 0;
  if (isnan(real)) return infinity | 1U << (width - 1);
  const double size = fabs(real);
  if (size >= ldexp(1, bias + 1)) return sign | infinity;

  /* The significand's leading 1 adds one to the exponent, and so does rounding up to 2. */
  const int exponent = size < ldexp(1, 1 - bias) ? 1 - bias : ilogb(size);
  const scalar significand = (scalar)rint(ldexp(size, width - exponent));
  return sign | (((scalar)(exponent + bias - 1) << width) + significand);
}

static scalar of_float32(float real) {
  uint32_t bits;
  memcpy(&bits, &real, sizeof bits);
  return bits;
}

static scalar truncate_real(graft_dtype dtype, double real) {
  if (dtype == GRAFT_DTYPE_UINT64 && real >= 0 && real < 0x1p64) return (uint64_t)real;
  const double limit = is_signed(dtype) && dtype != GRAFT_DTYPE_INT64 ? 0x1p31 : 0x1p63;
  return scalar_of_bits(dtype, (uint64_t)(int64_t)(fabs(real) < limit ? real : -limit));
}

double scalar_to_real(graft_dtype dtype, scalar value) {
  if (dtype == GRAFT_DTYPE_FLOAT32) {
    float real;
    memcpy(&real, &value, sizeof real);
    return real;
  }
  if (dtype == GRAFT_DTYPE_FLOAT64) {
    double real;
    memcpy(&real, &value, sizeof real);
    return real;
  }
  if (graft_dtype_is_floating(dtype)) return half_to_real(dtype, value);
  return is_signed(dtype) ? (double)(int64_t)value : (double)value;
}

scalar scalar_of_real(graft_dtype dtype, double real) {
  if (dtype == GRAFT_DTYPE_FLOAT32) return of_float32((float)real);
  if (dtype == GRAFT_DTYPE_FLOAT64) {
    scalar value;
    memcpy(&value, &real, sizeof value);
    return value;
  }
  if (graft_dtype_is_floating(dtype)) return half_of_real(dtype, real);
  return dtype == GRAFT_DTYPE_BOOL ? real != 0 : truncate_real(dtype, real);
}

scalar scalar_convert(graft_dtype from, graft_dtype to, scalar value) {
  if (graft_dtype_is_complex(from)) return scalar_convert_complex(from, to, value);
  if (graft_dtype_is_floating(from)) return scalar_of_real(to, scalar_to_real(from, value));
  if (to == GRAFT_DTYPE_BOOL) return value != 0;
  if (!graft_dtype_is_floating(to)) return scalar_of_bits(to, value);
  /* The way through a double would round twice. */
  if (to == GRAFT_DTYPE_FLOAT32)
    return of_float32(is_signed(from) ? (float)(int64_t)value : (float)value);
  return scalar_of_real(to, scalar_to_real(from, value));
}

/* ------------------------------------------------------------------------ Arithmetic */

void scalar_refuse(graft_primitive primitive) {
  fprintf(stderr, "the interpreter has no meaning for %s\n", graft_primitive_name(primitive));
  abort();
}

/* A double has over twice the digits of a float32, so rounding its sum, product, quotient or square
 * root to float32 gives what float32 arithmetic does. */
static double apply_to_reals(graft_primitive primitive, double a, double b) {
#define UNARY(name) \
  if (primitive == GRAFT_PRIMITIVE_##name) return name(a);
#define BINARY(name) \
  if (primitive == GRAFT_PRIMITIVE_##name) return name(a, b);
  if (primitive >= GRAFT_PRIMITIVE_sqrt) {
    GRAFT_MATHS(UNARY, BINARY)
  }
  switch (primitive) {
    case GRAFT_PRIMITIVE_add: return a + b;
    case GRAFT_PRIMITIVE_sub: return a - b;
    case GRAFT_PRIMITIVE_mul: return a * b;
    case GRAFT_PRIMITIVE_div: return a / b;
    case GRAFT_PRIMITIVE_rem: return fmod(a, b);
    case GRAFT_PRIMITIVE_max: return isnan(a) || isnan(b) ? NAN : a > b ? a : b;
    case GRAFT_PRIMITIVE_min: return isnan(a) || isnan(b) ? NAN : a < b ? a : b;
    case GRAFT_PRIMITIVE_neg: return -a;
    case GRAFT_PRIMITIVE_abs: return fabs(a);
    case GRAFT_PRIMITIVE_floor: return floor(a);
    case GRAFT_PRIMITIVE_ceil: return ceil(a);
    case GRAFT_PRIMITIVE_trunc: return trunc(a);
    case GRAFT_PRIMITIVE_rint: return rint(a);
    case GRAFT_PRIMITIVE_mul_padded: return a == 0 && !signbit(a) ? 0 : a * b;
    default: scalar_refuse(primitive);
  }
}

static bool is_less(graft_dtype dtype, scalar a, scalar b) {
  if (graft_dtype_is_floating(dtype)) return scalar_to_real(dtype, a) < scalar_to_real(dtype, b);
  return is_signed(dtype) ? (int64_t)a < (int64_t)b : a < b;
}

static bool is_equal(graft_dtype dtype, scalar a, scalar b) {
  if (graft_dtype_is_floating(dtype)) return scalar_to_real(dtype, a) == scalar_to_real(dtype, b);
  return a == b;
}

/* Modulo 2^64. Quotients are truncated, and remainders have the dividend's sign. */
static uint64_t apply_to_integers(graft_primitive primitive, graft_dtype dtype, scalar a,
                                  scalar b) {
  const bool is_a_negative = is_less(dtype, a, 0), is_b_negative = is_less(dtype, b, 0);
  const uint64_t size_a = is_a_negative ? -a : a, size_b = is_b_negative ? -b : b;
  const uint64_t quotient = b ? size_a / size_b : 0, remainder = b ? size_a % size_b : 0;
  switch (primitive) {
    case GRAFT_PRIMITIVE_add: return a + b;
    case GRAFT_PRIMITIVE_sub: return a - b;
    case GRAFT_PRIMITIVE_mul: return a * b;
    case GRAFT_PRIMITIVE_div: return is_a_negative != is_b_negative ? -quotient : quotient;
    case GRAFT_PRIMITIVE_rem: return is_a_negative ? -remainder : remainder;
    case GRAFT_PRIMITIVE_max: return is_less(dtype, a, b) ? b : a;
    case GRAFT_PRIMITIVE_min: return is_less(dtype, a, b) ? a : b;
    case GRAFT_PRIMITIVE_neg: return -a;
    case GRAFT_PRIMITIVE_abs: return size_a;
    case GRAFT_PRIMITIVE_bit_not: return dtype == GRAFT_DTYPE_BOOL ? !a : ~a;
    case GRAFT_PRIMITIVE_bit_and: return a & b;
    case GRAFT_PRIMITIVE_bit_or: return a | b;
    case GRAFT_PRIMITIVE_bit_xor: return a ^ b;
    case GRAFT_PRIMITIVE_shift_left: return b < 64 ? a << b : 0;
    case GRAFT_PRIMITIVE_shift_right:
      if (is_a_negative) return ~(b < 64 ? ~a >> b : 0);
      return b < 64 ? a >> b : 0;
    case GRAFT_PRIMITIVE_floor:
    case GRAFT_PRIMITIVE_ceil:
    case GRAFT_PRIMITIVE_trunc:
    case GRAFT_PRIMITIVE_rint: return a;
    default: scalar_refuse(primitive);
  }
}

scalar scalar_apply(graft_primitive primitive, graft_dtype dtype, scalar a, scalar b) {
  if (graft_dtype_is_complex(dtype)) return scalar_apply_complex(primitive, dtype, a, b);
  switch (primitive) {
    case GRAFT_PRIMITIVE_eq: return is_equal(dtype, a, b);
    case GRAFT_PRIMITIVE_ne: return !is_equal(dtype, a, b);
    case GRAFT_PRIMITIVE_lt: return is_less(dtype, a, b);
    case GRAFT_PRIMITIVE_le: return is_less(dtype, a, b) || is_equal(dtype, a, b);
    default: break;
  }
  if (!graft_dtype_is_floating(dtype))
    return scalar_of_bits(dtype, apply_to_integers(primitive, dtype, a, b));
  const double x = scalar_to_real(dtype, a), y = scalar_to_real(dtype, b);
  if (primitive == GRAFT_PRIMITIVE_nextafter && dtype == GRAFT_DTYPE_FLOAT32)
    return of_float32(nextafterf((float)x, (float)y));
  return scalar_of_real(dtype, apply_to_reals(primitive, x, y));
}

/* Two words of Philox 4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). */
scalar scalar_random(uint64_t seed, uint64_t offset, uint64_t counter) {
  const uint64_t upper = counter & UINT64_C(1) << 62;
  uint32_t key[2], state[4];
  memcpy(key, &seed, sizeof key);
  memcpy(state, (const uint64_t[]){counter ^ upper, offset}, sizeof state);
  for (int round = 0; round < 10; round++) {
    const uint64_t first = state[0] * UINT64_C(0xD2511F53), third = state[2] * UINT64_C(0xCD9E8D57);
    state[0] = (uint32_t)(third >> 32) ^ state[1] ^ key[0];
    state[1] = (uint32_t)third;
    state[2] = (uint32_t)(first >> 32) ^ state[3] ^ key[1];
    state[3] = (uint32_t)first;
    key[0] += 0x9E3779B9;
    key[1] += 0xBB67AE85;
  }
  return upper ? (scalar)state[3] << 32 | state[2] : (scalar)state[1] << 32 | state[0];
}
