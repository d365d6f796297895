#include "runtime/device/stream.h"

#include <inttypes.h>
#include <sched.h>

#include "runtime/base/clock.h"
#include "runtime/device/deferred.h"
#include "runtime/device/event.h"
#include "runtime/device/failures.h"
#include "runtime/device/loss.h"
#include "runtime/device/races.h"
#include "runtime/device/state.h"

static graft_status create_stream(graft_stream *stream) {
  graft_device *device = stream->device;
  const graft_stream_ops *ops = &device->backend->tables.streams;
  void *impl = NULL;
  if (graft_device_is_async(device)) {
    bool urgent = stream->id > GRAFT_STREAMS_PER_PRIORITY;
    graft_status status = GRAFT_DEVICE_CALL(device, ops->create(device->impl, urgent, &impl));
    if (status) return graft_status_note(status, "creating a stream on %s", device->name);
  }
  pthread_mutex_lock(&stream->mutex);
  bool is_first = !stream->is_created;
  if (is_first) stream->impl = impl;
  stream->is_created = true;
  pthread_mutex_unlock(&stream->mutex);
  if (!is_first && graft_device_is_async(device)) ops->release(device->impl, impl);
  return NULL;
}

graft_status graft_stream_get(graft_device *device, int64_t id, graft_stream **out_stream) {
  *out_stream = NULL;
  if (id < 0 || id >= GRAFT_MAX_STREAMS)
    return graft_status_make(GRAFT_CODE_INVALID, "%s has no stream %" PRId64, device->name, id);
  GRAFT_TRY(graft_loss_check(device));
  graft_stream *stream = &device->streams[id];
  if (!stream->is_created) GRAFT_TRY(create_stream(stream));
  *out_stream = stream;
  return NULL;
}

__attribute__((noinline)) static graft_status open_and_get(graft_backend *backend,
                                                           int64_t device_index, int64_t id,
                                                           graft_stream **out_stream) {
  *out_stream = NULL;
  graft_device *device;
  GRAFT_TRY(graft_device_get(backend, device_index, &device));
  return graft_stream_get(device, id, out_stream);
}

graft_status graft_stream_find(graft_backend *backend, int64_t device_index, int64_t id,
                               graft_stream **out_stream) {
  if (graft_device_is_open(backend, device_index) && id >= 0 && id < GRAFT_MAX_STREAMS) {
    graft_device *device = &backend->devices[device_index];
    *out_stream = &device->streams[id];
    if ((*out_stream)->is_created && !graft_device_is_lost(device)) return NULL;
  }
  return open_and_get(backend, device_index, id, out_stream);
}

int32_t graft_stream_next_id(graft_device *device, bool urgent) {
  unsigned turn = device->streams_handed_out[urgent]++ % GRAFT_STREAMS_PER_PRIORITY;
  return 1 + (int32_t)turn + (urgent ? GRAFT_STREAMS_PER_PRIORITY : 0);
}

graft_status graft_stream_reserve(graft_device *device, int32_t *out_id) {
  *out_id = 0;
  if (!graft_device_is_async(device)) return NULL;
  for (int32_t i = 0; i < GRAFT_RESERVABLE_STREAMS; i++) {
    if (atomic_exchange(&device->is_reserved[i], true)) continue;
    *out_id = GRAFT_POOLED_STREAMS + i;
    return NULL;
  }
  return graft_status_make(GRAFT_CODE_INVALID,
                           "%s has its limit of %d communicators; destroy a process group, or "
                           "give messages a tag other than 0",
                           device->name, GRAFT_RESERVABLE_STREAMS);
}

void graft_stream_unreserve(graft_device *device, int32_t id) {
  device->is_reserved[id - GRAFT_POOLED_STREAMS] = false;
}

bool graft_streams_await_other_ranks(const graft_device *device) {
  for (int32_t id = GRAFT_POOLED_STREAMS; id < GRAFT_MAX_STREAMS; id++)
    if (device->streams[id].finished < device->streams[id].submitted) return true;
  return false;
}

graft_device *graft_stream_device(const graft_stream *stream) { return stream->device; }

int32_t graft_stream_id(const graft_stream *stream) { return stream->id; }

void graft_stream_note_work(graft_stream *stream) {
  if (graft_device_is_async(stream->device)) stream->submitted++;
}

uint64_t graft_stream_ticket(graft_stream *stream) {
  return stream->native_handle ? ++stream->submitted : stream->submitted;
}

