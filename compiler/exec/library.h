/* Calls of the plugin's library: the ops that it claims, and its matmul. */
#ifndef GRAFT_EXEC_LIBRARY_H
#define GRAFT_EXEC_LIBRARY_H

#include "compiler/exec/run.h"
#include "compiler/schedule/partition.h"

/* A planned call. Its tensors are the op's operands, and then its results. */
typedef struct graft_library_plan graft_library_plan;

/* Asks the plugin whether it takes the op, whose operands are in memory. Declines if not. */
graft_status graft_library_offer(graft_device *device, const graft_program *program,
                                 const graft_node *op);

/* For a region that is an op which the plugin has taken. Fills in the buffer of each tensor, and
 * returns the plan, which lives in `arena`, or NULL if there is no memory. */
graft_library_plan *graft_library_plan_create(const graft_partition *partition,
                                              const graft_region *region, graft_arena *arena,
                                              int32_t *out_buffer_indices);

/* Queues the call. `memories` has the buffer of each tensor. */
graft_status graft_library_plan_run(const graft_library_plan *plan, const graft_run *run,
                                    const graft_tensor *const *memories, graft_scratch *scratch);

#endif
