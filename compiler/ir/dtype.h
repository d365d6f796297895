/* What programs know of dtypes. */
#ifndef GRAFT_PROGRAM_DTYPE_H
#define GRAFT_PROGRAM_DTYPE_H

#include "runtime/memory/view.h"

/* In the order of type promotion. */
typedef enum graft_family {
  GRAFT_FAMILY_NONE, /* Programs have no such tensors. */
  GRAFT_FAMILY_BOOL,
  GRAFT_FAMILY_UNSIGNED,
  GRAFT_FAMILY_SIGNED,
  GRAFT_FAMILY_HALF, /* Only moved and converted. */
  GRAFT_FAMILY_REAL,
  GRAFT_FAMILY_COMPLEX, /* Split into parts by passes/complex.c. */
  GRAFT_FAMILY_OPAQUE,  /* 8-bit floats. Only moved, and converted by passes/float8.c. */
} graft_family;

graft_family graft_dtype_family(graft_dtype dtype);

static inline bool graft_dtype_is_integer(graft_dtype dtype) {
  graft_family family = graft_dtype_family(dtype);
  return family == GRAFT_FAMILY_UNSIGNED || family == GRAFT_FAMILY_SIGNED;
}

static inline bool graft_dtype_is_floating(graft_dtype dtype) {
  graft_family family = graft_dtype_family(dtype);
  return family == GRAFT_FAMILY_HALF || family == GRAFT_FAMILY_REAL;
}

static inline bool graft_dtype_is_complex(graft_dtype dtype) {
  return graft_dtype_family(dtype) == GRAFT_FAMILY_COMPLEX;
}

/* The dtype of a complex dtype's parts. Any other dtype stays. */
graft_dtype graft_dtype_real(graft_dtype dtype);

/* The least complex dtype that holds a floating or complex one, and complex64 for any other. */
graft_dtype graft_dtype_complex(graft_dtype dtype);

/* How many elements of `to` take the room of `count` of `from`. One may be the other's part. */
static inline int64_t graft_dtype_recount(int64_t count, graft_dtype from, graft_dtype to) {
  return from == to ? count : graft_dtype_is_complex(from) ? 2 * count : count / 2;
}

/* The dtype for arithmetic: float32 for 16-bit floats, complex64 for complex32, and otherwise the
 * dtype itself. */
static inline graft_dtype graft_dtype_widen(graft_dtype dtype) {
  if (dtype == GRAFT_DTYPE_COMPLEX32) return GRAFT_DTYPE_COMPLEX64;
  return graft_dtype_family(dtype) == GRAFT_FAMILY_HALF ? GRAFT_DTYPE_FLOAT32 : dtype;
}

/* As torch.promote_types. GRAFT_DTYPE_UNKNOWN where that raises, and for opaque dtypes. */
graft_dtype graft_dtype_promote(graft_dtype a, graft_dtype b);

/* Promotes across categories, as for a tensor (strong) with a Python number (weak). The weak dtype
 * wins only if it is an integer against a bool, or a float against a bool or an integer. A
 * complex one makes a float complex. */
graft_dtype graft_dtype_promote_weak(graft_dtype strong, graft_dtype weak);

/* A number's real part for 0, and its imaginary part for 1. */
double graft_number_part(const graft_value *number, int32_t part);

/* The bits of the nearest float64 for that dtype, and of the nearest float32 for any other. */
uint64_t graft_real_bits(graft_dtype dtype, double number);

/* Whether a BOOL, INT, FLOAT or COMPLEX value is within the dtype's range. NaN and infinities are,
 * if the dtype has them. An opaque dtype holds only finite numbers that are float32s. */
bool graft_dtype_holds(graft_dtype dtype, const graft_value *number);

/* Of a floating dtype's finite values. */
double graft_dtype_largest(graft_dtype dtype);

/* The range of a dtype that is not opaque, with infinities where it has them. */
graft_value graft_dtype_lowest(graft_dtype dtype);
graft_value graft_dtype_highest(graft_dtype dtype);

#endif
