/* The commonest functions of float32, without branches or tables so that loops with them vectorise.
 * The polynomials are minimax fits, and each result is within 2 units in the last place. */
#include "compiler/emit/support.h"

const graft_support_function graft_support_maths[] = {
    /* Adding 1.5 * 2^23 rounds to an integer, and leaves that in the low bits. Two factors reach
     * the subnormals. Those are slow on some processors, so a sure zero takes none. */
    {GRAFT_SUPPORT_EXP | GRAFT_SUPPORT_TANH | GRAFT_SUPPORT_ERF,
     "float graft_exp(float given) {\n"
     "  float x = given < -104.f ? 0 : given > 89.f ? 89.f : given;\n"
     "  float shifted = FMA(x, 1.44269502f, 12582912.f), n = shifted - 12582912.f;\n"
     "  float r = FMA(n, 1.90465421e-9f, FMA(n, -0.693147182f, x));\n"
     "  float p = FMA(FMA(0.00138145592f, r, 0.0083687352f), r, 0.041668389f);\n"
     "  p = FMA(FMA(FMA(FMA(p, r, 0.166665211f), r, 0.49999994f), r, 1.f), r, 1.f);\n"
     "  unsigned both = graft_bits32(shifted) - 0x4b400000u + 254u, first = both >> 1;\n"
     "  p = p * graft_float32(first << 23) * graft_float32((both - first) << 23);\n"
     "  return given < -104.f ? 0 : p;\n"},
    {GRAFT_SUPPORT_TANH,
     "float graft_tanh(float given) {\n"
     "  unsigned sign = graft_bits32(given) & 0x80000000u;\n"
     "  float x = graft_float32(graft_bits32(given) ^ sign), s = x * x;\n"
     "  float p = FMA(FMA(-0.00570498733f, s, 0.020639088f), s, -0.0537397154f);\n"
     "  p = FMA(FMA(FMA(p, s, 0.133314416f), s, -0.333332807f) * s, x, x);\n"
     "  float large = 1 - 2 / (graft_exp(x > 10 ? 20 : x + x) + 1);\n"
     "  return graft_float32(graft_bits32(x < 0.625f ? p : large) | sign);\n"},
    {GRAFT_SUPPORT_ERF,
     "float graft_erf(float given) {\n"
     "  unsigned sign = graft_bits32(given) & 0x80000000u;\n"
     "  float size = graft_float32(graft_bits32(given) ^ sign), x = size > 4 ? 4 : size, s = x * "
     "x;\n"
     "  float p = FMA(FMA(-0.000595377351f, s, 0.00498594809f), s, -0.0267617274f);\n"
     "  p = FMA(FMA(FMA(FMA(p, s, 0.112816826f), s, -0.376124799f), s, 0.128379151f), x, x);\n"
     "  float q = FMA(FMA(-1.16123365e-5f, x, 0.000326623005f), x, -0.00365801109f);\n"
     "  q = FMA(FMA(FMA(q, x, 0.0237950105f), x, -0.106275193f), x, -0.635128081f);\n"
     "  float large = 1 - graft_exp(FMA(FMA(q, x, -0.128654212f), x, -x));\n"
     "  return graft_float32(graft_bits32(x < 0.93f ? p : large) | sign);\n"},
    /* The mantissa is taken between the square roots of 1/2 and 2. */
    {GRAFT_SUPPORT_LOG,
     "float graft_log(float x) {\n"
     "  int is_tiny = x < 1.17549435e-38f;\n"
     "  unsigned bits = graft_bits32(is_tiny ? x * 8388608.f : x) + 0x004afb0du;\n"
     "  float n = (float)((int)(bits >> 23) - (is_tiny ? 150 : 127));\n"
     "  float f = graft_float32((bits & 0x007fffffu) + 0x3f3504f3u) - 1;\n"
     "  float p = FMA(FMA(-0.0761991367f, f, 0.129039094f), f, -0.132434294f);\n"
     "  p = FMA(FMA(FMA(p, f, 0.141819224f), f, -0.166090459f), f, 0.200019687f);\n"
     "  p = FMA(FMA(FMA(p, f, -0.250015855f), f, 0.333333254f), f, -0.499999881f);\n"
     "  p = FMA(n, 0.693147182f, FMA(p * f, f, FMA(n, -1.90465421e-9f, f)));\n"
     "  float edge = x == 0 ? graft_float32(0xff800000u) : x < 0 ? graft_float32(0x7fc00000u) : "
     "x;\n"
     "  return (x > 0) & (x <= 3.40282347e38f) ? p : edge;\n"},

    /* For GRAFT_DIALECT_APPROXIMATE_DIVISION. The device's own result is an estimate, whose
     * remainder is small enough to be found exactly in integers that wrap. */

    /* Of a positive number: 2^23 times its biased exponent, plus its mantissa. The exponent of a
     * subnormal goes below 1. */
    {GRAFT_SUPPORT_DIVIDE | GRAFT_SUPPORT_SQRT,
     "int graft_normalize(unsigned bits) {\n"
     "  return bits >> 23 ? (int)bits : (int)graft_bits32((float)bits) - (149 << 23);\n"},
    /* The quotient gets one bit more than a float has, and the remainder decides ties. */
    {GRAFT_SUPPORT_DIVIDE,
     "float graft_divide(float a, float b) {\n"
     "  unsigned top = graft_bits32(a) & 0x7fffffffu, bottom = graft_bits32(b) & 0x7fffffffu;\n"
     "  if (top - 1 >= 0x7f7fffffu || bottom - 1 >= 0x7f7fffffu) return a / b;\n"
     "  int x = graft_normalize(top), y = graft_normalize(bottom);\n"
     "  int exponent = (x >> 23) - (y >> 23) + 127;\n"
     "  x = (x & 0x7fffff) | 0x800000;\n"
     "  y = (y & 0x7fffff) | 0x800000;\n"
     "  exponent -= x < y;\n"
     "  x <<= x < y;\n"
     "  float one = 1, divisor = (float)y, inverse = one / divisor;\n"
     "  int q = (int)((float)x * inverse * 16777216.f);\n"
     "  q += (int)((float)(int)(((unsigned)x << 24) - (unsigned)q * y) * inverse + 64.5f) - 64;\n"
     "  int rest = (int)(((unsigned)x << 24) - (unsigned)q * y);\n"
     "  q -= rest < 0;\n"
     "  int shift = exponent > 0 ? 1 : exponent > -25 ? 2 - exponent : 27;\n"
     "  int kept = q >> shift, lost = (q - (kept << shift)) * 2 + (rest != 0);\n"
     "  kept += lost + (kept & 1) > 1 << shift;\n"
     "  unsigned size = (unsigned)(exponent > 0 ? exponent - 1 : 0) << 23;\n"
     "  size = exponent > 254 ? 0x7f800000u : size + (unsigned)kept;\n"
     "  return graft_float32(size | ((graft_bits32(a) ^ graft_bits32(b)) & 0x80000000u));\n"},
    /* With a = square * 2^(2 * scale), the root of `square` has 24 bits. */
    {GRAFT_SUPPORT_SQRT,
     "float graft_correct_sqrt(float a, float estimate) {\n"
     "  if (graft_bits32(a) - 1 >= 0x7f7fffffu || estimate == 0) return estimate;\n"
     "  int x = graft_normalize(graft_bits32(a)), shift = 24 - (x >> 23 & 1);\n"
     "  int scale = ((x >> 23) - 150 - shift) / 2;\n"
     "  unsigned square = (unsigned)((x & 0x7fffff) | 0x800000) << shift;\n"
     "  float scaled = estimate * graft_float32((unsigned)(127 - scale) << 23);\n"
     "  int root = (int)scaled;\n"
     "  root += (int)((float)(int)(square - (unsigned)root * root) / (2 * scaled) + 64.5f) - 64;\n"
     "  int rest = (int)(square - (unsigned)root * root);\n"
     "  root += (rest > root) - (rest <= -root);\n"
     "  return (float)root * graft_float32((unsigned)(127 + scale) << 23);\n"},
    {0},
};
