#include "program.h"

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

const graft_node *graft_program_add(graft_program *program, const graft_node *node) {
  if (program->failure) return NULL;
  if (program->node_count == GRAFT_MAX_NODES) return graft_program_fail(program, "it is too long");
  const char *fault = graft_node_verify(node, &program->abilities);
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
  *(program->last ? &program->last->next : &program->first) = added;
  program->last = added;
  bool has_slot =
      node->primitive == GRAFT_PRIMITIVE_input || node->primitive == GRAFT_PRIMITIVE_output;
  if (has_slot && node->slot >= program->slot_count) program->slot_count = node->slot + 1;
  return added;
}
