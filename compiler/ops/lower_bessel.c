/* Lowerings of the Bessel functions of order v = 0 and 1: by power series near 0, and by asymptotic
 * series or quadrature beyond. DLMF is NIST's Digital Library of Mathematical Functions. */
#include "compiler/ops/lowering.h"

const graft_lowering graft_bessel_lowerings[] = {
    /* I for a sign of 1 (DLMF 10.25.2), and J for -1 (10.2.2). */
    GRAFT_MACRO("bessel_series(v, x, sign, terms)"
                " q = x * x * (0.25 * sign);"
                " total = 1;"
                " for k in from_to(terms, 1) { total = 1 + total * (q / (k * (k + v))); }"
                " v ? total * x / 2 : total"),
    /* The part with the logarithm, of K for a sign of 1 (DLMF 10.31.1) and of Y for -1 (10.8.1). */
    GRAFT_MACRO("bessel_log_series(v, x, sign)"
                " q = x * x * (0.25 * sign);"
                " logarithm = log(x) + (0.5772156649015329 - log(2.0));"
                " harmonic = 0.5 * v;"
                " term = 1;"
                " total = logarithm - harmonic;"
                " for k in from_to(1, by_precision(x, 10, 17)) {"
                "   harmonic = harmonic + 0.5 / k + 0.5 / (k + v);"
                "   term = term * (q / (k * (k + v)));"
                "   total = total + term * (logarithm - harmonic);"
                " }"
                " v ? total * x / 2 : total"),

    /* The trapezoidal rule for the integral of exp(-s^2) f(s^2) over all s. It converges
     * geometrically, and these steps do for an f that is analytic within 2 of the real axis. */
    GRAFT_MACRO("gaussian_nodes(x) from_to(by_precision(x, 8, 21), 0)"),
    GRAFT_MACRO("gaussian_node(x, k)"
                " step = by_precision(x, 0.55, 0.3);"
                " square = step * k * step * k;"
                " square, (k ? 2 : 1) * step * exp(-square)"),

    /* I, or I exp(-|x|) if it is to be scaled. Far out by DLMF 10.40.1. */
    GRAFT_MACRO("bessel_i(v, signed_x, is_scaled)"
                " x = abs(signed_x);"
                " near = bessel_series(v, x, 1, by_precision(x, 16, 32));"
                " u = 0.125 / x;"
                " far = 1;"
                " for k in from_to(by_precision(x, 10, 24), 1) {"
                "   far = 1 + far * (u * (((2.0 * k - 1) * (2 * k - 1) - 4 * v) / k));"
                " }"
                " far = far * sqrt(0.5 / pi) / sqrt(x);"
                " is_near = x < by_precision(x, 9, 18);"
                " value = is_scaled ? where(is_near, near * exp(-x), far)"
                " : where(is_near, near, far * exp(x));"
                " v ? copysign(value, signed_x) : value"),
    GRAFT_LOWER("i0 special_modified_bessel_i0", RESULT, FLOATS, "bessel_i(0, self, 0)"),
    GRAFT_LOWER("special_i1 special_modified_bessel_i1", RESULT, FLOATS, "bessel_i(1, self, 0)"),
    GRAFT_LOWER("special_i0e", RESULT, FLOATS, "bessel_i(0, self, 1)"),
    GRAFT_LOWER("special_i1e", RESULT, FLOATS, "bessel_i(1, self, 1)"),

    /* K, or K exp(x). Far out by DLMF 10.32.9, with s^2 = x (cosh t - 1). */
    GRAFT_MACRO("bessel_k(v, x, is_scaled)"
                " series = bessel_log_series(v, x, 1);"
                " near = where(x == 0, inf, v ? 1 / x + series : -series);"
                " far = 0;"
                " for k in gaussian_nodes(x) {"
                "   node = gaussian_node(x, k);"
                "   cosh_vt = v ? 1 + node[0] / x : 1;"
                "   far = far + node[1] * sqrt(0.5) * cosh_vt / sqrt(node[0] / 2 + x);"
                " }"
                " is_scaled ? where(x <= 2, near * exp(x), far)"
                " : where(x <= 2, near, far * exp(-x))"),
    GRAFT_LOWER("special_modified_bessel_k0", RESULT, FLOATS, "bessel_k(0, self, 0)"),
    GRAFT_LOWER("special_modified_bessel_k1", RESULT, FLOATS, "bessel_k(1, self, 0)"),
    GRAFT_LOWER("special_scaled_modified_bessel_k0", RESULT, FLOATS, "bessel_k(0, x, 1)"),
    GRAFT_LOWER("special_scaled_modified_bessel_k1", RESULT, FLOATS, "bessel_k(1, x, 1)"),

    /* J and Y for x > 4, by Hankel's integral: p + iq integrates s^2v (1 + i s^2 / 2x)^(v - 1/2).
     * The phase comes from sin x and cos x, since subtracting from a large x would round. */
    GRAFT_MACRO("hankel(v, x)"
                " p = 0;"
                " q = 0;"
                " for k in gaussian_nodes(x) {"
                "   node = gaussian_node(x, k);"
                "   w = node[0] / 2 / x;"
                "   modulus = sqrt(1 + w * w);"
                "   root = sqrt((modulus + 1) / 2);"
                "   weight = v ? 2 * node[0] * node[1] : node[1] / modulus;"
                "   p = p + weight * root;"
                "   q = q + weight * w / ((v ? 2 : -2) * root);"
                " }"
                " cosine = v ? sin(x) - cos(x) : sin(x) + cos(x);"
                " sine = v ? -sin(x) - cos(x) : sin(x) - cos(x);"
                " scale = 1 / pi / sqrt(x);"
                " scale * (p * cosine - q * sine), scale * (p * sine + q * cosine)"),
    GRAFT_MACRO("bessel_j(v, signed_x)"
                " x = abs(signed_x);"
                " near = bessel_series(v, x, -1, by_precision(x, 10, 17));"
                " value = where(x <= 4, near, hankel(v, x)[0]);"
                " v ? where(signed_x < 0, -value, value) : value"),
    GRAFT_MACRO("bessel_y(v, x)"
                " series = bessel_log_series(v, x, -1);"
                " near = where(x == 0, -inf, 2 / pi * (v ? series - 1 / x : series));"
                " where(x <= 4, near, hankel(v, x)[1])"),
    GRAFT_LOWER("special_bessel_j0", RESULT, FLOATS, "bessel_j(0, self)"),
    GRAFT_LOWER("special_bessel_j1", RESULT, FLOATS, "bessel_j(1, self)"),
    GRAFT_LOWER("special_bessel_y0", RESULT, FLOATS, "bessel_y(0, self)"),
    GRAFT_LOWER("special_bessel_y1", RESULT, FLOATS, "bessel_y(1, self)"),
    {0},
};
