#include "host/loops.h"

#include <math.h>

/* Defines a strided_inner_loop that computes `expression` from `a` and `b`. Each branch inlines the
 * loop with constant strides, which lets it vectorise. No `restrict`: the result may lie over an
 * input. */
#define BINARY(name, type, expression)                                                   \
  static inline void name##_loop(char *const data[STRIDED_OPERANDS], int64_t count,      \
                                 int64_t out_stride, int64_t a_stride, int64_t b_stride, \
                                 const type *alpha) {                                    \
    type *out = (type *)data[0];                                                         \
    const type *left = (type *)data[1], *right = (type *)data[2];                        \
    const type first_a = *left, first_b = *right;                                        \
    for (int64_t i = 0; i < count; i++) {                                                \
      const type a = a_stride ? left[i * a_stride] : first_a;                            \
      const type b = b_stride ? right[i * b_stride] : first_b;                           \
      out[i * out_stride] = (expression);                                                \
    }                                                                                    \
  }                                                                                      \
  static void name(char *const data[STRIDED_OPERANDS], const strided_axis *axis,         \
                   const void *context) {                                                \
    const int64_t out = axis->strides[0], a = axis->strides[1], b = axis->strides[2];    \
    if (out == 1 && a == 1 && b == 1) {                                                  \
      name##_loop(data, axis->size, 1, 1, 1, context);                                   \
    } else if (out == 1 && a == 1 && b == 0) {                                           \
      name##_loop(data, axis->size, 1, 1, 0, context);                                   \
    } else if (out == 1 && a == 0 && b == 1) {                                           \
      name##_loop(data, axis->size, 1, 0, 1, context);                                   \
    } else {                                                                             \
      name##_loop(data, axis->size, out, a, b, context);                                 \
    }                                                                                    \
  }

/* The same for an expression of `a` alone. */
#define UNARY(name, type, expression)                                                          \
  static inline void name##_loop(type *out, const type *in, int64_t count, int64_t out_stride, \
                                 int64_t a_stride) {                                           \
    for (int64_t i = 0; i < count; i++) {                                                      \
      const type a = in[i * a_stride];                                                         \
      out[i * out_stride] = (expression);                                                      \
    }                                                                                          \
  }                                                                                            \
  static void name(char *const data[STRIDED_OPERANDS], const strided_axis *axis,               \
                   const void *context) {                                                      \
    const int64_t out = axis->strides[0], a = axis->strides[1];                                \
    if (out == 1 && a == 1) {                                                                  \
      name##_loop((type *)data[0], (type *)data[1], axis->size, 1, 1);                         \
    } else {                                                                                   \
      name##_loop((type *)data[0], (type *)data[1], axis->size, out, a);                       \
    }                                                                                          \
  }

/* As in PyTorch, alpha is fused, so a product past the type's range can still give a finite sum,
 * and relu keeps NaN and -0. */
#define FLOAT_LOOPS(dtype, type, fused)                  \
  BINARY(add_##dtype, type, a + b)                       \
  BINARY(sub_##dtype, type, a - b)                       \
  BINARY(mul_##dtype, type, (a) * (b))                   \
  BINARY(div_##dtype, type, a / b)                       \
  BINARY(add_scaled_##dtype, type, fused(*alpha, b, a))  \
  BINARY(sub_scaled_##dtype, type, fused(-*alpha, b, a)) \
  UNARY(neg_##dtype, type, -a)                           \
  UNARY(relu_##dtype, type, a < 0 ? 0 : a)               \
  const host_loops host_loops_##dtype = {                \
      .add = add_##dtype,                                \
      .sub = sub_##dtype,                                \
      .mul = mul_##dtype,                                \
      .div = div_##dtype,                                \
      .neg = neg_##dtype,                                \
      .relu = relu_##dtype,                              \
      .add_scaled = add_scaled_##dtype,                  \
      .sub_scaled = sub_scaled_##dtype,                  \
  }

FLOAT_LOOPS(float32, float, fmaf);
FLOAT_LOOPS(float64, double, fma);

/* Unsigned arithmetic wraps around as PyTorch's does, where signed overflow is undefined. */
BINARY(add_int64, uint64_t, a + b)
BINARY(sub_int64, uint64_t, a - b)
BINARY(mul_int64, uint64_t, (a) * (b))
BINARY(add_scaled_int64, uint64_t, a + *alpha * b)
BINARY(sub_scaled_int64, uint64_t, a - *alpha * b)
UNARY(neg_int64, uint64_t, 0 - a)
UNARY(relu_int64, int64_t, a < 0 ? 0 : a)

const host_loops host_loops_int64 = {
    .add = add_int64,
    .sub = sub_int64,
    .mul = mul_int64,
    .neg = neg_int64,
    .relu = relu_int64,
    .add_scaled = add_scaled_int64,
    .sub_scaled = sub_scaled_int64,
};
