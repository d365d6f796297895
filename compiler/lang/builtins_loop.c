/* The two halves of a loop, which prelude/loops.formula puts around its body. */
#include "compiler/ir/loop.h"
#include "compiler/lang/builtin.h"

/* A number takes the dtype that it would have on its own. */
static graft_expr *tensors_of(graft_formula *formula, graft_term list) {
  graft_expr *tensors =
      graft_program_take(formula->program, (size_t)list.count + 1, sizeof(graft_expr));
  for (int32_t i = 0; tensors && i < list.count; i++) {
    const graft_term item = list.items[i];
    tensors[i] = graft_term_as_tensor(formula, item, graft_term_common_dtype(formula, item, item));
  }
  return formula->program->failure ? NULL : tensors;
}

/* (initial values): the turn, and then the carried values. */
GRAFT_BUILTIN(enter_loop) {
  const int32_t count = in[0].term.count;
  const graft_expr *initial = tensors_of(formula, in[0].term);
  graft_expr turn = graft_build_turn(formula->program);
  graft_term *items, list = graft_term_list(formula, 1 + count, &items);
  if (!items || !initial) return list;
  items[0] = graft_term_of_tensor(turn);
  for (int32_t i = 0; i < count; i++)
    items[1 + i] = graft_term_of_tensor(graft_build_carried(formula->program, initial[i], turn));
  return list;
}

/* (what enter_loop gave, the most turns, a condition or none, next values): the last values. */
GRAFT_BUILTIN(leave_loop) {
  const int32_t count = in[3].term.count;
  if (in[0].term.count != 1 + count) return graft_term_fail(formula, "a list has the wrong length");
  graft_expr *entered = tensors_of(formula, in[0].term);
  const graft_expr *next = tensors_of(formula, in[3].term);
  graft_expr goes_on = in[2].term.kind == GRAFT_TERM_NONE
                           ? NULL
                           : graft_term_as_tensor(formula, in[2].term, GRAFT_DTYPE_BOOL);
  graft_term *items, list = graft_term_list(formula, count, &items);
  if (!items || !entered) return list;
  graft_build_loop(formula->program, entered[0], in[1].integer, goes_on, entered + 1, next, count);
  for (int32_t i = 0; i < count; i++) items[i] = graft_term_of_tensor(entered[1 + i]);
  return list;
}
