#include "runtime/collectives/queue.h"

#include <inttypes.h>

#include "runtime/base/clock.h"
#include "runtime/collectives/callback.h"
#include "runtime/collectives/execute.h"
#include "runtime/collectives/request.h"
#include "runtime/dispatch/op.h"

/* What a thread is doing for a group. Tasks nest, since a callback may run another request. */
typedef struct graft_worker_task {
  struct graft_worker_task *outer;
  graft_group *group;

  /* These are set while it runs a request's callbacks. */
  uint64_t position;   /* 0 at other times. */
  uint64_t first_turn; /* The request's. */

  /* If the request was a collective, the task is in the group's `holds`, and collectives with a
   * later turn wait for it. */
  bool is_holding;
  struct graft_worker_task *next;
} graft_worker_task;

static _Thread_local graft_worker_task *current_task;
static _Thread_local bool is_groups_thread;
static atomic_uint_fast64_t last_position;

bool graft_queues_own_this_thread(void) { return is_groups_thread; }

bool graft_queues_run_on_this_thread(const graft_group *group) {
  const graft_worker_task *each = current_task;
  while (each && group && each->group != group) each = each->outer;
  return each;
}

static bool is_collective(const graft_request *request) {
  return !graft_pattern_is_message(request->collective.pattern);
}

static bool is_holding(const graft_group *group) {
  return current_task && current_task->is_holding && current_task->group == group;
}

static uint64_t turn_of(const graft_worker_task *task) {
  return task->position > task->first_turn ? task->position : task->first_turn;
}

uint64_t graft_program_position(void) {
  return current_task && current_task->position ? current_task->position : ++last_position;
}

void graft_program_resume_at(uint64_t position) {
  if (!current_task || !current_task->position || current_task->position == position) return;
  pthread_mutex_lock(&current_task->group->mutex);
  current_task->position = position;
  pthread_cond_broadcast(&current_task->group->has_changed);
  pthread_mutex_unlock(&current_task->group->mutex);
}

void graft_queues_yield_to(const graft_request *request) {
  if (is_holding(request->group) && is_collective(request) && request->turn > turn_of(current_task))
    graft_program_resume_at(request->turn);
}

/* Breaks the group. If it was broken already, the request reports that first reason. */
static graft_status fail(graft_group *group, const graft_request *request, graft_status status) {
  const char *name = graft_op_name(request->collective.op);
  graft_status earlier = graft_group_failure(group);
  status = graft_status_note(graft_status_first(earlier, status), "%s on rank %d of %d", name,
                             group->ranks.rank, group->ranks.size);
  graft_group_abort(group, graft_status_copy(status));
  return status;
}

/* Declines only with `must_not_block`. */
static graft_status execute(graft_group *group, graft_request *request, bool must_not_block) {
  graft_status status = graft_group_failure(group);
  if (!status) status = graft_request_execute(group, request, must_not_block);
  return status && status != GRAFT_DECLINED ? fail(group, request, status) : status;
}

/* ------------------------------------------------------------------------ Under the mutex */

static void *worker_main(void *argument);

/* Every queue with work needs a thread of its own. If two shared one, the first could block on a
 * peer that is waiting for the second. */
static graft_status find_thread(graft_group *group) {
  if (group->idle_threads > group->waiting_queues) return NULL;
  pthread_t *threads =
      graft_heap_resize(group->threads, (group->thread_count + 1) * sizeof *threads);
  if (!threads) return graft_status_no_memory();
  group->threads = threads;
  const int error = pthread_create(&threads[group->thread_count], NULL, worker_main, group);
  if (error)
    return graft_status_make(GRAFT_CODE_FAILED, "cannot start a thread: %s", strerror(error));
  group->thread_count++;
  group->idle_threads++;
  return NULL;
}

static graft_status hand_over(graft_group *group, graft_request_queue *queue) {
  GRAFT_TRY(find_thread(group));
  queue->is_running = false;
  group->waiting_queues++;
  pthread_cond_signal(&group->has_work);
  return NULL;
}

static void remove_queue(graft_group *group, graft_request_queue *queue) {
  /* The queue is always in the list. */
  graft_request_queue **link = &group->queues;
  while (*link != queue) link = &(*link)->next;
  *link = queue->next;
  free(queue);
  if (group->is_closing) pthread_cond_broadcast(&group->has_changed);
}

