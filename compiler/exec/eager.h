/* What a backend keeps for the programs of its eager ops. */
#ifndef GRAFT_PROGRAM_EAGER_H
#define GRAFT_PROGRAM_EAGER_H

#include <pthread.h>
#include <stdatomic.h>

#include "compiler/exec/device_assert.h"
#include "compiler/exec/disk_cache.h"
#include "compiler/exec/executable.h"
#include "compiler/ops/lowering.h"
#include "compiler/programs.h"
#include "runtime/base/arena.h"
#include "runtime/dispatch/kernel_table.h"
#include "runtime/dispatch/signature_cache.h"

struct graft_programs {
  graft_disk_cache disk_cache;
  bool prints, solve_saves_transpose;
  atomic_uint_fast64_t compiled_count, loaded_count, launch_count;

  graft_signature_cache *executables;
  graft_assert_pages assert_pages;

  pthread_mutex_t entries_mutex; /* Held while kernel entries are added. */
  bool has_own_entries;          /* Whether PyTorch's own ops have got theirs. */
  bool *has_entry;               /* For each lowering. */

  graft_arena arena; /* Holds the folder's name and the entries. */
};

/* One of an entry's formulas, as it is run for a call. */
typedef struct graft_stage {
  enum {
    GRAFT_STAGE_FORMULA,
    GRAFT_STAGE_COUNTS,
    GRAFT_STAGE_SHAPES,
    GRAFT_STAGE_BATCHED, /* The formula, for graft_executables_run_batched. */
  } kind;
  const graft_value *results; /* What it writes. Each tensor is a graft_view. */
  size_t result_count;
  const graft_counts *counts;

  /* Receives what lowering tells besides the program, which is kept with the executable: the number
   * of counts as an int32_t, or a graft_result_shape for each result. */
  void *findings;
  size_t findings_bytes;

  graft_primitive_set declined_ops; /* The whole ops of its programs that the plugin declined. */
} graft_stage;

/* Finds or makes the executable of a stage of `entry`, whose user data is a graft_lowering and
 * whose schema lists the call's arguments. `common_dtype` is for GRAFT_IN_COMMON. Ownership: the
 * caller releases the executable. The run lasts as long as the invocation. */
graft_status graft_eager_prepare(const graft_invocation *invocation,
                                 const graft_kernel_entry *entry, const graft_call *call,
                                 const graft_stage *stage, graft_dtype common_dtype,
                                 graft_executable **out_executable, graft_run *out_run);

/* The call's user data is a graft_lowering. */
graft_status graft_eager_run_stage(const graft_call *call, const graft_stage *stage);

/* The function of each entry that has only a formula. */
graft_status graft_eager_run(graft_call *call);

#endif
