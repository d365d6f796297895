#include "runtime/collectives/communicator.h"

#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/collectives/queue.h"
#include "runtime/collectives/watchdog.h"
#include "runtime/device/failures.h"
#include "runtime/device/loss.h"
#include "runtime/device/stream.h"

enum { MAX_PAUSE_MS = 50 };

static char *key_in(const graft_prefix_store *prefixed, const char *key) {
  char *full;
  return asprintf(&full, "%s/%s", prefixed->prefix, key) < 0 ? NULL : full;
}

static graft_status prefixed_put(const graft_store *store, const char *key, const void *bytes,
                                 size_t size_bytes) {
  const graft_prefix_store *prefixed = (const graft_prefix_store *)store;
  const graft_store *whole = prefixed->group->ranks.store;
  char *full = key_in(prefixed, key);
  graft_status status =
      full ? whole->put(whole, full, bytes, size_bytes) : graft_status_no_memory();
  free(full);
  return status;
}

/* Polls instead of blocking, so that an abort can interrupt it, and so that it does not tie up the
 * store's only connection. */
static graft_status prefixed_get(const graft_store *store, const char *key, int64_t timeout_ms,
                                 void (*take)(void *context, const void *bytes, size_t size_bytes),
                                 void *context) {
  const graft_prefix_store *prefixed = (const graft_prefix_store *)store;
  const graft_store *whole = prefixed->group->ranks.store;
  char *full = key_in(prefixed, key);
  if (!full) return graft_status_no_memory();
  const int64_t deadline_ms = graft_clock_after(timeout_ms);
  graft_status status;
  for (long pause_ms = 1;; pause_ms += pause_ms < MAX_PAUSE_MS) {
    status = graft_group_failure(prefixed->group);
    if (!status) status = whole->get(whole, full, 0, take, context);
    if (status != GRAFT_DECLINED || graft_clock_ms() >= deadline_ms) break;
    nanosleep(&(struct timespec){0, pause_ms * 1000000}, NULL);
  }
  free(full);
  return status;
}

static graft_prefix_store prefix_store_of(graft_group *group) {
  return (graft_prefix_store){{sizeof(graft_store), prefixed_put, prefixed_get}, group, ""};
}

graft_status graft_communicator_join(graft_group *group, bool is_job) {
  if (!group->ops.join) return NULL;
  if (!is_job) {
    if (group->backend->collectives->joined != group->ops.join)
      group->ops = (graft_collective_ops){0};
    return NULL;
  }
  graft_prefix_store prefixed = prefix_store_of(group);
  strcpy(prefixed.prefix, "job");
  graft_meeting job = group->ranks;
  job.store = &prefixed.store;
  graft_status status = GRAFT_PLUGIN_CALL(group->ops.join(&job));
  if (!status) group->backend->collectives->joined = group->ops.join;
  return graft_status_note(status, "starting the collectives of %s",
                           graft_backend_name(group->backend));
}

static graft_status connect_channel(graft_group *group, graft_request *request) {
  const graft_collective *c = &request->collective;
  graft_prefix_store *prefixed = &request->channel->store;
  *prefixed = prefix_store_of(group);
  graft_meeting ranks = group->ranks;
  ranks.store = &prefixed->store;
  ranks.timeout_ms = c->timeout_ms;
  strcpy(prefixed->prefix, "all");
  if (graft_pattern_is_message(c->pattern)) {
    const bool sends = c->pattern == GRAFT_SEND;
    snprintf(prefixed->prefix, sizeof prefixed->prefix, "from %d to %d",
             sends ? ranks.rank : c->peer, sends ? c->peer : ranks.rank);
    ranks.rank = sends ? 0 : 1;
    ranks.size = 2;
  }
  graft_channel *channel = request->channel;
  void *communicator = NULL;
  graft_status status = GRAFT_DEVICE_CALL(
      channel->device, group->ops.connect(channel->device->impl, &ranks, &communicator));
  if (status && status != GRAFT_DECLINED) return graft_status_note(status, "connecting");

  pthread_mutex_lock(&group->communicators_mutex);
  channel->has_connected = true;
  channel->communicator = communicator;
  channel->has_communicator = !status;
  if (!status && group->has_aborted_communicators) group->ops.abort(communicator);
  pthread_mutex_unlock(&group->communicators_mutex);
  return status;
}

typedef graft_status (*primitive)(const graft_collective_call *call);

static primitive primitive_for(const graft_collective_ops *ops, graft_pattern pattern) {
  switch (pattern) {
    case GRAFT_ALL_REDUCE: return ops->all_reduce;
    case GRAFT_REDUCE_SCATTER: return ops->reduce_scatter;
    case GRAFT_ALL_GATHER: return ops->all_gather;
    case GRAFT_ALL_TO_ALL: return ops->all_to_all;
    default: return ops->broadcast;
  }
}

graft_status graft_communicator_prepare(graft_group *group, graft_request *request,
                                        graft_pattern pattern, graft_dtype dtype) {
  const graft_channel *channel = request->channel;
  if (!request->stream || !channel->device || !primitive_for(&group->ops, pattern) ||
      dtype == GRAFT_DTYPE_UNKNOWN ||
      ((channel->device->info.missing_dtypes | channel->device->emulated_dtypes) &
       GRAFT_DTYPE_BIT(dtype)))
    return GRAFT_DECLINED;
  if (!channel->has_connected) return connect_channel(group, request);
  return channel->has_communicator ? NULL : GRAFT_DECLINED;
}

graft_status graft_communicator_run(graft_group *group, graft_request *request,
                                    graft_pattern pattern, graft_collective_call *call) {
  graft_stream *stream = request->stream;
  call->device = stream->device->impl;
  call->stream = stream->impl;
  call->communicator = request->channel->communicator;
  if (graft_pattern_is_message(pattern)) call->root = 0;
  graft_watch *watch;
  GRAFT_TRY(graft_watch_begin(group, request, &watch));
  graft_failures_disown_work(graft_queues_own_this_thread());
  graft_status status =
      GRAFT_DEVICE_CALL(stream->device, primitive_for(&group->ops, pattern)(call));
  graft_failures_disown_work(false);
  graft_stream_note_work(stream);
  return graft_status_first(graft_watch_end_with_stream(watch), status);
}

void graft_communicator_abort_all(graft_group *group) {
  pthread_mutex_lock(&group->communicators_mutex);
  group->has_aborted_communicators = true;
  for (size_t i = 0; i < graft_group_channel_count(group); i++)
    if (group->channels[i].has_communicator) group->ops.abort(group->channels[i].communicator);
  pthread_mutex_unlock(&group->communicators_mutex);
}

void graft_communicator_disconnect_all(graft_group *group) {
  for (size_t i = 0; i < graft_group_channel_count(group); i++) {
    graft_channel *channel = &group->channels[i];
    graft_device *device = channel->device;
    if (channel->reserved) {
      graft_failures_add_unowned(device, graft_stream_drain(&device->streams[channel->reserved]));
      graft_stream_unreserve(device, channel->reserved);
    }
    pthread_mutex_lock(&group->communicators_mutex);
    if (atomic_exchange(&channel->has_communicator, false))
      group->ops.disconnect(channel->communicator);
    pthread_mutex_unlock(&group->communicators_mutex);
  }
}
