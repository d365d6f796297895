/* A stream is a queue of tasks, which its worker thread runs a little later. A thread that has to
 * wait runs them itself, which spares it two context switches.
 *
 * Nothing can deadlock: a task depends only on tasks that were queued before it, and whoever waits
 * for one is able to run them all. */
#include "sim/stream.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "sim/injection.h"
#include "sim/options.h"

enum {
  QUEUE_LIMIT = 1024,
  /* How long a worker sleeps before it starts new tasks, so that a waiter can run them instead.
   * Queueing more in that time needs no wake-up. */
  WORKER_LAG_US = 200,
};

typedef struct sim_stream sim_stream;

typedef struct sim_event {
  const sim_device *device;
  sim_stream *stream; /* NULL once the event has completed. */
  size_t holders;     /* The host, and each queued task that signals or awaits it. */
  bool timed;
  int64_t time_ns;
} sim_event;

/* Released memory, to be poisoned. */
typedef struct remains {
  struct remains *next;
  sim_allocation *allocation;
  char *data;
  uint64_t size_bytes;
} remains;

/* Runs a job, signals an event, or awaits one. */
typedef struct sim_task {
  struct sim_task *next;
  graft_work_id work;
  sim_event *signals, *awaits;
  sim_job_function *run;
  bool is_foreign; /* Queued through the native handle, so it may use any memory. */
  sim_allocation *allocations[SIM_JOB_EXTENTS];
  char *data[SIM_JOB_EXTENTS];
  uint64_t size_bytes[SIM_JOB_EXTENTS];
  remains *leaves; /* Poisoned after this task, its last user. */
  _Alignas(max_align_t) char arguments[];
} sim_task;

struct sim_stream {
  graft_sim_queue queue; /* First, so that the native handle leads back here. */
  sim_device *device;
  sim_stream *next; /* Of the device. */
  sim_task *head, *tail;
  uint64_t queued_count, finished_count;
  bool running; /* Some thread is running `head`. */
  bool stopping;
  unsigned random_state;
  pthread_cond_t has_news;
  pthread_t worker;
};

/* One lock guards all streams and events, since waits tie them together. Jobs run outside it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t task_finished = PTHREAD_COND_INITIALIZER;
static uint64_t last_stream_id;

static void sleep_us(uint64_t microseconds) {
  const struct timespec span = {(time_t)(microseconds / 1000000),
                                (long)(microseconds % 1000000 * 1000)};
  nanosleep(&span, NULL);
}

static int64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static void drop_allocations(sim_task *task) {
  for (int i = 0; i < SIM_JOB_EXTENTS; i++) sim_memory_drop(task->allocations[i]);
}

/* A task of a lost device fails, so that other devices that waited for it learn of the loss. */
static graft_status run_task(const sim_device *device, sim_task *task) {
  if (!device->is_lost) return task->run(task->data, task->arguments);
  return sim_host->fail(GRAFT_CODE_FAILED, "sim:%d is lost, and did not run it", device->index);
}

/* ------------------------------------------------------------------------ With the lock held */

static void drop_event(sim_event *event) {
  if (--event->holders == 0) free(event);
}

static void bury(remains *list) {
  for (remains *next; list; list = next) {
    next = list->next;
    sim_memory_poison(list->data, list->size_bytes);
    sim_memory_drop(list->allocation);
    free(list);
  }
}

/* Conservative: a task that waits for an event may stand for a use on another stream. */
static bool may_use(const sim_task *task, const remains *memory) {
  for (int i = 0; i < SIM_JOB_EXTENTS; i++) {
    if (task->allocations[i] == memory->allocation &&
        task->data[i] < memory->data + memory->size_bytes &&
        memory->data < task->data[i] + task->size_bytes[i])
      return true;
  }
  return task->awaits || task->is_foreign;
}

static void retire(sim_task *task) {
  bury(task->leaves);
  if (task->signals) {
    task->signals->stream = NULL;
    if (task->signals->timed) task->signals->time_ns = now_ns();
    drop_event(task->signals);
  }
  if (task->awaits) drop_event(task->awaits);
  free(task);
}

