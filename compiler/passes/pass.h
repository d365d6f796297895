/* What the passes share. Nodes never change, so a pass builds a new program in the old one's arena.
 */
#ifndef GRAFT_PASSES_PASS_H
#define GRAFT_PASSES_PASS_H

#include "compiler/ir/build.h"
#include "compiler/passes/passes.h"

typedef struct graft_rewrite {
  const graft_program *from;
  const bool *is_used; /* By node id in `from`. A pass drops unused nodes. */
  const graft_implementers *implementers;

  graft_program *to;  /* Starts empty. A pass that has nothing to do leaves it so. */
  graft_expr *values; /* By node id in `from`: its replacement in `to`. */
} graft_rewrite;

/* A pass returns only errors that the user has to see. Whatever else goes wrong fails `to`. */
graft_status graft_pass_share(graft_rewrite *rewrite);
graft_status graft_pass_select(graft_rewrite *rewrite);
graft_status graft_pass_expand(graft_rewrite *rewrite);
graft_status graft_pass_float8(graft_rewrite *rewrite);
graft_status graft_pass_complex(graft_rewrite *rewrite);
graft_status graft_pass_epilogues(graft_rewrite *rewrite);
graft_status graft_pass_unlisted(graft_rewrite *rewrite);
graft_status graft_pass_philox(graft_rewrite *rewrite);
graft_status graft_pass_int64(graft_rewrite *rewrite);

/* Returns the replacements of the node's operands, or NULL once `to` has failed. */
graft_expr *graft_rewrite_operands(graft_rewrite *rewrite, const graft_node *node);

/* Adds `changed`, with those operands, as the replacement of `node`. Adding a high-level op adds
 * its `result` nodes too, so this does nothing for a `result`. */
void graft_rewrite_add(graft_rewrite *rewrite, const graft_node *node, graft_node changed,
                       const graft_expr *operands);

/* Copies the node, with its operands replaced. */
void graft_rewrite_copy(graft_rewrite *rewrite, const graft_node *node);

/* Replaces `node` by an instruction, if the plugin lists it. `op` is the node with its new
 * operands.
 */
bool graft_rewrite_as_instruction(graft_rewrite *rewrite, const graft_node *node,
                                  const graft_node *op);

/* Whether an output depends on a high-level op that has this implementation. */
bool graft_rewrite_has(const graft_rewrite *rewrite, graft_implementation implementation);

#endif
