/* Spells out conversions to and from 8-bit floats in ordinary arithmetic on their bits, so that no
 * kernel and no plugin needs such a type. Every 8-bit float of the program becomes a uint8. */
#include <math.h>

#include "compiler/passes/pass.h"
#include "runtime/base/status.h"

enum { SIGN_BIT = 0x80, MAGNITUDE_BITS = 0x7f, E8M0_BIAS = 127, E8M0_NAN = 0xff };

/* The codes are those of positive numbers. Where NaN is SIGN_BIT, there is no -0. */
typedef struct format {
  int32_t fraction_bits, bias;
  int32_t largest, overflow, nan;
} format;

static format format_of(graft_dtype dtype) {
  switch (dtype) {
    case GRAFT_DTYPE_FLOAT8_E4M3FN: return (format){3, 7, 0x7e, 0x7f, 0x7f};
    case GRAFT_DTYPE_FLOAT8_E4M3FNUZ: return (format){3, 8, 0x7f, SIGN_BIT, SIGN_BIT};
    case GRAFT_DTYPE_FLOAT8_E5M2: return (format){2, 15, 0x7b, 0x7c, 0x7f};
    default: return (format){2, 16, 0x7f, SIGN_BIT, SIGN_BIT};
  }
}

#define APPLY(primitive, left, right) \
  graft_build_apply(program, GRAFT_PRIMITIVE_##primitive, left, right)
#define SELECT(condition, then, otherwise) graft_build_select(program, condition, then, otherwise)
#define INTEGER(value) number(program, GRAFT_DTYPE_INT32, value)

static graft_expr number(graft_program *program, graft_dtype dtype, double real) {
  return graft_build_number(program, dtype, (graft_value){.kind = GRAFT_KIND_FLOAT, .real = real},
                            true);
}

/* ------------------------------------------------------------------------ Decoding */

static graft_expr as_float(graft_program *program, graft_expr integer) {
  return graft_build_convert(program, integer, GRAFT_DTYPE_FLOAT32);
}

/* For exponents from 0 to 30. */
static graft_expr two_to(graft_program *program, graft_expr exponent) {
  return as_float(program, APPLY(shift_left, INTEGER(1), exponent));
}

static graft_expr decode(graft_program *program, graft_expr code, format form) {
  const graft_dtype real = GRAFT_DTYPE_FLOAT32;
  graft_expr width = INTEGER(form.fraction_bits);
  graft_expr size = APPLY(bit_and, code, INTEGER(MAGNITUDE_BITS));
  graft_expr exponent = APPLY(shift_right, size, width);
  exponent = APPLY(max, exponent, INTEGER(1));
  exponent = APPLY(sub, exponent, INTEGER(1));
  graft_expr significand = as_float(program, APPLY(sub, size, APPLY(shift_left, exponent, width)));
  graft_expr value = APPLY(mul, significand, two_to(program, exponent));
  value = APPLY(mul, value, number(program, real, ldexp(1, 1 - form.bias - form.fraction_bits)));

  graft_expr is_nan;
  if (form.nan == SIGN_BIT) {
    is_nan = APPLY(eq, code, INTEGER(SIGN_BIT));
  } else if (form.overflow == form.nan) {
    is_nan = APPLY(eq, size, INTEGER(form.nan));
  } else {
    graft_expr infinity = INTEGER(form.overflow);
    graft_expr is_infinite = APPLY(eq, size, infinity);
    value = SELECT(is_infinite, number(program, real, INFINITY), value);
    is_nan = APPLY(lt, infinity, size);
  }
  value = SELECT(is_nan, number(program, real, NAN), value);
  graft_expr is_positive = APPLY(eq, code, size);
  return SELECT(is_positive, value, APPLY(neg, value, value));
}

/* 2^(code - 127), from the code's bits, in an order in which no factor leaves float32's range. */
static graft_expr decode_e8m0(graft_program *program, graft_expr code) {
  const graft_dtype real = GRAFT_DTYPE_FLOAT32;
  graft_expr power = two_to(program, APPLY(shift_right, code, INTEGER(4)));
  power = APPLY(mul, power, number(program, real, 0x1p-8));
  for (int32_t i = 0; i < 3; i++) power = APPLY(mul, power, power);
  graft_expr rest = APPLY(bit_and, code, INTEGER(15));
  rest = two_to(program, APPLY(add, rest, INTEGER(1)));
  graft_expr value = APPLY(mul, APPLY(mul, rest, power), power);
  graft_expr is_nan = APPLY(eq, code, INTEGER(E8M0_NAN));
  return SELECT(is_nan, number(program, real, NAN), value);
}

/* ------------------------------------------------------------------------ Encoding */

/* A binary search, which halves `*size` until it is below 2, at most 2 * step - 1 times, and gives
 * how often it did. */
static graft_expr take_exponent(graft_program *program, graft_expr *size, int32_t step,
                                graft_dtype real) {
  graft_expr exponent = INTEGER(0);
  for (; step; step /= 2) {
    graft_expr is_larger = APPLY(le, number(program, real, ldexp(1, step)), *size);
    *size = SELECT(is_larger, APPLY(mul, *size, number(program, real, ldexp(1, -step))), *size);
    exponent = SELECT(is_larger, APPLY(add, exponent, INTEGER(step)), exponent);
  }
  return exponent;
}

/* A significand that rounds up to 2 carries into the exponent by itself. */
static graft_expr encode(graft_program *program, graft_expr value, graft_dtype real, format form) {
  graft_expr size = APPLY(abs, value, value);
  size = APPLY(mul, size, number(program, real, ldexp(1, form.bias - 1)));
  graft_expr exponent = take_exponent(program, &size, 16, real);
  size = APPLY(min, size, number(program, real, 2));
  size = APPLY(mul, size, number(program, real, ldexp(1, form.fraction_bits)));
  graft_expr significand = graft_build_convert(program, APPLY(rint, size, size), GRAFT_DTYPE_INT32);
  graft_expr code =
      APPLY(add, APPLY(shift_left, exponent, INTEGER(form.fraction_bits)), significand);
  graft_expr overflows = APPLY(lt, INTEGER(form.largest), code);
  code = SELECT(overflows, INTEGER(form.overflow), code);
  graft_expr is_nan = APPLY(ne, value, value);
  code = SELECT(is_nan, INTEGER(form.nan), code);

  graft_expr sign = APPLY(copysign, number(program, real, 1), value);
  graft_expr is_negative = APPLY(lt, sign, number(program, real, 0));
  if (form.nan == SIGN_BIT) is_negative = APPLY(bit_and, is_negative, APPLY(ne, code, INTEGER(0)));
  return SELECT(is_negative, APPLY(bit_or, code, INTEGER(SIGN_BIT)), code);
}

/* The nearest power of two, or at a tie the larger. Between the two least powers, older PyTorch
 * always takes the larger. */
static graft_expr encode_e8m0(graft_program *program, graft_expr value, graft_dtype real,
                              bool lifts_least) {
  graft_expr size = APPLY(abs, value, value);
  graft_expr is_small = APPLY(lt, size, number(program, real, 1));
  size = SELECT(is_small, APPLY(mul, size, number(program, real, ldexp(1, E8M0_BIAS))), size);
  graft_expr code = take_exponent(program, &size, 64, real);
  code = SELECT(is_small, code, APPLY(add, code, INTEGER(E8M0_BIAS)));
  graft_expr rounds_up = APPLY(le, number(program, real, 1.5), size);
  if (lifts_least) {
    graft_expr is_least = APPLY(eq, code, INTEGER(0));
    rounds_up = SELECT(is_least, APPLY(lt, number(program, real, 1), size), rounds_up);
  }
  code = APPLY(add, code, graft_build_convert(program, rounds_up, GRAFT_DTYPE_INT32));
  graft_expr is_nan = APPLY(ne, value, value);
  return SELECT(is_nan, INTEGER(E8M0_NAN), code);
}

/* ------------------------------------------------------------------------ The pass */

/* What differs among versions of PyTorch. */
typedef struct rounding {
  bool saturates;   /* e4m3fn has its largest value, not NaN, for what is out of range. */
  bool is_single;   /* A float64 is not rounded to float32 first. */
  bool lifts_least; /* See encode_e8m0. */
} rounding;

static graft_status find_rounding(const graft_implementers *implementers, graft_dtype dtype,
                                  rounding *out) {
  *out = (rounding){.saturates = true, .is_single = true};
  if (!implementers->round_to_float8) return NULL;
  const bool is_e8m0 = dtype == GRAFT_DTYPE_FLOAT8_E8M0FNU;
  const double tie = is_e8m0 ? 1.5 : 1 + ldexp(1, -1 - format_of(dtype).fraction_bits);
  const double samples[] = {tie - 0x1p-40, tie + 0x1p-40, 1e30, 0x1.4p-127};
  uint8_t codes[4];
  for (int32_t i = 0; i < 4; i++)
    GRAFT_TRY(implementers->round_to_float8(implementers->context, dtype, samples[i], &codes[i]));
  *out = (rounding){.is_single = codes[0] != codes[1],
                    .saturates = codes[2] == format_of(dtype).largest,
                    .lifts_least = codes[3] != 0};
  return NULL;
}

static bool is_float8(const graft_node *node) {
  return graft_dtype_family(node->dtype) == GRAFT_FAMILY_OPAQUE;
}

static bool converts_float8(const graft_node *node) {
  return node->primitive == GRAFT_PRIMITIVE_convert &&
         (is_float8(node) || is_float8(node->operands[0]));
}

static graft_status spell_out(graft_rewrite *rewrite, const graft_node *convert) {
  graft_program *program = rewrite->to;
  const graft_dtype from = convert->operands[0]->dtype, to = convert->dtype;
  graft_expr value = rewrite->values[convert->operands[0]->id];
  if (is_float8(convert)) {
    rounding found;
    GRAFT_TRY(find_rounding(rewrite->implementers, to, &found));
    const graft_dtype real = found.is_single ? from : GRAFT_DTYPE_FLOAT32;
    format form = format_of(to);
    if (found.saturates && to == GRAFT_DTYPE_FLOAT8_E4M3FN) form.overflow = form.largest;
    value = graft_build_convert(program, value, real);
    value = to == GRAFT_DTYPE_FLOAT8_E8M0FNU ? encode_e8m0(program, value, real, found.lifts_least)
                                             : encode(program, value, real, form);
    value = graft_build_convert(program, value, GRAFT_DTYPE_UINT8);
  } else {
    value = graft_build_convert(program, value, GRAFT_DTYPE_INT32);
    value = from == GRAFT_DTYPE_FLOAT8_E8M0FNU ? decode_e8m0(program, value)
                                               : decode(program, value, format_of(from));
  }
  rewrite->values[convert->id] = value;
  return NULL;
}

graft_status graft_pass_float8(graft_rewrite *rewrite) {
  bool has_work = false;
  for (const graft_node *node = rewrite->from->first; node; node = node->next)
    has_work |= rewrite->is_used[node->id] && converts_float8(node);
  for (const graft_node *node = rewrite->from->first; has_work && node; node = node->next) {
    if (!rewrite->is_used[node->id] || rewrite->to->failure) continue;
    rewrite->to->origin = node->origin;
    if (converts_float8(node)) {
      GRAFT_TRY(spell_out(rewrite, node));
      continue;
    }
    graft_node copy = *node;
    if (is_float8(node)) copy.dtype = GRAFT_DTYPE_UINT8;
    graft_rewrite_add(rewrite, node, copy, graft_rewrite_operands(rewrite, node));
  }
  return NULL;
}
