/* Conversions of float16 and bfloat16, which C11 lacks. All round to the nearest, and ties to even.
 */
#ifndef GRAFT_DEVICES_HALVES_H
#define GRAFT_DEVICES_HALVES_H

#include <graft/plugin.h>

typedef union halves_float {
  float value;
  uint32_t bits;
} halves_float;

/* To a significand of so many binary digits, under 24: 11 for TensorFloat-32, 8 for bfloat16. */
static inline float halves_round_digits(float value, int digits) {
  if (value != value) return value;
  const int dropped = 24 - digits;
  uint32_t bits = (halves_float){value}.bits;
  bits += (UINT32_C(1) << (dropped - 1)) - 1 + (bits >> dropped & 1);
  return (halves_float){.bits = bits >> dropped << dropped}.value;
}

/* `dtype` is GRAFT_DTYPE_FLOAT16 or GRAFT_DTYPE_BFLOAT16, here and below. */
static inline float halves_widen(uint16_t half, graft_dtype dtype) {
  if (dtype == GRAFT_DTYPE_BFLOAT16) return (halves_float){.bits = (uint32_t)half << 16}.value;
  const uint32_t magnitude = half & 0x7fffU;
  halves_float wide = {.bits = magnitude << 13};
  if (magnitude >= 0x7c00)
    wide.bits |= 0x7f800000;
  else
    wide.value *= 0x1p112F; /* The difference of the exponents' biases. */
  return half & 0x8000 ? -wide.value : wide.value;
}

static inline uint16_t halves_round(float value, graft_dtype dtype) {
  if (value != value) return 0x7fff;
  if (dtype == GRAFT_DTYPE_BFLOAT16)
    return (uint16_t)((halves_float){halves_round_digits(value, 8)}.bits >> 16);
  const uint32_t bits = (halves_float){value}.bits, sign = bits >> 16 & 0x8000;
  const float size = (halves_float){.bits = bits & 0x7fffffff}.value;
  if (size >= 65520) return (uint16_t)(sign | 0x7c00);
  /* One ulp of the float 0.5 is 2^-24, the spacing of subnormal float16s, so this sum does the
   * rounding. */
  if (size < 0x1p-14F) return (uint16_t)(sign | ((halves_float){size + 0.5F}.bits & 0x7ff));
  return (uint16_t)(sign | (halves_float){halves_round_digits(size, 11) * 0x1p-112F}.bits >> 13);
}

#endif
