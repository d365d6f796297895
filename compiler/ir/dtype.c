#include "compiler/ir/dtype.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "runtime/base/heap.h"

static const struct {
  graft_family family;
  double largest; /* Of a floating dtype's finite values. */
} facts[] = {
    [GRAFT_DTYPE_UNKNOWN] = {GRAFT_FAMILY_NONE, 0},
    [GRAFT_DTYPE_BOOL] = {GRAFT_FAMILY_BOOL, 0},
    [GRAFT_DTYPE_UINT8] = {GRAFT_FAMILY_UNSIGNED, 0},
    [GRAFT_DTYPE_UINT16] = {GRAFT_FAMILY_UNSIGNED, 0},
    [GRAFT_DTYPE_UINT32] = {GRAFT_FAMILY_UNSIGNED, 0},
    [GRAFT_DTYPE_UINT64] = {GRAFT_FAMILY_UNSIGNED, 0},
    [GRAFT_DTYPE_INT8] = {GRAFT_FAMILY_SIGNED, 0},
    [GRAFT_DTYPE_INT16] = {GRAFT_FAMILY_SIGNED, 0},
    [GRAFT_DTYPE_INT32] = {GRAFT_FAMILY_SIGNED, 0},
    [GRAFT_DTYPE_INT64] = {GRAFT_FAMILY_SIGNED, 0},
    [GRAFT_DTYPE_FLOAT16] = {GRAFT_FAMILY_HALF, 65504},
    [GRAFT_DTYPE_BFLOAT16] = {GRAFT_FAMILY_HALF, 0x1.FEp127},
    [GRAFT_DTYPE_FLOAT32] = {GRAFT_FAMILY_REAL, FLT_MAX},
    [GRAFT_DTYPE_FLOAT64] = {GRAFT_FAMILY_REAL, DBL_MAX},
    [GRAFT_DTYPE_COMPLEX32] = {GRAFT_FAMILY_COMPLEX, 65504},
    [GRAFT_DTYPE_COMPLEX64] = {GRAFT_FAMILY_COMPLEX, FLT_MAX},
    [GRAFT_DTYPE_COMPLEX128] = {GRAFT_FAMILY_COMPLEX, DBL_MAX},
    [GRAFT_DTYPE_FLOAT8_E4M3FN] = {GRAFT_FAMILY_OPAQUE, 448},
    [GRAFT_DTYPE_FLOAT8_E4M3FNUZ] = {GRAFT_FAMILY_OPAQUE, 240},
    [GRAFT_DTYPE_FLOAT8_E5M2] = {GRAFT_FAMILY_OPAQUE, 57344},
    [GRAFT_DTYPE_FLOAT8_E5M2FNUZ] = {GRAFT_FAMILY_OPAQUE, 57344},
    /* It has no zero. As in PyTorch, a byte of zero stands in, which is its least value. */
    [GRAFT_DTYPE_FLOAT8_E8M0FNU] = {GRAFT_FAMILY_OPAQUE, 0x1p127},
};

static size_t row_of(graft_dtype dtype) {
  return dtype > 0 && (size_t)dtype < GRAFT_COUNT_OF(facts) ? (size_t)dtype : 0;
}

graft_family graft_dtype_family(graft_dtype dtype) { return facts[row_of(dtype)].family; }

double graft_dtype_largest(graft_dtype dtype) { return facts[row_of(dtype)].largest; }

graft_dtype graft_dtype_real(graft_dtype dtype) {
  switch (dtype) {
    case GRAFT_DTYPE_COMPLEX32: return GRAFT_DTYPE_FLOAT16;
    case GRAFT_DTYPE_COMPLEX64: return GRAFT_DTYPE_FLOAT32;
    case GRAFT_DTYPE_COMPLEX128: return GRAFT_DTYPE_FLOAT64;
    default: return dtype;
  }
}

graft_dtype graft_dtype_complex(graft_dtype dtype) {
  switch (graft_dtype_real(dtype)) {
    case GRAFT_DTYPE_FLOAT16: return GRAFT_DTYPE_COMPLEX32;
    case GRAFT_DTYPE_FLOAT64: return GRAFT_DTYPE_COMPLEX128;
    default: return GRAFT_DTYPE_COMPLEX64;
  }
}

double graft_number_part(const graft_value *number, int32_t part) {
  if (number->kind == GRAFT_KIND_COMPLEX) return number->parts[part];
  if (part) return 0;
  if (number->kind == GRAFT_KIND_BOOL) return number->boolean;
  return number->kind == GRAFT_KIND_INT ? (double)number->integer : number->real;
}

