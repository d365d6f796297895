/* Creating, aborting and closing a group, and choosing the channel of each request. */
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/collectives/collectives.h"
#include "runtime/collectives/communicator.h"
#include "runtime/collectives/mailbox.h"
#include "runtime/collectives/queue.h"
#include "runtime/collectives/request.h"
#include "runtime/collectives/validate.h"
#include "runtime/collectives/watchdog.h"
#include "runtime/device/stream.h"
#include "runtime/dispatch/op.h"

enum { CLOSING_POLL_MS = 2, ABORT_GRACE_MS = 2000 };

/* ------------------------------------------------------------------------ Failure */

graft_status graft_group_failure(graft_group *group) {
  graft_status status = NULL;
  pthread_mutex_lock(&group->mutex);
  if (group->failure)
    status = graft_status_make(GRAFT_CODE_FAILED, "the process group is out of use: %s",
                               graft_status_message(group->failure));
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
  const bool has_queued_work = !group->failure && graft_watchdog_sees_work(group);
  const bool is_first = !group->failure;
  if (is_first && has_queued_work) graft_watchdog_void_queued_work(group, reason);
  group->failure = graft_status_first(group->failure, reason);
  pthread_cond_broadcast(&group->has_changed);
  pthread_mutex_unlock(&group->mutex);
  if (is_first) graft_communicator_abort_all(group);
  group->transport->interrupt(group->context);
}

/* ------------------------------------------------------------------------ Channels */

static size_t channel_index(const graft_group *group, const graft_collective *c) {
  if (!graft_pattern_is_message(c->pattern)) return GRAFT_COLLECTIVE_CHANNEL;
  if (c->tag || c->peer == GRAFT_ANY_PEER || c->peer == group->ranks.rank)
    return GRAFT_TAGGED_CHANNEL;
  return GRAFT_FIRST_PEER_CHANNEL + 2 * (size_t)c->peer + (c->pattern == GRAFT_SEND);
}

/* The mutex is held. A plugin's collective may block its stream until other ranks arrive, so the
 * channel reserves a stream that nothing else uses. */
static graft_status bind_to_device(graft_channel *channel, graft_device *device) {
  if (!channel->device) {
    GRAFT_TRY(graft_stream_reserve(device, &channel->reserved));
    channel->device = device;
  }
  if (channel->device == device) return NULL;
  return graft_status_make(GRAFT_CODE_INVALID,
                           "its tensors are on %s, and this group is connected to %s", device->name,
                           channel->device->name);
}

static graft_status place_on_channel(graft_group *group, graft_request *request) {
  const graft_collective *c = &request->collective;
  const size_t index = channel_index(group, c);
  request->group = group;
  graft_channel *channel = request->channel = &group->channels[index];
  if (!c->stream) return NULL;
  graft_device *device = c->stream->device;
  const bool may_connect = index == GRAFT_COLLECTIVE_CHANNEL
                               ? group->ops.connect && c->pattern != GRAFT_BARRIER
                               : group->ops.broadcast && index != GRAFT_TAGGED_CHANNEL;
  pthread_mutex_lock(&group->mutex);
  graft_status status = may_connect ? bind_to_device(channel, device) : NULL;
  const bool is_reserved = channel->device == device && channel->reserved;
  if (!is_reserved && !channel->shared) channel->shared = graft_stream_next_id(device, true);
  const int32_t id = is_reserved ? channel->reserved : channel->shared;
  pthread_mutex_unlock(&group->mutex);
  graft_stream *stream = NULL;
  if (!status) status = graft_stream_get(device, id, &stream);
  return status ? status : graft_request_order(request, stream);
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
  if (!status) status = graft_queues_submit(group, *out_request);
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
  pthread_mutex_init(&group->communicators_mutex, NULL);
  graft_collectives_current(backend, &group->ops);
  group->channels = graft_heap_zeroed(graft_group_channel_count(group) * sizeof *group->channels);
  graft_status status = group->channels ? NULL : graft_status_no_memory();
  if (!status) status = graft_communicator_join(group, is_job);
  if (status)
    graft_group_release(group);
  else
    *out_group = group;
  return status;
}

/* Whether closing should wait. A receive that is still in our queue does not count, since its send
 * may never come. One that the plugin has queued does count, since a stream may be waiting for
 * it. */
static bool has_work_to_finish(graft_group *group) {
  for (const graft_request_queue *queue = group->queues; queue; queue = queue->next)
    if (queue->pattern != GRAFT_RECEIVE) return true;
  return group->holds || graft_watchdog_sees_work(group);
}

static bool has_busy_threads(const graft_group *group) {
  return group->holds || group->idle_threads < group->thread_count;
}

static void pause_closing(graft_group *group) {
  graft_clock_wait(&group->has_changed, &group->mutex, graft_clock_after(CLOSING_POLL_MS));
}

/* Under the mutex. */
static bool end_queues(graft_group *group, int64_t patience_ms) {
  int64_t deadline_ms = graft_clock_after(patience_ms);
  while (has_work_to_finish(group) && graft_clock_ms() < deadline_ms) pause_closing(group);

  deadline_ms = graft_clock_after(ABORT_GRACE_MS);
  /* Abort repeatedly, as a thread may be just about to enter the transport. */
  for (bool is_left = group->queues || group->watches; is_left;
       is_left = group->queues && graft_clock_ms() < deadline_ms) {
    pthread_mutex_unlock(&group->mutex);
    graft_group_abort(group, graft_status_make(GRAFT_CODE_FAILED, "it has been destroyed"));
    pthread_mutex_lock(&group->mutex);
    pause_closing(group);
  }
  while (has_busy_threads(group) && graft_clock_ms() < deadline_ms)
    pause_closing(group); /* For the callbacks. */
  return !group->queues && !has_busy_threads(group);
}

bool graft_group_close(graft_group *group, int64_t patience_ms) {
  if (is_forked(group)) return false;
  pthread_mutex_lock(&group->mutex);
  group->is_closing = true;
  const bool is_idle = !graft_queues_run_on_this_thread(group) && end_queues(group, patience_ms);
  const bool is_mine_to_end = is_idle && !group->threads_must_end;
  group->threads_must_end |= is_idle;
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
  graft_mailbox_release(group);
  pthread_cond_destroy(&group->has_watch);
  pthread_cond_destroy(&group->has_changed);
  pthread_cond_destroy(&group->has_work);
  pthread_mutex_destroy(&group->mutex);
  pthread_mutex_destroy(&group->communicators_mutex);
  free(group->threads);
  free(group->channels);
  free(group);
}
