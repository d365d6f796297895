/* Instruction selection: the one place that decides how each high-level op is run. An op goes the
 * first of three ways that is open: the plugin takes it, Graft has a kernel template for it, or it
 * is expanded into simpler ops. */
#include "compiler/passes/pass.h"
#include "runtime/base/status.h"

/* ------------------------------------------------------------------------ Operands for a library
 */

/* Whether the factor has a layout that a BLAS accepts, as graft_matmul promises. */
static bool is_matrix(graft_expr factor) {
  const int64_t *sizes = factor->shape.sizes, *strides = factor->layout.strides;
  if (!graft_node_is_in_memory(factor) || (sizes[0] > 1 && strides[0] < 0)) return false;
  for (int32_t unit = 1, other = 2; unit <= 2; unit++, other--)
    if ((sizes[unit] == 1 || strides[unit] == 1) &&
        (sizes[other] == 1 || strides[other] >= sizes[unit]))
      return true;
  return false;
}

static graft_expr as_matrices(graft_program *program, graft_expr factor, int64_t batch) {
  if (!is_matrix(factor)) factor = graft_build_packed(program, factor);
  if (!factor) return NULL;
  const graft_shape shape = {3, {batch, factor->shape.sizes[1], factor->shape.sizes[2]}};
  return graft_build_in_memory(program, graft_build_expand(program, factor, &shape));
}

static graft_expr with_positive_strides(graft_program *program, graft_expr value) {
  bool is_fit = graft_node_is_in_memory(value);
  for (int32_t d = 0; d < value->shape.rank; d++)
    if (value->shape.sizes[d] > 1 && value->layout.strides[d] <= 0) is_fit = false;
  return is_fit ? value : graft_build_packed(program, value);
}

/* The copies that this builds are dropped again if the library does not take the op. */
static void lay_out_for_library(graft_program *program, const graft_node *op,
                                graft_expr *out_operands) {
  for (int32_t i = 0; i < op->operand_count; i++)
    out_operands[i] = op->primitive == GRAFT_PRIMITIVE_dot && i < 2
                          ? as_matrices(program, op->operands[i], op->shape.sizes[0])
                          : with_positive_strides(program, op->operands[i]);
}

/* ------------------------------------------------------------------------ The choice */

static bool is_offered(const graft_program *program, const graft_node *op) {
  const graft_high_level_op *row = graft_high_level_find(op->primitive);
  return program->capabilities.has_claims && row->library_op &&
         (!row->is_claimable || row->is_claimable(op));
}

static bool has_matmul(const graft_program *program, const graft_node *op, graft_dtype factor) {
  return op->primitive == GRAFT_PRIMITIVE_dot &&
         graft_capabilities_have_matmul(&program->capabilities, factor, op->shape.sizes[1],
                                        op->shape.sizes[2]);
}

static bool is_plain_matmul(const graft_program *program, const graft_node *op) {
  const graft_dtype factor = op->operands[0]->dtype;
  return has_matmul(program, op, factor) && op->operand_count == 2 &&
         op->accumulator == graft_dtype_widen(factor);
}

/* Chooses the implementation of an op that the plugin has not claimed. */
static graft_implementation choose(const graft_rewrite *rewrite, const graft_node *op) {
  const graft_program *program = rewrite->to;
  const graft_implementers *implementers = rewrite->implementers;
  if (is_plain_matmul(program, op)) return GRAFT_IMPLEMENTATION_MATMUL;
  if (program->capabilities.translates) return GRAFT_IMPLEMENTATION_EXPANSION;
  if (implementers->has_template && implementers->has_template(implementers->context, op))
    return GRAFT_IMPLEMENTATION_TEMPLATE;
  return GRAFT_IMPLEMENTATION_EXPANSION;
}

static graft_status select_op(graft_rewrite *rewrite, const graft_node *node) {
  graft_program *to = rewrite->to;
  graft_expr laid_out[GRAFT_MAX_OPERANDS];
  graft_expr *operands = graft_rewrite_operands(rewrite, node);
  if (!operands) return NULL;
  graft_node op = *node; /* Its `next` still leads to its results. */
  op.operands = operands;
  to->origin = node->origin;

  if (is_offered(to, &op)) {
    lay_out_for_library(to, &op, laid_out);
    if (to->failure) return NULL;
    graft_node offer = op;
    offer.operands = laid_out;
    offer.implementation = GRAFT_IMPLEMENTATION_CLAIM;
    graft_status status = rewrite->implementers->claim(rewrite->implementers->context, to, &offer);
    if (!status) graft_rewrite_add(rewrite, node, offer, laid_out);
    if (status != GRAFT_DECLINED) return status;
  }

  if (graft_rewrite_as_instruction(rewrite, node, &op)) return NULL;

  op.implementation = choose(rewrite, &op);
  if (op.implementation == GRAFT_IMPLEMENTATION_MATMUL) lay_out_for_library(to, &op, operands);
  if (op.implementation == GRAFT_IMPLEMENTATION_TEMPLATE)
    for (int32_t i = 0; i < op.operand_count; i++)
      operands[i] = graft_build_in_memory(to, operands[i]);
  graft_rewrite_add(rewrite, node, op, operands);
  return NULL;
}

graft_status graft_pass_select(graft_rewrite *rewrite) {
  if (!graft_rewrite_has(rewrite, GRAFT_IMPLEMENTATION_UNDECIDED)) return NULL;
  for (const graft_node *node = rewrite->from->first; node; node = node->next) {
    if (!rewrite->is_used[node->id]) continue;
    if (graft_primitive_is_high_level(node->primitive) && !node->implementation)
      GRAFT_TRY(select_op(rewrite, node));
    else
      graft_rewrite_copy(rewrite, node);
  }
  return NULL;
}
