#include "pjrt/arithmetic.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "pjrt/pjrt.h"

typedef struct direct {
  const char *primitive;
  int32_t arity;
  const char *op, *for_bools;
} direct;

static const direct directs[] = {
    {"add", 2, "add", "or"},
    {"mul", 2, "multiply", "and"},
    {"max", 2, "maximum", "or"},
    {"min", 2, "minimum", "and"},
    {"sub", 2, "subtract", NULL},
    {"neg", 1, "negate", NULL},
    {"bit_not", 1, "not", "not"},
    {"bit_and", 2, "and", "and"},
    {"bit_or", 2, "or", "or"},
    {"bit_xor", 2, "xor", "xor"},
    {"shift_left", 2, "shift_left", NULL},
    {"sqrt", 1, "sqrt", NULL},
    {"expm1", 1, "exponential_minus_one", NULL},
    {"log1p", 1, "log_plus_one", NULL},
    {"sin", 1, "sine", NULL},
    {"cos", 1, "cosine", NULL},
    {"tanh", 1, "tanh", NULL},
    {"pow", 2, "power", NULL},
    {"atan2", 2, "atan2", NULL},
    {"tan", 1, "chlo.tan", NULL},
    {"asin", 1, "chlo.asin", NULL},
    {"acos", 1, "chlo.acos", NULL},
    {"atan", 1, "chlo.atan", NULL},
    {"asinh", 1, "chlo.asinh", NULL},
    {"acosh", 1, "chlo.acosh", NULL},
    {"atanh", 1, "chlo.atanh", NULL},
    {"nextafter", 2, "chlo.next_after", NULL},
    {0},
};

static const direct *direct_named(const char *primitive) {
  const direct *row = directs;
  while (row->primitive && strcmp(row->primitive, primitive) != 0) row++;
  return row;
}

const char *hlo_combiner(const char *combiner, const pjrt_type *type) {
  const direct *row = direct_named(combiner);
  return type == &pjrt_i1 ? row->for_bools : row->op;
}

hlo_value hlo_identity(hlo *code, const char *combiner, const pjrt_type *type) {
  const hlo_value like = {.type = type};
  const bool is_max = !strcmp(combiner, "max");
  if (!is_max && strcmp(combiner, "min") != 0)
    return hlo_number_like(code, like, !strcmp(combiner, "mul"));
  if (type->family == PJRT_FLOAT) return hlo_number_like(code, like, is_max ? -INFINITY : INFINITY);
  const uint64_t lowest = (uint64_t)(type->family == PJRT_SIGNED) << (8 * type->size_bytes - 1);
  return hlo_constant(code, type, HLO_SCALAR, is_max ? lowest : ~lowest);
}

/* ------------------------------------------------------------------ Those with no one op */

static bool is_float(const hlo_value *value) { return value->type->family == PJRT_FLOAT; }

static hlo_value compare_with(hlo *code, const char *direction, hlo_value value, double number) {
  return hlo_compare(code, direction, value, hlo_number_like(code, value, number));
}

static hlo_value with_number(hlo *code, const char *op, hlo_value value, double number) {
  return hlo_binary(code, op, value, hlo_number_like(code, value, number));
}

/* Rounding a float to its own precision changes nothing, but keeps XLA from rewriting across it.
 * So does replacing a NaN by another, which costs a little. */
hlo_value hlo_barrier(hlo *code, hlo_value value) {
  if (!is_float(&value)) return value;
  if (pjrt.traits.lacks_reduce_precision) {
    const hlo_value is_nan = hlo_compare(code, "NE", value, value);
    return hlo_select(code, is_nan, hlo_number_like(code, value, NAN), value);
  }
  const bool is_single = value.type == &pjrt_f32;
  return hlo_op(code, "reduce_precision", value, &value, 1,
                "exponent_bits = %d : i32, mantissa_bits = %d : i32", is_single ? 8 : 11,
                is_single ? 23 : 52);
}

/* A barrier is gone by the time that LLVM fuses. This makes a NaN quiet, and so stays. */
hlo_value hlo_rounded(hlo *code, hlo_value value) {
  if (!is_float(&value)) return value;
  const hlo_value is_nan = hlo_compare(code, "NE", value, value);
  return hlo_select(code, is_nan, hlo_binary(code, "add", value, value), value);
}

