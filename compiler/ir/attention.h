/* The high-level ops `attention` and `attention_backward`. graft/program.h defines them. */
#ifndef GRAFT_IR_ATTENTION_H
#define GRAFT_IR_ATTENTION_H

#include "compiler/ir/build.h"

/* Absent operands are NULL. The op is the forward one if `grad_output` is NULL. */
typedef struct graft_attention_operands {
  graft_expr query, key, value;
  graft_expr grad_output, output, logsumexp;
  graft_expr bias, seed, offset;
} graft_attention_operands;

graft_attention_operands graft_attention_operands_of(const graft_node *op);

/* For the table of high-level ops. `index` counts the operands that are left out too. */
const char *graft_attention_verify(const graft_node *op);
bool graft_attention_has_operand(const graft_node *op, int32_t index);

/* Builds either op, and gives each of its results as [batch, head, position, ...]. The bias may
 * have a lower rank. `struct_size` and `has_bias` need not be set. Returns how many results there
 * are, which is 0 if the program has failed. */
int32_t graft_build_attention(graft_program *program, graft_attention_operands operands,
                              graft_attention attributes, bool wants_grad_scores,
                              graft_expr out_results[GRAFT_MAX_RESULTS]);

#endif
