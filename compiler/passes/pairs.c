#include "compiler/passes/pairs.h"

#define APPLY(primitive, left, right) \
  graft_build_apply(limbs->program, GRAFT_PRIMITIVE_##primitive, left, right)
#define SELECT(condition, then, otherwise) graft_limb_select(limbs, condition, then, otherwise)

graft_pair graft_pair_constant(graft_limbs *limbs, graft_expr like, int64_t number) {
  graft_expr low = graft_limb_constant(limbs, like, number);
  return (graft_pair){low, graft_limb_constant(limbs, like, number >> GRAFT_LIMB_BITS)};
}

graft_pair graft_pair_of_signed(graft_limbs *limbs, graft_expr limb) {
  return (graft_pair){limb, LIMB_WITH(shift_right, limb, GRAFT_LIMB_BITS - 1)};
}

graft_pair graft_pair_of_unsigned(graft_limbs *limbs, graft_expr limb) {
  return (graft_pair){limb, graft_limb_constant(limbs, limb, 0)};
}

graft_pair graft_pair_select(graft_limbs *limbs, graft_expr condition, graft_pair then,
                             graft_pair otherwise) {
  graft_expr low = SELECT(condition, then.low, otherwise.low);
  return (graft_pair){low, SELECT(condition, then.high, otherwise.high)};
}

/* ------------------------------------------------------------------------ Comparisons */

static graft_expr is_equal(graft_limbs *limbs, graft_pair a, graft_pair b) {
  graft_expr has_equal_lows = LIMB(eq, a.low, b.low);
  return LIMB(bit_and, has_equal_lows, LIMB(eq, a.high, b.high));
}

static graft_expr is_less(graft_limbs *limbs, bool is_signed, graft_pair a, graft_pair b) {
  graft_expr by_low = graft_limb_is_below(limbs, a.low, b.low);
  graft_expr by_high =
      is_signed ? LIMB(lt, a.high, b.high) : graft_limb_is_below(limbs, a.high, b.high);
  return LIMB(bit_or, by_high, LIMB(bit_and, LIMB(eq, a.high, b.high), by_low));
}

graft_expr graft_pair_compare(graft_limbs *limbs, graft_primitive comparison, graft_dtype dtype,
                              graft_pair left, graft_pair right) {
  const bool is_signed = dtype == GRAFT_DTYPE_INT64;
  switch (comparison) {
    case GRAFT_PRIMITIVE_eq: return is_equal(limbs, left, right);
    case GRAFT_PRIMITIVE_ne: return APPLY(bit_not, is_equal(limbs, left, right), NULL);
    case GRAFT_PRIMITIVE_lt: return is_less(limbs, is_signed, left, right);
    default: return APPLY(bit_not, is_less(limbs, is_signed, right, left), NULL);
  }
}

/* ------------------------------------------------------------------------ Sums and products */

static graft_pair by_limb(graft_limbs *limbs, graft_primitive primitive, graft_pair a,
                          graft_pair b) {
  graft_expr low = graft_limb_apply(limbs, primitive, a.low, b.low);
  return (graft_pair){low, graft_limb_apply(limbs, primitive, a.high, b.high)};
}

static graft_pair add(graft_limbs *limbs, graft_pair a, graft_pair b) {
  const graft_pair sum = by_limb(limbs, GRAFT_PRIMITIVE_add, a, b);
  graft_expr carries = graft_limb_is_below(limbs, sum.low, a.low);
  return (graft_pair){sum.low, SELECT(carries, LIMB_WITH(add, sum.high, 1), sum.high)};
}

static graft_pair subtract(graft_limbs *limbs, graft_pair a, graft_pair b) {
  const graft_pair rest = by_limb(limbs, GRAFT_PRIMITIVE_sub, a, b);
  graft_expr borrows = graft_limb_is_below(limbs, a.low, b.low);
  return (graft_pair){rest.low, SELECT(borrows, LIMB_WITH(sub, rest.high, 1), rest.high)};
}

static graft_pair negate(graft_limbs *limbs, graft_pair a) {
  return subtract(limbs, graft_pair_constant(limbs, a.low, 0), a);
}

static graft_pair negate_if(graft_limbs *limbs, graft_expr condition, graft_pair a) {
  return graft_pair_select(limbs, condition, negate(limbs, a), a);
}

static graft_expr is_negative(graft_limbs *limbs, graft_pair a) { return LIMB_WITH(lt, a.high, 0); }

static graft_pair magnitude(graft_limbs *limbs, graft_pair a) {
  return negate_if(limbs, is_negative(limbs, a), a);
}

static graft_pair multiply(graft_limbs *limbs, graft_pair a, graft_pair b) {
  graft_expr high = graft_limb_multiply_high(limbs, a.low, b.low);
  high = LIMB(add, high, LIMB(mul, a.low, b.high));
  high = LIMB(add, high, LIMB(mul, a.high, b.low));
  return (graft_pair){LIMB(mul, a.low, b.low), high};
}

/* ------------------------------------------------------------------------ Shifts */

/* Any count past 63 becomes 64. */
static graft_expr shift_count(graft_limbs *limbs, graft_pair count) {
  const graft_pair width = graft_pair_constant(limbs, count.low, 64);
  return SELECT(is_less(limbs, false, count, width), count.low, width.low);
}

static graft_expr rest_of_limb(graft_limbs *limbs, graft_expr count) {
  return LIMB(sub, graft_limb_constant(limbs, count, GRAFT_LIMB_BITS), count);
}

static graft_pair shift_left(graft_limbs *limbs, graft_pair a, graft_expr count) {
  graft_expr crossing = graft_limb_shift_logical(limbs, a.low, rest_of_limb(limbs, count));
  graft_expr near = LIMB(bit_or, LIMB(shift_left, a.high, count), crossing);
  graft_expr far = LIMB(shift_left, a.low, LIMB_WITH(sub, count, GRAFT_LIMB_BITS));
  graft_expr high = SELECT(LIMB_WITH(lt, count, GRAFT_LIMB_BITS), near, far);
  return (graft_pair){LIMB(shift_left, a.low, count), high};
}

/* Shifts the high limb, which has the sign if there is one. */
static graft_expr shift_high(graft_limbs *limbs, bool is_signed, graft_pair a, graft_expr count) {
  return is_signed ? LIMB(shift_right, a.high, count)
                   : graft_limb_shift_logical(limbs, a.high, count);
}

static graft_pair shift_right(graft_limbs *limbs, bool is_signed, graft_pair a, graft_expr count) {
  graft_expr crossing = LIMB(shift_left, a.high, rest_of_limb(limbs, count));
  graft_pair near, far;
  near.low = LIMB(bit_or, graft_limb_shift_logical(limbs, a.low, count), crossing);
  near.high = shift_high(limbs, is_signed, a, count);
  far.low = shift_high(limbs, is_signed, a, LIMB_WITH(sub, count, GRAFT_LIMB_BITS));
  far.high = is_signed ? LIMB_WITH(shift_right, a.high, GRAFT_LIMB_BITS - 1)
                       : graft_limb_constant(limbs, a.high, 0);
  return graft_pair_select(limbs, LIMB_WITH(lt, count, GRAFT_LIMB_BITS), near, far);
}

/* ------------------------------------------------------------------------ Floats */

static graft_expr real_number(graft_limbs *limbs, graft_expr like, double real) {
  if (limbs->program->failure) return NULL;
  const graft_value number = {.kind = GRAFT_KIND_FLOAT, .real = real};
  return graft_build_number(limbs->program, like->dtype, number, true);
}

static graft_expr scaled(graft_limbs *limbs, graft_expr value, double factor) {
  return APPLY(mul, value, real_number(limbs, value, factor));
}

static graft_expr unsigned_limb_to_float(graft_limbs *limbs, graft_expr limb, graft_dtype real) {
  graft_expr value = graft_build_convert(limbs->program, limb, real);
  graft_expr raised = APPLY(add, value, real_number(limbs, value, 0x1p32));
  return SELECT(LIMB_WITH(lt, limb, 0), raised, value);
}

/* Each limb is exact as a float64, so that rounds once. A float32 may be off by two ulp. */
static graft_expr sum_of_limbs(graft_limbs *limbs, bool is_signed, graft_pair a, graft_dtype real) {
  graft_expr high = is_signed ? graft_build_convert(limbs->program, a.high, real)
                              : unsigned_limb_to_float(limbs, a.high, real);
  high = scaled(limbs, high, 0x1p32);
  return APPLY(add, high, unsigned_limb_to_float(limbs, a.low, real));
}

/* A number of 48 bits is the sum of two exact float32s, which rounds once. A longer one first loses
 * 16 bits, and becomes odd if any of those was set, so that it still rounds the same way. */
static graft_expr to_float32(graft_limbs *limbs, bool is_signed, graft_pair a) {
  const graft_dtype real = GRAFT_DTYPE_FLOAT32;
  graft_pair shorter = shift_right(limbs, is_signed, a, graft_limb_constant(limbs, a.low, 16));
  graft_expr sticky = LIMB_WITH(min, graft_limb_field(limbs, a.low, 0, 16), 1);
  shorter.low = LIMB(bit_or, shorter.low, sticky);
  graft_expr excess = is_signed ? LIMB_WITH(add, a.high, 1 << 15) : a.high;
  graft_expr is_short = LIMB_WITH(eq, LIMB_WITH(shift_right, excess, 16), 0);
  a = graft_pair_select(limbs, is_short, a, shorter);

  graft_expr upper = shift_right(limbs, true, a, graft_limb_constant(limbs, a.low, 24)).low;
  graft_expr lower = graft_limb_field(limbs, a.low, 0, 24);
  upper = scaled(limbs, graft_build_convert(limbs->program, upper, real), 0x1p24);
  graft_expr sum = APPLY(add, upper, graft_build_convert(limbs->program, lower, real));
  return SELECT(is_short, sum, scaled(limbs, sum, 0x1p16));
}

graft_expr graft_pair_to_float(graft_limbs *limbs, graft_pair value, graft_dtype dtype,
                               graft_dtype real) {
  const bool is_signed = dtype == GRAFT_DTYPE_INT64;
  return real == GRAFT_DTYPE_FLOAT32 ? to_float32(limbs, is_signed, value)
                                     : sum_of_limbs(limbs, is_signed, value, real);
}

/* For a whole number below 2^32. */
static graft_expr unsigned_limb_of_float(graft_limbs *limbs, graft_expr whole) {
  graft_expr lowered = APPLY(sub, whole, real_number(limbs, whole, 0x1p32));
  graft_expr fits = APPLY(lt, whole, real_number(limbs, whole, 0x1p31));
  return graft_build_convert(limbs->program, SELECT(fits, whole, lowered), GRAFT_DTYPE_INT32);
}

/* For a float from 0 up to 2^64. No step rounds. */
static graft_pair integer_part(graft_limbs *limbs, graft_expr size) {
  graft_expr whole = APPLY(floor, size, NULL);
  graft_expr high = APPLY(floor, scaled(limbs, whole, 0x1p-32), NULL);
  graft_expr low = unsigned_limb_of_float(limbs, APPLY(sub, whole, scaled(limbs, high, 0x1p32)));
  return (graft_pair){low, unsigned_limb_of_float(limbs, high)};
}

graft_pair graft_pair_of_float(graft_limbs *limbs, graft_expr value, graft_dtype dtype) {
  const double end = dtype == GRAFT_DTYPE_INT64 ? 0x1p63 : 0x1p64;
  graft_expr is_inside = APPLY(lt, real_number(limbs, value, -0x1p63), value);
  is_inside = LIMB(bit_and, is_inside, APPLY(lt, value, real_number(limbs, value, end)));
  graft_pair whole = integer_part(limbs, APPLY(abs, value, NULL));
  whole = negate_if(limbs, APPLY(le, value, real_number(limbs, value, -1)), whole);
  return graft_pair_select(limbs, is_inside, whole, graft_pair_constant(limbs, value, INT64_MIN));
}

/* ------------------------------------------------------------------------ Division */

typedef struct division {
  graft_pair quotient, remainder;
} division;

/* Long division by bits would take a thousand instructions. This estimates the quotient in float32,
 * a little too low even if the device's division is 8 ulp off, and goes on with what remains. Each
 * round gains 17 bits, so after four the divisor is left at most once. */
static division divide_unsigned(graft_limbs *limbs, graft_pair a, graft_pair b) {
  const graft_dtype real = GRAFT_DTYPE_FLOAT32;
  graft_expr divisor = sum_of_limbs(limbs, false, b, real);
  graft_expr inverse = APPLY(div, real_number(limbs, divisor, 1 - 0x1p-18), divisor);
  division made = {graft_pair_constant(limbs, a.low, 0), a};
  for (int32_t round = 0; round < 4; round++) {
    graft_expr rest = sum_of_limbs(limbs, false, made.remainder, real);
    const graft_pair step = integer_part(limbs, APPLY(mul, rest, inverse));
    made.quotient = add(limbs, made.quotient, step);
    made.remainder = subtract(limbs, made.remainder, multiply(limbs, step, b));
  }
  graft_expr is_done = is_less(limbs, false, made.remainder, b);
  const graft_pair one_more = add(limbs, made.quotient, graft_pair_constant(limbs, a.low, 1));
  made.quotient = graft_pair_select(limbs, is_done, made.quotient, one_more);
  made.remainder =
      graft_pair_select(limbs, is_done, made.remainder, subtract(limbs, made.remainder, b));
  return made;
}

static division divide_signed(graft_limbs *limbs, graft_pair a, graft_pair b) {
  const graft_pair dividend = magnitude(limbs, a), divisor = magnitude(limbs, b);
  division made = divide_unsigned(limbs, dividend, divisor);
  graft_expr signs_differ = LIMB_WITH(lt, LIMB(bit_xor, a.high, b.high), 0);
  made.quotient = negate_if(limbs, signs_differ, made.quotient);
  made.remainder = negate_if(limbs, is_negative(limbs, a), made.remainder);
  return made;
}

static graft_pair divide(graft_limbs *limbs, graft_primitive primitive, bool is_signed,
                         graft_pair a, graft_pair b) {
  const division made = is_signed ? divide_signed(limbs, a, b) : divide_unsigned(limbs, a, b);
  const graft_pair zero = graft_pair_constant(limbs, a.low, 0);
  return graft_pair_select(limbs, is_equal(limbs, b, zero), zero,
                           primitive == GRAFT_PRIMITIVE_div ? made.quotient : made.remainder);
}

/* ------------------------------------------------------------------------ Any primitive */

graft_pair graft_pair_apply(graft_limbs *limbs, graft_primitive primitive, graft_dtype dtype,
                            graft_pair left, graft_pair right) {
  const bool is_signed = dtype == GRAFT_DTYPE_INT64;
  switch (primitive) {
    case GRAFT_PRIMITIVE_add: return add(limbs, left, right);
    case GRAFT_PRIMITIVE_sub: return subtract(limbs, left, right);
    case GRAFT_PRIMITIVE_mul: return multiply(limbs, left, right);
    case GRAFT_PRIMITIVE_div:
    case GRAFT_PRIMITIVE_rem: return divide(limbs, primitive, is_signed, left, right);
    case GRAFT_PRIMITIVE_max:
      return graft_pair_select(limbs, is_less(limbs, is_signed, left, right), right, left);
    case GRAFT_PRIMITIVE_min:
      return graft_pair_select(limbs, is_less(limbs, is_signed, left, right), left, right);
    case GRAFT_PRIMITIVE_neg: return negate(limbs, left);
    case GRAFT_PRIMITIVE_abs: return is_signed ? magnitude(limbs, left) : left;
    case GRAFT_PRIMITIVE_bit_not:
      return by_limb(limbs, GRAFT_PRIMITIVE_bit_xor, left,
                     graft_pair_constant(limbs, left.low, -1));
    case GRAFT_PRIMITIVE_bit_and:
    case GRAFT_PRIMITIVE_bit_or:
    case GRAFT_PRIMITIVE_bit_xor: return by_limb(limbs, primitive, left, right);
    case GRAFT_PRIMITIVE_shift_left: return shift_left(limbs, left, shift_count(limbs, right));
    case GRAFT_PRIMITIVE_shift_right:
      return shift_right(limbs, is_signed, left, shift_count(limbs, right));
    case GRAFT_PRIMITIVE_floor:
    case GRAFT_PRIMITIVE_ceil:
    case GRAFT_PRIMITIVE_trunc:
    case GRAFT_PRIMITIVE_rint: return left;
    default:
      graft_program_fail(limbs->program, "a primitive needs 64-bit integers");
      return (graft_pair){NULL, NULL};
  }
}
