/* Builds programs as one would write NumPy: with broadcasting, and with views that cost nothing
 * wherever strides can express them. Dimensions are not negative. */
#ifndef GRAFT_PROGRAM_BUILD_H
#define GRAFT_PROGRAM_BUILD_H

#include "compiler/ir/high_level.h"

/* A node, or NULL once the program has failed. */
typedef const graft_node *graft_expr;

/* Only the geometry and dtype of `tensor` count. */
graft_expr graft_build_input(graft_program *program, int32_t buffer_index,
                             const graft_tensor *tensor);

/* `output` is from graft_node_like. Converts the value, and reshapes it or else broadcasts it, to
 * fit. */
void graft_build_output(graft_program *program, graft_node output, graft_expr value);

/* A scalar. A literal is written into the source. Any other is a kernel argument, so it can change
 * without a new compilation. */
graft_expr graft_build_number(graft_program *program, graft_dtype dtype, graft_value number,
                              bool is_literal);

graft_expr graft_build_zeros(graft_program *program, graft_dtype dtype, const graft_shape *shape);

/* An int64 scalar that is a kernel argument, so that the kernel serves other sizes too. */
graft_expr graft_build_size(graft_program *program, int64_t size);

/* first, first + step, ... along `dim` of a shape whose other sizes are 1. */
graft_expr graft_build_iota(graft_program *program, const graft_shape *shape, int32_t dim,
                            int64_t first, int64_t step);

/* Each element's number in row-major order. */
graft_expr graft_build_positions(graft_program *program, const graft_shape *shape);

graft_expr graft_build_convert(graft_program *program, graft_expr value, graft_dtype dtype);

/* For an arithmetic primitive; `right` is unused if it is unary. */
graft_expr graft_build_apply(graft_program *program, graft_primitive primitive, graft_expr left,
                             graft_expr right);
graft_expr graft_build_select(graft_program *program, graft_expr condition, graft_expr then,
                              graft_expr otherwise);

/* `message` is borrowed as long as the program. */
graft_expr graft_build_check(graft_program *program, graft_expr value, graft_expr condition,
                             const char *message);
graft_expr graft_build_random(graft_program *program, graft_expr counter);

graft_expr graft_build_reshape(graft_program *program, graft_expr value, const graft_shape *shape);
graft_expr graft_build_expand(graft_program *program, graft_expr value, const graft_shape *shape);
graft_expr graft_build_permute(graft_program *program, graft_expr value, const int32_t *order);
graft_expr graft_build_slice(graft_program *program, graft_expr value, int32_t dim, int64_t first,
                             int64_t count, int64_t step);

/* `dim` then counts so many windows, and a new last dimension counts the taps of each. */
graft_expr graft_build_slide(graft_program *program, graft_expr value, int32_t dim, int64_t count,
                             int64_t step, int64_t taps, int64_t dilation);

/* Like as_strided on the value's row-major elements. The strides must not be negative. */
graft_expr graft_build_restride(graft_program *program, graft_expr value, const graft_shape *shape,
                                const graft_layout *layout);

/* Both return the same values, and force them into memory. `in_memory` accepts any strides, and
 * `packed` gives row-major ones. */
graft_expr graft_build_in_memory(graft_program *program, graft_expr value);
graft_expr graft_build_packed(graft_program *program, graft_expr value);

graft_expr graft_build_materialize(graft_program *program, graft_expr value);

/* With leading sizes of 1, up to that rank. */
graft_expr graft_build_raise_rank(graft_program *program, graft_expr value, int32_t rank);

graft_expr graft_build_reduce(graft_program *program, graft_primitive combiner, graft_expr value,
                              graft_dims mask);

graft_expr graft_build_concatenate(graft_program *program, const graft_expr *parts, int32_t count,
                                   int32_t dim);

/* `indices` has one for each dimension of `source` or `base`. They broadcast, with the updates. */
graft_expr graft_build_gather(graft_program *program, graft_expr source, const graft_expr *indices);
graft_expr graft_build_scatter(graft_program *program, graft_primitive combiner, graft_expr base,
                               const graft_expr *indices, graft_expr updates);