static hlo_value comparison(hlo *code, const char *direction, const hlo_value *in) {
  return hlo_compare(code, direction, in[0], in[1]);
}

static hlo_value division(hlo *code, const char *op, const hlo_value *in) {
  const hlo_value result = hlo_binary(code, op, in[0], in[1]);
  if (is_float(in)) return result;
  return hlo_select(code, compare_with(code, "EQ", in[1], 0), in[1], result);
}

static hlo_value magnitude(hlo *code, const char *op, const hlo_value *in) {
  return in->type->family == PJRT_UNSIGNED ? *in : hlo_unary(code, op, *in);
}

static hlo_value rounding(hlo *code, const char *op, const hlo_value *in) {
  if (!is_float(in)) return *in;
  if (op) return hlo_unary(code, op, *in);
  const hlo_value up = hlo_unary(code, "ceil", *in), down = hlo_unary(code, "floor", *in);
  return hlo_select(code, compare_with(code, "LT", *in, 0), up, down);
}

static hlo_value shift_right(hlo *code, const char *unused, const hlo_value *in) {
  const bool is_signed = in->type->family == PJRT_SIGNED;
  return hlo_binary(code, is_signed ? "shift_right_arithmetic" : "shift_right_logical", in[0],
                    in[1]);
}

/* XLA's own gives 0 for a subnormal result, so a result that small is the square of its root. */
static hlo_value exponential(hlo *code, const char *op, const hlo_value *in) {
  const hlo_value is_low = compare_with(code, "LT", *in, in->type == &pjrt_f32 ? -87 : -708);
  const hlo_value exponent = hlo_select(code, is_low, with_number(code, "multiply", *in, 0.5), *in);
  const hlo_value power = hlo_barrier(code, hlo_unary(code, op, exponent));
  return hlo_select(code, is_low, hlo_binary(code, "multiply", power, power), power);
}

/* XLA's own takes a subnormal float32 for the least normal one. */
static hlo_value natural_logarithm(hlo *code, const char *op, const hlo_value *in) {
  if (in->type != &pjrt_f32) return hlo_unary(code, op, *in);
  const hlo_value is_tiny = compare_with(code, "LT", *in, 0x1p-120);
  const hlo_value raised = with_number(code, "multiply", *in, 0x1p24);
  const hlo_value result = hlo_unary(code, op, hlo_select(code, is_tiny, raised, *in));
  return hlo_select(code, is_tiny, with_number(code, "subtract", result, 24 * M_LN2), result);
}

/* Near 0 it is -log|x|, and CHLO's loses a subnormal x. */
static hlo_value log_gamma(hlo *code, const char *op, const hlo_value *in) {
  const hlo_value size = hlo_unary(code, "abs", *in);
  const hlo_value near_pole = hlo_unary(code, "negate", natural_logarithm(code, "log", &size));
  return hlo_select(code, compare_with(code, "LT", size, 0x1p-120), near_pole,
                    hlo_unary(code, op, *in));
}

/* CHLO's gives 0 once exp(-x * x) is subnormal. From there on this is the asymptotic series. */
static hlo_value complementary_error_function(hlo *code, const char *op, const hlo_value *in) {
  const hlo_value square = hlo_binary(code, "multiply", *in, *in);
  hlo_value series = hlo_number_like(code, *in, 1);
  for (int k = 11; k > 0; k -= 2) {
    const hlo_value term = with_number(code, "multiply", series, -0.5 * k);
    series = with_number(code, "add", hlo_binary(code, "divide", term, square), 1);
  }
  const hlo_value factor =
      hlo_binary(code, "divide", with_number(code, "multiply", series, M_2_SQRTPI / 2), *in);
  const hlo_value exponent = hlo_unary(code, "negate", square);
  const hlo_value tail =
      hlo_binary(code, "multiply", factor, exponential(code, "exponential", &exponent));
  const hlo_value is_far = compare_with(code, "GT", *in, in->type == &pjrt_f32 ? 9.3 : 26.6);
  return hlo_select(code, is_far, tail, hlo_unary(code, op, *in));
}

static hlo_value power_of(hlo *code, double base, hlo_value exponent) {
  return hlo_binary(code, "power", hlo_number_like(code, exponent, base), exponent);
}

static hlo_value power_of_two(hlo *code, const char *unused, const hlo_value *in) {
  return power_of(code, 2, *in);
}

