/* Collects runs of batched kernels, and launches those of one kernel together.
 *
 * A batched kernel has the arguments of `batch_size` runs. Each group finds the run that it belongs
 * to, and then does what a group of that run's own launch would. See graft_kir_kernel.batch_size.
 */
#ifndef GRAFT_EXEC_BATCH_H
#define GRAFT_EXEC_BATCH_H

#include <graft/program.h>

#include "runtime/base/arena.h"
#include "runtime/base/types.h"

/* The caller sets the first two fields, and zeroes the rest. */
typedef struct graft_launch_batch {
  graft_stream *stream;
  graft_arena *arena;
  struct graft_open_launch *launches; /* One for each kernel. */
} graft_launch_batch;

/* Copies `run`, the launch that the run would have on its own. The run is launched at any time up
 * to the next flush, so it must not depend on another run added since the last flush. `max_groups`
 * limits the groups of a launch that has several runs. */
graft_status graft_launch_batch_add(graft_launch_batch *batch, const graft_launch *run,
                                    int32_t batch_size, uint64_t max_groups);

graft_status graft_launch_batch_flush(graft_launch_batch *batch);

#endif
