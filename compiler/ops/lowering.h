/* Runs an op's lowering: binds the call's arguments, evaluates a stage, and writes its values.
 * docs/internals/formulas.md says what a formula sees, and when a call is declined. */
#ifndef GRAFT_OPS_LOWERING_H
#define GRAFT_OPS_LOWERING_H

#include "compiler/lang/formula.h"
#include "runtime/base/frontend.h"
#include "runtime/dispatch/schema.h"

/* The build generates this from the formula files in this folder. */
extern const graft_formulas graft_op_formulas;

/* NULL if there is none. It may be the lowering of the op's in-place form. */
const graft_lowering *graft_lowering_for_graph(const graft_schema *schema, bool *out_is_in_place);

/* As graft_formula_evaluate, but a failure gets the file and the line at which it happened. */
graft_term graft_lowering_evaluate(graft_formula *formula, uint32_t stage);

enum { GRAFT_MAX_COUNTS = 8 };

typedef struct graft_counts {
  int32_t length;
  int64_t values[GRAFT_MAX_COUNTS];
} graft_counts;

typedef struct graft_lowered_call {
  const graft_schema *schema;
  const graft_value *args, *results;
  graft_dtype common_dtype; /* For GRAFT_IN_COMMON. */

  /* Where the values of the arguments' tensors come from, and where those of the results and of
   * written arguments go. `read` is called once for each, in order. */
  graft_expr (*read)(void *context, const graft_tensor *tensor);
  void (*write)(void *context, const graft_tensor *tensor, graft_expr value);
  void *context;

  const graft_counts *counts; /* What was read back, or NULL. */
} graft_lowered_call;

void graft_lower(graft_program *program, const graft_lowering *lowering,
                 const graft_lowered_call *call);

/* Writes each of a lowering's counts to one of `results`, which are GRAFT_MAX_COUNTS int64 tensors
 * of one element. Returns how many there are. */
int32_t graft_lower_counts(graft_program *program, const graft_lowering *lowering,
                           const graft_lowered_call *call);

typedef struct graft_result_shape {
  graft_dtype dtype; /* GRAFT_DTYPE_UNKNOWN unless it is a tensor. */
  graft_shape shape;
  graft_value number; /* NONE unless it is a number. */
} graft_result_shape;

/* Fills in one for each result of the schema. Uses neither `results` nor `write`. */
void graft_lower_shapes(graft_program *program, const graft_lowering *lowering,
                        const graft_lowered_call *call, graft_result_shape *out_shapes);

/* What the first `count` arguments promote to, by PyTorch's own rules. Their tensors are
 * graft_views, and the caller's own, since broadcasting hides their ranks. */
graft_dtype graft_lowering_common_dtype(const graft_frontend *frontend, const graft_schema *schema,
                                        const graft_value *args, size_t count,
                                        graft_dtype default_dtype);

#endif
