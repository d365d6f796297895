#include "lane.h"

#include "../op.h"
#include "carry.h"
#include "request.h"

/* What this thread is doing. A callback may run a request of another group within. */
typedef struct duty {
  const struct duty *outer;
  const graft_group *group;
  const graft_lane *lane; /* NULL once it has been let go. */
} duty;

static _Thread_local const duty *duties;

bool graft_lanes_are_served_here(const graft_group *group) {
  const duty *each = duties;
  while (each && group && each->group != group) each = each->outer;
  return each;
}

static bool is_held_here(const graft_lane *lane) {
  const duty *each = duties;
  while (each && each->lane != lane) each = each->outer;
  return lane && each;
}

bool graft_lanes_hold_up(const graft_request *request) {
  return !graft_pattern_is_message(request->collective.pattern) && is_held_here(request->lane);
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

/* Runs the lane's requests, or on a thread that is borrowed from the caller, its own. The lane of
 * the collectives is held through their callbacks, whose own collectives go first. One of messages
 * is not, so that a callback can wait for the next message.
 */
static void hold(graft_group *group, graft_lane *lane, bool is_borrowed) {
  bool must_not_block = is_borrowed && !lane->first->collective.is_awaited;
  duty own = {duties, group, lane};
  duties = &own;
  lane->is_held = true;
  while (own.lane) {
    graft_request *request = lane->first;
    pthread_mutex_unlock(&group->mutex);
    graft_status status = carry(group, request, must_not_block);
    pthread_mutex_lock(&group->mutex);
    must_not_block = false;
    if (status == GRAFT_DECLINED) {
      if (let_go(group, lane)) break;
      continue;
    }
    lane->first = request->next;
    if (graft_pattern_is_message(lane->pattern) && let_go(group, lane)) own.lane = NULL;
    const bool is_expected = group->is_closing;
    pthread_mutex_unlock(&group->mutex);
    graft_request_finish(request, status, is_expected);
    pthread_mutex_lock(&group->mutex);
    if (own.lane && (!lane->first || is_borrowed) && let_go(group, lane)) own.lane = NULL;
  }
  duties = own.outer;
}

static void *serve(void *argument) {
  graft_group *group = argument;
  const duty own = {.group = group};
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
         request->collective.pattern != GRAFT_BARRIER && request->channel->has_communicator;
}

static graft_status open_lane(graft_group *group, graft_request *request) {
  graft_lane *lane = graft_heap_zeroed(sizeof *lane);
  if (!lane) return graft_status_no_memory();
  *lane = lane_for(&request->collective);
  lane->first = lane->last = request;
  lane->next = group->lanes;
  group->lanes = request->lane = lane;
  if (request->collective.is_awaited || is_queued_by_plugin(request)) {
    hold(group, lane, true);
    return NULL;
  }
  graft_status status = hand_over(group, lane);
  if (status) end(group, lane);
  return status;
}

graft_status graft_lanes_take(graft_group *group, graft_request *request) {
  const graft_lane wanted = lane_for(&request->collective);
  pthread_mutex_lock(&group->mutex);
  graft_lane *lane = find_lane(group, &wanted);
  const bool is_nested = is_held_here(lane) && !graft_pattern_is_message(lane->pattern);
  graft_status status = NULL;
  if (group->is_closing && !is_nested) {
    status = graft_status_make(GRAFT_CODE_INVALID, "the process group has been destroyed");
  } else if (!lane) {
    status = open_lane(group, request);
  } else if (!is_nested) {
    *(lane->first ? &lane->last->next : &lane->first) = request;
    lane->last = request;
    request->lane = lane;
  }
  pthread_mutex_unlock(&group->mutex);
  if (is_nested) graft_request_finish(request, carry(group, request, false), false);
  return status;
}
