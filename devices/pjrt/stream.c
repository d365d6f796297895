/* Streams and events. PJRT's work can finish in any order, so each piece gets a mark in the
 * device's queue. A mark is passed once it and all earlier marks have finished. An event is a mark
 * with no work. */
#include <stdlib.h>
#include <time.h>

#include "pjrt/pjrt.h"

typedef struct pjrt_mark {
  struct pjrt_mark *next;
  pjrt_queue *queue;
  PJRT_Event *event;
  const char *name;
  graft_work_id id;
  uintptr_t filled, filled_end; /* Host memory. */
  bool has_ended, is_passed, is_held;
  struct timespec passed_at; /* Of an event. */
} mark;

/* The lock is held. */
static void advance(pjrt_queue *queue) {
  for (mark *oldest; (oldest = queue->oldest) && oldest->has_ended;) {
    queue->oldest = oldest->next;
    oldest->is_passed = true;
    if (oldest->is_held)
      clock_gettime(CLOCK_MONOTONIC, &oldest->passed_at);
    else
      free(oldest);
  }
  pthread_cond_broadcast(&queue->has_moved);
}

static void append(pjrt_queue *queue, mark *newest) {
  pthread_mutex_lock(&queue->lock);
  if (queue->oldest)
    queue->newest->next = newest;
  else
    queue->oldest = newest;
  queue->newest = newest;
  advance(queue);
  pthread_mutex_unlock(&queue->lock);
}

static void end(mark *work, graft_status status) {
  pjrt_queue *queue = work->queue;
  pjrt_host->fail_work(work->id, status);
  pthread_mutex_lock(&queue->lock);
  work->has_ended = true;
  advance(queue);
  pthread_mutex_unlock(&queue->lock);
}

/* Tenstorrent's plugin ends the process if an event is destroyed before its callback has run. */
static void on_ready(PJRT_Error *error, void *given) {
  mark *work = given;
  graft_status status = pjrt_api_status(error, work->name);
  PJRT_DESTROY(Event, .event = work->event);
  end(work, status);
}

typedef struct waiter {
  pthread_mutex_t lock;
  pthread_cond_t has_changed;
  bool is_woken;
  PJRT_Error *error;
} waiter;

static void wake(PJRT_Error *error, void *given) {
  waiter *sleeper = given;
  pthread_mutex_lock(&sleeper->lock);
  sleeper->error = error;
  sleeper->is_woken = true;
  pthread_cond_signal(&sleeper->has_changed);
  pthread_mutex_unlock(&sleeper->lock);
}

static graft_status await_callback(PJRT_Event *event) {
  waiter sleeper = {.lock = PTHREAD_MUTEX_INITIALIZER, .has_changed = PTHREAD_COND_INITIALIZER};
  PJRT_TRY(PJRT_DO(Event_OnReady, .event = event, .callback = wake, .user_arg = &sleeper));
  pthread_mutex_lock(&sleeper.lock);
  while (!sleeper.is_woken) pthread_cond_wait(&sleeper.has_changed, &sleeper.lock);
  pthread_mutex_unlock(&sleeper.lock);
  return pjrt_api_status(sleeper.error, "waiting for a PJRT event");
}

/* IREE's PJRT_Event_Await always fails. If instead the work has failed, the callback says so too.
 */
graft_status pjrt_event_await(PJRT_Event *event) {
  graft_status status =
      pjrt_api.PJRT_Event_Await ? PJRT_DO(Event_Await, .event = event) : GRAFT_DECLINED;
  pjrt_host->discard(status);
  if (status) status = await_callback(event);
  PJRT_DESTROY(Event, .event = event);
  return status;
}

