/* Chooses the lowering of an op in a graph. */
#include <string.h>

#include "compiler/ops/lowering.h"

/* A functional op, and the in-place op whose lowering serves it. */
static const char *const in_place_forms[][2] = {
    {"aten::copy", "aten::copy_"},
    {"aten::zero", "aten::zero_"},
    {"aten::index_put", "aten::_index_put_impl_"},
    {"aten::_unsafe_index_put", "aten::_index_put_impl_"},
    {"aten::masked_scatter", "aten::masked_scatter_"},
    {"aten::fill.Scalar", "aten::fill_.Scalar"},
    {"aten::fill.Tensor", "aten::fill_.Tensor"},
    {"aten::masked_fill.Scalar", "aten::masked_fill_.Scalar"},
    {"aten::masked_fill.Tensor", "aten::masked_fill_.Tensor"},
    {"aten::index_fill.int_Scalar", "aten::index_fill_.int_Scalar"},
    {"aten::index_fill.int_Tensor", "aten::index_fill_.int_Tensor"},
};

const graft_lowering *graft_lowering_for_graph(const graft_schema *schema, bool *out_is_in_place) {
  *out_is_in_place = false;
  const char *name = schema->full_name;
  if (strncmp(name, "aten::", strlen("aten::")) != 0) return NULL;
  for (size_t i = 0; i < sizeof in_place_forms / sizeof *in_place_forms; i++) {
    if (strcmp(name, in_place_forms[i][0]) != 0) continue;
    name = in_place_forms[i][1];
    *out_is_in_place = true;
  }
  /* A `graph op` wins, and otherwise the first that needs no count read back. */
  const graft_lowering *first = NULL;
  for (uint32_t i = 0; i < graft_op_formulas.lowering_count; i++) {
    const graft_lowering *lowering = &graft_op_formulas.lowerings[i];
    if (lowering->counts || !lowering->results || strcmp(lowering->op, name) != 0) continue;
    if (lowering->use == GRAFT_USE_IN_GRAPHS) return lowering;
    if (!first) first = lowering;
  }
  return first;
}
