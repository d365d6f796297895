#include "stream.h"

#include <pthread.h>
#include <time.h>

#include "checked.h"
#include "counts.h"
#include "handles.h"

enum { LOWEST_PRIORITY = 0, HIGHEST_PRIORITY = -5 };

/* One recording of an event. Waits hold on to it, since the event may be recorded again. */
typedef struct mark {
  int reference_count;
  bool is_passed;
  struct timespec time;
} mark;

/* One of: work, a mark to pass, or a mark to wait for. */
typedef struct task {
  struct task *next;
  void (*run)(CUcontext context, void *work);
  void *work;
  mark *passes, *awaits;
} task;

struct CUstream_st {
  CUcontext context;
  task *first, **end;
  u64 queued_count, done_count;
  bool is_destroyed;
  pthread_cond_t has_tasks;
};

struct CUevent_st {
  CUcontext context;
  bool is_timed;
  mark *latest;
};

/* Guards all streams, events and marks. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_progressed = PTHREAD_COND_INITIALIZER;

static mark *retain_locked(mark *kept) {
  if (kept) kept->reference_count++;
  return kept;
}

static void release_locked(mark *dropped) {
  if (dropped && !--dropped->reference_count) free(dropped);
}

static void await_locked(const mark *awaited) {
  while (awaited && !awaited->is_passed) pthread_cond_wait(&has_progressed, &lock);
}

/* ------------------------------------------------------------------------ Queues */

static void run_first_locked(CUstream stream) {
  task *current = stream->first;
  await_locked(current->awaits);
  pthread_mutex_unlock(&lock);
  if (current->run && !stream->context->error) current->run(stream->context, current->work);
  free(current->work);
  pthread_mutex_lock(&lock);
  if (current->passes) {
    clock_gettime(CLOCK_MONOTONIC, &current->passes->time);
    current->passes->is_passed = true;
  }
  release_locked(current->passes);
  release_locked(current->awaits);
  stream->first = current->next;
  if (!stream->first) stream->end = &stream->first;
  free(current);
  stream->done_count++;
  stream->context->queued_count--;
  pthread_cond_broadcast(&has_progressed);
}

/* A destroyed stream finishes its work first. */
static void *serve(void *served) {
  CUstream stream = served;
  pthread_mutex_lock(&lock);
  while (stream->first || !stream->is_destroyed) {
    if (stream->first)
      run_first_locked(stream);
    else
      pthread_cond_wait(&stream->has_tasks, &lock);
  }
  pthread_mutex_unlock(&lock);
  pthread_cond_destroy(&stream->has_tasks);
  free(stream);
  return NULL;
}

static void queue_locked(CUstream stream, task wanted) {
  task *queued = checked(malloc(sizeof *queued));
  *queued = wanted;
  *stream->end = queued;
  stream->end = &queued->next;
  stream->queued_count++;
  stream->context->queued_count++;
  pthread_cond_signal(&stream->has_tasks);
}

void stream_queue(CUstream stream, void (*run)(CUcontext context, void *work), void *work) {
  if (is_dry) {
    free(work);
    return;
  }
  pthread_mutex_lock(&lock);
  queue_locked(stream, (task){.run = run, .work = work});
  pthread_mutex_unlock(&lock);
}

void stream_drain(CUstream stream) {
  pthread_mutex_lock(&lock);
  const u64 goal = stream->queued_count;
  while (stream->done_count < goal) pthread_cond_wait(&has_progressed, &lock);
  pthread_mutex_unlock(&lock);
}

void streams_drain(CUcontext context) {
  pthread_mutex_lock(&lock);
  while (context->queued_count) pthread_cond_wait(&has_progressed, &lock);
  pthread_mutex_unlock(&lock);
}

/* ------------------------------------------------------------------------ Streams */