/* Hands the queue to a worker, or removes it if it is empty. Returns false if it has requests and
 * no thread could be started, so that the caller must go on running it. */
static bool release_queue(graft_group *group, graft_request_queue *queue) {
  if (!queue->first) {
    remove_queue(group, queue);
    return true;
  }
  graft_status status = hand_over(group, queue);
  const bool is_gone = !status;
  graft_status_free(status);
  return is_gone;
}

/* Whether another thread is in a callback that comes before `turn`. */
static bool is_held_before(const graft_group *group, uint64_t turn) {
  const graft_worker_task *hold = group->holds;
  while (hold && (hold == current_task || turn_of(hold) >= turn)) hold = hold->next;
  return hold;
}

static bool must_wait(const graft_group *group, const graft_request *request) {
  return is_collective(request) && !request->has_begun && !group->failure &&
         is_held_before(group, request->turn);
}

static void give_up_waiting(graft_group *group, int64_t timeout_ms) {
  pthread_mutex_unlock(&group->mutex);
  graft_group_abort(group,
                    graft_status_make(GRAFT_CODE_FAILED,
                                      "a collective has waited %" PRId64
                                      " ms for a callback that was attached before it began; "
                                      "a callback cannot wait for the future of a later one",
                                      timeout_ms));
  pthread_mutex_lock(&group->mutex);
}

/* Records whether the request starts out of program order. The ranks compare that in header.c. */
static void note_order(graft_group *group, graft_request *request) {
  request->is_late = request->position < group->latest_position;
  if (!request->is_late) group->latest_position = request->position;
  request->is_early = graft_callbacks_are_pending_before(request->position);
  for (const graft_request *each = request->next; each; each = each->next)
    request->is_early |= each->position < request->position;
}

/* Waits until the queue's first request may start, and returns it. If a callback puts another
 * request first meanwhile, the timeout starts again. */
static graft_request *begin_next(graft_group *group, const graft_request_queue *queue) {
  graft_request *request = queue->first;
  int64_t deadline_ms = graft_clock_after(request->collective.timeout_ms);
  while (must_wait(group, request)) {
    if (graft_clock_ms() >= deadline_ms)
      give_up_waiting(group, request->collective.timeout_ms);
    else
      graft_clock_wait(&group->has_changed, &group->mutex, deadline_ms);
    if (request == queue->first) continue;
    request = queue->first;
    deadline_ms = graft_clock_after(request->collective.timeout_ms);
  }
  if (!request->has_begun && is_collective(request)) note_order(group, request);
  request->has_begun = true;
  return request;
}

static void begin_callbacks(graft_worker_task *task, const graft_request *request) {
  task->position = request->position;
  task->first_turn = request->turn;
  task->is_holding = is_collective(request);
  if (!task->is_holding) return;
  task->next = task->group->holds;
  task->group->holds = task;
}

static void end_callbacks(graft_worker_task *task) {
  task->position = 0;
  if (!task->is_holding) return;
  task->is_holding = false;
  graft_worker_task **link = &task->group->holds;
  while (*link != task) link = &(*link)->next;
  *link = task->next;
  pthread_cond_broadcast(&task->group->has_changed);
}

/* Runs the queue's next request. The queue is released before the callbacks run, since they may
 * wait for its later requests. */
static void run_queue(graft_group *group, graft_request_queue *queue, bool is_callers_thread) {
  bool must_not_block = is_callers_thread && !queue->first->collective.is_awaited;
  graft_worker_task own = {.outer = current_task, .group = group};
  current_task = &own;
  queue->is_running = true;
  for (bool is_gone = false; !is_gone; must_not_block = false) {
    graft_request *request = begin_next(group, queue);
    pthread_mutex_unlock(&group->mutex);
    graft_status status = execute(group, request, must_not_block);
    pthread_mutex_lock(&group->mutex);
    if (status != GRAFT_DECLINED) queue->first = request->next;
    is_gone = release_queue(group, queue);
    if (status == GRAFT_DECLINED) continue;
    const bool is_expected = group->is_closing;
    begin_callbacks(&own, request);
    pthread_mutex_unlock(&group->mutex);
    graft_request_finish(request, status, is_expected);
    pthread_mutex_lock(&group->mutex);
    end_callbacks(&own);
  }
  current_task = own.outer;
}

