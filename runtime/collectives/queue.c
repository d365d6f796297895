#include "runtime/collectives/queue.h"

#include <inttypes.h>

#include "runtime/base/clock.h"
#include "runtime/collectives/callback.h"
#include "runtime/collectives/execute.h"
#include "runtime/collectives/request.h"
#include "runtime/dispatch/op.h"

/* What this thread is doing. A callback may run a request within. */
typedef struct graft_duty {
  struct graft_duty *outer;
  graft_group *group;

  /* While it calls back for a request. */
  uint64_t place;      /* 0 at other times. */
  uint64_t first_turn; /* The request's. */

  /* If that was a collective, it is among the group's holds, and those with a later turn wait. */
  bool is_holding;
  struct graft_duty *next;
} graft_duty;

static _Thread_local graft_duty *duties;
static _Thread_local bool is_groups_thread;
static atomic_uint_fast64_t last_place;

bool graft_lanes_own_this_thread(void) { return is_groups_thread; }

bool graft_lanes_are_served_here(const graft_group *group) {
  const graft_duty *each = duties;
  while (each && group && each->group != group) each = each->outer;
  return each;
}

static bool is_collective(const graft_request *request) {
  return !graft_pattern_is_message(request->collective.pattern);
}

static bool is_holding(const graft_group *group) {
  return duties && duties->is_holding && duties->group == group;
}

static uint64_t turn_of(const graft_duty *duty) {
  return duty->place > duty->first_turn ? duty->place : duty->first_turn;
}

uint64_t graft_program_place(void) {
  return duties && duties->place ? duties->place : ++last_place;
}

void graft_program_resume_at(uint64_t place) {
  if (!duties || !duties->place || duties->place == place) return;
  pthread_mutex_lock(&duties->group->mutex);
  duties->place = place;
  pthread_cond_broadcast(&duties->group->has_changed);
  pthread_mutex_unlock(&duties->group->mutex);
}

void graft_lanes_make_way(const graft_request *request) {
  if (is_holding(request->group) && is_collective(request) && request->turn > turn_of(duties))
    graft_program_resume_at(request->turn);
}

/* A request that an abort has ended tells the reason for the abort. */
static graft_status fail(graft_group *group, const graft_request *request, graft_status status) {
  const char *name = graft_op_name(request->collective.op);
  graft_status earlier = graft_group_failure(group);
  status = graft_status_note(graft_status_first(earlier, status), "%s on rank %d of %d", name,
                             group->ranks.rank, group->ranks.size);
  graft_group_abort(group, graft_status_copy(status));
  return status;
}

/* Declines only with `must_not_block`. */
static graft_status carry(graft_group *group, graft_request *request, bool must_not_block) {
  graft_status status = graft_group_failure(group);
  if (!status) status = graft_request_carry(group, request, must_not_block);
  return status && status != GRAFT_DECLINED ? fail(group, request, status) : status;
}

/* ------------------------------------------------------------------------ Under the mutex */

static void *serve(void *argument);

/* No lane may wait for a thread, since the one that it waits behind may be waiting for it. */
static graft_status find_thread(graft_group *group) {
  if (group->idle_threads > group->unheld_lanes) return NULL;
  pthread_t *threads =
      graft_heap_resize(group->threads, (group->thread_count + 1) * sizeof *threads);
  if (!threads) return graft_status_no_memory();
  group->threads = threads;
  const int error = pthread_create(&threads[group->thread_count], NULL, serve, group);
  if (error)
    return graft_status_make(GRAFT_CODE_FAILED, "cannot start a thread: %s", strerror(error));
  group->thread_count++;
  group->idle_threads++;
  return NULL;
}

static graft_status hand_over(graft_group *group, graft_lane *lane) {
  GRAFT_TRY(find_thread(group));
  lane->is_held = false;
  group->unheld_lanes++;
  pthread_cond_signal(&group->has_work);
  return NULL;
}