uint64_t graft_real_bits(graft_dtype dtype, double number) {
  const float narrow = (float)number;
  uint32_t narrow_bits;
  uint64_t wide_bits;
  memcpy(&narrow_bits, &narrow, sizeof narrow_bits);
  memcpy(&wide_bits, &number, sizeof wide_bits);
  return dtype == GRAFT_DTYPE_FLOAT64 ? wide_bits : narrow_bits;
}

graft_dtype graft_dtype_promote(graft_dtype a, graft_dtype b) {
  if (a == b) return a;
  if (graft_dtype_is_complex(a) || graft_dtype_is_complex(b)) {
    const graft_dtype real = graft_dtype_promote(graft_dtype_real(a), graft_dtype_real(b));
    return real ? graft_dtype_complex(real) : GRAFT_DTYPE_UNKNOWN;
  }
  graft_dtype low = a < b ? a : b, high = a < b ? b : a;
  if (low == GRAFT_DTYPE_UNKNOWN || high > GRAFT_DTYPE_FLOAT64) return GRAFT_DTYPE_UNKNOWN;
  if (low == GRAFT_DTYPE_FLOAT16 && high == GRAFT_DTYPE_BFLOAT16) return GRAFT_DTYPE_FLOAT32;
  if (graft_dtype_is_floating(high)) return high;
  for (graft_dtype wide = GRAFT_DTYPE_UINT16; wide <= GRAFT_DTYPE_UINT64; wide++)
    if (a == wide || b == wide) return GRAFT_DTYPE_UNKNOWN;
  return low == GRAFT_DTYPE_UINT8 && high == GRAFT_DTYPE_INT8 ? GRAFT_DTYPE_INT16 : high;
}

graft_dtype graft_dtype_promote_weak(graft_dtype strong, graft_dtype weak) {
  if (graft_dtype_family(weak) == GRAFT_FAMILY_OPAQUE || !graft_dtype_family(weak))
    return strong == weak ? weak : GRAFT_DTYPE_UNKNOWN;
  if (graft_dtype_family(strong) >= GRAFT_FAMILY_COMPLEX) return strong;
  if (graft_dtype_is_complex(weak))
    return graft_dtype_is_floating(strong) ? graft_dtype_complex(strong) : weak;
  if (graft_dtype_is_floating(strong)) return strong;
  return strong == GRAFT_DTYPE_BOOL || graft_dtype_is_floating(weak) ? weak : strong;
}

graft_value graft_dtype_highest(graft_dtype dtype) {
  if (graft_dtype_is_floating(dtype))
    return (graft_value){.kind = GRAFT_KIND_FLOAT, .real = INFINITY};
  uint32_t bits = dtype == GRAFT_DTYPE_BOOL ? 1 : 8 * graft_dtype_size_bytes(dtype);
  bits -= graft_dtype_family(dtype) == GRAFT_FAMILY_SIGNED;
  return (graft_value){.kind = GRAFT_KIND_INT, .integer = (int64_t)(UINT64_MAX >> (64 - bits))};
}

graft_value graft_dtype_lowest(graft_dtype dtype) {
  if (graft_dtype_is_floating(dtype))
    return (graft_value){.kind = GRAFT_KIND_FLOAT, .real = -INFINITY};
  bool is_signed = graft_dtype_family(dtype) == GRAFT_FAMILY_SIGNED;
  return (graft_value){.kind = GRAFT_KIND_INT,
                       .integer = is_signed ? ~graft_dtype_highest(dtype).integer : 0};
}

bool graft_dtype_holds(graft_dtype dtype, const graft_value *number) {
  if (graft_dtype_is_complex(dtype)) {
    for (int32_t part = 0; part < 2; part++) {
      const double size = fabs(graft_number_part(number, part));
      if (isfinite(size) && size > graft_dtype_largest(dtype)) return false;
    }
    return true;
  }
  if (number->kind == GRAFT_KIND_COMPLEX) return false;
  if (dtype == GRAFT_DTYPE_BOOL) return true;
  if (number->kind == GRAFT_KIND_BOOL) return true;
  double real = number->kind == GRAFT_KIND_INT ? (double)number->integer : number->real;
  if (graft_dtype_is_floating(dtype))
    return !isfinite(real) || fabs(real) <= facts[row_of(dtype)].largest;
  if (!graft_dtype_is_integer(dtype))
    return fabs(real) <= facts[row_of(dtype)].largest && (float)real == real &&
           (real >= 0 || dtype != GRAFT_DTYPE_FLOAT8_E8M0FNU);
  int64_t lowest = graft_dtype_lowest(dtype).integer;
  int64_t highest = dtype == GRAFT_DTYPE_UINT64 ? INT64_MAX : graft_dtype_highest(dtype).integer;
  if (number->kind == GRAFT_KIND_INT)
    return number->integer >= lowest && number->integer <= highest;
  return real >= (double)lowest && real <= (double)highest && real < 0x1p63;
}
