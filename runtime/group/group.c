/* Queues a group's requests in lanes, and gives each lane with work a thread. */
#include <unistd.h>

#include "../addon.h"
#include "../op.h"
#include "../stream.h"
#include "carry.h"
#include "clock.h"
#include "communicator.h"
#include "request.h"
#include "rules.h"
#include "watchdog.h"

enum { CLOSING_POLL_MS = 2, ABORT_GRACE_MS = 2000, RETIRED_TAG = -1 };

/* ------------------------------------------------------------------------ Failure */

static graft_status failure_of(const graft_group *group) {
  if (!group->failure) return NULL;
  return graft_status_make(GRAFT_CODE_FAILED, "the process group is out of use: %s",
                           graft_status_message(group->failure));
}

graft_status graft_group_failure(graft_group *group) {
  pthread_mutex_lock(&group->mutex);
  graft_status status = failure_of(group);
  pthread_mutex_unlock(&group->mutex);
  return status;
}

static bool is_forked(const graft_group *group) { return group->process != getpid(); }

void graft_group_abort(graft_group *group, graft_status reason) {
  if (is_forked(group)) {
    graft_status_free(reason);
    return;
  }
  pthread_mutex_lock(&group->mutex);
  if (!group->failure) graft_communicator_abort_all(group);
  group->failure = graft_status_first(group->failure, reason);
  pthread_mutex_unlock(&group->mutex);
  group->transport->interrupt(group->context);
}

/* A request that an abort has ended tells the reason for the abort. */
static graft_status fail(graft_group *group, const graft_request *request, graft_status status) {
  const char *name = graft_op_name(request->collective.op);
  graft_status earlier = graft_group_failure(group);
  status = graft_status_note(graft_status_first(earlier, status), "%s on rank %d of %d", name,
                             group->ranks.rank, group->ranks.size);
  graft_group_abort(group,
                    graft_status_make(GRAFT_CODE_FAILED, "%s", graft_status_message(status)));
  return status;
}

/* ------------------------------------------------------------------------ Lanes */

static void run(graft_group *group, graft_request *request) {
  graft_status status = graft_group_failure(group);
  if (!status) status = graft_request_carry(group, request);
  graft_request_finish(request, status ? fail(group, request, status) : NULL);
}

/* Under the mutex. Runs the lane's requests until there are none, and ends it. */
static void hold(graft_group *group, graft_lane *lane) {
  lane->is_held = true;
  lane->holder = pthread_self();
  for (graft_request *request; (request = lane->first);) {
    lane->first = request->next;
    pthread_mutex_unlock(&group->mutex);
    run(group, request);
    pthread_mutex_lock(&group->mutex);
  }
  graft_lane **link = &group->lanes;
  while (*link != lane) link = &(*link)->next;
  *link = lane->next;
  free(lane);
  if (group->is_closing) pthread_cond_broadcast(&group->has_changed);
}

static void *serve(void *argument) {
  graft_group *group = argument;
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
    hold(group, lane);
    group->idle_threads++;
  }
  pthread_mutex_unlock(&group->mutex);
  return NULL;
}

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

static bool is_held_here(const graft_lane *lane) {
  return lane->is_held && pthread_equal(lane->holder, pthread_self());
}

static graft_status open_lane(graft_group *group, graft_request *request) {
  const bool is_awaited = request->collective.is_awaited;
  if (!is_awaited) GRAFT_TRY(find_thread(group));
  graft_lane *lane = graft_heap_zeroed(sizeof *lane);
  if (!lane) return graft_status_no_memory();
  *lane = lane_for(&request->collective);
  lane->first = lane->last = request;
  lane->next = group->lanes;
  group->lanes = lane;
  if (is_awaited) {
    hold(group, lane);
  } else {
    group->unheld_lanes++;
    pthread_cond_signal(&group->has_work);
  }
  return NULL;
}

static graft_status enqueue(graft_group *group, graft_request *request) {
  const graft_lane wanted = lane_for(&request->collective);
  pthread_mutex_lock(&group->mutex);
  graft_lane *lane = find_lane(group, &wanted);
  const bool is_called_back = lane && is_held_here(lane);
  const bool is_nested = is_called_back && !graft_pattern_is_message(lane->pattern);
  /* The callback may wait for this message, which so needs another thread. */
  if (is_called_back && !is_nested && !lane->first) {
    lane->tag = RETIRED_TAG;
    lane = NULL;
  }
  graft_status status = NULL;
  if (group->is_closing && !is_nested) {
    status = graft_status_make(GRAFT_CODE_INVALID, "the process group has been destroyed");
  } else if (!lane) {
    status = open_lane(group, request);
  } else if (!is_nested) {
    *(lane->first ? &lane->last->next : &lane->first) = request;
    lane->last = request;
  }
  pthread_mutex_unlock(&group->mutex);
  if (is_nested) run(group, request);
  return status;
}

/* ------------------------------------------------------------------------ Channels */

static size_t channel_index(const graft_collective *c) {
  if (!graft_pattern_is_message(c->pattern)) return GRAFT_COLLECTIVE_CHANNEL;
  if (c->tag || c->peer == GRAFT_ANY_PEER) return GRAFT_TAGGED_CHANNEL;
  return GRAFT_FIRST_PEER_CHANNEL + 2 * (size_t)c->peer + (c->pattern == GRAFT_SEND);
}