/* The work is already queued, so if there is no memory to track it, this waits for it. */
void pjrt_queue_watch(pjrt_queue *queue, PJRT_Event *event, const char *name, const void *filled,
                      uint64_t filled_bytes) {
  mark *work = malloc(sizeof *work);
  if (!work) {
    end(&(mark){.queue = queue, .id = pjrt_host->current_work()}, pjrt_event_await(event));
    return;
  }
  *work = (mark){.queue = queue,
                 .event = event,
                 .name = name,
                 .id = pjrt_host->current_work(),
                 .filled = (uintptr_t)filled,
                 .filled_end = (uintptr_t)filled + filled_bytes};
  append(queue, work);
  graft_status status =
      PJRT_DO(Event_OnReady, .event = event, .callback = on_ready, .user_arg = work);
  pjrt_host->discard(status);
  if (status) end(work, pjrt_event_await(event));
}

static bool is_filling(const pjrt_queue *queue, uintptr_t first, uintptr_t after) {
  for (const mark *work = queue->oldest; work; work = work->next)
    if (!work->has_ended && work->filled < after && first < work->filled_end) return true;
  return false;
}

void pjrt_queue_await_filling(pjrt_queue *queue, const void *address, uint64_t size_bytes) {
  pthread_mutex_lock(&queue->lock);
  while (is_filling(queue, (uintptr_t)address, (uintptr_t)address + size_bytes))
    pthread_cond_wait(&queue->has_moved, &queue->lock);
  pthread_mutex_unlock(&queue->lock);
}

static bool is_passed(const mark *event, bool waits) {
  pjrt_queue *queue = event->queue;
  pthread_mutex_lock(&queue->lock);
  while (waits && !event->is_passed) pthread_cond_wait(&queue->has_moved, &queue->lock);
  const bool found = event->is_passed;
  pthread_mutex_unlock(&queue->lock);
  return found;
}

static graft_status create(void *device, bool urgent, void **out_stream) {
  *out_stream = device;
  return NULL;
}

static void release(void *device, void *stream) {}

static graft_status synchronize(void *device, void *stream) {
  mark now = {.queue = &((pjrt_device *)device)->queue, .has_ended = true, .is_held = true};
  append(now.queue, &now);
  is_passed(&now, true);
  return NULL;
}

static graft_status event_record(void *device, void *stream, bool timed, void **out_event) {
  mark *event = *out_event = malloc(sizeof *event);
  if (!event) return PJRT_NO_MEMORY;
  *event = (mark){.queue = &((pjrt_device *)device)->queue, .has_ended = true, .is_held = true};
  append(event->queue, event);
  return NULL;
}

static void event_release(void *device, void *recorded) {
  mark *event = recorded;
  pjrt_queue *queue = event->queue;
  pthread_mutex_lock(&queue->lock);
  event->is_held = false;
  if (event->is_passed) free(event);
  pthread_mutex_unlock(&queue->lock);
}

static graft_status event_query(void *device, void *event, bool *out_complete) {
  *out_complete = is_passed(event, false);
  return NULL;
}

static graft_status event_synchronize(void *device, void *event) {
  is_passed(event, true);
  return NULL;
}

/* A read of another device may still be filling host memory that later work takes. */
static graft_status wait_for(void *device, void *stream, void *event_device, void *event) {
  return event_device == device ? NULL : GRAFT_DECLINED;
}

static graft_status event_elapsed(void *device, void *start, void *end, int64_t *out_nanoseconds) {
  const struct timespec *from = &((mark *)start)->passed_at, *to = &((mark *)end)->passed_at;
  *out_nanoseconds = (to->tv_sec - from->tv_sec) * 1000000000 + (to->tv_nsec - from->tv_nsec);
  return NULL;
}

const graft_stream_ops pjrt_stream_ops = {
    .struct_size = sizeof pjrt_stream_ops,
    .create = create,
    .release = release,
    .synchronize = synchronize,
    .event_record = event_record,
    .event_release = event_release,
    .event_query = event_query,
    .event_synchronize = event_synchronize,
    .wait = wait_for,
    .event_elapsed = event_elapsed,
    .peer_copy = pjrt_memory_copy_from_peer,
};
