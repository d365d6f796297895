/* float16 and bfloat16, for kernels and for products. It needs thread.h before it. */
#ifndef STANDIN_NARROW_H
#define STANDIN_NARROW_H

static inline f32 from_bf16(u16 bits) { return (reg){.u32 = (u32)bits << 16}.f32; }

static inline u16 to_bf16(f32 value) {
  const u32 bits = (reg){.f32 = value}.u32;
  return value != value ? 0x7fff : (u16)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline f32 from_f16(u16 bits) {
  const u32 exponent = bits >> 10 & 31, mantissa = bits & 1023;
  f32 size = (reg){.u32 = (exponent == 31 ? 255 : exponent + 112) << 23 | mantissa << 13}.f32;
  if (!exponent) size = (f32)mantissa * 0x1p-24f;
  return bits >> 15 ? -size : size;
}

/* The value is scaled so that its last kept bit is worth 1, and rounded to an integer. */
static inline u16 to_f16(f32 value) {
  if (value != value) return 0x7fff;
  const u32 sign = (reg){.f32 = value}.u32 >> 16 & 0x8000;
  const f32 size = __builtin_fabsf(value);
  if (size >= 65520) return (u16)(sign | 0x7c00);
  const u32 exponent = size < 0x1p-14f ? 113 : (reg){.f32 = size}.u32 >> 23;
  const f32 scale = (reg){.u32 = (264 - exponent) << 23}.f32;
  return (u16)(sign | (((exponent - 113) << 10) + (u32)__builtin_rintf(size * scale)));
}

#endif