void graft_stream_note_finished(graft_stream *stream, uint64_t ticket) {
  uint_fast64_t finished = stream->finished;
  while (finished < ticket && !atomic_compare_exchange_weak(&stream->finished, &finished, ticket)) {
  }
}

/* An entry holds a stream's id in its low byte, and a ticket above that. */
void graft_stream_note_wait(graft_stream *stream, const graft_stream *other, uint64_t ticket) {
  graft_stream_note_work(stream);
  stream->wait_ticket = stream->submitted;
  if (other->device == stream->device && !graft_stream_comes_after(stream, other, ticket))
    stream->awaited[(size_t)other->id % GRAFT_COUNT_OF(stream->awaited)] =
        ticket << 8 | (uint64_t)other->id;
}

bool graft_stream_comes_after(const graft_stream *stream, const graft_stream *other,
                              uint64_t ticket) {
  if (stream == other || ticket <= other->finished) return true;
  const uint64_t entry = stream->awaited[(size_t)other->id % GRAFT_COUNT_OF(stream->awaited)];
  return (entry & 0xFF) == (uint64_t)other->id && entry >> 8 >= ticket;
}

graft_status graft_stream_end_wait(graft_stream *stream, graft_status status, bool may_block) {
  status = graft_status_note(status, "work on %s failed", stream->device->name);
  status = graft_status_first(graft_loss_check(stream->device), status);
  return graft_status_first(status, graft_failures_check(stream, may_block));
}

graft_status graft_stream_report(graft_stream *stream) {
  graft_status status = graft_stream_end_wait(stream, NULL, false);
  return graft_status_first(graft_failures_take(GRAFT_WAIT_FOR_OWN_WORK), status);
}

static graft_status wait_for(graft_stream *stream, graft_wait_kind kind) {
  graft_device *device = stream->device;
  if (!graft_device_is_async(device)) return graft_loss_check(device);
  uint64_t submitted = graft_stream_ticket(stream);
  graft_status status = NULL;
  if (kind == GRAFT_WAIT_FOR_ALL_WORK || stream->finished < submitted) {
    graft_failures_begin_call(stream);
    status = GRAFT_DEVICE_WAIT(
        device, device->backend->tables.streams.synchronize(device->impl, stream->impl));
    if (!status) graft_stream_note_finished(stream, submitted);
    status = graft_failures_end_call(stream, status, true);
  }
  status = graft_stream_end_wait(stream, status, true);
  return graft_status_first(graft_failures_take(kind), status);
}

graft_status graft_stream_synchronize(graft_stream *stream) {
  graft_races_note_host_wait(stream);
  return wait_for(stream, GRAFT_WAIT_FOR_ALL_WORK);
}

graft_status graft_stream_drain(graft_stream *stream) {
  return wait_for(stream, GRAFT_WAIT_FOR_OWN_WORK);
}

static void clear_marker(graft_deferred *marker) {
  GRAFT_CONTAINER_OF(marker, graft_stream, marker)->has_marker = false;
}

/* Another library may have queued work on a stream whose native handle it has, so only a new marker
 * shows that the stream is idle. This gives the marker a moment to complete. */
static void poll_for_a_moment(graft_stream *stream, uint64_t ticket) {
  enum { MOMENT_NANOSECONDS = 1000000 };
  const int64_t deadline = graft_clock_nanoseconds() + MOMENT_NANOSECONDS;
  while (stream->finished < ticket && graft_clock_nanoseconds() < deadline) {
    sched_yield();
    graft_deferred_poll(stream->device);
  }
}

/* A marker is an event at the end of the stream. It takes time to complete even on an idle stream,
 * so it is kept from one query to the next instead of being recorded anew. */
graft_status graft_stream_query(graft_stream *stream, bool *out_idle) {
  uint64_t submitted = graft_stream_ticket(stream);
  graft_deferred_poll(stream->device);
  if (stream->finished < submitted && !atomic_exchange(&stream->has_marker, true)) {
    graft_deferred_add(stream, &stream->marker, clear_marker);
    graft_deferred_poll(stream->device);
    if (stream->native_handle) poll_for_a_moment(stream, submitted);
  }
  graft_status status = graft_stream_report(stream);
  *out_idle = stream->checked >= submitted;
  if (*out_idle) graft_races_note_host_wait(stream);
  return status;
}

graft_status graft_stream_follow(graft_stream *stream, graft_stream *earlier) {
  graft_event *event;
  GRAFT_TRY(graft_event_record(earlier, false, &event));
  graft_status status = graft_event_block(event, stream);
  graft_event_release(event);
  return status;
}
