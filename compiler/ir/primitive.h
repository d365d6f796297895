/* The primitives of programs. */
#ifndef GRAFT_PROGRAM_PRIMITIVE_H
#define GRAFT_PROGRAM_PRIMITIVE_H

#include "compiler/ir/dtype.h"

/* X(name, arity, for floats, for signed integers, for unsigned ones, for bools): what each
 * elementwise primitive means in C, or NULL if it does not take that family. None has undefined
 * behaviour. $0 and $1 are the operands, $U is an unsigned type of at least their width, $B that
 * width in bits, and $f the suffix of a maths function. */
#define GRAFT_ARITHMETIC(X)                                                                        \
  X(add, 2, "$0 + $1", "($U)$0 + ($U)$1", "($U)$0 + ($U)$1", "$0 | $1")                            \
  X(sub, 2, "$0 - $1", "($U)$0 - ($U)$1", "($U)$0 - ($U)$1", NULL)                                 \
  X(mul, 2, "$0 * $1", "($U)$0 * ($U)$1", "($U)$0 * ($U)$1", "$0 & $1")                            \
  X(div, 2, "$0 / $1", "$1 == -1 ? 0 - ($U)$0 : ($U)($1 ? $0 / $1 : 0)", "$1 ? $0 / $1 : 0", NULL) \
  X(rem, 2, "fmod$f($0, $1)", "$1 && $1 != -1 ? $0 % $1 : 0", "$1 ? $0 % $1 : 0", NULL)            \
  X(max, 2, "$0 > $1 || $0 != $0 ? $0 : $1", "$0 > $1 ? $0 : $1", "$0 > $1 ? $0 : $1", "$0 | $1")  \
  X(min, 2, "$0 < $1 || $0 != $0 ? $0 : $1", "$0 < $1 ? $0 : $1", "$0 < $1 ? $0 : $1", "$0 & $1")  \
  X(neg, 1, "-$0", "0 - ($U)$0", "0 - ($U)$0", NULL)                                               \
  X(abs, 1, "fabs$f($0)", "$0 < 0 ? 0 - ($U)$0 : ($U)$0", "$0", NULL)                              \
  X(bit_not, 1, NULL, "~$0", "~$0", "!$0")                                                         \
  X(bit_and, 2, NULL, "$0 & $1", "$0 & $1", "$0 & $1")                                             \
  X(bit_or, 2, NULL, "$0 | $1", "$0 | $1", "$0 | $1")                                              \
  X(bit_xor, 2, NULL, "$0 ^ $1", "$0 ^ $1", "$0 ^ $1")                                             \
  X(shift_left, 2, NULL, "($U)$1 < $B ? ($U)$0 << $1 : 0", "$1 < $B ? ($U)$0 << $1 : 0", NULL)     \
  X(shift_right, 2, NULL, "$0 >> (($U)$1 < $B ? $1 : $B - 1)", "$1 < $B ? $0 >> $1 : 0", NULL)     \
  X(floor, 1, "floor$f($0)", "$0", "$0", NULL)                                                     \
  X(ceil, 1, "ceil$f($0)", "$0", "$0", NULL)                                                       \
  X(trunc, 1, "trunc$f($0)", "$0", "$0", NULL)                                                     \
  X(rint, 1, "rint$f($0)", "$0", "$0", NULL)                                                       \
  /* A term of a sum in which +0 on the left is padding, and hides even an infinity. */            \
  X(mul_padded, 2, "$0 == 0 && copysign$f($0 + 1, $0) > 0 ? 0 : $0 * $1", NULL, NULL, NULL)

/* These give a bool. */
#define GRAFT_COMPARISONS(X)                               \
  X(eq, 2, "$0 == $1", "$0 == $1", "$0 == $1", "$0 == $1") \
  X(ne, 2, "$0 != $1", "$0 != $1", "$0 != $1", "$0 != $1") \
  X(lt, 2, "$0 < $1", "$0 < $1", "$0 < $1", "$0 < $1")     \
  X(le, 2, "$0 <= $1", "$0 <= $1", "$0 <= $1", "$0 <= $1")

/* Functions of C's math.h, for floats only. */
/* clang-format off */
#define GRAFT_MATHS(UNARY, BINARY)                                                                 \
  UNARY(sqrt) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p) \
  UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh)     \
  UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf) UNARY(erfc) UNARY(lgamma)          \
  BINARY(pow) BINARY(atan2) BINARY(hypot) BINARY(copysign) BINARY(nextafter)
/* clang-format on */

/* Beside add, sub and neg, these take complex numbers. Each has an expansion for that. */
/* clang-format off */
#define GRAFT_COMPLEX_ARITHMETIC(X)                                                                \
  X(mul) X(div) X(eq) X(ne) X(abs) X(sqrt) X(exp) X(exp2) X(expm1) X(log) X(log2) X(log10)         \
  X(log1p) X(pow) X(sin) X(cos) X(tan) X(asin) X(acos) X(atan) X(sinh) X(cosh) X(tanh) X(asinh)    \
  X(acosh) X(atanh)
/* clang-format on */

