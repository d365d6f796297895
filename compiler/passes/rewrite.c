#include "compiler/passes/pass.h"

graft_expr *graft_rewrite_operands(graft_rewrite *rewrite, const graft_node *node) {
  graft_expr *operands =
      graft_program_take(rewrite->to, (size_t)node->operand_count, sizeof(graft_expr));
  for (int32_t i = 0; operands && i < node->operand_count; i++)
    operands[i] = rewrite->values[node->operands[i]->id];
  return operands;
}

void graft_rewrite_add(graft_rewrite *rewrite, const graft_node *node, graft_node changed,
                       const graft_expr *operands) {
  if (node->primitive == GRAFT_PRIMITIVE_result) return;
  changed.operands = operands;
  graft_expr added = rewrite->values[node->id] = graft_program_add(rewrite->to, &changed);
  for (int32_t i = 1; i < node->result_count; i++) {
    graft_node result = *graft_node_result(node, i);
    result.operands = &added;
    rewrite->values[result.id] = graft_program_add(rewrite->to, &result);
  }
}

void graft_rewrite_copy(graft_rewrite *rewrite, const graft_node *node) {
  graft_rewrite_add(rewrite, node, *node, graft_rewrite_operands(rewrite, node));
}

bool graft_rewrite_has(const graft_rewrite *rewrite, graft_implementation implementation) {
  for (const graft_node *node = rewrite->from->first; node; node = node->next)
    if (rewrite->is_used[node->id] && graft_primitive_is_high_level(node->primitive) &&
        node->implementation == implementation)
      return true;
  return false;
}