/* Makes progress on a stream that has work. It runs the next task, or the task on another stream
 * that this one is waiting for, or else waits for the thread that is running it. Unlocks
 * meanwhile. */
static void advance(sim_stream *stream) {
  while (stream->head->awaits && stream->head->awaits->stream) {
    stream = stream->head->awaits->stream;
  }
  if (stream->running) {
    pthread_cond_wait(&task_finished, &lock);
    return;
  }
  sim_task *task = stream->head;
  stream->running = true;
  pthread_mutex_unlock(&lock);

  const uint64_t most_us = sim_settings.delay_us;
  if (most_us) sleep_us((uint64_t)rand_r(&stream->random_state) % (most_us + 1));
  if (task->run) sim_host->fail_work(task->work, run_task(stream->device, task));
  drop_allocations(task);

  pthread_mutex_lock(&lock);
  stream->running = false;
  stream->head = task->next;
  stream->finished_count++;
  retire(task);
  pthread_cond_broadcast(&task_finished);
}

static void advance_to(sim_stream *stream, uint64_t count) {
  while (stream->finished_count < count) advance(stream);
}

/* ------------------------------------------------------------------------ Streams */

static void *work(void *argument) {
  sim_stream *stream = argument;
  uint64_t seen_count = 0;
  pthread_mutex_lock(&lock);
  while (!stream->stopping) {
    if (seen_count == stream->queued_count) {
      pthread_cond_wait(&stream->has_news, &lock);
      continue;
    }
    seen_count = stream->queued_count;
    pthread_mutex_unlock(&lock);
    sleep_us(WORKER_LAG_US);
    pthread_mutex_lock(&lock);
    advance_to(stream, seen_count);
  }
  pthread_mutex_unlock(&lock);
  return NULL;
}

static graft_status no_host_memory(const sim_device *device) {
  return sim_host->fail(GRAFT_CODE_FAILED, "sim:%d: out of host memory", device->index);
}

static graft_status check_stream(const sim_device *device, const sim_stream *stream,
                                 const char *name) {
  if (stream && stream->device == device) return NULL;
  return sim_host->fail(GRAFT_CODE_INVALID, "sim:%d: %s: not a stream of this device",
                        device->index, name);
}

/* The ABI requires all of a lost device's work to have ended before the loss is reported. */
static graft_status check_loss(const sim_device *device, const char *name) {
  if (!device->is_lost) return NULL;
  pthread_mutex_lock(&lock);
  for (sim_stream *stream = device->streams; stream; stream = stream->next) {
    advance_to(stream, stream->queued_count);
  }
  pthread_mutex_unlock(&lock);
  return sim_host->fail(GRAFT_CODE_DEVICE_LOST, "sim:%d: %s: injected loss", device->index, name);
}

graft_status sim_stream_admit(sim_device *device, sim_call_kind kind, const char *name) {
  if (sim_injection_loses(kind)) device->is_lost = true;
  graft_status status = check_loss(device, name);
  return status ? status : sim_inject(kind, device->index, name);
}

/* Takes ownership of the task. */
static void enqueue(sim_stream *stream, sim_task *task) {
  pthread_mutex_lock(&lock);
  while (stream->queued_count - stream->finished_count >= QUEUE_LIMIT) advance(stream);
  stream->queued_count++;
  if (task->awaits) task->awaits->holders++;
  if (stream->head)
    stream->tail->next = task;
  else
    stream->head = task;
  stream->tail = task;
  pthread_cond_signal(&stream->has_news);
  pthread_mutex_unlock(&lock);
}

typedef struct foreign_call {
  void (*run)(void *argument);
  void *argument;
} foreign_call;

static graft_status run_foreign(char *const data[SIM_JOB_EXTENTS], const void *arguments) {
  const foreign_call *call = arguments;
  call->run(call->argument);
  return NULL;
}