/* The ops of high_level.h. */
/* clang-format off */
#define GRAFT_HIGH_LEVEL(X)                                                                        \
  X(dot) X(conv) X(conv_input_gradient) X(conv_weight_gradient) X(reduce_window) X(pad)            \
  X(eigh) X(svd) X(schur)                                                                          \
  X(scan) X(argsort) X(sort) X(topk) X(attention) X(attention_backward) X(fft)                     \
  X(triangular_solve) X(cholesky) X(lu) X(geqrf) X(ldl) X(permutation)
/* clang-format on */

#define GRAFT_ROW(name, ...) GRAFT_PRIMITIVE_##name,
#define GRAFT_NAME(name) GRAFT_PRIMITIVE_##name,
typedef enum graft_primitive {
  /* Element (i, j, ...) of these three is at offset + i * strides[0] + j * strides[1] + ... */
  GRAFT_PRIMITIVE_input, /* That element of a buffer's memory. */
  GRAFT_PRIMITIVE_iota,  /* That number itself, as an int64. */
  /* That element of the operand, in row-major order. After the pass `complex`, it may see complex
   * numbers as twice as many parts, or the reverse. */
  GRAFT_PRIMITIVE_view,

  GRAFT_PRIMITIVE_constant,  /* `bits` everywhere, written into the source. */
  GRAFT_PRIMITIVE_parameter, /* `bits` everywhere, given at launch. */

  /* An int32 everywhere: the word of the run's draw that `bits` numbers. Only the pass `philox`
   * makes it. */
  GRAFT_PRIMITIVE_draw,

  GRAFT_PRIMITIVE_reduce, /* By `combiner`, over the dimensions in `mask`, which keep a size of 1.
                           */
  GRAFT_PRIMITIVE_concatenate, /* Along the dimension in `mask`. */

  /* (source, an int64 index for each of its dimensions). Zero where an index is out of range. */
  GRAFT_PRIMITIVE_gather,

  /* (base, updates, an index for each dimension of base). Combines each update with its element by
   * `combiner`, in any order, or replaces the element if that is `select`. Leaves out an update
   * whose index is out of range. */
  GRAFT_PRIMITIVE_scatter,

  /* Writes the operand where an input would read. One that `overwrites` the buffer of an input
   * comes after all others, and whatever it takes from that buffer, it takes through `materialize`.
   */
  GRAFT_PRIMITIVE_output,

  /* See loop.h. */
  GRAFT_PRIMITIVE_turn,
  GRAFT_PRIMITIVE_carried,
  GRAFT_PRIMITIVE_loop,
  GRAFT_PRIMITIVE_loop_result,

  /* A high-level op is its own first result, and one of these follows it for each other result. */
  GRAFT_PRIMITIVE_result,
  /* clang-format off */
  GRAFT_HIGH_LEVEL(GRAFT_NAME)

  /* The rest are elementwise. Their operands have one rank, and a size of 1 stands for any. */
  GRAFT_PRIMITIVE_convert,
  /* clang-format on */
  GRAFT_PRIMITIVE_materialize, /* The operand. Kernels that need it read it, and do not compute it
                                  anew. */
  GRAFT_PRIMITIVE_select,      /* (condition, then, otherwise) */
  GRAFT_PRIMITIVE_check, /* (value, condition). The value; the run fails if the condition does. */

  /* A uint64: half of what Philox makes of the run's draw and the int64 operand. The operand's bit
   * 62 only picks the upper half, so a compiler computes the rounds once for both halves. */
  GRAFT_PRIMITIVE_random,

  /* The parts of a complex number, and the number with two parts. */
  GRAFT_PRIMITIVE_real,
  GRAFT_PRIMITIVE_imag,
  GRAFT_PRIMITIVE_complex,
  GRAFT_ARITHMETIC(GRAFT_ROW) GRAFT_COMPARISONS(GRAFT_ROW) GRAFT_MATHS(GRAFT_NAME, GRAFT_NAME)
      GRAFT_PRIMITIVE_COUNT,
} graft_primitive;
#undef GRAFT_ROW
#undef GRAFT_NAME

enum { GRAFT_DRAW_SEED = 0, GRAFT_DRAW_OFFSET = 2 }; /* Two words each, the low one first. */

static inline bool graft_primitive_is_high_level(graft_primitive primitive) {
  return primitive > GRAFT_PRIMITIVE_result && primitive < GRAFT_PRIMITIVE_convert;
}

static inline bool graft_primitive_is_of_loop(graft_primitive primitive) {
  return primitive >= GRAFT_PRIMITIVE_turn && primitive <= GRAFT_PRIMITIVE_loop_result;
}

static inline bool graft_primitive_is_strided(graft_primitive primitive) {
  return primitive <= GRAFT_PRIMITIVE_view;
}

static inline bool graft_primitive_is_elementwise(graft_primitive primitive) {
  return primitive >= GRAFT_PRIMITIVE_convert;
}

static inline bool graft_primitive_compares(graft_primitive primitive) {
  return primitive >= GRAFT_PRIMITIVE_eq && primitive <= GRAFT_PRIMITIVE_le;
}

const char *graft_primitive_name(graft_primitive primitive);

/* These two are for arithmetic primitives. */
int32_t graft_primitive_arity(graft_primitive primitive);
const char *graft_primitive_pattern(graft_primitive primitive, graft_dtype operands);

/* The dtype that an arithmetic primitive gives, or GRAFT_DTYPE_UNKNOWN if it does not take that. */
graft_dtype graft_primitive_result(graft_primitive primitive, graft_dtype operands);

#endif
