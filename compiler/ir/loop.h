/* Loops with carried values. A loop's body is in the same graph as the rest, so passes need not
 * know about it: the body is whatever depends on the loop's `turn`, and all else is computed once.
 *
 *   turn(0)                   The int64 number of the turn.
 *   carried(initial, turn)    A value as the turn starts.
 *   loop(turn, goes_on, carried, next, carried, next, ...)
 *                             Runs up to `bits` turns, and gives the number that it ran. After
 * each, every carried value becomes its `next`, and a false `goes_on` ends it. loop_result(carried,
 * loop)  That value after the last turn. */
#ifndef GRAFT_IR_LOOP_H
#define GRAFT_IR_LOOP_H

#include "compiler/ir/build.h"

enum { GRAFT_LOOP_TURN, GRAFT_LOOP_GOES_ON, GRAFT_LOOP_FIRST_CARRIED }; /* Its operands. */

graft_expr graft_build_turn(graft_program *program);
graft_expr graft_build_carried(graft_program *program, graft_expr initial, graft_expr turn);

/* Ends the body, and replaces each of the `count` carried values by its last value. Each `next` is
 * converted and broadcast to fit. `goes_on` is one bool, or NULL. There is at least one turn. */
void graft_build_loop(graft_program *program, graft_expr turn, int64_t most_turns,
                      graft_expr goes_on, graft_expr *carried, const graft_expr *next,
                      int32_t count);

/* As graft_node_verify, for those four primitives. */
const char *graft_loop_verify(const graft_node *node);

/* Whether an output depends on a loop. */
bool graft_program_has_loops(graft_program *program);

/* Whether it can end before its last turn. */
static inline bool graft_loop_has_condition(const graft_node *loop) {
  const graft_node *goes_on = loop->operands[GRAFT_LOOP_GOES_ON];
  return goes_on->primitive != GRAFT_PRIMITIVE_constant || !goes_on->bits;
}

#endif