static bool submit_foreign(graft_sim_queue *queue, void (*run)(void *argument), void *argument) {
  const foreign_call call = {run, argument};
  sim_task *task = malloc(sizeof *task + sizeof call);
  if (!task) return false;
  *task = (sim_task){.work = sim_host->current_work(), .run = run_foreign, .is_foreign = true};
  memcpy(task->arguments, &call, sizeof call);
  enqueue((sim_stream *)queue, task);
  return true;
}

void *sim_stream_native_handle(void *device, void *stream) {
  return &((sim_stream *)stream)->queue;
}

graft_status sim_stream_create(void *opened, bool urgent, void **out_stream) {
  sim_device *device = opened;
  graft_status status = sim_stream_admit(opened, SIM_CALL_STREAM, "create a stream");
  if (status) return status;
  sim_stream *stream = calloc(1, sizeof *stream);
  if (!stream) return no_host_memory(device);
  pthread_mutex_lock(&lock);
  const uint64_t id = ++last_stream_id;
  pthread_mutex_unlock(&lock);
  stream->queue = (graft_sim_queue){sizeof stream->queue, submit_foreign};
  stream->device = device;
  stream->random_state = (unsigned)(sim_settings.seed + (id << 16));
  pthread_cond_init(&stream->has_news, NULL);

  /* The worker inherits this mask, which leaves signals to the program's own threads. */
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const int error = pthread_create(&stream->worker, NULL, work, stream);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (error) {
    pthread_cond_destroy(&stream->has_news);
    free(stream);
    return sim_host->fail(GRAFT_CODE_FAILED, "sim:%d: cannot start a stream's thread: %s",
                          device->index, strerror(error));
  }
  pthread_mutex_lock(&lock);
  stream->next = device->streams;
  device->streams = stream;
  pthread_mutex_unlock(&lock);
  *out_stream = stream;
  return NULL;
}

void sim_stream_release(void *device, void *created) {
  sim_stream *stream = created;
  pthread_mutex_lock(&lock);
  advance_to(stream, stream->queued_count);
  sim_stream **link = &stream->device->streams;
  while (*link != stream) link = &(*link)->next;
  *link = stream->next;
  stream->stopping = true;
  pthread_cond_signal(&stream->has_news);
  pthread_mutex_unlock(&lock);
  pthread_join(stream->worker, NULL);
  pthread_cond_destroy(&stream->has_news);
  free(stream);
}

graft_status sim_stream_submit(sim_device *device, void *stream, const sim_job *job) {
  graft_status status = check_stream(device, stream, job->name);
  if (status) return status;
  sim_task *task = malloc(sizeof *task + job->arguments_size_bytes);
  if (!task) return no_host_memory(device);
  *task = (sim_task){.work = sim_host->current_work(), .run = job->run};
  memcpy(task->arguments, job->arguments, job->arguments_size_bytes);
  for (int i = 0; i < SIM_JOB_EXTENTS && !status; i++) {
    if (!job->extents[i].device) continue;
    task->size_bytes[i] = job->extents[i].size_bytes;
    status = sim_memory_hold(&job->extents[i], job->name, &task->allocations[i], &task->data[i]);
  }
  if (status) {
    drop_allocations(task);
    free(task);
    return status;
  }
  enqueue(stream, task);
  return NULL;
}

/* The poisoning is attached to the last task that uses the memory. As a new task it would run after
 * the events for which a correct program waits before it reuses the memory. */
void sim_stream_poison(void *device, void *created, const graft_span *span) {
  remains *memory = sim_settings.poison ? calloc(1, sizeof *memory) : NULL;
  if (!memory) return;
  const sim_extent extent = {device, span->handle, span->offset_bytes, span->size_bytes, 1};
  sim_host->discard(sim_memory_hold(&extent, "forget", &memory->allocation, &memory->data));
  if (!memory->allocation) {
    free(memory);
    return;
  }
  memory->size_bytes = span->size_bytes;
  sim_task *last_user = NULL;
  pthread_mutex_lock(&lock);
  for (sim_task *task = ((sim_stream *)created)->head; task; task = task->next) {
    if (may_use(task, memory)) last_user = task;
  }
  if (last_user) {
    memory->next = last_user->leaves;
    last_user->leaves = memory;
  }
  pthread_mutex_unlock(&lock);
  if (!last_user) bury(memory);
}

