/* Puts a high-level op in the form of its instruction in graft/program.h, for a plugin that lists
 * it. An instruction has no bias and converts nothing, so those steps become nodes around it. */
#include "compiler/ir/listing.h"
#include "compiler/passes/pass.h"

static bool is_listed(const graft_rewrite *rewrite, const graft_node *op, graft_dtype dtype) {
  return graft_capabilities_list(&rewrite->to->capabilities, op->primitive, dtype);
}

static graft_expr add(graft_rewrite *rewrite, const graft_node *node, graft_node op,
                      const graft_expr *operands) {
  op.implementation = GRAFT_IMPLEMENTATION_INSTRUCTION;
  graft_rewrite_add(rewrite, node, op, operands);
  return rewrite->values[node->id];
}

static bool add_conv(graft_rewrite *rewrite, const graft_node *node, graft_node op) {
  graft_program *to = rewrite->to;
  const graft_dtype given = op.operands[0]->dtype;
  const graft_dtype dtype = is_listed(rewrite, &op, given) ? given : op.accumulator;
  if (!is_listed(rewrite, &op, dtype) || !graft_high_level_find(op.primitive)->is_claimable(&op))
    return false;
  const graft_expr factors[] = {graft_build_convert(to, op.operands[0], dtype),
                                graft_build_convert(to, op.operands[1], dtype)};
  graft_expr bias = op.operand_count > 2 ? op.operands[2] : NULL;
  op.operand_count = 2;
  if (bias || dtype != given) op.dtype = op.accumulator;
  graft_expr sums = add(rewrite, node, op, factors);
  if (bias) {
    const int32_t channel_dim = op.is_channels_last ? op.shape.rank - 1 : 1;
    const graft_shape channels = graft_shape_reduced(&op.shape, ~(1U << channel_dim));
    bias = graft_build_reshape(to, graft_build_convert(to, bias, op.dtype), &channels);
    sums = graft_build_apply(to, GRAFT_PRIMITIVE_add, sums, bias);
  }
  rewrite->values[node->id] = graft_build_convert(to, sums, node->dtype);
  return true;
}

/* The expansion keeps the sums that have to be compensated, and those of logarithms. */
static bool add_scan(graft_rewrite *rewrite, const graft_node *node, graft_node op) {
  const bool is_compensated = op.combiner == GRAFT_PRIMITIVE_add &&
                              graft_dtype_is_floating(op.accumulator) &&
                              op.accumulator == graft_dtype_widen(op.dtype);
  if (is_compensated || op.combiner == GRAFT_PRIMITIVE_log ||
      graft_dtype_is_complex(op.accumulator) || !is_listed(rewrite, &op, op.accumulator))
    return false;
  graft_expr terms = graft_build_convert(rewrite->to, op.operands[0], op.accumulator);
  op.dtype = op.accumulator;
  rewrite->values[node->id] =
      graft_build_convert(rewrite->to, add(rewrite, node, op, &terms), node->dtype);
  return true;
}

static bool is_listed_as_it_is(const graft_rewrite *rewrite, const graft_node *op) {
  const graft_dtype dtype = op->operands[0]->dtype;
  switch (op->primitive) {
    case GRAFT_PRIMITIVE_pad: /* Later passes turn these two families into others. */
      return graft_dtype_family(dtype) < GRAFT_FAMILY_COMPLEX && is_listed(rewrite, op, dtype);
    case GRAFT_PRIMITIVE_fft:
      return is_listed(rewrite, op, dtype) && is_listed(rewrite, op, op->dtype);
    case GRAFT_PRIMITIVE_reduce_window:
    case GRAFT_PRIMITIVE_argsort:
    case GRAFT_PRIMITIVE_sort:
    case GRAFT_PRIMITIVE_topk:
    case GRAFT_PRIMITIVE_triangular_solve: return is_listed(rewrite, op, dtype);
    default: return false;
  }
}

bool graft_rewrite_as_instruction(graft_rewrite *rewrite, const graft_node *node,
                                  const graft_node *op) {
  switch (op->primitive) {
    case GRAFT_PRIMITIVE_conv:
    case GRAFT_PRIMITIVE_conv_input_gradient:
    case GRAFT_PRIMITIVE_conv_weight_gradient: return add_conv(rewrite, node, *op);
    case GRAFT_PRIMITIVE_scan: return add_scan(rewrite, node, *op);
    default:
      if (!is_listed_as_it_is(rewrite, op)) return false;
      add(rewrite, node, *op, op->operands);
      return true;
  }
}
