/* An op's results have the same strides on every route, and in a trace.
 *
 * They are the strides of PyTorch's shape function, unless layout_specs.c lists the op. Even the
 * stride of a dimension of size 1 matters, since later ops use it to tell whether a tensor is
 * channels-last. */
#ifndef GRAFT_LAYOUT_H
#define GRAFT_LAYOUT_H

#include "runtime/dispatch/layout_specs.h"
#include "runtime/dispatch/op.h"
#include "runtime/memory/view.h"

/* As graft_layout_spec_find, but quick. */
GRAFT_API const graft_layout_spec *graft_op_layout_spec(const graft_op *op);

/* Whether each stride is the product of the later sizes. */
bool graft_strides_are_row_major(const graft_tensor *tensor);

/* The same for all tensors among the values. */
bool graft_values_are_row_major(const graft_value *values, size_t count);

/* The arguments of a call, and which of its results is meant. */
typedef struct graft_layout_query {
  const graft_value *args;
  size_t arg_count;
  size_t result_index, result_count;
} graft_layout_query;

/* Replaces the strides of `result` with the spec's, which are dense and lie in the arena. It leaves
 * a result that is empty, or that the spec does not cover. */
GRAFT_API graft_status graft_layout_apply(const graft_layout_spec *spec,
                                          const graft_layout_query *query, graft_arena *arena,
                                          graft_tensor *result);

#endif
