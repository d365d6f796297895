/* Runs the formula that expands a high-level op into simpler ops. */
#ifndef GRAFT_OPS_EXPANSION_H
#define GRAFT_OPS_EXPANSION_H

#include "compiler/ir/build.h"

/* Builds the expansion in `program`, from `operands` in place of the op's own, which may be in
 * another program. Gives a value with the dtype and the shape of each result, or fails `program`.
 */
void graft_expand(graft_program *program, const graft_node *op, const graft_expr *operands,
                  graft_expr *out_results);

/* The same for a primitive of GRAFT_COMPLEX_ARITHMETIC. `parts` has both parts of each operand, and
 * `out_parts` gets both of the result, or the result itself if that is not complex. */
void graft_expand_complex(graft_program *program, const graft_node *node, const graft_expr *parts,
                          graft_expr *out_parts);

#endif
