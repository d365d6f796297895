/* What the templates in instructions.c call. Translated sources have this text after thread.h and
 * narrow.h, and in them `T` is the thread. A name that ends in lower case is pasted from PTX's. */
#ifndef STANDIN_PRELUDE_H
#define STANDIN_PRELUDE_H

#define BITS_OF(type) (8 * (u32)sizeof(type))

/* ------------------------------------------------------------------------ Control and memory */

#define YIELD(new_state, number, at_line) \
  T->state = new_state;                   \
  T->resume = number;                     \
  T->line = at_line;                      \
  return;                                 \
  case number:

#define AT(type, count, in, address, line) \
  ((type *)T->locate(T, in, address, (count) * sizeof(type), line))

/* Streams run at the same time. `joined` is an expression of `old` and `given`. */
#define ATOMICALLY(type, pointer, operand, joined)                                                \
  ({                                                                                              \
    type *cell = pointer, old = *cell, given = operand, made;                                     \
    do made = joined;                                                                             \
    while (!__atomic_compare_exchange(cell, &old, &made, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)); \
    old;                                                                                          \
  })
#define JOIN_add old + given
#define JOIN_and (old & given)
#define JOIN_or old | given
#define JOIN_xor old ^ given
#define JOIN_exch given
#define JOIN_min (given < old ? given : old)
#define JOIN_max (given > old ? given : old)

/* ------------------------------------------------------------------------ Operators */

#define OP_add +
#define OP_sub -
#define OP_mul *
#define OP_div /
#define OP_and &
#define OP_or |
#define OP_xor ^

#define IS_eq(a, b) (a == b)
#define IS_ne(a, b) (a < b || a > b)
#define IS_lt(a, b) (a < b)
#define IS_le(a, b) (a <= b)
#define IS_gt(a, b) (a > b)
#define IS_ge(a, b) (a >= b)
#define IS_equ(a, b) !IS_ne(a, b)
#define IS_neu(a, b) !IS_eq(a, b)
#define IS_ltu(a, b) !IS_ge(a, b)
#define IS_leu(a, b) !IS_gt(a, b)
#define IS_gtu(a, b) !IS_le(a, b)
#define IS_geu(a, b) !IS_lt(a, b)
#define IS_num(a, b) (a == a && b == b)
#define IS_nan(a, b) !IS_num(a, b)

/* ------------------------------------------------------------------------ Integers */

#define PRODUCT_lo(type, a, b) (type)((u64)a * (u64)b)
#define PRODUCT_hi(type, a, b) (type)((unsigned __int128)a * (unsigned __int128)b >> BITS_OF(type))

/* Of 32 bits. `sum` has 64, and for a difference it wraps, which also sets bit 32. */
static inline u32 carry_cc(thread *T, u64 sum) {
  T->carry = sum >> 32 & 1;
  return (u32)sum;
}
#define carry_(T, sum) (u32)(sum)

static inline u64 low_bits(u32 count) { return count < 64 ? (1ULL << count) - 1 : ~0ULL; }

/* A signed value comes with its sign extended. */
static inline u64 extract_field(u64 value, u32 start, u32 length, int is_signed) {
  start &= 255;
  length &= 255;
  const u64 beyond = is_signed && (s64)value < 0 ? ~0ULL : 0;
  const u64 field = start < 64 ? ((value ^ beyond) >> start ^ beyond) : beyond;
  const int extends = is_signed && length && field >> (length < 64 ? length - 1 : 63) & 1;
  return extends ? field | ~low_bits(length) : field & low_bits(length);
}

static inline u64 insert_field(u64 field, u64 base, u32 start, u32 length) {
  start &= 255;
  if (start >= 64) return base;
  const u64 mask = low_bits(length & 255) << start;
  return (base & ~mask) | (field << start & mask);
}

static inline u32 count_ones(u64 value) {
  u32 count = 0;
  for (; value; value &= value - 1) count++;
  return count;
}

static inline u64 reverse_bits(u64 value, u32 width) {
  u64 reversed = 0;
  for (u32 i = 0; i < width; i++) reversed = reversed << 1 | (value >> i & 1);
  return reversed;
}

static inline u32 permute_bytes(u64 bytes, u32 selectors) {
  u32 made = 0;
  for (u32 i = 0; i < 4; i++, selectors >>= 4) {
    const s8 byte = (s8)(bytes >> 8 * (selectors & 7));
    made |= (u32)(u8)(selectors & 8 ? byte >> 7 : byte) << 8 * i;
  }
  return made;
}

#define FUNNEL_wrap(count) (count & 31)
#define FUNNEL_clamp(count) (count < 32 ? count : 32)

/* ------------------------------------------------------------------------ Floats */

#define MATHS_f32(name) __builtin_##name##f
#define MATHS_f64(name) __builtin_##name
#define WHOLE_rni __builtin_rint
#define WHOLE_rzi __builtin_trunc
#define WHOLE_rmi __builtin_floor
#define WHOLE_rpi __builtin_ceil

#define ROUNDED(mode, statement) \
  T->set_rounding(mode);         \
  statement;                     \
  T->set_rounding(ROUND_rn)

/* A GPU's float32 arithmetic has one NaN, and passes on no payload or sign. */
static inline f32 result_f32(f32 value) {
  return value == value ? value : (reg){.u32 = 0x7fffffff}.f32;
}
#define result_f64(value) (value)

static inline f32 flush_ftz(f32 value) {
  return __builtin_fabsf(value) < 0x1p-126f ? __builtin_copysignf(0, value) : value;
}
#define flush_(value) (value)

