/* The meaning of the tensor IR. It computes every element of every node in the plainest way, and
 * shares no code with the expansions or with codegen, so that tests can hold those against it.
 *
 * Where a primitive leaves the order of its terms open, floats are combined in double precision and
 * rounded once. It aborts when the heap is exhausted. */
#ifndef GRAFT_TESTS_INTERPRETER_H
#define GRAFT_TESTS_INTERPRETER_H

#include "compiler/ir/program.h"
#include "tests/compiler/interpreter/scalar.h"

/* Of one node. Each element takes 8 bytes, and is kept to the end, so more would abort. */
enum { INTERPRETER_MAX_ELEMENTS = 1 << 24 };

/* Set the first three fields, and zero the rest. */
typedef struct interpreter {
  void *const *buffers; /* Where each starts, by buffer index. */
  uint64_t seed, offset;

  bool has_failed_check;
  scalar **values; /* By node. */
  int32_t capacity;
} interpreter;

/* The node's elements in row-major order. They are computed once, and last until the release. */
const scalar *interpreter_value(interpreter *state, const graft_node *node);

/* As above, for a node that is in no program, though its operands are. The result goes to free().
 */
scalar *interpreter_evaluate(interpreter *state, const graft_node *node);

/* Reads all that the outputs in the list from `first` need, and then writes them in order. */
void interpreter_run(interpreter *state, const graft_node *first);

void interpreter_release(interpreter *state);

#endif
