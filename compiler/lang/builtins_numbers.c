/* Builtins that give numbers: the limits of dtypes, and lists for loops. */
#include <float.h>
#include <stdlib.h>

#include "compiler/lang/builtin.h"

enum { MAX_TURNS = 1024 };

static graft_term literal_integer(int64_t integer) {
  graft_term number = graft_term_of_integer(integer);
  number.is_literal = true;
  return number;
}

/* The binary digits of a dtype's magnitudes, or of its significands. */
GRAFT_BUILTIN(digits) {
  switch (graft_dtype_real(in[0].dtype)) {
    case GRAFT_DTYPE_BFLOAT16: return literal_integer(8);
    case GRAFT_DTYPE_FLOAT16: return literal_integer(11);
    case GRAFT_DTYPE_FLOAT32: return literal_integer(FLT_MANT_DIG);
    case GRAFT_DTYPE_FLOAT64: return literal_integer(DBL_MANT_DIG);
    default:
      return literal_integer(
          __builtin_popcountll((uint64_t)graft_dtype_highest(in[0].dtype).integer));
  }
}

/* A dtype's largest finite value. */
GRAFT_BUILTIN(largest) {
  const graft_dtype dtype = graft_dtype_real(in[0].dtype);
  if (graft_dtype_largest(dtype) > 0) return graft_term_of_literal(graft_dtype_largest(dtype));
  if (dtype == GRAFT_DTYPE_UINT64) return graft_term_fail(formula, "an integer overflows");
  return literal_integer(graft_dtype_highest(dtype).integer);
}

/* For floats and complex numbers, the most precise dtype that the device has. Any other stays. */
GRAFT_BUILTIN(widest) {
  const graft_dtype_set missing = formula->program->capabilities.missing_dtypes;
  const graft_dtype real =
      missing & GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT64) ? GRAFT_DTYPE_FLOAT32 : GRAFT_DTYPE_FLOAT64;
  graft_dtype dtype = graft_dtype_is_floating(in[0].dtype) ? real : in[0].dtype;
  if (graft_dtype_is_complex(dtype))
    dtype = missing & GRAFT_DTYPE_BIT(GRAFT_DTYPE_COMPLEX128) ? GRAFT_DTYPE_COMPLEX64
                                                              : graft_dtype_complex(real);
  return (graft_term){GRAFT_TERM_DTYPE, .dtype = dtype};
}

/* The integers from the first to the second, upwards or downwards, and with both. They are
 * literals, so a kernel that computes with them is compiled for each list. */
GRAFT_BUILTIN(from_to) {
  int64_t first = in[0].integer, span;
  if (__builtin_sub_overflow(in[1].integer, first, &span) || span <= -MAX_TURNS ||
      span >= MAX_TURNS)
    return graft_term_fail(formula, "a range is out of range");
  graft_term *items, list = graft_term_list(formula, abs((int32_t)span) + 1, &items);
  for (int32_t i = 0; items && i < list.count; i++)
    items[i] = literal_integer(span < 0 ? first - i : first + i);
  return list;
}

/* The powers of two below a number, largest first. */
GRAFT_BUILTIN(halvings) {
  int32_t count = in[0].integer > 1 ? 64 - __builtin_clzll((uint64_t)in[0].integer - 1) : 0;
  graft_term *items, list = graft_term_list(formula, count, &items);
  for (int32_t i = 0; items && i < count; i++)
    items[i] = graft_term_of_integer(INT64_C(1) << (count - 1 - i));
  return list;
}
