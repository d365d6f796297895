/* Lowerings of ops whose elements do not meet. */
#include "compiler/ops/lowering.h"

#define MATHS(name) GRAFT_LOWER(#name, RESULT, FLOATS, #name "(self)")
#define BOTH(name) #name ".Tensor " #name ".Scalar"

const graft_lowering graft_elementwise_lowerings[] = {
    GRAFT_LOWER(BOTH(add), RESULT, VALUES, "self + scaled(cast(other, self), alpha)"),
    GRAFT_LOWER(BOTH(sub), RESULT, NUMBERS, "self - scaled(cast(other, self), alpha)"),
    /* The shape rule lets through the bools and the factors that subtraction refuses. */
    GRAFT_LOWER("rsub.Tensor", RAW, NUMBERS,
                "like = widen(out);"
                " _ = require(dtype_of(self) != bool & dtype_of(other) != bool);"
                " _ = require(takes_factor(out, alpha));"
                " fitting(like, other) - scaled(fitting(like, self), alpha)"),
    GRAFT_LOWER(BOTH(mul), FACTOR, VALUES, "self * other"),
    GRAFT_LOWER(BOTH(div), FACTOR, FLOATS, "self / other"),
    /* These jump, so in 16 bits they depend on how each step is rounded. */
    GRAFT_LOWER("div.Tensor_mode", RESULT, INTEGERS | GRAFT_ON_REALS,
                "rounding_mode == 'floor' ? floor_of_quotient(self, other)"
                " : rounding_mode == 'trunc' ? trunc(self / divisor(other)) : self / other"),
    GRAFT_LOWER("floor_divide", RESULT, INTEGERS | GRAFT_ON_REALS,
                "floor_of_quotient(self, other)"),
    GRAFT_LOWER("remainder.Tensor remainder.Scalar_Tensor", COMMON, NUMBERS, "modulo(self, other)"),
    GRAFT_LOWER("fmod.Tensor", COMMON, NUMBERS, "self % divisor(other)"),
    /* Euclid's algorithm takes fewer than 1.5 steps for each bit. */
    GRAFT_MACRO("gcd(x, y)"
                " a = abs(x);"
                " b = abs(y);"
                " for step in from_to(1, digits(x) * 3 / 2 + 1) {"
                "   rest = b % a;"
                "   b = where(a == 0, b, a);"
                "   a = rest;"
                " }"
                " b"),
    GRAFT_LOWER("gcd", RESULT, INTEGERS, "gcd(self, other)"),
    /* As in C, a narrow product wraps only after its sign is dropped. */
    GRAFT_LOWER("lcm", RESULT, INTEGERS,
                "wide = digits(self) < 31 ? int32 : dtype_of(self);"
                " abs(cast(self, wide) / cast(gcd(self, other), wide) * cast(other, wide))"),
    GRAFT_LOWER("neg", RESULT, NUMBERS, "-self"),
    GRAFT_LOWER("abs", COMMON, NUMBERS, "abs(self)"),
    GRAFT_LOWER("sign sgn", RESULT, VALUES, "dtype_of(self) == bool ? self : sign(self)"),
    GRAFT_LOWER("angle", RESULT, FLOATS,
                "where(is_nan(self), self, where(signbit(self), pi, 0.0))"),
    GRAFT_LOWER("heaviside", RESULT, VALUES, "where(self == 0, values, cast(self > 0, self))"),
    GRAFT_MACRO("signbit(x) is_floating(x) ? copysign(cast(1, x), x) < 0 : x < 0"),
    GRAFT_LOWER("signbit", COMMON, NUMBERS, "signbit(self)"),
    GRAFT_LOWER("reciprocal", RESULT, FLOATS, "1 / self"),
    GRAFT_LOWER("rsqrt", RESULT, FLOATS, "1 / sqrt(self)"),
    GRAFT_LOWER("floor", RESULT, NUMBERS, "floor(self)"),
    GRAFT_LOWER("ceil", RESULT, NUMBERS, "ceil(self)"),
    GRAFT_LOWER("trunc", RESULT, NUMBERS, "trunc(self)"),
    GRAFT_LOWER("round", RESULT, NUMBERS, "rint(self)"),
    GRAFT_LOWER("round.decimals", RESULT, FLOATS,
                "unit = pow(10.0, abs(decimals));"
                " decimals < 0 ? rint(self / unit) * unit : rint(self * unit) / unit"),
    GRAFT_LOWER("frac", RESULT, FLOATS, "self - trunc(self)"),
    /* A search by exact scalings. The largest comes twice, for the subnormal numbers. A device that
     * takes those for zero may still widen them. */
    GRAFT_LOWER("frexp.Tensor", WIDE, FLOATS,
                "m = cast(self, widest(self));"
                " e = cast(0, int32);"
                " longest = by_precision(self, [64], [512, 512, 256, 128]);"
                " for k in longest + [64, 32, 16, 8, 4, 2, 1] {"
                "   unit = pow(2.0, k);"
                "   e = where(abs(m) >= unit, e + k, where(abs(m) < 1 / unit, e - k, e));"
                "   m = where(abs(m) >= unit, m / unit, where(abs(m) < 1 / unit, m * unit, m));"
                " }"
                " e = where(m != 0 & abs(m) < inf, e + cast(abs(m) >= 1, e), 0);"
                " where(abs(m) >= 1, m / 2, m), e"),
    /* In three steps, since the whole power may overflow where the result does not. */
    GRAFT_MACRO("times_power_of_two(x, exponent)"
                " most = by_precision(x, 360, 3000);"
                " e = clamp(cast(exponent, int64), -most, most);"
                " step = pow(2.0, cast(e / 3, x));"
                " x * step * step * pow(2.0, cast(e - e / 3 * 2, x))"),
    GRAFT_LOWER("ldexp.Tensor", MIXED, VALUES,
                "_ = require(!is_floating(other) | same_dtype(other, out) | digits(out) >= 24);"
                " is_floating(self) & !is_floating(other) ? times_power_of_two(self, other)"
                " : cast(self, widen(out)) * widen(cast(pow(2.0, cast(other, widen(out))), out))"),
    GRAFT_LOWER("nan_to_num", RESULT, VALUES,
                "high = given(posinf) ? posinf : largest(out);"
                " low = given(neginf) ? neginf : -largest(out);"
                " bounded = where(self == inf, high, where(self == -inf, low, self));"
                " is_floating(self) ? where(is_nan(self), given(nan) ? nan : 0, bounded) : self"),
    MATHS(sqrt),
    MATHS(exp),
    MATHS(exp2),
    MATHS(expm1),
    MATHS(log),
    MATHS(log2),
    MATHS(log10),
    MATHS(log1p),
    MATHS(sin),
    MATHS(cos),
    MATHS(tan),
    MATHS(asin),
    MATHS(acos),
    MATHS(atan),
    MATHS(sinh),
    MATHS(cosh),
    MATHS(tanh),
    MATHS(asinh),
    MATHS(acosh),
    MATHS(atanh),
    MATHS(erf),
    MATHS(erfc),
    MATHS(lgamma),
    GRAFT_LOWER("atan2", RESULT, FLOATS, "atan2(self, other)"),
    GRAFT_LOWER("hypot", RESULT, FLOATS, "hypot(self, other)"),
    GRAFT_LOWER("copysign.Tensor", RESULT, FLOATS, "copysign(self, other)"),
    GRAFT_LOWER("nextafter", RESULT, REALS, "nextafter(self, other)"),
    GRAFT_LOWER("xlogy.Tensor", RESULT, FLOATS,
                "where(self == 0 & !is_nan(other), 0, self * log(other))"),
    GRAFT_LOWER("logaddexp", RESULT, FLOATS, "logaddexp(self, other)"),
    GRAFT_LOWER("logaddexp2", RESULT, FLOATS,
                "excess = log1p(exp2(-abs(self - other))) / log(2.0);"
                " where(self == other & abs(self) == inf, self, max(self, other) + excess)"),
    /* By squaring, over that many bits of the exponent. Of the negative powers, only those of 1 and
     * -1 are not 0. */
    GRAFT_MACRO("integer_power(base, exponent, bits)"
                " power = cast(1, base);"
                " square = base;"
                " for bit in from_to(0, bits - 1) {"
                "   power = where(shift_right(exponent, bit) & 1, power * square, power);"
                "   square = square * square;"
                " }"
                " where(exponent < 0 & abs(base) != 1, 0, power)"),
    GRAFT_LOWER("pow.Tensor_Scalar", RESULT, NUMBERS,
                "exponent == 2 ? self * self"
                " : exponent == 3 ? self * self * self"
                " : exponent == 0.5 ? sqrt(self)"
                " : exponent == -0.5 ? 1 / sqrt(self)"
                " : is_floating(self) ? pow(self, exponent)"
                " : integer_power(self, cast(exponent, self), exponent < 64 ? 6 : digits(self))"),
    GRAFT_LOWER("pow.Tensor_Tensor pow.Scalar", COMMON, NUMBERS,
                "is_floating(self) ? pow(self, exponent)"
                " : integer_power(self, exponent, digits(self))"),
    GRAFT_LOWER("maximum", RESULT, VALUES, "max(self, other)"),
    GRAFT_LOWER("minimum", RESULT, VALUES, "min(self, other)"),
    GRAFT_LOWER("fmax", RESULT, VALUES, "where(self > other | is_nan(other), self, other)"),
    GRAFT_LOWER("fmin", RESULT, VALUES, "where(self < other | is_nan(other), self, other)"),
    GRAFT_LOWER("clamp clamp.Tensor", RESULT, NUMBERS, "clamp(self, min, max)"),
    GRAFT_LOWER("clamp_min clamp_min.Tensor", RESULT, NUMBERS, "max(self, min)"),
    GRAFT_LOWER("clamp_max clamp_max.Tensor", RESULT, NUMBERS, "min(self, max)"),
    GRAFT_LOWER("lerp.Scalar lerp.Tensor", RESULT, FLOATS, "lerp(self, end, weight)"),
    GRAFT_LOWER("addcmul", RESULT, NUMBERS, "self + cast(value, self) * tensor1 * tensor2"),
    GRAFT_LOWER("addcdiv", RESULT, FLOATS, "self + value * tensor1 / tensor2"),

    GRAFT_LOWER(BOTH(eq), COMMON, VALUES, "self == other"),
    GRAFT_LOWER(BOTH(ne), COMMON, VALUES, "self != other"),
    GRAFT_LOWER(BOTH(lt), COMMON, VALUES, "self < other"),
    GRAFT_LOWER(BOTH(le), COMMON, VALUES, "self <= other"),
    GRAFT_LOWER(BOTH(gt), COMMON, VALUES, "self > other"),
    GRAFT_LOWER(BOTH(ge), COMMON, VALUES, "self >= other"),
    GRAFT_LOWER("isnan", COMMON, VALUES, "is_nan(self)"),
    GRAFT_LOWER("isposinf", COMMON, VALUES, "self == inf"),
    GRAFT_LOWER("isneginf", COMMON, VALUES, "self == -inf"),
    GRAFT_LOWER("logical_not", COMMON, VALUES, "!self"),
    GRAFT_LOWER("logical_and", COMMON, VALUES, "truth(self) & truth(other)"),
    GRAFT_LOWER("logical_or", COMMON, VALUES, "truth(self) | truth(other)"),
    GRAFT_LOWER("logical_xor", COMMON, VALUES, "truth(self) ^ truth(other)"),
    GRAFT_LOWER("bitwise_not", RESULT, BITS, "~self"),
    GRAFT_LOWER("bitwise_and.Tensor", RESULT, BITS, "self & other"),
    GRAFT_LOWER("bitwise_or.Tensor", RESULT, BITS, "self | other"),
    GRAFT_LOWER("bitwise_xor.Tensor", RESULT, BITS, "self ^ other"),
    GRAFT_LOWER("bitwise_left_shift.Tensor " BOTH(__lshift__), RESULT, INTEGERS,
                "shift_left(self, other)"),
    GRAFT_LOWER("bitwise_right_shift.Tensor " BOTH(__rshift__), RESULT, INTEGERS,
                "shift_right(self, other)"),
    GRAFT_MACRO("shift_count(x, n)"
                " _ = require(is_scalar(n) ? !is_floating(n) : same_dtype(x, n) & !is_scalar(x));"
                " expand(fitting(x, n), shape(x))"),
    GRAFT_LOWER(BOTH(__ilshift__), RAW, INTEGERS,
                "self := shift_left(self, shift_count(self, other));"),
    GRAFT_LOWER(BOTH(__irshift__), RAW, INTEGERS,
                "self := shift_right(self, shift_count(self, other));"),

    GRAFT_LOWER("where.self", RAW, ANYTHING,
                "_ = require(dtype_of(condition) == bool);"
                " where(condition, cast(self, out), cast(other, out))"),
    GRAFT_LOWER("masked_fill_.Scalar masked_fill_.Tensor", RAW, ANYTHING,
                "_ = require(dtype_of(mask) == bool & is_scalar(value));"
                " self := where(expand(mask, shape(self)), filler(self, value), self);"),
    {0},
};