/* ------------------------------------------------------------------------ Complex numbers */

/* These three take real values too. */
graft_expr graft_build_real(graft_program *program, graft_expr value);
graft_expr graft_build_imag(graft_program *program, graft_expr value);
graft_expr graft_build_conj(graft_program *program, graft_expr value);

graft_expr graft_build_complex(graft_program *program, graft_expr real, graft_expr imag);

/* Unlike the primitive `neg`, it takes 16-bit floats and complex32. */
graft_expr graft_build_negated(graft_program *program, graft_expr value);

/* As torch.view_as_real and torch.view_as_complex. */
graft_expr graft_build_as_real(graft_program *program, graft_expr value);
graft_expr graft_build_as_complex(graft_program *program, graft_expr value);

/* Two values of one shape, side by side in a new last dimension. */
graft_expr graft_build_interleave(graft_program *program, graft_expr real, graft_expr imag);

/* For graft_build_reduce and graft_build_dot, on operands that have elements. */
graft_expr graft_build_complex_product(graft_program *program, graft_expr value, graft_dims mask);
graft_expr graft_build_complex_dot(graft_program *program, graft_expr left, graft_expr right,
                                   const graft_shape *shape);

/* ------------------------------------------------------------------------ High-level ops
 * docs/internals/tensor-ir.md says what each computes. A `bias` may be NULL. */

/* Adds the op, with a copy of its attributes, and a `result` with the dtype and the shape of each
 * of `other_results`. Returns the op, from which graft_node_result finds those. */
graft_expr graft_build_high_level(graft_program *program, graft_node op,
                                  const graft_node *other_results, int32_t other_count);

/* The factors have rank 3, where a first size of 1 stands for any. */
graft_expr graft_build_dot(graft_program *program, graft_expr left, graft_expr right,
                           graft_expr bias, graft_dtype dtype);

/* Whether the plugin's matmul takes factors of this 16-bit dtype as they are. */
static inline bool graft_program_multiplies_narrow(const graft_program *program,
                                                   graft_dtype dtype) {
  return program->capabilities.narrow_matmul_dtypes & GRAFT_DTYPE_BIT(dtype);
}

/* `pass` is conv, conv_input_gradient or conv_weight_gradient. */
graft_expr graft_build_conv(graft_program *program, graft_primitive pass, graft_expr first,
                            graft_expr second, graft_expr bias, const graft_conv *settings,
                            graft_dtype dtype, const graft_shape *shape);

/* `counts` says how many windows there are in each of the value's last dimensions. */
graft_expr graft_build_reduce_window(graft_program *program, graft_primitive combiner,
                                     graft_expr value, const graft_windows *windows,
                                     const graft_shape *counts);

/* `filler` has rank 0. */
graft_expr graft_build_pad(graft_program *program, graft_expr value, graft_expr filler,
                           const graft_padding *padding, const graft_shape *shape);

/* Accumulates in the value's dtype, and converts each result to `dtype`. */
graft_expr graft_build_scan(graft_program *program, graft_primitive combiner, graft_expr value,
                            int32_t dim, graft_dtype dtype);

graft_expr graft_build_argsort(graft_program *program, graft_expr keys, int32_t dim,
                               bool descending);

typedef struct graft_sorted {
  graft_expr values, indices;
} graft_sorted;

/* The first `count` of the sorted keys: a sort if that is all of them, and otherwise a topk. */
graft_sorted graft_build_sort(graft_program *program, graft_expr keys, int32_t dim, int64_t count,
                              bool descending);

/* Whether a sum of these terms over `mask` would be a contraction. */
bool graft_terms_contract(graft_expr terms, graft_dims mask);

/* The value as a factor of a contraction, which computes each element several times. A conversion
 * or a scaling is left to it, and anything costlier is put in memory. */
graft_expr graft_build_factor(graft_program *program, graft_expr value);

#endif