static graft_status place_on_channel(graft_group *group, graft_request *request) {
  const graft_collective *c = &request->collective;
  const size_t index = channel_index(c);
  graft_channel *channel = request->channel = &group->channels[index];
  if (!c->stream) return NULL;
  graft_device *device = c->stream->device;
  const bool may_connect =
      group->ops.connect && index != GRAFT_TAGGED_CHANNEL && c->pattern != GRAFT_BARRIER;
  pthread_mutex_lock(&group->mutex);
  if (!channel->stream_id) channel->stream_id = graft_stream_next_id(device, true);
  if (may_connect && !channel->device) channel->device = device;
  pthread_mutex_unlock(&group->mutex);
  if (may_connect && channel->device != device)
    return graft_status_make(GRAFT_CODE_INVALID,
                             "its tensors are on %s, and this group is connected to %s",
                             device->name, channel->device->name);
  graft_stream *stream;
  GRAFT_TRY(graft_stream_get(device, channel->stream_id, &stream));
  return graft_request_order(request, stream);
}

graft_status graft_group_submit(graft_group *group, const graft_collective *collective,
                                graft_request **out_request) {
  *out_request = NULL;
  graft_status status =
      is_forked(group)
          ? graft_status_make(GRAFT_CODE_INVALID, "a forked process cannot use its parent's group")
          : graft_collective_check(group, collective);
  if (!status) status = graft_request_create(collective, out_request);
  if (!status) status = place_on_channel(group, *out_request);
  if (!status) status = enqueue(group, *out_request);
  if (!status) return NULL;
  graft_request_release(*out_request);
  *out_request = NULL;
  return graft_status_note(status, "cannot start %s", graft_op_name(collective->op));
}

/* ------------------------------------------------------------------------ Life */

graft_status graft_group_create(graft_backend *backend, const graft_meeting *ranks, bool is_job,
                                const graft_transport *transport, void *context,
                                graft_group **out_group) {
  *out_group = NULL;
  graft_group *group = graft_heap_zeroed(sizeof *group);
  if (!group) return graft_status_no_memory();
  *group = (graft_group){backend, *ranks, transport, context, .process = getpid()};
  pthread_mutex_init(&group->mutex, NULL);
  pthread_cond_init(&group->has_work, NULL);
  graft_clock_init_condition(&group->has_changed);
  graft_clock_init_condition(&group->has_watch);
  graft_addon_collectives(backend, &group->ops);
  group->channels = graft_heap_zeroed(graft_group_channel_count(group) * sizeof *group->channels);
  graft_status status = group->channels ? NULL : graft_status_no_memory();
  if (!status && is_job) status = graft_communicator_join(group);
  if (status)
    graft_group_release(group);
  else
    *out_group = group;
  return status;
}

/* A receive that nobody has waited for may never be matched. */
static bool has_duties(graft_group *group) {
  for (const graft_lane *lane = group->lanes; lane; lane = lane->next)
    if (lane->pattern != GRAFT_RECEIVE) return true;
  return graft_watchdog_sees_work(group);
}

static bool holds_any_lane(const graft_group *group) {
  for (const graft_lane *lane = group->lanes; lane; lane = lane->next)
    if (is_held_here(lane)) return true;
  return false;
}

static void pause_closing(graft_group *group) {
  graft_clock_wait(&group->has_changed, &group->mutex, graft_clock_after(CLOSING_POLL_MS));
}

/* Under the mutex. */
static bool end_lanes(graft_group *group, int64_t patience_ms) {
  int64_t deadline_ms = graft_clock_after(patience_ms);
  while (has_duties(group) && graft_clock_ms() < deadline_ms) pause_closing(group);

  deadline_ms = graft_clock_after(ABORT_GRACE_MS);
  /* Again and again, as a thread may be just about to enter the transport. */
  for (bool is_left = group->lanes || group->watches; is_left;
       is_left = group->lanes && graft_clock_ms() < deadline_ms) {
    pthread_mutex_unlock(&group->mutex);
    graft_group_abort(group, graft_status_make(GRAFT_CODE_FAILED, "it has been destroyed"));
    pthread_mutex_lock(&group->mutex);
    pause_closing(group);
  }
  return !group->lanes;
}

bool graft_group_close(graft_group *group, int64_t patience_ms) {
  if (is_forked(group)) return false;
  pthread_mutex_lock(&group->mutex);
  group->is_closing = true;
  const bool is_idle = !holds_any_lane(group) && end_lanes(group, patience_ms);
  const bool is_mine_to_end = is_idle && !group->threads_must_end;
  group->threads_must_end = is_idle;
  pthread_cond_broadcast(&group->has_work);
  pthread_mutex_unlock(&group->mutex);
  if (!is_mine_to_end) return is_idle;
  for (size_t i = 0; i < group->thread_count; i++) pthread_join(group->threads[i], NULL);
  graft_communicator_disconnect_all(group);
  graft_watchdog_stop(group);
  return true;
}

void graft_group_release(graft_group *group) {
  if (!group || is_forked(group)) return;
  graft_status_free(group->failure);
  pthread_cond_destroy(&group->has_watch);
  pthread_cond_destroy(&group->has_changed);
  pthread_cond_destroy(&group->has_work);
  pthread_mutex_destroy(&group->mutex);
  free(group->threads);
  free(group->channels);
  free(group);
}
