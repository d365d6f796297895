#include "compiler/ir/program.h"

#include <string.h>

const graft_node *graft_program_fail(graft_program *program, const char *failure) {
  if (!program->failure) program->failure = failure;
  return NULL;
}

void *graft_program_take(graft_program *program, size_t count, size_t size_bytes) {
  if (program->failure) return NULL;
  void *memory = graft_arena_take(program->arena, count * size_bytes);
  if (memory) return memset(memory, 0, count * size_bytes);
  program->is_out_of_memory = true;
  program->failure = "the heap is exhausted";
  return NULL;
}

graft_status graft_program_status(const graft_program *program) {
  if (program->is_out_of_memory) return graft_status_no_memory();
  return program->failure ? GRAFT_DECLINED : NULL;
}

graft_node graft_node_like(graft_program *program, graft_primitive primitive, int32_t buffer_index,
                           const graft_tensor *tensor) {
  graft_node node = {.primitive = primitive, .dtype = tensor->dtype, .buffer_index = buffer_index};
  if (tensor->rank > GRAFT_MAX_RANK) graft_program_fail(program, "a tensor's rank is too high");
  for (int32_t d = 0; !program->failure && d < tensor->rank; d++) {
    node.shape.sizes[node.shape.rank++] = tensor->sizes[d];
    node.layout.strides[d] = tensor->strides[d];
  }
  return node;
}

const graft_node *graft_program_add(graft_program *program, const graft_node *node) {
  if (program->failure) return NULL;
  if (program->node_count == GRAFT_MAX_NODES) return graft_program_fail(program, "it is too long");
  const char *fault = graft_node_verify(node, &program->capabilities);
  if (fault) return graft_program_fail(program, fault);

  size_t count = (size_t)node->operand_count;
  graft_node *added = graft_program_take(program, 1, sizeof *added);
  const graft_node **operands = graft_program_take(program, count, sizeof(graft_node *));
  if (!added || !operands) return NULL;
  for (size_t i = 0; i < count; i++) operands[i] = node->operands[i];
  *added = *node;
  added->operands = operands;
  added->id = program->node_count++;
  added->next = NULL;
  if (!added->origin) added->origin = program->origin;
  if (program->last)
    program->last->next = added;
  else
    program->first = added;
  program->last = added;
  bool has_buffer =
      node->primitive == GRAFT_PRIMITIVE_input || node->primitive == GRAFT_PRIMITIVE_output;
  if (has_buffer && node->buffer_index >= program->buffer_count)
    program->buffer_count = node->buffer_index + 1;
  return added;
}

const bool *graft_program_find_used(graft_program *program) {
  size_t count = (size_t)program->node_count;
  const graft_node **nodes = graft_program_take(program, count, sizeof(graft_node *));
  bool *is_used = graft_program_take(program, count, sizeof *is_used);
  if (!nodes || !is_used) return NULL;
  for (const graft_node *node = program->first; node; node = node->next) {
    nodes[node->id] = node;
    is_used[node->id] = node->primitive == GRAFT_PRIMITIVE_output;
  }
  for (size_t id = count; id--;)
    for (int32_t i = 0; is_used[id] && i < nodes[id]->operand_count; i++)
      is_used[nodes[id]->operands[i]->id] = true;
  return is_used;
}
