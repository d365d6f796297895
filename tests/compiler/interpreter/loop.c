/* Loops. Until its loop has run, a carried value is its initial one, and afterwards its last. */
#include "compiler/ir/loop.h"

#include <stdlib.h>
#include <string.h>

#include "tests/compiler/interpreter/points.h"

static scalar *copy_of(interpreter *state, const graft_node *node) {
  const int64_t count = graft_shape_count(&node->shape);
  return memcpy(interpreter_allocate(count, sizeof(scalar)), interpreter_value(state, node),
                (size_t)count * sizeof(scalar));
}

/* A body lies between its turn and its loop. */
static void forget_body(interpreter *state, const graft_node *loop) {
  for (int32_t id = loop->operands[GRAFT_LOOP_TURN]->id; id < loop->id && id < state->capacity;
       id++) {
    free(state->values[id]);
    state->values[id] = NULL;
  }
}

/* Takes over `values`, which has one for each operand that is carried. */
static void set_carried(interpreter *state, const graft_node *loop, scalar **values) {
  for (int32_t i = 0; i < loop->operand_count; i += 2) interpreter_value(state, loop->operands[i]);
  forget_body(state, loop);
  for (int32_t i = 0; i < loop->operand_count; i += 2)
    state->values[loop->operands[i]->id] = values[i];
}

static scalar *run_loop(interpreter *state, const graft_node *loop) {
  const graft_node *const *in = loop->operands;
  scalar **next = interpreter_allocate(loop->operand_count, sizeof *next);
  forget_body(state, loop);
  for (uint64_t turn = 0, goes_on = true; goes_on && turn < loop->bits; turn++) {
    goes_on = *interpreter_value(state, in[GRAFT_LOOP_GOES_ON]);
    next[GRAFT_LOOP_TURN] = copy_of(state, in[GRAFT_LOOP_TURN]);
    ++*next[GRAFT_LOOP_TURN];
    for (int32_t i = GRAFT_LOOP_FIRST_CARRIED; i < loop->operand_count; i += 2)
      next[i] = copy_of(state, in[i + 1]);
    set_carried(state, loop, next);
  }
  free(next);
  return copy_of(state, in[GRAFT_LOOP_TURN]);
}

scalar *interpret_loop(interpreter *state, const graft_node *node) {
  if (node->primitive == GRAFT_PRIMITIVE_loop) return run_loop(state, node);
  if (node->primitive == GRAFT_PRIMITIVE_loop_result) interpreter_value(state, node->operands[1]);
  return copy_of(state, node->operands[0]);
}