static void end(graft_group *group, graft_lane *lane) {
  graft_lane **link = &group->lanes;
  while (*link != lane) link = &(*link)->next;
  *link = lane->next;
  free(lane);
  if (group->is_closing) pthread_cond_broadcast(&group->has_changed);
}

/* False if there is more to do, and no other thread to do it. */
static bool let_go(graft_group *group, graft_lane *lane) {
  graft_status status = lane->first ? hand_over(group, lane) : (end(group, lane), NULL);
  const bool is_gone = !status;
  graft_status_free(status);
  return is_gone;
}

/* Whether another thread is in a callback that comes before `turn`. */
static bool is_held_before(const graft_group *group, uint64_t turn) {
  const graft_duty *hold = group->holds;
  while (hold && (hold == duties || turn_of(hold) >= turn)) hold = hold->next;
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

/* For the ranks to compare. */
static void note_order(graft_group *group, graft_request *request) {
  request->is_late = request->place < group->latest_place;
  if (!request->is_late) group->latest_place = request->place;
  request->is_early = graft_callbacks_are_pending_before(request->place);
  for (const graft_request *each = request->next; each; each = each->next)
    request->is_early |= each->place < request->place;
}

/* A callback may put another request first meanwhile, and the wait then starts anew. */
static graft_request *begin_next(graft_group *group, const graft_lane *lane) {
  graft_request *request = lane->first;
  int64_t deadline_ms = graft_clock_after(request->collective.timeout_ms);
  while (must_wait(group, request)) {
    if (graft_clock_ms() >= deadline_ms)
      give_up_waiting(group, request->collective.timeout_ms);
    else
      graft_clock_wait(&group->has_changed, &group->mutex, deadline_ms);
    if (request == lane->first) continue;
    request = lane->first;
    deadline_ms = graft_clock_after(request->collective.timeout_ms);
  }
  if (!request->has_begun && is_collective(request)) note_order(group, request);
  request->has_begun = true;
  return request;
}

static void begin_callbacks(graft_duty *duty, const graft_request *request) {
  duty->place = request->place;
  duty->first_turn = request->turn;
  duty->is_holding = is_collective(request);
  if (!duty->is_holding) return;
  duty->next = duty->group->holds;
  duty->group->holds = duty;
}

static void end_callbacks(graft_duty *duty) {
  duty->place = 0;
  if (!duty->is_holding) return;
  duty->is_holding = false;
  graft_duty **link = &duty->group->holds;
  while (*link != duty) link = &(*link)->next;
  *link = duty->next;
  pthread_cond_broadcast(&duty->group->has_changed);
}

/* Runs the lane's next request. It lets go of the lane before the callbacks, which may wait for
 * other requests of it. */
static void hold(graft_group *group, graft_lane *lane, bool is_borrowed) {
  bool must_not_block = is_borrowed && !lane->first->collective.is_awaited;
  graft_duty own = {.outer = duties, .group = group};
  duties = &own;
  lane->is_held = true;
  for (bool is_gone = false; !is_gone; must_not_block = false) {
    graft_request *request = begin_next(group, lane);
    pthread_mutex_unlock(&group->mutex);
    graft_status status = carry(group, request, must_not_block);
    pthread_mutex_lock(&group->mutex);
    if (status != GRAFT_DECLINED) lane->first = request->next;
    is_gone = let_go(group, lane);
    if (status == GRAFT_DECLINED) continue;
    const bool is_expected = group->is_closing;
    begin_callbacks(&own, request);
    pthread_mutex_unlock(&group->mutex);
    graft_request_finish(request, status, is_expected);
    pthread_mutex_lock(&group->mutex);
    end_callbacks(&own);
  }
  duties = own.outer;
}

static void *serve(void *argument) {
  graft_group *group = argument;
  is_groups_thread = true;
  graft_duty own = {.group = group};
  duties = &own;
  pthread_mutex_lock(&group->mutex);
  while (!group->threads_must_end) {
    if (!group->unheld_lanes) {
      pthread_cond_wait(&group->has_work, &group->mutex);
      continue;
    }
    graft_lane *lane = group->lanes;
    while (lane->is_held) lane = lane->next;
    group->unheld_lanes--;
    group->idle_threads--;
    hold(group, lane, false);
    group->idle_threads++;
  }
  pthread_mutex_unlock(&group->mutex);
  duties = NULL;
  return NULL;
}

static graft_lane lane_for(const graft_collective *c) {
  if (!graft_pattern_is_message(c->pattern)) return (graft_lane){.pattern = GRAFT_BARRIER};
  return (graft_lane){.pattern = c->pattern, .peer = c->peer, .tag = c->tag};
}

static graft_lane *find_lane(const graft_group *group, const graft_lane *wanted) {
  graft_lane *lane = group->lanes;
  while (lane && (lane->pattern != wanted->pattern || lane->peer != wanted->peer ||
                  lane->tag != wanted->tag))
    lane = lane->next;
  return lane;
}

/* A library that only queues work is called from the program's own thread, and so in its order
 * across groups, as NCCL needs. Not if a copy on the device may pass through the host, and so wait.
 */
static bool is_queued_by_plugin(const graft_request *request) {
  const graft_device *device = request->stream ? request->stream->device : NULL;
  return device && graft_device_is_async(device) &&
         (graft_device_is_visible(device) || device->backend->tables.memory.copy) &&
         request->collective.pattern != GRAFT_BARRIER && request->channel->has_communicator &&
         !request->channel->declines_headers;
}

static graft_status open_lane(graft_group *group, graft_request *request) {
  graft_lane *lane = graft_heap_zeroed(sizeof *lane);
  if (!lane) return graft_status_no_memory();
  *lane = lane_for(&request->collective);
  lane->first = lane->last = request;
  lane->next = group->lanes;
  group->lanes = lane;
  if ((request->collective.is_awaited || is_queued_by_plugin(request)) &&
      !must_wait(group, request)) {
    hold(group, lane, true);
    return NULL;
  }
  graft_status status = hand_over(group, lane);
  if (status) end(group, lane);
  return status;
}

static void enqueue(graft_group *group, graft_lane *lane, graft_request *request) {
  graft_request **link = lane->last->turn <= request->turn ? &lane->last->next : &lane->first;
  while (*link && ((*link)->has_begun || (*link)->turn <= request->turn)) link = &(*link)->next;
  request->next = *link;
  *link = request;
  if (!request->next) lane->last = request;
  if (lane->first == request) pthread_cond_broadcast(&group->has_changed);
}

graft_status graft_lanes_take(graft_group *group, graft_request *request) {
  const graft_lane wanted = lane_for(&request->collective);
  const bool is_nested = is_holding(group) && is_collective(request);
  request->origin = graft_callback_origin();
  pthread_mutex_lock(&group->mutex);
  request->place = graft_program_place();
  request->turn = is_nested ? turn_of(duties) : ++last_place;
  graft_lane *lane = find_lane(group, &wanted);
  graft_status status = NULL;
  if (group->is_closing && !is_nested)
    status = graft_status_make(GRAFT_CODE_INVALID, "the process group has been destroyed");
  else if (lane)
    enqueue(group, lane, request);
  else
    status = open_lane(group, request);
  pthread_mutex_unlock(&group->mutex);
  return status;
}

void graft_lanes_await_earlier(void) {
  if (!duties || !duties->is_holding) return;
  graft_group *group = duties->group;
  const graft_lane collectives = {.pattern = GRAFT_BARRIER};
  const uint64_t turn = turn_of(duties);
  pthread_mutex_lock(&group->mutex);
  while (!group->failure) {
    const graft_lane *lane = find_lane(group, &collectives);
    if (!(lane && lane->first->turn <= turn) && !is_held_before(group, turn + 1)) break;
    pthread_cond_wait(&group->has_changed, &group->mutex);
  }
  pthread_mutex_unlock(&group->mutex);
}
