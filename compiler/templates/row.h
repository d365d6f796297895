/* The rows of an op that works along one dimension, as scans and sorts do. Rows are numbered in the
 * row-major order of the other dimensions. */
#ifndef GRAFT_TEMPLATES_ROW_H
#define GRAFT_TEMPLATES_ROW_H

#include "compiler/templates/template.h"

/* One row of a tensor, in the kernel that is being built. */
typedef struct graft_row {
  const graft_kir_variable *memory;
  graft_kir_value start, stride;
} graft_row;

static inline int64_t graft_row_length(const graft_node *op, const graft_node *tensor) {
  return tensor->shape.sizes[__builtin_ctz(op->mask)];
}

static inline int64_t graft_row_count(const graft_node *op) {
  return graft_shape_count(&op->shape) / graft_row_length(op, op);
}

/* The row with that number, of the op's operand or of one of its results. */
graft_row graft_row_of_operand(graft_template *state, graft_kir_value number);
graft_row graft_row_of_result(graft_template *state, int32_t result, graft_kir_value number);

/* These two convert, from the tensor's dtype and to it. */
graft_kir_value graft_row_load(graft_kir_builder *kir, const graft_row *row, graft_kir_value at,
                               graft_dtype dtype);
void graft_row_store(graft_kir_builder *kir, const graft_row *row, graft_kir_value at,
                     graft_kir_value value);

#endif
