/* Lowerings of special functions. Every branch of a `where` is computed, so each method has a fixed
 * number of steps, which is enough for its dtype over the range in which it is chosen. DLMF is
 * NIST's Digital Library of Mathematical Functions. */
#include "compiler/ops/lowering.h"

#define CHEBYSHEV(kind, arguments)                                                                \
  GRAFT_LOWER("special_chebyshev_polynomial_" kind, RESULT, REALS, "y = x; chebyshev" arguments), \
      GRAFT_LOWER("special_shifted_chebyshev_polynomial_" kind, RESULT, REALS,                    \
                  "y = x + x - 1; chebyshev" arguments)

const graft_lowering graft_special_lowerings[] = {
    GRAFT_MACRO("sin_over(x) where(x == 0, 1, sin(x) / x)"),
    GRAFT_LOWER("sinc", RESULT, FLOATS, "sin_over(pi * self)"),
    GRAFT_LOWER("special_spherical_bessel_j0", RESULT, FLOATS,
                "where(abs(x) == inf, 0, sin_over(x))"),
    GRAFT_LOWER("special_xlog1py", RESULT, FLOATS,
                "where(self == 0 & !is_nan(other), 0, self * log1p(other))"),
    GRAFT_LOWER("special_entr", RESULT, FLOATS,
                "where(self < 0, -inf, where(self == 0, 0, -self * log(self)))"),
    GRAFT_MACRO("logit_clamps() given(eps) ? eps >= 0 : 0"),
    GRAFT_LOWER("logit", RESULT, FLOATS,
                "low = logit_clamps() ? cast(eps, self) : none;"
                " x = given(low) ? where(self < low, low, min(self, 1 - low)) : self;"
                " log(x / (1 - x))"),
    GRAFT_LOWER("logit_backward", RESULT, FLOATS,
                "low = cast(logit_clamps() ? eps : 0, self);"
                " outside = logit_clamps() ? 0 : nan;"
                " where(self < low | self > 1 - low, outside, grad_output / (self * (1 - self)))"),

    /* -------------------------------------------------------------------- Error functions */

    /* exp(x^2) erfc(x). The square is split so that its larger part is exact. Where erfc would
     * underflow, Laplace's continued fraction (DLMF 7.9.1) takes over. */
    GRAFT_MACRO("erfcx(x)"
                " near = max(x, -30);"
                " head = rint(near * 64) / 64;"
                " direct = exp(head * head) * (exp((near - head) * (near + head)) * erfc(near));"
                " fraction = x;"
                " depth = by_precision(x, 5, 14);"
                " for k in from_to(depth, 1) { fraction = x + 0.5 * k / fraction; }"
                " where(x < 8, direct, sqrt(1 / pi) / fraction)"),
    GRAFT_LOWER("special_erfcx", RESULT, FLOATS, "erfcx(self)"),
    GRAFT_LOWER("special_log_ndtr", RESULT, FLOATS,
                "t = self * sqrt(0.5);"
                " where(self < -1, log(erfcx(-t) / 2) - t * t, log1p(-erfc(t) / 2))"),

    /* The z >= 0 with erf(z) = y and erfc(z) = rest, by Newton's method. Near 0 it starts from the
     * power series. In the tail it starts from Abramowitz and Stegun's 26.2.22, and solves for the
     * logarithm, which does not underflow. */
    GRAFT_MACRO("inverse_erf(y, rest)"
                " slope = sqrt(pi) / 2;"
                " near = slope * y * (1 + y * y * (pi / 12 + y * y * (7 * pi * pi / 480)));"
                " goal = log(rest);"
                " t = sqrt(2 * (log(2.0) - goal));"
                " far = t - (2.30753 + 0.27061 * t) / (1 + t * (0.99229 + 0.04481 * t));"
                " far = far * sqrt(0.5);"
                " for step in from_to(1, by_precision(y, 2, 3)) {"
                "   near = near - (erf(near) - y) * slope * exp(near * near);"
                "   ratio = erfcx(far);"
                "   far = far + (log(ratio) - far * far - goal) * slope * ratio;"
                " }"
                " where(y < 0.5, near, where(rest == 0, inf, far))"),
    GRAFT_LOWER("erfinv", RESULT, FLOATS, "copysign(inverse_erf(abs(self), 1 - abs(self)), self)"),
    GRAFT_LOWER("special_ndtri", RESULT, FLOATS,
                "y = 2 * self - 1;"
                " copysign(sqrt(2.0) * inverse_erf(abs(y), 2 * min(self, 1 - self)), y)"),

    /* -------------------------------------------------------------------- Gamma and zeta */

    GRAFT_LOWER("mvlgamma", RESULT, FLOATS,
                "_ = require(p >= 1);"
                " total = log(pi) * p * (p - 1) / 4;"
                " for j in from_to(0, p - 1) { total = total + lgamma(self - 0.5 * j); }"
                " total"),

    /* B2, B4 and so on. */
    GRAFT_MACRO("bernoulli_numbers(x)"
                " [1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30]"
                " + by_precision(x, [], [5.0 / 66, -691.0 / 2730, 7.0 / 6, -3617.0 / 510])"),
    /* By reflection, recurrence and the asymptotic series (DLMF 5.5.4, 5.5.2 and 5.11.2). */
    GRAFT_MACRO("digamma(x)"
                " y = where(x < 0, 1 - x, x);"
                " shift = by_precision(x, 5, 10);"
                " z = y + shift;"
                " b = bernoulli_numbers(x);"
                " less = 0;"
                " for j in from_to(len(b), 1) { less = (less + b[j - 1] / (2 * j)) / (z * z); }"
                " less = less + 0.5 / z;"
                " for k in from_to(shift - 1, 0) { less = less + 1 / (y + k); }"
                " turn = x - rint(x);"
                " pole = where(turn == 0, nan, pi / tan(pi * turn));"
                " where(x == 0, copysign(inf, -x), log(z) - less - where(x < 0, pole, 0))"),
    GRAFT_LOWER("digamma", RESULT, FLOATS, "digamma(self)"),

    /* For q > 0: nine terms, and the rest by Euler and Maclaurin's formula (DLMF 25.11.43). */
    GRAFT_MACRO("hurwitz_sum(s, q)"
                " w = q + 9;"
                " b = bernoulli_numbers(q);"
                " factor = s / (2 * w * w);"
                " rest = 1 / (s - 1) + 0.5 / w;"
                " for j in from_to(1, len(b)) {"
                "   rest = rest + b[j - 1] * factor;"
                "   growth = (s + (2 * j - 1)) * (s + 2 * j) / ((2 * j + 1) * (2 * j + 2));"
                "   factor = factor * growth / (w * w);"
                " }"
                " scale = pow(w, 1 - s);"
                " total = where(scale == 0, 0, scale * rest);"
                " for k in from_to(8, 0) { total = total + pow(q + k, -s); }"
                " total"),
    /* A negative q needs a whole s. Its negative terms are then the difference of two more sums.
     * Those cancel, so this takes float64, as the CPU does. The CPU has NaN for 0 where its own
     * tail, which has 23 factors of s, overflows. */
    GRAFT_MACRO("zeta(exponent, start)"
                " s = cast(exponent, float64);"
                " q = cast(start, float64);"
                " ahead = hurwitz_sum(s, where(q < 0, q - floor(q), q));"
                " parity = 1 - 2 * (s % 2);"
                " mirrored = ahead + parity * hurwitz_sum(s, ceil(q) - q);"
                " reflected = where(s == floor(s), mirrored - parity * hurwitz_sum(s, 1 - q), nan);"
                " value = where(q <= 0, where(q == floor(q), inf, reflected), ahead);"
                " is_undefined = s < 1 | q == inf | pow(s, 23) == inf & q > 1;"
                " where(s == 1 | s == inf & q < 1, inf, where(is_undefined, nan, value))"),
    GRAFT_LOWER("special_zeta", RESULT, FLOATS, "zeta(self, other)"),
    GRAFT_MACRO("trigamma(x)"
                " right = hurwitz_sum(cast(2, x), where(x < 0.5, 1 - x, x));"
                " wave = sin(pi * x);"
                " where(x < 0.5, pi * pi / (wave * wave) - right, right)"),
    GRAFT_LOWER("polygamma", RESULT, FLOATS,
                "_ = require(n >= 0);"
                " factor = -1.0;"
                " for k in from_to(0, n - 1) { factor = factor * (k - n); }"
                " n == 0 ? digamma(self)"
                " : n == 1 ? trigamma(self)"
                " : factor * zeta(n + 1, self)"),

    /* -------------------------------------------------------------------- Polynomials */

    /* At y = cos(t), each of the four kinds is f((n + h) t) / f(h t), where f is sin or cos
     * (DLMF 18.5.1 to 18.5.4). Beyond 1, f is hyperbolic. Negating y swaps f where h is a half.
     * Multiplying t by n loses digits, so this takes float64. */
    GRAFT_MACRO("chebyshev_closed(y, n, h, is_sine)"
                " t = acos(y);"
                " inner = is_sine ? sin((n + h) * t) / sin(h * t) : cos((n + h) * t) / cos(h * t);"
                " t = acosh(abs(y));"
                " sine = where(t == 0, (n + h) / h, expm1(-2 * (n + h) * t) / expm1(-2 * h * t));"
                " cosine = (1 + exp(-2 * (n + h) * t)) / (1 + exp(-2 * h * t));"
                " ratio = where((y < 0 & h == 0.5) != truth(is_sine), sine, cosine);"
                " outer = where(y < 0 & n % 2 == 1, -ratio, ratio) * exp(n * t);"
                /* The CPU's recurrence subtracts infinities two steps after it overflows. */
                " is_lost = ratio * exp((n - 2) * t) > largest(out);"
                " where(abs(y) < 1, inner, where(is_lost, nan, outer))"),
    /* Low degrees go by the recurrence from `first`, which is exact for small whole numbers. On the
     * CPU, a degree that does not fit an int64 becomes negative. */
    GRAFT_MACRO("chebyshev(first, h, is_sine)"
                " n = where(abs(n) < pow(2.0, 63), trunc(n), -1);"
                " before = 1;"
                " last = first;"
                " low = where(n < 0, 0, where(n == 0, 1, first));"
                " for k in from_to(2, 10) {"
                "   next = (y + y) * last - before;"
                "   before = last;"
                "   last = next;"
                "   low = where(n == k, next, low);"
                " }"
                " high = chebyshev_closed(cast(y, float64), cast(n, float64), h, is_sine);"
                " where(n <= 10, low, high)"),
    CHEBYSHEV("t", "(y, 0.0, 0)"),
    CHEBYSHEV("u", "(y + y, 1.0, 1)"),
    CHEBYSHEV("v", "(y + y - 1, 0.5, 0)"),
    CHEBYSHEV("w", "(y + y + 1, 0.5, 1)"),
    {0},
};