/* Waits even when it has an `injected` failure to return, because the host then frees what the work
 * uses. */
static graft_status finish(sim_stream *stream, graft_status injected) {
  pthread_mutex_lock(&lock);
  advance_to(stream, stream->queued_count);
  pthread_mutex_unlock(&lock);
  return injected ? injected : check_loss(stream->device, "synchronize");
}

graft_status sim_stream_finish(sim_device *device, void *stream) {
  graft_status status = check_stream(device, stream, "synchronize");
  return status ? status : finish(stream, NULL);
}

graft_status sim_stream_synchronize(void *opened, void *stream) {
  const sim_device *device = opened;
  graft_status status = check_stream(device, stream, "synchronize");
  if (status) return status;
  return finish(stream, sim_stream_admit(opened, SIM_CALL_SYNCHRONIZE, "synchronize"));
}

/* ------------------------------------------------------------------------ Events */

graft_status sim_event_record(void *opened, void *stream, bool timed, void **out_event) {
  const sim_device *device = opened;
  graft_status status = check_stream(device, stream, "event_record");
  if (!status) status = sim_stream_admit(opened, SIM_CALL_EVENT, "event_record");
  if (status) return status;
  sim_event *event = malloc(sizeof *event);
  sim_task *task = malloc(sizeof *task);
  if (!event || !task) {
    free(event);
    free(task);
    return no_host_memory(device);
  }
  *event = (sim_event){.device = device, .stream = stream, .holders = 2, .timed = timed};
  *task = (sim_task){.signals = event};
  enqueue(stream, task);
  *out_event = event;
  return NULL;
}

graft_status sim_stream_wait(void *opened, void *stream, void *event_device, void *event) {
  const sim_device *device = opened;
  graft_status status = check_stream(device, stream, "wait");
  if (!status) status = sim_stream_admit(opened, SIM_CALL_EVENT, "wait");
  if (status) return status;
  sim_task *task = malloc(sizeof *task);
  if (!task) return no_host_memory(device);
  *task = (sim_task){.awaits = event};
  enqueue(stream, task);
  return NULL;
}

void sim_event_release(void *device, void *event) {
  pthread_mutex_lock(&lock);
  drop_event(event);
  pthread_mutex_unlock(&lock);
}

graft_status sim_event_query(void *opened, void *recorded, bool *out_complete) {
  const sim_device *device = opened;
  const sim_event *event = recorded;
  *out_complete = false;
  graft_status status = sim_stream_admit(opened, SIM_CALL_EVENT, "event_query");
  if (status) return status;
  pthread_mutex_lock(&lock);
  *out_complete = !event->stream;
  pthread_mutex_unlock(&lock);
  return check_loss(device, "event_query");
}

graft_status sim_event_synchronize(void *opened, void *recorded) {
  const sim_device *device = opened;
  const sim_event *event = recorded;
  graft_status status = sim_stream_admit(opened, SIM_CALL_EVENT, "event_synchronize");
  pthread_mutex_lock(&lock);
  while (event->stream) advance(event->stream); /* Even after an injection, as in `finish`. */
  pthread_mutex_unlock(&lock);
  return status ? status : check_loss(device, "event_synchronize");
}

static bool has_time(const sim_device *device, const sim_event *event) {
  return event->device == device && event->timed && !event->stream;
}

graft_status sim_event_elapsed(void *opened, void *start, void *end, int64_t *out_nanoseconds) {
  const sim_device *device = opened;
  const sim_event *from = start, *to = end;
  pthread_mutex_lock(&lock);
  const bool known = has_time(device, from) && has_time(device, to);
  if (known) *out_nanoseconds = to->time_ns - from->time_ns;
  pthread_mutex_unlock(&lock);
  if (known) return NULL;
  return sim_host->fail(GRAFT_CODE_INVALID,
                        "sim:%d: event_elapsed needs completed, timed events of this device",
                        device->index);
}