CUresult stream_enter(CUstream stream, CUcontext *out_context) {
  CUcontext current;
  TRY(context_enter(&current));
  TRY(handle_check(HANDLE_STREAM, stream));
  if (out_context) *out_context = current;
  return stream->context == current ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuCtxGetStreamPriorityRange(int *out_lowest, int *out_highest) {
  TRY(context_enter(NULL));
  if (out_lowest) *out_lowest = LOWEST_PRIORITY;
  if (out_highest) *out_highest = HIGHEST_PRIORITY;
  return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *out_stream, unsigned flags, int priority) {
  CUcontext context;
  TRY(context_enter(&context));
  if (flags > CU_STREAM_NON_BLOCKING) return CUDA_ERROR_INVALID_VALUE;
  CUstream stream = checked(malloc(sizeof *stream));
  *stream = (struct CUstream_st){
      .context = context, .end = &stream->first, .has_tasks = PTHREAD_COND_INITIALIZER};
  pthread_t server;
  if (pthread_create(&server, NULL, serve, stream)) {
    free(stream);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  pthread_detach(server);
  handle_add(HANDLE_STREAM, stream);
  *out_stream = stream;
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  TRY(stream_enter(stream, NULL));
  handle_remove(HANDLE_STREAM, stream);
  pthread_mutex_lock(&lock);
  stream->is_destroyed = true;
  pthread_cond_signal(&stream->has_tasks);
  pthread_mutex_unlock(&lock);
  return CUDA_SUCCESS;
}

/* Work that ran when another stream faulted may still touch host memory, but on a GPU none does
 * once the error is out. */
static CUresult end_wait(CUcontext context) {
  if (context->error) streams_drain(context);
  return context->error;
}

CUresult cuStreamSynchronize(CUstream stream) {
  TRY(stream_enter(stream, NULL));
  count_add(COUNT_SYNCS);
  stream_drain(stream);
  return end_wait(stream->context);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  TRY(stream_enter(stream, NULL));
  TRY(handle_check(HANDLE_EVENT, event));
  if (flags) return CUDA_ERROR_INVALID_VALUE;
  pthread_mutex_lock(&lock);
  queue_locked(stream, (task){.awaits = retain_locked(event->latest)});
  pthread_mutex_unlock(&lock);
  return CUDA_SUCCESS;
}

/* ------------------------------------------------------------------------ Events */

static CUresult event_enter(CUevent event) {
  TRY(context_enter(NULL));
  TRY(handle_check(HANDLE_EVENT, event));
  return event->context->error;
}

CUresult cuEventCreate(CUevent *out_event, unsigned flags) {
  CUcontext context;
  TRY(context_enter(&context));
  if (flags & ~(unsigned)(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING))
    return CUDA_ERROR_INVALID_VALUE;
  CUevent event = checked(malloc(sizeof *event));
  *event = (struct CUevent_st){.context = context, .is_timed = !(flags & CU_EVENT_DISABLE_TIMING)};
  handle_add(HANDLE_EVENT, event);
  *out_event = event;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  TRY(event_enter(event));
  handle_remove(HANDLE_EVENT, event);
  pthread_mutex_lock(&lock);
  release_locked(event->latest);
  pthread_mutex_unlock(&lock);
  free(event);
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  TRY(stream_enter(stream, NULL));
  TRY(event_enter(event));
  if (event->context != stream->context) return CUDA_ERROR_INVALID_HANDLE;
  mark *made = checked(calloc(1, sizeof *made));
  pthread_mutex_lock(&lock);
  release_locked(event->latest);
  event->latest = retain_locked(made);
  queue_locked(stream, (task){.passes = retain_locked(made)});
  pthread_mutex_unlock(&lock);
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  TRY(event_enter(event));
  pthread_mutex_lock(&lock);
  const bool is_passed = !event->latest || event->latest->is_passed;
  pthread_mutex_unlock(&lock);
  return is_passed ? end_wait(event->context) : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event) {
  TRY(event_enter(event));
  count_add(COUNT_SYNCS);
  pthread_mutex_lock(&lock);
  mark *awaited = retain_locked(event->latest);
  await_locked(awaited);
  release_locked(awaited);
  pthread_mutex_unlock(&lock);
  return end_wait(event->context);
}

static CUresult measure_locked(const mark *start, const mark *end, float *out_milliseconds) {
  if (!start || !end) return CUDA_ERROR_INVALID_HANDLE;
  if (!start->is_passed || !end->is_passed) return CUDA_ERROR_NOT_READY;
  *out_milliseconds = (float)((double)(end->time.tv_sec - start->time.tv_sec) * 1e3 +
                              (double)(end->time.tv_nsec - start->time.tv_nsec) / 1e6);
  return CUDA_SUCCESS;
}

/* Since CUDA 13 the header gives this name to a second version, which behaves alike. */
#undef cuEventElapsedTime
__attribute__((visibility("default"))) CUresult cuEventElapsedTime(float *out_milliseconds,
                                                                   CUevent start, CUevent end) {
  TRY(event_enter(start));
  TRY(event_enter(end));
  if (!start->is_timed || !end->is_timed || start->context != end->context)
    return CUDA_ERROR_INVALID_HANDLE;
  pthread_mutex_lock(&lock);
  const CUresult result = measure_locked(start->latest, end->latest, out_milliseconds);
  pthread_mutex_unlock(&lock);
  return result;
}