/* log2 and log10. Programs take the floor of these, so an exact power must give an exact
 * integer. Subnormal powers of ten are so coarse that numbers far from any would pass for one. */
static hlo_value logarithm(hlo *code, double base, hlo_value value) {
  const hlo_value natural = natural_logarithm(code, "log", &value);
  const hlo_value near =
      hlo_binary(code, "multiply", natural, hlo_number_like(code, value, 1 / log(base)));
  const hlo_value whole = hlo_unary(code, "round_nearest_even", near);
  hlo_value is_power = hlo_compare(code, "EQ", power_of(code, base, whole), value);
  if (base != 2) {
    const double least_normal = value.type == &pjrt_f64 ? DBL_MIN : FLT_MIN;
    is_power = hlo_binary(code, "and", is_power, compare_with(code, "GE", value, least_normal));
  }
  return hlo_select(code, is_power, whole, near);
}

static hlo_value logarithm_two(hlo *code, const char *unused, const hlo_value *in) {
  return logarithm(code, 2, *in);
}

static hlo_value logarithm_ten(hlo *code, const char *unused, const hlo_value *in) {
  return logarithm(code, 10, *in);
}

static hlo_value hypotenuse(hlo *code, const char *unused, const hlo_value *in) {
  const hlo_value a = hlo_unary(code, "abs", in[0]), b = hlo_unary(code, "abs", in[1]);
  const hlo_value longer = hlo_binary(code, "maximum", a, b);
  const hlo_value ratio = hlo_binary(code, "divide", hlo_binary(code, "minimum", a, b), longer);
  const hlo_value square = hlo_rounded(code, hlo_binary(code, "multiply", ratio, ratio));
  const hlo_value sum = hlo_binary(code, "add", square, hlo_number_like(code, a, 1));
  hlo_value result = hlo_binary(code, "multiply", longer, hlo_unary(code, "sqrt", sum));
  result = hlo_select(code, compare_with(code, "EQ", longer, 0), longer, result);
  result = hlo_select(code, compare_with(code, "EQ", a, INFINITY), a, result);
  return hlo_select(code, compare_with(code, "EQ", b, INFINITY), b, result);
}

static hlo_value copy_sign(hlo *code, const char *unused, const hlo_value *in) {
  const pjrt_type *bits = pjrt_type_unsigned(in->type->size_bytes);
  const uint64_t sign = UINT64_C(1) << (8 * bits->size_bytes - 1);
  hlo_value parts[2];
  for (int i = 0; i < 2; i++) {
    const hlo_value mask = hlo_constant(code, bits, in->shape, i ? sign : ~sign);
    parts[i] = hlo_binary(code, "and", hlo_bitcast(code, in[i], bits), mask);
  }
  return hlo_bitcast(code, hlo_binary(code, "or", parts[0], parts[1]), in->type);
}

/* sinh and cosh, as exp(|x|) / 2 combined with exp(-|x|) / 2. CHLO's halve by adding log(1/2) to x,
 * whose rounding costs up to 32 ulp. Squaring exp(|x| / 2) keeps the largest results finite. */
static hlo_value hyperbolic(hlo *code, const char *op, const hlo_value *in) {
  const hlo_value half = hlo_number_like(code, *in, 0.5);
  const hlo_value exponent = hlo_binary(code, "multiply", hlo_unary(code, "abs", *in), half);
  const hlo_value root = hlo_barrier(code, hlo_unary(code, "exponential", exponent));
  const hlo_value rising =
      hlo_binary(code, "multiply", hlo_binary(code, "multiply", half, root), root);
  const hlo_value falling = hlo_binary(code, "divide", hlo_number_like(code, *in, 0.25), rising);
  return hlo_binary(code, op, hlo_rounded(code, rising), falling);
}

static hlo_value hyperbolic_sine(hlo *code, const char *op, const hlo_value *in) {
  const hlo_value parts[] = {hyperbolic(code, op, in), *in};
  const hlo_value cancels = compare_with(code, "LT", hlo_unary(code, "abs", *in), 1);
  return hlo_select(code, cancels, hlo_unary(code, "chlo.sinh", *in), copy_sign(code, NULL, parts));
}

