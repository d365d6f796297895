/* The functions of formulas that are written in C. */
#ifndef GRAFT_LANG_BUILTIN_H
#define GRAFT_LANG_BUILTIN_H

#include "compiler/lang/formula.h"

/* An argument, checked and converted as its letter says:
 *   t  tensor     A number becomes one.
 *   i  integer
 *   d  integer    A dimension of the first argument. A negative one counts from the end.
 *   m  mask       Dimensions of the first argument: one, a list, or all for none or an empty list.
 *   l  list       Of integers, in `sizes`.
 *   x  indices    A list with an integer tensor for each dimension of the first argument.
 *   c  combiner   ADD, MUL, MAX, MIN or SET.
 *   y  dtype      A dtype, or a tensor's.
 *   a  term       Anything. */
typedef union graft_argument {
  graft_expr tensor;
  int64_t integer;
  int32_t dim;
  graft_dims mask;
  graft_shape list;
  graft_expr indices[GRAFT_MAX_RANK];
  graft_primitive combiner;
  graft_dtype dtype;
  graft_term term;
} graft_argument;

/* X(name, a letter for each argument) */
/* clang-format off */
#define GRAFT_BUILTINS(X)                                                                          \
  /* builtins_shape.c */                                                                           \
  X(given, "a") X(is_number, "a") X(is_scalar, "a") X(len, "a") X(dtype_of, "y")                   \
  X(is_floating, "y") X(holds, "ya") X(shape, "t") X(count, "tm") X(axis, "td") X(range, "ii")     \
  X(part, "aii") X(materialize, "t") X(reshape, "tl") X(along, "tmt") X(expand, "tl")                   \
  X(transpose, "tdd") X(narrow, "tdii") X(flip, "tm") X(arrange, "tl") X(slide, "tdiiii")          \
  X(is_channels_last, "t") X(as_factor, "t") X(row_major, "t")                                     \
  X(is_row_major, "t")                                                                             \
  /* builtins_tensor.c */                                                                          \
  X(cast, "ay") X(widen, "t") X(where, "aaa") X(check, "tta") X(iota, "td") X(positions, "tm")     \
  X(random, "t") X(reduce, "tmc") X(concatenate, "tda") X(translates, "") X(has_lanes, "")         \
  X(lacks_int64, "")                                                                               \
  /* builtins_complex.c */                                                                         \
  X(real, "a") X(imag, "a") X(conj, "a") X(complex, "aa") X(is_complex, "y") X(real_dtype, "y")    \
  X(complex_dtype, "y") X(as_real, "t") X(as_complex, "t")                                         \
  /* builtins_high_level.c */                                                                      \
  X(dot, "ttay") X(multiplies, "y") X(is_offered, "ty") X(conv, "ttatllli")                        \
  X(conv_input_gradient, "ttatllli") X(conv_weight_gradient, "ttatllli")                           \
  X(reduce_window, "tclllll") X(pad, "tall") X(scan_as, "tdcy") X(argsort, "tdi") X(topk, "tdii")  \
  X(has_library, "y") X(has_vectors, "") X(has_fragments, "y")                                     \
  X(fft, "tdiiay") X(is_listed, "ay")                                                              \
  /* builtins_attention.c */                                                                       \
  X(attention, "aaaai") X(attention_backward, "aaaaiai")                                           \
  /* builtins_matrices.c */                                                                        \
  X(solve_triangular, "ttii") X(cholesky, "t") X(lu, "t") X(geqrf, "t") X(ldl, "ti")               \
  X(permutation, "ti") X(matrix_block, "yi") X(exact_dot, "tt") X(solve_saves_transpose, "")       \
  /* builtins_loop.c */                                                                            \
  X(enter_loop, "a") X(leave_loop, "aiaa")                                                         \
  /* builtins_spectral.c */                                                                        \
  X(eigh, "ti") X(svd, "ti") X(schur, "ti")                                                        \
  /* builtins_index.c */                                                                           \
  X(gather, "tx") X(scatter, "txac") X(inside, "tx") X(position_of, "txi") X(replacing, "tdt")     \
  X(fits_within, "tdt") X(corner, "tt") X(indexing, "ta") X(windows, "ttillll")                    \
  /* builtins_numbers.c */                                                                         \
  X(digits, "y") X(largest, "y") X(widest, "y") X(from_to, "ii") X(halvings, "i")
/* clang-format on */

enum { GRAFT_MAX_BUILTIN_ARGUMENTS = 8 };

typedef enum graft_builtin {
#define GRAFT_ROW(name, letters) GRAFT_BUILTIN_##name,
  GRAFT_BUILTINS(GRAFT_ROW)
#undef GRAFT_ROW
} graft_builtin;

#define GRAFT_BUILTIN(name) \
  graft_term graft_builtin_run_##name(graft_formula *formula, const graft_argument *in)

#define GRAFT_ROW(name, letters) GRAFT_BUILTIN(name);
GRAFT_BUILTINS(GRAFT_ROW)
#undef GRAFT_ROW

/* `args` has a term for each of the builtin's letters. */
graft_term graft_builtin_call(graft_formula *formula, graft_builtin builtin,
                              const graft_term *args);

#endif
