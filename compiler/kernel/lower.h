/* Lowers a fused region to kernel IR, as its schedule says. Sizes, strides, offsets and parameters
 * become scalar arguments, so that the kernel serves other shapes too. */
#ifndef GRAFT_KERNEL_LOWER_H
#define GRAFT_KERNEL_LOWER_H

#include "compiler/kernel/kir.h"
#include "compiler/kernel/scalar_arg.h"
#include "compiler/schedule/schedule.h"

/* A kernel, and what to launch it with.
 *
 * If the schedule has more groups than one launch may have, scalar argument 0 is the number of a
 * launch's first group, which the caller fills in. Other kernels have no such argument, and so pay
 * nothing for the limit. */
typedef struct graft_lowered_region {
  graft_kir_kernel kernel;
  int32_t buffer_indices[GRAFT_MAX_SCALAR_ARGS]; /* By buffer. */
  graft_scalar_arg scalar_args[GRAFT_MAX_SCALAR_ARGS];

  /* The checks that became device-side asserts. These are numbered from 0 through all regions of a
   * partition, and one that fails writes the run's token plus its number. */
  const graft_node *checks[GRAFT_MAX_SCALAR_ARGS];
  int32_t check_count;
} graft_lowered_region;

/* Serves the regions of one analysis in turn, and lives as long as the program. NULL if there is no
 * memory. */
typedef struct graft_lowerer graft_lowerer;
graft_lowerer *graft_lowerer_create(graft_program *program, const graft_analysis *analysis);

/* Lowers the region that was analysed last.
 * Ownership: the kernel's statements live in `arena`.
 * Failure: declines if the kernel would have more than GRAFT_MAX_SCALAR_ARGS scalar arguments. */
graft_status graft_lower_region(graft_lowerer *lowerer, const graft_schedule *schedule,
                                graft_arena *arena, graft_lowered_region *out_region);

#endif
