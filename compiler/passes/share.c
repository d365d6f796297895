/* Common subexpression elimination: of equal nodes, the first stands for all.
 *
 * A `random` depends on its operand and the run's draw alone, and equal checks fail together, so
 * both are shared like any other node. */
#include <string.h>

#include "compiler/passes/pass.h"

typedef struct sharer {
  const graft_node **firsts; /* By node: the first that equals it. */
  const graft_node **table;  /* Open addressing. It is never more than half full. */
  size_t table_size;
} sharer;

/* Outputs have side effects. A parameter and the start of an iota are scalar arguments: merging two
 * that are equal by chance would make the kernel's source depend on their values. Carried
 * values that start alike need not stay so. */
static bool is_shareable(const graft_node *node) {
  return node->primitive != GRAFT_PRIMITIVE_output &&
         !graft_primitive_is_of_loop(node->primitive) &&
         node->primitive != GRAFT_PRIMITIVE_parameter &&
         !(node->primitive == GRAFT_PRIMITIVE_iota && node->layout.offset);
}

static bool have_equal_results(const graft_node *a, const graft_node *b) {
  if (a->result_count != b->result_count) return false;
  for (int32_t i = 0; i < a->result_count; i++) {
    const graft_node *ours = graft_node_result(a, i), *theirs = graft_node_result(b, i);
    if (ours->dtype != theirs->dtype || !graft_shape_equal(&ours->shape, &theirs->shape) ||
        ours->has_heads_inside != theirs->has_heads_inside)
      return false;
  }
  return true;
}

static bool are_equal_ops(const graft_node *a, const graft_node *b) {
  const size_t attribute_bytes = graft_high_level_find(a->primitive)->attribute_bytes;
  return a->accumulator == b->accumulator && a->is_channels_last == b->is_channels_last &&
         a->implementation == b->implementation && have_equal_results(a, b) &&
         (!attribute_bytes || !memcmp(a->attributes, b->attributes, attribute_bytes));
}

static bool are_equal(const sharer *state, const graft_node *a, const graft_node *b) {
  if (a->primitive != b->primitive || a->dtype != b->dtype ||
      a->operand_count != b->operand_count || a->buffer_index != b->buffer_index ||
      a->bits != b->bits || a->mask != b->mask || a->combiner != b->combiner ||
      a->result_index != b->result_index || a->is_ordered != b->is_ordered ||
      !graft_node_same_geometry(a, b))
    return false;
  for (int32_t i = 0; i < a->operand_count; i++)
    if (state->firsts[a->operands[i]->id] != state->firsts[b->operands[i]->id]) return false;
  if (a->primitive == GRAFT_PRIMITIVE_check) return !strcmp(a->message, b->message);
  return !graft_primitive_is_high_level(a->primitive) || are_equal_ops(a, b);
}

static uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 32;
}

static uint64_t hash_of(const sharer *state, const graft_node *node) {
  uint64_t hash = mix(node->primitive, (uint64_t)node->buffer_index);
  hash = mix(mix(hash, node->bits), (uint64_t)node->layout.offset);
  for (int32_t d = 0; d < node->shape.rank; d++) hash = mix(hash, (uint64_t)node->shape.sizes[d]);
  for (int32_t i = 0; i < node->operand_count; i++)
    hash = mix(hash, (uint64_t)state->firsts[node->operands[i]->id]->id);
  return hash;
}

static const graft_node *find_or_add(sharer *state, const graft_node *node) {
  size_t at = hash_of(state, node) % state->table_size;
  while (state->table[at] && !are_equal(state, state->table[at], node))
    at = (at + 1) % state->table_size;
  if (!state->table[at]) state->table[at] = node;
  return state->table[at];
}

graft_status graft_pass_share(graft_rewrite *rewrite) {
  const graft_program *from = rewrite->from;
  const size_t count = (size_t)from->node_count;
  sharer state = {.firsts = graft_program_take(rewrite->to, count, sizeof(graft_node *)),
                  .table = graft_program_take(rewrite->to, 2 * count, sizeof(graft_node *)),
                  .table_size = 2 * count};
  if (rewrite->to->failure) return NULL;

  bool has_duplicate = false;
  for (const graft_node *node = from->first; node; node = node->next) {
    /* An op's unused result may have to stand for the used one of an equal op. */
    const graft_node *owner = node->primitive == GRAFT_PRIMITIVE_result ? node->operands[0] : node;
    if (!rewrite->is_used[owner->id]) continue;
    const graft_node *first = is_shareable(node) ? find_or_add(&state, node) : node;
    state.firsts[node->id] = first;
    /* A repeated constant costs nothing, so it alone is not worth a copy of the program. */
    has_duplicate |= first != node && node->primitive != GRAFT_PRIMITIVE_constant;
  }
  for (const graft_node *node = from->first; has_duplicate && node; node = node->next) {
    const graft_node *first = state.firsts[node->id];
    if (first == node)
      graft_rewrite_copy(rewrite, node);
    else if (first)
      rewrite->values[node->id] = rewrite->values[first->id];
  }
  return NULL;
}
