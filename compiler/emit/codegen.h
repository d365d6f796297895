/* Takes a fused region through the stages of code generation: analysis, the choice of a schedule,
 * lowering to kernel IR, verification, and emission. */
#ifndef GRAFT_EMIT_CODEGEN_H
#define GRAFT_EMIT_CODEGEN_H

#include "compiler/templates/template.h"

/* A kernel's source, and what to launch it with. All of it is lent to the sink. */
typedef struct graft_generated {
  const char *source;

  /* With more groups than one launch may have, scalar argument 0 is the number of a launch's first.
   */
  uint64_t group_count, launch_groups;
  atomic_uint_fast64_t *tuning_count; /* See graft_schedule. */

  int32_t buffer_count, scalar_arg_count, check_count;
  int32_t batch_size; /* See graft_kir_kernel. The other fields are of one run. */
  const int32_t *buffer_indices;
  const graft_scalar_arg *scalar_args;
  const graft_node *const *checks; /* See graft_lowered_region. */
} graft_generated;

/* For the regions of one partition. The target's defaults have been filled in. It lives as long as
 * the program, and is NULL if there is no memory. */
typedef struct graft_codegen graft_codegen;
graft_codegen *graft_codegen_create(graft_program *program, graft_partition *partition,
                                    const graft_target *target);

/* Makes all its kernels batched ones. See graft_kir_kernel.batch_size. */
void graft_codegen_batch(graft_codegen *codegen);

/* Receives each kernel of a region, in the order of their launches. */
typedef struct graft_kernel_sink {
  graft_status (*take)(void *context, const graft_generated *kernel);
  void *context;
} graft_kernel_sink;

/* For a region that is one fused kernel, or an op with a template. Takes each at most once. Prints
 * each stage to `log`, unless that is NULL.
 * Failure: declines if a kernel's arguments would not fit the target. */
graft_status graft_codegen_run(graft_codegen *codegen, const graft_region *region, FILE *log,
                               graft_kernel_sink sink);

#endif