/* XLA's erf stops just short of 1, and gelu multiplies that gap by its argument. */
static hlo_value error_function(hlo *code, const char *op, const hlo_value *in) {
  const double rounds_to_one = in->type->size_bytes == 8 ? 6 : 4;
  const hlo_value is_far = compare_with(code, "GE", hlo_unary(code, "abs", *in), rounds_to_one);
  return hlo_select(code, is_far, hlo_unary(code, "sign", *in), hlo_unary(code, op, *in));
}

static hlo_value choice(hlo *code, const char *unused, const hlo_value *in) {
  return hlo_select(code, in[0], in[1], in[2]);
}

static const struct composed {
  const char *primitive;
  hlo_value (*write)(hlo *code, const char *detail, const hlo_value *in);
  const char *detail;
} composites[] = {
    {"select", choice, NULL},
    {"eq", comparison, "EQ"},
    {"ne", comparison, "NE"},
    {"lt", comparison, "LT"},
    {"le", comparison, "LE"},
    {"div", division, "divide"},
    {"rem", division, "remainder"},
    {"abs", magnitude, "abs"},
    {"floor", rounding, "floor"},
    {"ceil", rounding, "ceil"},
    {"trunc", rounding, NULL},
    {"rint", rounding, "round_nearest_even"},
    {"exp", exponential, "exponential"},
    {"log", natural_logarithm, "log"},
    {"lgamma", log_gamma, "chlo.lgamma"},
    {"erfc", complementary_error_function, "chlo.erfc"},
    {"exp2", power_of_two, NULL},
    {"shift_right", shift_right, NULL},
    {"log2", logarithm_two, NULL},
    {"log10", logarithm_ten, NULL},
    {"hypot", hypotenuse, NULL},
    {"copysign", copy_sign, NULL},
    {"cosh", hyperbolic, "add"},
    {"sinh", hyperbolic_sine, "subtract"},
    {"erf", error_function, "chlo.erf"},
    {0},
};

/* XLA's simplifier drops a NaN that meets an infinite constant. */
static hlo_value keeping_nan(hlo *code, hlo_value extreme, const hlo_value *in) {
  for (int i = 0; i < 2; i++)
    extreme = hlo_select(code, hlo_compare(code, "NE", in[i], in[i]), in[i], extreme);
  return extreme;
}

/* XLA would treat floats as real numbers, and rewrite a / b / c, a / exp(b), log(exp(a)) or
 * log(pow(a, b)). It would also forget that integers wrap, and take a * a and abs(a) for positive.
 */
static hlo_value guarded(hlo *code, const char *primitive, hlo_value value) {
  if (value.type->family == PJRT_SIGNED && (!strcmp(primitive, "mul") || !strcmp(primitive, "abs")))
    return with_number(code, "xor", value, 0);
  static const char *const rewritten[] = {"div", "exp", "exp2", "pow", "sqrt", NULL};
  const char *const *name = rewritten;
  while (*name && strcmp(*name, primitive) != 0) name++;
  return *name ? hlo_barrier(code, value) : value;
}

bool hlo_arithmetic(hlo *code, const char *primitive, const hlo_value *operands, hlo_value *out) {
  const char *op = hlo_combiner(primitive, operands->type);
  if (op) {
    /* XLA would also rewrite sqrt(a * a) as abs(a). */
    const hlo_value first = !strcmp(primitive, "sqrt") ? hlo_barrier(code, *operands) : *operands;
    *out = direct_named(primitive)->arity == 1 ? hlo_unary(code, op, first)
                                               : hlo_binary(code, op, operands[0], operands[1]);
    if (is_float(operands) && (!strcmp(primitive, "max") || !strcmp(primitive, "min")))
      *out = keeping_nan(code, *out, operands);
    *out = guarded(code, primitive, *out);
    return true;
  }
  const struct composed *row = composites;
  while (row->primitive && strcmp(row->primitive, primitive) != 0) row++;
  if (row->write) *out = guarded(code, primitive, row->write(code, row->detail, operands));
  return row->write;
}

/* ------------------------------------------------------------------ Conversions */

static hlo_value is_between(hlo *code, hlo_value value, double low, double high) {
  const hlo_value is_above = compare_with(code, "GT", value, low);
  return hlo_binary(code, "and", is_above, compare_with(code, "LT", value, high));
}

/* Converts a float to an integer as x86 does when it is out of range. XLA's conversion
 * saturates. A library with no int64 is asked only for narrower, signed integers. */
