/* Orders a compiled graph's launches so that independent runs of one kernel come together, and can
 * share a launch: an optimizer's updates, or the gradients of all the biases. */
#ifndef GRAFT_SCHEDULE_BATCHING_H
#define GRAFT_SCHEDULE_BATCHING_H

#include "compiler/schedule/partition.h"

/* What batching has to know of one launch. */
typedef struct graft_batch_candidate {
  const graft_region *region;
  const void *kernel; /* Equal for launches that may share a batch. NULL if it has to run alone. */
  const int32_t *buffer_indices; /* The index after the partition's last is the asserts' flag. */
  int32_t buffer_count;
} graft_batch_candidate;

/* Takes the launches in an order in which they can run, and returns the number of each one's batch.
 * Batches run in the order of their numbers, which have no gaps, and no launch touches what another
 * of its batch writes. The result lives as long as the program, and is NULL if that has failed. */
const int32_t *graft_batching_choose(graft_program *program, const graft_partition *partition,
                                     const graft_batch_candidate *launches, int32_t count);

#endif