/* The approximations of float64 read and write only its upper half. */
static inline f64 upper_half(f64 value) {
  const u64 bits = (reg){.f64 = value}.u64;
  if (value != value) return (reg){.u64 = 0x7fffffffULL << 32}.f64;
  return (reg){.u64 = bits & (bits >> 52 & 0x7ff ? ~0ULL << 32 : 1ULL << 63)}.f64;
}

/* These are rounded correctly, where a GPU's may be two units in the last place off. */
#define APPROX_rcp(x) (1 / (f64)(x))
#define APPROX_rsqrt(x) (1 / __builtin_sqrt(x))
#define APPROX_sqrt __builtin_sqrt
#define APPROX_ex2 __builtin_exp2
#define APPROX_lg2 __builtin_log2
#define APPROX_sin __builtin_sin
#define APPROX_cos __builtin_cos
#define APPROX_tanh __builtin_tanh

/* A NaN loses to a number, and -0 is below 0. */
#define EXTREME_min(a, b) (b != b || a < b || (a == b && __builtin_signbit(a)) ? a : b)
#define EXTREME_max(a, b) (b != b || a > b || (a == b && __builtin_signbit(b)) ? a : b)

/* Saturates. A NaN gives 0, or only the top bit if either side has 64 bits. */
static inline u64 to_integer(f64 whole, u32 width, int is_signed, u32 source_width) {
  const u64 highest = low_bits(width - is_signed), lowest = is_signed ? ~highest : 0;
  if (whole != whole) return width == 64 || source_width == 64 ? ~low_bits(width - 1) : 0;
  if (whole >= (f64)highest) return highest;
  if (whole <= (f64)(s64)lowest) return lowest;
  return is_signed ? (u64)(s64)whole : (u64)whole;
}

/* ------------------------------------------------------------------------ Warps */

enum { SHUFFLE_up, SHUFFLE_down, SHUFFLE_bfly, SHUFFLE_idx };

/* The lane to read, or -1 if that is out of range. `limits` has the mask of a segment in its
 * second byte, and the last lane in its first. */
static inline s32 shuffle_source(thread *T, int mode, u32 operand, u32 limits) {
  const s32 lane = (s32)(T - T->warp), step = operand & 31, segment = limits >> 8 & 31;
  const s32 first = lane & segment, bound = first | (limits & 31 & ~segment);
  if (mode == SHUFFLE_up) return lane - step >= bound ? lane - step : -1;
  const s32 source = mode == SHUFFLE_down   ? lane + step
                     : mode == SHUFFLE_bfly ? lane ^ step
                                            : first | (step & ~segment);
  return source <= bound ? source : -1;
}

/* A lane that takes no part gives an undefined value, which is a NaN here. */
static inline u32 shuffled(thread *T, s32 source) {
  if (source < 0) return T->offered[0].u32;
  const int takes_part = T->members >> source & 1 && T->warp[source].state != THREAD_EXITED;
  return takes_part ? T->warp[source].offered[0].u32 : ~0U;
}

static inline u32 ballot(thread *T, pred wanted) {
  u32 votes = 0;
  for (u32 i = 0; i < WARP_SIZE; i++)
    if (T->members >> i & 1 && T->warp[i].state != THREAD_EXITED)
      votes |= (u32)(T->warp[i].offered[0].pred == wanted) << i;
  return votes;
}

/* ------------------------------------------------------------------------ Matrices
 * Lane 4 * g + t has the elements [g][2 * t] and [g][2 * t + 1] of each 8 by 8 part. The tests
 * compare this with the layouts that CUTLASS gives. */

static inline void expect_whole_warp(thread *T, u32 line) {
  for (u32 i = 0; i < WARP_SIZE; i++)
    if (T->warp[i].state == THREAD_EXITED) T->trap(T, "a matrix op in part of a warp", line);
}

/* Each lane has offered one row, of 8 elements. */
static inline u32 matrix_element(thread *T, u32 matrix, u32 row, u32 column) {
  return ((const u16 *)T->warp[8 * matrix + row].offered)[column];
}

static inline u32 matrix_pair_(thread *T, u32 matrix) {
  const u32 g = (u32)(T - T->warp) / 4, t = (u32)(T - T->warp) % 4;
  return matrix_element(T, matrix, g, 2 * t) | matrix_element(T, matrix, g, 2 * t + 1) << 16;
}

static inline u32 matrix_pair_trans(thread *T, u32 matrix) {
  const u32 g = (u32)(T - T->warp) / 4, t = (u32)(T - T->warp) % 4;
  return matrix_element(T, matrix, 2 * t, g) | matrix_element(T, matrix, 2 * t + 1, g) << 16;
}

/* Four pairs of the left factor and two of the right one, as 12 floats. */
static inline void offer_factors(thread *T, f32 (*widen)(u16), const u32 *pairs) {
  for (u32 i = 0; i < 12; i++) ((f32 *)T->offered)[i] = widen((u16)(pairs[i / 2] >> i % 2 * 16));
}

/* Each sum is rounded once. PTX leaves the order and the rounding open. */
static inline void add_products(thread *T, f32 *sums) {
  const u32 g = (u32)(T - T->warp) / 4, t = (u32)(T - T->warp) % 4;
  for (u32 i = 0; i < 4; i++) {
    f64 sum = sums[i];
    for (u32 peer = 0; peer < 4; peer++) {
      const f32 *a = (const f32 *)T->warp[4 * g + peer].offered + i / 2 * 2;
      const f32 *b = (const f32 *)T->warp[4 * (2 * t + i % 2) + peer].offered + 8;
      sum += (f64)a[0] * b[0] + (f64)a[1] * b[1] + (f64)a[4] * b[2] + (f64)a[5] * b[3];
    }
    sums[i] = result_f32((f32)sum);
  }
}

#endif
