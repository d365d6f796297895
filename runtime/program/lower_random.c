/* Lowerings of random ops. An element's value depends on the draw and on its position alone. */
#include "lowering.h"

const graft_lowering graft_random_lowerings[] = {
    /* From 0 up to 1, in all the digits that the dtype has. A draw may use several turns. */
    GRAFT_MACRO("random_bits(x, turn) random(positions(x, none) * 2 + turn)"),
    GRAFT_MACRO("uniform(x, turn) dtype_of(x) == float64"
                " ? cast(shift_right(random_bits(x, turn), 11), float64) / 9007199254740992"
                " : cast(shift_right(random_bits(x, turn), 40), float32) / 16777216"),
    GRAFT_MACRO(
        "normal(x) sqrt(-2 * log(1 - uniform(x, 0))) * cos(6.283185307179586 * uniform(x, 1))"),
    /* Never 0, as it is divided by. */
    GRAFT_MACRO("exponential(x) -log1p(-max(uniform(x, 0), 0.00000001))"),
    GRAFT_MACRO("integers(x, low, span) _ = require(span > 0); cast(random_bits(x, 0) % span, "
                "int64) + low"),

    /* Rounding must not reach the upper end. */
    GRAFT_LOWER("uniform_", RAW, FLOATS,
                "_ = require(from <= to & to - from < inf & holds(self, from) & holds(self, to) & "
                "holds(self, to - from));"
                " x = widen(cast(uniform(self, 0) * (to - from) + from, self)); self := where(x >= "
                "to, from, x);"),
    GRAFT_LOWER("normal_", RAW, FLOATS,
                "_ = require(std >= 0); self := normal(self) * std + mean;"),
    GRAFT_LOWER("exponential_", RAW, FLOATS,
                "_ = require(lambd > 0); self := exponential(self) / lambd;"),
    GRAFT_LOWER("bernoulli_.float", RAW, VALUES,
                "_ = require(p >= 0 & p <= 1); self := uniform(self, 0) < p;"),
    GRAFT_LOWER("bernoulli_.Tensor", RAW, VALUES,
                "_ = require(is_floating(p)); chance = expand(widen(p), shape(self));"
                " self := uniform(chance, 0) < check(chance, chance >= 0 & chance <= 1, 'a "
                "probability is not between 0 and 1');"),
    /* Floats hold too few integers for the range to be taken as it is. */
    GRAFT_LOWER("random_.from", RAW, BITS,
                "_ = require(holds(self, from) & holds(self, to - 1) & dtype_of(self) != bool); "
                "self := integers(self, from, to - from);"),
    /* Whichever categories would come first, had each an exponential waiting time. */
    GRAFT_LOWER(
        "multinomial", WIDE, FLOATS,
        "_ = require(rank(self) <= 2 & num_samples > 0 & (num_samples == 1 | !replacement));"
        " p = check(self, self >= 0 & self < inf & sum(self, -1) > 0, 'probabilities must be "
        "finite, not negative and not all 0');"
        " speed = p / exponential(p);"
        " num_samples == 1 ? first_of(speed, -1, amax(speed, -1)) : narrow(argsort(speed, -1, 1), "
        "-1, 0, num_samples)"),
    {0},
};
