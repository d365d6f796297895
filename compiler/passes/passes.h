/* The passes, which take a program from what formulas build to what a device runs. See
 * docs/internals/tensor-ir.md. */
#ifndef GRAFT_PASSES_PASSES_H
#define GRAFT_PASSES_PASSES_H

#include "compiler/ir/program.h"

/* The possible implementers of a high-level op. They are callbacks, since their code is in a higher
 * layer than the passes. */
typedef struct graft_implementers {
  void *context;

  /* Offers an op, whose operands are in memory, to the plugin. NULL if it takes the op. Used only
   * with graft_capabilities.has_claims. */
  graft_status (*claim)(void *context, const graft_program *program, const graft_node *op);

  /* Whether Graft has a kernel template for the op. Default: it has none. */
  bool (*has_template)(void *context, const graft_node *op);

  /* The frontend's code for a number in an 8-bit float, from which the passes learn how it rounds.
   * Default: as PyTorch 2.16 does. */
  graft_status (*round_to_float8)(void *context, graft_dtype dtype, double real, uint8_t *out_code);
} graft_implementers;

/* Replaces the program by one in which equal nodes are shared, and each high-level op that is left
 * has an implementation. Prints it to `log`, unless that is NULL, after each pass that changes it.
 * Failure: declines, with the reason in the program's `failure`, if an expansion does. */
graft_status graft_passes_run(graft_program *program, const graft_implementers *implementers,
                              FILE *log);

/* Follows graft_passes_run. Spells out what a plugin that translates is not given, and declines if
 * it cannot. Does nothing for other devices, or for a program that has yet to be cut at its loops.
 */
graft_status graft_passes_prepare_translation(graft_program *program, FILE *log);

#endif
