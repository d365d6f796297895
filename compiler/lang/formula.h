/* Evaluates formulas. That happens once for each signature of a call. */
#ifndef GRAFT_LANG_FORMULA_H
#define GRAFT_LANG_FORMULA_H

#include "compiler/lang/syntax.h"

typedef struct graft_bound_argument {
  graft_term value;
  graft_term written; /* By `:=`. */
  int32_t write_turn; /* Counts from 1. */
} graft_bound_argument;

/* One evaluation. The caller sets the first three fields and the arguments' values, and leaves the
 * rest as zeros. */
struct graft_formula {
  const graft_formulas *formulas;
  graft_program *program;
  graft_dtype dtype; /* For a number that becomes a tensor with no other operand. */
  graft_bound_argument arguments[GRAFT_MAX_OP_ARGUMENTS];
  int32_t write_count;
  int32_t depth;
  const graft_syntax *failed_at; /* The innermost node that failed the program, or NULL. */
};

/* Evaluates a stage of a lowering. A value that is not a list comes back as a list of one item. */
graft_term graft_formula_evaluate(graft_formula *formula, uint32_t stage);

#endif
