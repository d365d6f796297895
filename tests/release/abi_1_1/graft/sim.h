/* What an add-on needs to queue kernels on `sim`, whose memory only its own streams can reach.
 * It is to `sim` what a driver's launch call is to real hardware. */
#ifndef GRAFT_SIM_H
#define GRAFT_SIM_H

#include <graft/plugin.h>

/* host->find_extension("sim", GRAFT_SIM_LAUNCHER) is a graft_sim_launcher. */
#define GRAFT_SIM_LAUNCHER "launcher"

enum { GRAFT_SIM_MOST_TENSORS = 6 };

/* Runs when the stream reaches it, on any thread. `data` has the address of each tensor's first
 * element, or NULL for one that is NULL or empty. A failure is raised by a later wait. */
typedef graft_status graft_sim_function(char *const data[], const void *arguments);

typedef struct graft_sim_launcher {
  size_t struct_size;

  /* Queues `run` on the call's stream, with at most GRAFT_SIM_MOST_TENSORS of the call's tensors.
   * Ownership: `arguments`, which is not NULL, is copied.
   * Failure: GRAFT_CODE_INVALID if a tensor is not within live memory of the call's device. */
  graft_status (*launch)(const graft_call *call, graft_sim_function *run,
                         const graft_tensor *const tensors[], size_t tensor_count,
                         const void *arguments, size_t arguments_size_bytes);
} graft_sim_launcher;

/* Since ABI 1.1. What the native handle of a stream points at. */
typedef struct graft_sim_queue {
  size_t struct_size;

  /* Has `run(argument)` called, on any thread, when the stream reaches it. Graft is not told.
   * Returns false if it could not be queued. */
  bool (*submit)(struct graft_sim_queue *queue, void (*run)(void *argument), void *argument);
} graft_sim_queue;

#endif
