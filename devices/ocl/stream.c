/* Step 2: streams, events, and the failures of queued work. */
#include <stdlib.h>

#include "ocl/ocl.h"

/* clFinish need not report a command that failed. Only the command's own event does. */
typedef struct ocl_command {
  struct ocl_command *next;
  cl_event event;
  const char *name;
  graft_work_id work;
} command;

/* Positive until the command has finished, then CL_COMPLETE or an error. */
static cl_int state_of(cl_event event) {
  cl_int state = CL_INVALID_EVENT;
  cl.GetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL);
  return state;
}

/* Drops the commands that have finished, and reports those that failed. The lock is held. */
static void retire(ocl_stream *stream) {
  ocl_device *device = stream->device;
  for (command *oldest; (oldest = stream->oldest);) {
    const cl_int state = state_of(oldest->event);
    if (state > CL_COMPLETE) return;
    if (ocl_is_loss(state)) device->loss = state;
    ocl_host->fail_work(oldest->work, ocl_check(device, state, oldest->name));
    cl.ReleaseEvent(oldest->event);
    stream->oldest = oldest->next;
    free(oldest);
  }
}

/* Ends a wait that gave `error`. It looks at all streams, since one may have waited for another. */
static graft_status report(ocl_device *device, cl_int error) {
  pthread_mutex_lock(&device->lock);
  for (ocl_stream *stream = device->streams; stream; stream = stream->next) retire(stream);
  if (device->loss) error = device->loss;
  pthread_mutex_unlock(&device->lock);
  /* That error only repeats a command's own. */
  if (error == CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST) return NULL;
  return ocl_check(device, error, "waiting");
}

graft_status ocl_stream_track(ocl_stream *stream, cl_int error, cl_event event, const char *name) {
  ocl_device *device = stream->device;
  if (error) return ocl_check(device, error, name);
  command *newest = malloc(sizeof *newest);
  if (!newest) { /* The command cannot be tracked, so wait for it. */
    error = cl.WaitForEvents(1, &event);
    cl.ReleaseEvent(event);
    return ocl_check(device, error, name);
  }
  *newest = (command){.event = event, .name = name, .work = ocl_host->current_work()};
  pthread_mutex_lock(&device->lock);
  if (stream->oldest)
    stream->newest->next = newest;
  else
    stream->oldest = newest;
  stream->newest = newest;
  /* A driver may hold commands back until a flush, and a program may never wait. */
  const bool is_due = ++stream->command_count % 32 == 0;
  if (is_due) retire(stream);
  pthread_mutex_unlock(&device->lock);
  if (is_due) cl.Flush(stream->queue);
  return NULL;
}

static graft_status create(void *opened, bool urgent, void **out_stream) {
  ocl_device *device = opened;
  ocl_stream *stream = calloc(1, sizeof *stream);
  const cl_command_queue_properties timed = CL_QUEUE_PROFILING_ENABLE;
  cl_int error = CL_OUT_OF_HOST_MEMORY;
  if (stream) stream->queue = cl.CreateCommandQueue(device->context, device->id, timed, &error);
  if (error) {
    free(stream);
    return ocl_check(device, error, "creating a stream");
  }
  stream->device = device;
  pthread_mutex_lock(&device->lock);
  stream->next = device->streams;
  *out_stream = device->streams = stream;
  pthread_mutex_unlock(&device->lock);
  return NULL;
}

static void release(void *opened, void *created) {
  ocl_device *device = opened;
  ocl_stream *stream = created, **link = &device->streams;
  pthread_mutex_lock(&device->lock);
  retire(stream);
  while (*link != stream) link = &(*link)->next;
  *link = stream->next;
  pthread_mutex_unlock(&device->lock);
  cl.ReleaseCommandQueue(stream->queue);
  free(stream);
}

static graft_status synchronize(void *device, void *stream) {
  return report(device, cl.Finish(((ocl_stream *)stream)->queue));
}

static graft_status event_record(void *device, void *stream, bool timed, void **out_event) {
  cl_event event = NULL;
  cl_int error = cl.EnqueueMarkerWithWaitList(((ocl_stream *)stream)->queue, 0, NULL, &event);
  /* Neither polling nor another queue's wait makes a driver start the work. */
  if (!error) error = cl.Flush(((ocl_stream *)stream)->queue);
  if (error && event) cl.ReleaseEvent(event);
  *out_event = error ? NULL : event;
  return ocl_check(device, error, "recording an event");
}

static void event_release(void *device, void *event) { cl.ReleaseEvent(event); }

static graft_status event_query(void *device, void *event, bool *out_complete) {
  *out_complete = state_of(event) <= CL_COMPLETE;
  return *out_complete ? report(device, CL_SUCCESS) : NULL;
}

static graft_status event_synchronize(void *device, void *event) {
  return report(device, cl.WaitForEvents(1, &(cl_event){event}));
}

static graft_status wait_for(void *device, void *stream, void *event_device, void *event) {
  if (event_device != device) return GRAFT_DECLINED; /* Events do not cross contexts. */
  const cl_int error =
      cl.EnqueueBarrierWithWaitList(((ocl_stream *)stream)->queue, 1, &(cl_event){event}, NULL);
  return ocl_check(device, error, "waiting for an event");
}

static graft_status event_elapsed(void *device, void *start, void *end, int64_t *out_nanoseconds) {
  const cl_profiling_info moment = CL_PROFILING_COMMAND_END;
  cl_ulong from = 0, to = 0;
  cl_int error = cl.GetEventProfilingInfo(start, moment, sizeof from, &from, NULL);
  if (!error) error = cl.GetEventProfilingInfo(end, moment, sizeof to, &to, NULL);
  *out_nanoseconds = (int64_t)(to - from);
  return ocl_check(device, error, "timing events");
}

const graft_stream_ops ocl_stream_ops = {
    .struct_size = sizeof ocl_stream_ops,
    .create = create,
    .release = release,
    .synchronize = synchronize,
    .event_record = event_record,
    .event_release = event_release,
    .event_query = event_query,
    .event_synchronize = event_synchronize,
    .wait = wait_for,
    .event_elapsed = event_elapsed,
};
