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

/* Starts as zeros but for the first two fields. */
typedef struct graft_batch {
  graft_stream *stream;
  graft_arena *arena;
  struct graft_open_launch *launches; /* One for each kernel. */
} graft_batch;

/* Takes what would be the run's own launch, and copies it. It may be launched at once, or up to the
 * next flush, so it must not depend on any other run that has been added since the last flush.
 * `max_groups` is the most that several runs may have together. */
graft_status graft_batch_add(graft_batch *batch, const graft_launch *run, int32_t batch_size,
                             uint64_t max_groups);

graft_status graft_batch_flush(graft_batch *batch);

#endif