static hlo_value truncation(hlo *code, hlo_value value, const pjrt_type *to) {
  if (pjrt.traits.rounds_conversions) value = rounding(code, NULL, &value);
  const pjrt_type *wide = to->family == PJRT_SIGNED && to != &pjrt_i64 ? &pjrt_i32 : &pjrt_i64;
  const uint64_t lowest = UINT64_C(1) << (8 * wide->size_bytes - 1);
  const hlo_value fits = is_between(code, value, -(double)lowest, (double)lowest);
  const hlo_value whole = hlo_convert(code, value, wide);
  const hlo_value result = hlo_convert(
      code, hlo_select(code, fits, whole, hlo_constant(code, wide, value.shape, lowest)), to);
  if (to != &pjrt_ui64) return result;
  const hlo_value is_positive = is_between(code, value, 0, 2 * (double)lowest);
  return hlo_select(code, is_positive, hlo_convert(code, value, to), result);
}

/* XLA flushes subnormals to zero when it converts. A subnormal float32 is its bits times 2^-149. */
static hlo_value to_double(hlo *code, hlo_value value) {
  const hlo_value bits = hlo_bitcast(code, value, &pjrt_ui32);
  const hlo_value steps = with_number(code, "and", bits, INT32_MAX);
  const hlo_value wide = hlo_convert(code, value, &pjrt_f64);
  const hlo_value tiny =
      with_number(code, "multiply", hlo_convert(code, steps, &pjrt_f64), 0x1p-149);
  return hlo_select(code, compare_with(code, "LT", steps, 0x1p23),
                    copy_sign(code, NULL, (hlo_value[]){tiny, wide}), wide);
}

static hlo_value to_single(hlo *code, hlo_value value) {
  const hlo_value size = hlo_unary(code, "abs", value);
  const hlo_value steps = with_number(code, "multiply", size, 0x1p149);
  const hlo_value bits =
      hlo_convert(code, hlo_unary(code, "round_nearest_even", steps), &pjrt_ui32);
  const hlo_value parts[] = {hlo_bitcast(code, bits, &pjrt_f32),
                             hlo_convert(code, value, &pjrt_f32)};
  return hlo_select(code, compare_with(code, "LT", size, 0x1p-126), copy_sign(code, NULL, parts),
                    parts[1]);
}

/* XLA would merge its own conversion with one from an integer before it. That rounds once where
 * PyTorch rounds twice, and its code for a CPU then loses the sign. */
static hlo_value to_bfloat16_bits(hlo *code, hlo_value value) {
  const hlo_value bits = hlo_bitcast(code, value, &pjrt_ui32);
  const hlo_value kept = with_number(code, "shift_right_logical", bits, 16);
  const hlo_value to_even = with_number(code, "add", with_number(code, "and", kept, 1), 0x7fff);
  const hlo_value rounded =
      with_number(code, "shift_right_logical", hlo_binary(code, "add", bits, to_even), 16);
  return hlo_select(code, hlo_compare(code, "NE", value, value),
                    hlo_number_like(code, bits, 0x7fc0), rounded);
}

hlo_value hlo_conversion(hlo *code, hlo_value value, graft_dtype from, graft_dtype to) {
  const pjrt_type *type = pjrt_type_computed(to);
  if (pjrt_type_half(from))
    return hlo_convert(code, hlo_bitcast(code, value, pjrt_type_half(from)), type);
  if (to == GRAFT_DTYPE_BFLOAT16) return hlo_convert(code, to_bfloat16_bits(code, value), type);
  if (pjrt_type_half(to))
    return hlo_bitcast(code, hlo_convert(code, value, pjrt_type_half(to)), type);
  if (value.type == &pjrt_f32 && type == &pjrt_f64) return to_double(code, value);
  if (value.type == &pjrt_f64 && type == &pjrt_f32) return to_single(code, value);
  if (is_float(&value) && (type->family == PJRT_SIGNED || type->family == PJRT_UNSIGNED))
    return truncation(code, value, type);
  const hlo_value converted = hlo_convert(code, value, type);
  /* It would go on to float32 with one rounding, where PyTorch rounds twice. */
  if (value.type->size_bytes == 8 && type == &pjrt_f64) return hlo_rounded(code, converted);
  /* XLA would rewrite a multiplication by a mask as a select, and so turn NaN * false into zero. */
  return value.type == &pjrt_i1 ? hlo_barrier(code, converted) : converted;
}
