/* Builds programs as one would write NumPy: with broadcasting, and with views that cost nothing
 * wherever strides can express them. Dimensions are not negative. */
#ifndef GRAFT_PROGRAM_BUILD_H
#define GRAFT_PROGRAM_BUILD_H

#include "compiler/ir/program.h"

/* A node, or NULL once the program has failed. */
typedef const graft_node *graft_expr;

/* Only the geometry and dtype of `tensor` count. */
graft_expr graft_build_input(graft_program *program, int32_t buffer_index,
                             const graft_tensor *tensor);

/* `output` is from graft_node_like. Converts the value, and reshapes it or else broadcasts it, to
 * fit. */
void graft_build_output(graft_program *program, graft_node output, graft_expr value);

/* Of rank 0. Unless it is a literal, it is given at launch, so that it may change for free. */
graft_expr graft_build_number(graft_program *program, graft_dtype dtype, graft_value number,
                              bool is_literal);

/* An int64 of rank 0 that is given at launch, as a size must be. */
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

/* The elements that `layout` picks from the value in row-major order. Its strides are not negative.
 */
graft_expr graft_build_restride(graft_program *program, graft_expr value, const graft_shape *shape,
                                const graft_layout *layout);

/* The same values: as an input or a view, and as a row-major view. */
graft_expr graft_build_in_memory(graft_program *program, graft_expr value);
graft_expr graft_build_packed(graft_program *program, graft_expr value);

graft_expr graft_build_materialize(graft_program *program, graft_expr value);

/* With leading sizes of 1, up to that rank. */
graft_expr graft_build_raise_rank(graft_program *program, graft_expr value, int32_t rank);

graft_expr graft_build_reduce(graft_program *program, graft_primitive combiner, graft_expr value,
                              graft_dims mask);

/* Of rank 3, where a first size of 1 stands for any. By the device's library if it has one. */
graft_expr graft_build_matmul(graft_program *program, graft_expr left, graft_expr right);

/* Whether the device's library takes factors of this 16-bit dtype as they are. */
bool graft_program_multiplies_narrow(const graft_program *program, graft_dtype dtype);

/* A float32 value, rounded to `dtype` and widened again if the library takes that dtype. */
graft_expr graft_build_narrow_factor(graft_program *program, graft_expr value, graft_dtype dtype);

/* If the value is a product of factors of `dtype`, that product in `dtype`. Otherwise NULL. */
graft_expr graft_build_rounded_product(graft_program *program, graft_expr value, graft_dtype dtype);

graft_expr graft_build_concatenate(graft_program *program, const graft_expr *parts, int32_t count,
                                   int32_t dim);

/* `indices` has one for each dimension of `source` or `base`. They broadcast, with the updates. */
graft_expr graft_build_gather(graft_program *program, graft_expr source, const graft_expr *indices);
graft_expr graft_build_scatter(graft_program *program, graft_primitive combiner, graft_expr base,
                               const graft_expr *indices, graft_expr updates);

/* The element of `source` that `index` names along `dim`, at the index's own other coordinates. */
graft_expr graft_build_take_along(graft_program *program, graft_expr source, int32_t dim,
                                  graft_expr index);

/* An inclusive prefix reduction. */
graft_expr graft_build_scan(graft_program *program, graft_primitive combiner, graft_expr value,
                            int32_t dim);

/* The indices that sort it stably, with NaN as the largest. */
graft_expr graft_build_argsort(graft_program *program, graft_expr value, int32_t dim,
                               bool descending);

#endif
