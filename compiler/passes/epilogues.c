/* Lets the elementwise consumers of a contraction, such as an activation or a residual sum, share
 * its kernel.
 *
 * Only values of one shape share a kernel, and a contraction has a rank of its own, so its
 * consumers read it through a view. This computes them in the contraction's shape instead, and puts
 * the view after them. It does so only for a value that goes to memory anyway. */
#include "compiler/passes/pass.h"

typedef struct node_facts {
  bool ends_product;          /* It is a contraction, or follows from one in the same shape. */
  const graft_node *product;  /* Such a node, from a reshaped view of which it follows. */
  bool is_stored, is_product; /* Whether it goes to memory, and is some stored node's `product`. */
  graft_expr stored;          /* In `to`, if it has been moved: its value in the product's shape. */
} node_facts;

static void follow_operands(node_facts *facts, const graft_node *node) {
  node_facts *own = &facts[node->id];
  own->ends_product = graft_node_is_contraction(node);
  if (graft_node_only_reshapes(node)) {
    const node_facts *whole = &facts[node->operands[0]->id];
    own->product = whole->ends_product ? node->operands[0] : whole->product;
  }
  for (int32_t i = 0; graft_primitive_is_elementwise(node->primitive) && i < node->operand_count;
       i++) {
    const graft_node *operand = node->operands[i];
    if (!graft_shape_equal(&operand->shape, &node->shape)) continue;
    const node_facts *known = &facts[operand->id];
    own->ends_product |= known->ends_product;

    /* The latest product's kernel finds the others in memory. */
    if (known->product && (!own->product || known->product->id > own->product->id))
      own->product = known->product;
  }
}

static bool stores_operand(const graft_node *node) {
  if (node->primitive != GRAFT_PRIMITIVE_output) return node->primitive == GRAFT_PRIMITIVE_view;
  return !node->overwrites && graft_layout_is_row_major(&node->layout, &node->shape);
}

static bool should_move(const node_facts *facts, const graft_node *node) {
  return facts[node->id].is_stored && facts[node->id].product &&
         graft_primitive_is_elementwise(node->primitive);
}

/* False if there is nothing to move. */
static bool find_epilogues(const graft_rewrite *rewrite, node_facts *facts) {
  bool has_any = false;
  for (const graft_node *node = rewrite->from->first; node; node = node->next) {
    if (!rewrite->is_used[node->id]) continue;
    follow_operands(facts, node);
    if (!stores_operand(node)) continue;
    const graft_node *value = node->operands[0];
    facts[value->id].is_stored = true;
    if (!should_move(facts, value)) continue;
    facts[facts[value->id].product->id].is_product = true;
    has_any = true;
  }
  return has_any;
}

/* A view that undoes the reshape of a materialized value gives that value itself. */
static void move_before_view(graft_rewrite *rewrite, node_facts *own, const graft_node *node) {
  graft_program *to = rewrite->to;
  const graft_node *value =
      node->primitive == GRAFT_PRIMITIVE_materialize ? node->operands[0] : node;
  graft_expr moved = graft_build_reshape(to, rewrite->values[value->id], &own->product->shape);
  if (!moved || moved->primitive == GRAFT_PRIMITIVE_view) return; /* Strides cannot express it. */
  own->stored = graft_build_materialize(to, moved);
  rewrite->values[node->id] = graft_build_reshape(to, own->stored, &node->shape);
}

graft_status graft_pass_epilogues(graft_rewrite *rewrite) {
  const graft_program *from = rewrite->from;
  graft_program *to = rewrite->to;

  /* In an eager op, the result may lie over a factor, so it has to wait for the whole product. */
  if (!from->has_own_outputs || from->capabilities.translates) return NULL;
  node_facts *facts = graft_program_take(to, (size_t)from->node_count, sizeof *facts);
  if (!facts || !find_epilogues(rewrite, facts)) return NULL;

  for (const graft_node *node = from->first; node && !to->failure; node = node->next) {
    if (!rewrite->is_used[node->id]) continue;
    node_facts *own = &facts[node->id];
    to->origin = node->origin;
    graft_expr whole =
        node->primitive == GRAFT_PRIMITIVE_view ? facts[node->operands[0]->id].stored : NULL;
    if (whole)
      graft_rewrite_add(rewrite, node, *node, &whole);
    else
      graft_rewrite_copy(rewrite, node);
    if (own->is_product)
      rewrite->values[node->id] = graft_build_materialize(to, rewrite->values[node->id]);
    else if (should_move(facts, node))
      move_before_view(rewrite, own, node);
  }
  return NULL;
}
