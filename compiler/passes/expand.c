/* Replaces each high-level op that has no other implementation by its expansion.
 *
 * An op's result is always in memory, so the views of it became `view` nodes. But an expansion may
 * end in elementwise ops, such as a bias and a rounding, which should fuse with their consumers. So
 * those views are applied anew to the expansion, unless their consumer needs memory. */
#include "compiler/ops/expansion.h"
#include "compiler/passes/pass.h"

typedef struct expander {
  graft_rewrite *rewrite;

  /* Indexed by the node id of an op's result: the first view that only reshapes it. Only values of
   * one shape fuse, so a materialized result gets the shape in which it is read. */
  const graft_node **reshapes;
  graft_expr *stored; /* Indexed likewise: the expansion, in that shape. */
} expander;

static bool is_expanded(const graft_node *node) {
  if (node->primitive == GRAFT_PRIMITIVE_result) node = node->operands[0];
  return node->implementation == GRAFT_IMPLEMENTATION_EXPANSION;
}

static bool is_view_of_expanded(const graft_node *node) {
  return node->primitive == GRAFT_PRIMITIVE_view && is_expanded(node->operands[0]);
}

static void expand_op(expander *state, const graft_node *node) {
  graft_rewrite *rewrite = state->rewrite;
  graft_expr results[GRAFT_MAX_RESULTS];
  graft_expand(rewrite->to, node, graft_rewrite_operands(rewrite, node), results);
  for (int32_t i = 0; !rewrite->to->failure && i < node->result_count; i++) {
    const int32_t id = graft_node_result(node, i)->id;
    const graft_node *reshape = state->reshapes[id];
    rewrite->values[id] = results[i];
    state->stored[id] =
        reshape ? graft_build_reshape(rewrite->to, results[i], &reshape->shape) : results[i];
  }
}

/* Keeps the `view` node, which makes its operand, the expansion, materialize. */
static graft_expr view_in_memory(expander *state, const graft_node *view) {
  graft_expr whole = state->stored[view->operands[0]->id];
  if (graft_node_only_reshapes(whole)) whole = whole->operands[0];
  graft_node copy = *view;
  copy.operands = &whole;
  return graft_program_add(state->rewrite->to, &copy);
}

/* Whether a node after `last` is a check of only some of the elements that it was built for. */
static bool drops_checks(const graft_node *last) {
  for (const graft_node *node = last->next; node; node = node->next)
    if (node->primitive == GRAFT_PRIMITIVE_check && node->first_check < 0) return true;
  return false;
}

static graft_expr apply_view(expander *state, const graft_node *view) {
  graft_program *to = state->rewrite->to;
  const int32_t id = view->operands[0]->id;
  if (graft_node_only_reshapes(view)) {
    const bool is_stored_so = graft_shape_equal(&state->stored[id]->shape, &view->shape);
    return is_stored_so ? state->stored[id]
                        : graft_build_reshape(to, state->rewrite->values[id], &view->shape);
  }
  bool goes_forward = graft_shape_count(&view->shape) > 0;
  for (int32_t d = 0; d < view->shape.rank; d++) goes_forward &= view->layout.strides[d] >= 0;
  if (!goes_forward) return view_in_memory(state, view);

  const graft_node *last = to->last;
  graft_expr value =
      graft_build_restride(to, state->rewrite->values[id], &view->shape, &view->layout);
  return drops_checks(last) ? view_in_memory(state, view) : value;
}

static void copy_consumer(expander *state, const graft_node *node) {
  graft_rewrite *rewrite = state->rewrite;
  graft_expr *operands = graft_rewrite_operands(rewrite, node);
  for (int32_t i = 0; operands && i < node->operand_count; i++) {
    if (!is_view_of_expanded(node->operands[i])) continue;
    /* A plugin has claimed its op for exactly these strides. A gather takes any. */
    const bool is_source = node->primitive == GRAFT_PRIMITIVE_gather && i == 0;
    if (is_source ? !graft_node_is_in_memory(operands[i])
                  : graft_node_needs_operands_in_memory(node))
      operands[i] = view_in_memory(state, node->operands[i]);
  }
  graft_rewrite_add(rewrite, node, *node, operands);
}

static void rewrite_node(expander *state, const graft_node *node) {
  graft_rewrite *rewrite = state->rewrite;
  rewrite->to->origin = node->origin;
  if (is_expanded(node)) {
    if (node->primitive != GRAFT_PRIMITIVE_result) expand_op(state, node);
  } else if (is_view_of_expanded(node)) {
    rewrite->values[node->id] = apply_view(state, node);
  } else if (node->primitive == GRAFT_PRIMITIVE_output && is_expanded(node->operands[0])) {
    graft_build_output(rewrite->to, *node, state->stored[node->operands[0]->id]);
  } else {
    copy_consumer(state, node);
  }
}

graft_status graft_pass_expand(graft_rewrite *rewrite) {
  if (!graft_rewrite_has(rewrite, GRAFT_IMPLEMENTATION_EXPANSION)) return NULL;
  const graft_program *from = rewrite->from;
  const size_t count = (size_t)from->node_count;
  expander state = {.rewrite = rewrite,
                    .reshapes = graft_program_take(rewrite->to, count, sizeof(graft_node *)),
                    .stored = graft_program_take(rewrite->to, count, sizeof(graft_expr))};
  if (rewrite->to->failure) return NULL;
  for (const graft_node *node = from->first; node; node = node->next)
    if (rewrite->is_used[node->id] && graft_node_only_reshapes(node) &&
        !state.reshapes[node->operands[0]->id])
      state.reshapes[node->operands[0]->id] = node;
  for (const graft_node *node = from->first; node && !rewrite->to->failure; node = node->next)
    if (rewrite->is_used[node->id]) rewrite_node(&state, node);
  return NULL;
}