static void *worker_main(void *argument) {
  graft_group *group = argument;
  is_groups_thread = true;
  graft_worker_task own = {.group = group};
  current_task = &own;
  pthread_mutex_lock(&group->mutex);
  while (!group->threads_must_end) {
    if (!group->waiting_queues) {
      pthread_cond_wait(&group->has_work, &group->mutex);
      continue;
    }
    graft_request_queue *queue = group->queues;
    while (queue->is_running) queue = queue->next;
    group->waiting_queues--;
    group->idle_threads--;
    run_queue(group, queue, false);
    group->idle_threads++;
  }
  pthread_mutex_unlock(&group->mutex);
  current_task = NULL;
  return NULL;
}

static graft_request_queue queue_for(const graft_collective *c) {
  if (!graft_pattern_is_message(c->pattern)) return (graft_request_queue){.pattern = GRAFT_BARRIER};
  return (graft_request_queue){.pattern = c->pattern, .peer = c->peer, .tag = c->tag};
}

static graft_request_queue *find_queue(const graft_group *group,
                                       const graft_request_queue *wanted) {
  graft_request_queue *queue = group->queues;
  while (queue && (queue->pattern != wanted->pattern || queue->peer != wanted->peer ||
                   queue->tag != wanted->tag))
    queue = queue->next;
  return queue;
}

/* Whether submitting the request cannot block. Such a request runs on the program's own thread,
 * which keeps program order across groups, as NCCL requires. Submitting does block if the device's
 * copies go through host memory, or if the work that computes the input has to be waited for. */
static bool is_queued_by_plugin(const graft_request *request) {
  const graft_device *device = request->stream ? request->stream->device : NULL;
  return device && graft_device_is_async(device) &&
         !(request->collective.input_count && graft_device_outlives_failures(device)) &&
         (graft_device_is_visible(device) || device->backend->tables.memory.copy) &&
         request->collective.pattern != GRAFT_BARRIER && request->channel->has_communicator &&
         !request->channel->declines_headers;
}

static graft_status open_queue(graft_group *group, graft_request *request) {
  graft_request_queue *queue = graft_heap_zeroed(sizeof *queue);
  if (!queue) return graft_status_no_memory();
  *queue = queue_for(&request->collective);
  queue->first = queue->last = request;
  queue->next = group->queues;
  group->queues = queue;
  if ((request->collective.is_awaited || is_queued_by_plugin(request)) &&
      !must_wait(group, request)) {
    run_queue(group, queue, true);
    return NULL;
  }
  graft_status status = hand_over(group, queue);
  if (status) remove_queue(group, queue);
  return status;
}

static void enqueue(graft_group *group, graft_request_queue *queue, graft_request *request) {
  graft_request **link = queue->last->turn <= request->turn ? &queue->last->next : &queue->first;
  while (*link && ((*link)->has_begun || (*link)->turn <= request->turn)) link = &(*link)->next;
  request->next = *link;
  *link = request;
  if (!request->next) queue->last = request;
  if (queue->first == request) pthread_cond_broadcast(&group->has_changed);
}

graft_status graft_queues_submit(graft_group *group, graft_request *request) {
  const graft_request_queue wanted = queue_for(&request->collective);
  const bool is_nested = is_holding(group) && is_collective(request);
  request->origin = graft_callback_origin();
  pthread_mutex_lock(&group->mutex);
  request->position = graft_program_position();
  request->turn = is_nested ? turn_of(current_task) : ++last_position;
  graft_request_queue *queue = find_queue(group, &wanted);
  graft_status status = NULL;
  if (group->is_closing && !is_nested)
    status = graft_status_make(GRAFT_CODE_INVALID, "the process group has been destroyed");
  else if (queue)
    enqueue(group, queue, request);
  else
    status = open_queue(group, request);
  pthread_mutex_unlock(&group->mutex);
  return status;
}

void graft_queues_await_earlier(void) {
  if (!current_task || !current_task->is_holding) return;
  graft_group *group = current_task->group;
  const graft_request_queue collectives = {.pattern = GRAFT_BARRIER};
  const uint64_t turn = turn_of(current_task);
  pthread_mutex_lock(&group->mutex);
  while (!group->failure) {
    const graft_request_queue *queue = find_queue(group, &collectives);
    if (!(queue && queue->first->turn <= turn) && !is_held_before(group, turn + 1)) break;
    pthread_cond_wait(&group->has_changed, &group->mutex);
  }
  pthread_mutex_unlock(&group->mutex);
}
