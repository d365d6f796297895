/* Streams and events: when queued work runs. */
#ifndef GRAFT_DEVICES_SIM_STREAM_H
#define GRAFT_DEVICES_SIM_STREAM_H

#include <graft/sim.h>

#include "sim/injection.h"
#include "sim/memory.h"

enum { SIM_JOB_EXTENTS = 48 };

/* Runs later, on any thread. `data` points at the bytes of the job's extents. */
typedef graft_sim_function sim_job_function;

/* A transfer or a kernel, ready to be queued. */
typedef struct sim_job {
  const char *name; /* For messages. */
  sim_job_function *run;
  sim_extent extents[SIM_JOB_EXTENTS]; /* One with no device is unused, and its data is NULL. */
  const void *arguments;
  size_t arguments_size_bytes;
} sim_job;

/* Counts a call for fault injection. Fails if this call is the one to fail, or if the device is
 * lost. */
graft_status sim_stream_admit(sim_device *device, sim_call_kind kind, const char *name);

/* Checks the job's extents and queues it. If the stream is far behind, it first lets it catch up.
 * Ownership: the job and its arguments are copied. */
graft_status sim_stream_submit(sim_device *device, void *stream, const sim_job *job);

/* `synchronize` for the simulator's own use: it is not counted for injection. */
graft_status sim_stream_finish(sim_device *device, void *stream);

/* graft_memory_ops.forget */
void sim_stream_poison(void *device, void *stream, const graft_span *span);

/* Slots of graft_stream_ops. */
graft_status sim_stream_create(void *device, bool urgent, void **out_stream);
void sim_stream_release(void *device, void *stream);
void *sim_stream_native_handle(void *device, void *stream);
graft_status sim_stream_synchronize(void *device, void *stream);
graft_status sim_stream_wait(void *device, void *stream, void *event_device, void *event);
graft_status sim_event_record(void *device, void *stream, bool timed, void **out_event);
void sim_event_release(void *device, void *event);
graft_status sim_event_query(void *device, void *event, bool *out_complete);
graft_status sim_event_synchronize(void *device, void *event);
graft_status sim_event_elapsed(void *device, void *start, void *end, int64_t *out_nanoseconds);

#endif
