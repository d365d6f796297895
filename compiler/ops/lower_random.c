/* Lowerings of random ops. An element's value depends on the draw and on its position alone. */
#include "compiler/ops/lowering.h"

const graft_lowering graft_random_lowerings[] = {
    /* A draw may use several turns. Those past the second go in the counter's highest bits. */
    GRAFT_MACRO("random_bits(x, turn)"
                " random(positions(x, none) * 2 + (turn % 2 + turn / 2 * 72057594037927936))"),
    /* From 0 up to 1, in all the digits that the dtype has. */
    GRAFT_MACRO("uniform(x, turn)"
                " real = by_precision(x, float32, float64);"
                " bits = shift_right(random_bits(x, turn), 64 - digits(real));"
                " cast(bits, real) / pow(2.0, digits(real))"),
    /* A float has few values near 1, so a rare event is decided by a draw's distance from an end.
     * This is that distance from 0, and with `~bits` from 1. It is never 0. */
    GRAFT_MACRO("fraction_of(bits, x)"
                " real = by_precision(x, float32, float64);"
                " (cast(cast(shift_right(bits, 1), int64), real) + 0.5) / pow(2.0, 63)"),
    /* By Box and Muller's method, from this turn and the next. */
    GRAFT_MACRO("normal(x, turn)"
                " radius = sqrt(-2 * log(fraction_of(~random_bits(x, turn), x)));"
                " radius * cos(2 * pi * uniform(x, turn + 1))"),
    /* Whether a draw is under a half, and its distance from the nearer end. */
    GRAFT_MACRO("from_nearer_end(x)"
                " bits = random_bits(x, 0);"
                " is_low = shift_right(bits, 63) == 0;"
                " is_low, fraction_of(where(is_low, bits, ~bits), x)"),
    /* Never 0, as it is divided by. */
    GRAFT_MACRO("exponential(x)"
                " u = from_nearer_end(x);"
                " -where(u[0], log1p(-u[1]), log(u[1]))"),
    /* In integers, since a float32 draw would make no chance less than 2^-24. */
    GRAFT_MACRO("happens(x, chance)"
                " drawn = cast(shift_right(random_bits(x, 0), 2), int64);"
                " drawn < cast(chance * pow(2.0, 62), int64)"),

    /* Rounding must not reach the upper end. */
    GRAFT_LOWER("uniform_", RAW, FLOATS,
                "_ = require(from <= to & to - from < inf);"
                " _ = require(holds(self, from) & holds(self, to) & holds(self, to - from));"
                " x = widen(cast(uniform(self, 0) * (to - from) + from, self));"
                " self := where(x >= to, from, x);"),
    GRAFT_LOWER("normal_", RAW, FLOATS,
                "_ = require(std >= 0); self := normal(self, 0) * std + mean;"),
    GRAFT_LOWER("normal.Tensor_float", WIDE, FLOATS,
                "_ = require(std >= 0); normal(out, 0) * std + mean"),
    GRAFT_LOWER("normal.float_Tensor normal.Tensor_Tensor", WIDE, FLOATS,
                "_ = require(is_floating(std));"
                " spread = check(std, std >= 0, 'a standard deviation is negative');"
                " normal(out, 0) * spread + mean"),
    GRAFT_LOWER("log_normal_", RAW, FLOATS,
                "_ = require(std > 0); self := exp(normal(self, 0) * std + mean);"),
    GRAFT_LOWER("exponential_", RAW, FLOATS,
                "_ = require(lambd > 0); self := exponential(self) / lambd;"),
    GRAFT_LOWER("geometric_", RAW, NUMBERS,
                "_ = require(p > 0 & p < 1);"
                " like = is_floating(self) ? self : cast(self, widest(float32));"
                " self := ceil(exponential(like) / -log1p(-p));"),
    GRAFT_LOWER("cauchy_", RAW, FLOATS,
                "_ = require(sigma > 0);"
                " u = from_nearer_end(self);"
                " self := median + where(u[0], -sigma, sigma) / tan(pi * u[1]);"),
    /* By Marsaglia and Tsang's method. A try fails less than once in 20 times, so that all eight do
     * less than once in 10^10, and the value is then d, which is near the mode. */
    GRAFT_LOWER("_standard_gamma", WIDE, REALS,
                "d = where(self < 1, self + 1, self) - 1.0 / 3;"
                " cube = 1;"
                " for attempt in from_to(1, 8) {"
                "   z = normal(self, 3 * attempt);"
                "   e = z / sqrt(9 * d);"
                "   growth = e * (3 + e * (3 + e));"
                "   bound = z * z / 2 + d * (3 * log1p(e) - growth);"
                "   is_taken = log1p(-uniform(self, 3 * attempt + 2)) < bound;"
                "   cube = where(is_taken, (1 + e) * (1 + e) * (1 + e), cube);"
                " }"
                " boost = where(self < 1, exp(-exponential(self) / self), 1);"
                " max(d * cube * boost, pow(2.0, by_precision(self, -126, -1022)))"),

    GRAFT_MACRO("trials(chance)"
                " is_valid = chance >= 0 & chance <= 1;"
                " p = check(chance, is_valid, 'a probability is not between 0 and 1');"
                " happens(p, p)"),
    GRAFT_LOWER("bernoulli", WIDE, FLOATS, "trials(self)"),
    GRAFT_LOWER("bernoulli_.Tensor", RAW, VALUES,
                "_ = require(is_floating(p)); self := trials(expand(widen(p), shape(self)));"),
    GRAFT_LOWER("bernoulli_.float", RAW, VALUES,
                "_ = require(p >= 0 & p <= 1); self := happens(self, p);"),
    GRAFT_LOWER("native_dropout", WIDE, FLOATS,
                "_ = require(p >= 0 & p <= 1 & (given(train) ? train : 1));"
                " kept = happens(input, 1 - p);"
                " input * cast(kept, input) * (p == 1 ? 0.0 : 1 / (1 - p)), kept"),
    GRAFT_LOWER("rrelu_with_noise", WIDE, FLOATS,
                "_ = require(lower <= upper & upper - lower < inf);"
                " _ = require(!training | shape(noise) == shape(self) & same_dtype(noise, self));"
                " drawn = widen(cast(uniform(self, 0) * (upper - lower) + lower, out));"
                " slope = where(self <= 0, training ? drawn : (lower + upper) / 2.0, 1.0);"
                " noise := training ? slope : none;"
                " self * slope"),

    /* Up to here, a dtype holds every integer. */
    GRAFT_MACRO("last_integer(x)"
                " !is_floating(x) ? largest(x) : dtype_of(x) == float64 ? 9007199254740992"
                " : dtype_of(x) == float32 ? 16777216 : dtype_of(x) == float16 ? 2048 : 256"),
    /* From `first` to `last`. The span of all int64s wraps to 0. */
    GRAFT_MACRO("integers(x, first, last)"
                " least = is_floating(x) ? -last_integer(x) : dtype_of(x) == bool ? 0 : first;"
                " _ = require(holds(x, first) & least <= first);"
                " _ = require(first <= last & last <= last_integer(x));"
                " span = cast(last, uint64) - cast(first, uint64) + 1;"
                " bits = random_bits(x, 0);"
                " cast(where(span == 0, bits, bits % span), int64) + first"),
    GRAFT_LOWER("random_", RAW, VALUES, "self := integers(self, 0, last_integer(self));"),
    GRAFT_LOWER("random_.to", RAW, VALUES, "self := integers(self, 0, to - 1);"),
    GRAFT_LOWER("random_.from", RAW, VALUES,
                "self := integers(self, from, given(to) ? to - 1 : last_integer(self));"),
    GRAFT_LOWER("randperm randperm.generator", RAW, NUMBERS,
                "_ = require(n - 1 <= last_integer(out));"
                " argsort(cast(random_bits(out, 0), int64), 0, 0)"),

    /* Whichever categories would come first, had each an exponential waiting time. */
    GRAFT_MACRO("drawn_once(p, n)"
                " speed = p / exponential(p);"
                " n == 1 ? first_of(speed, -1, amax(speed, -1))"
                " : narrow(argsort(speed, -1, 1), -1, 0, n)"),
    /* A binary search of the running totals. They are integers of about 52 bits, so that a small
     * chance is neither lost beside a large total nor rounded up to a step of the draw. */
    GRAFT_MACRO("drawn_again(p)"
                " n = size(p, -1);"
                " shares = p / amax(p, -1);"
                " totals = scan(cast(shares / sum(shares, -1) * pow(2.0, 52), int64), -1, 'add');"
                " whole = cast(narrow(totals, -1, n - 1, 1), uint64);"
                " goal = stored(cast(random_bits(out, 0) % whole, int64));"
                " passed = out;"
                " for step in halvings(n) {"
                "   next = min(passed + step, n);"
                "   passed = where(take_along(totals, -1, next - 1) <= goal, next, passed);"
                " }"
                " min(passed, n - 1)"),
    GRAFT_LOWER("multinomial", WIDE, FLOATS,
                "_ = require(rank(self) <= 2 & !is_scalar(self) & num_samples > 0);"
                " _ = require(size(self, -1) > 0 & size(self, -1) <= last_integer(float32));"
                " is_valid = self >= 0 & self < inf & sum(self, -1) > 0;"
                " p = check(self, is_valid,"
                "   'probabilities must be finite, not negative and not all 0');"
                " replacement & num_samples > 1 ? drawn_again(p) : drawn_once(p, num_samples)"),
    {0},
};
