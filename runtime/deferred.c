#include "deferred.h"

#include "objects.h"
#include "stream.h"

static graft_status name_device(const graft_device *device, graft_status status) {
  return status ? graft_status_note(status, "work on %s failed", device->name) : NULL;
}

/* A query may be the one call that is told of a failed kernel, so its status is never dropped. */
void graft_deferred_keep_failure(graft_device *device, graft_status status) {
  graft_status none = NULL;
  status = name_device(device, status);
  if (status &&
      !atomic_compare_exchange_strong(&device->backend->unreported_failure, &none, status))
    graft_status_free(status);
}

static _Thread_local bool leaves_failures;

bool graft_deferred_leave_failures(bool leave) {
  const bool was_leaving = leaves_failures;
  leaves_failures = leave;
  return was_leaving;
}

graft_status graft_deferred_report(graft_device *device, graft_status status) {
  _Atomic(graft_status) *kept = &device->backend->unreported_failure;
  return graft_status_first(*kept && !leaves_failures ? atomic_exchange(kept, NULL) : NULL,
                            name_device(device, status));
}

static void record_event(graft_stream *stream, graft_deferred *deferred) {
  graft_device *device = stream->device;
  uint64_t submitted = stream->submitted;
  graft_status status = GRAFT_PLUGIN_CALL(device->backend->tables.streams.event_record(
      device->impl, stream->impl, false, &deferred->event));
  deferred->has_event = !status;
  if (!status) deferred->ticket = submitted; /* A late event serves the actions behind it too. */
  graft_deferred_keep_failure(device, status);
}

void graft_deferred_add(graft_stream *stream, graft_deferred *deferred,
                        void (*run)(graft_deferred *deferred)) {
  graft_device *device = stream->device;
  *deferred = (graft_deferred){.run = run, .ticket = stream->submitted};
  if (deferred->ticket <= stream->finished) {
    run(deferred);
    return;
  }
  /* An interpreter may be collecting garbage, anywhere in the plugin's code: leave it to a poll. */
  if (!device->backend->interpreter) record_event(stream, deferred);

  device->deferred_count++;
  pthread_mutex_lock(&stream->mutex);
  if (stream->first_deferred)
    stream->last_deferred->next = deferred;
  else
    stream->first_deferred = deferred;
  stream->last_deferred = deferred;
  pthread_mutex_unlock(&stream->mutex);
}

static graft_deferred *take_first(graft_stream *stream) {
  pthread_mutex_lock(&stream->mutex);
  graft_deferred *deferred = stream->first_deferred;
  if (deferred) stream->first_deferred = deferred->next;
  pthread_mutex_unlock(&stream->mutex);
  return deferred;
}

static void put_back(graft_stream *stream, graft_deferred *deferred) {
  pthread_mutex_lock(&stream->mutex);
  deferred->next = stream->first_deferred;
  if (!deferred->next) stream->last_deferred = deferred;
  stream->first_deferred = deferred;
  pthread_mutex_unlock(&stream->mutex);
}

static bool is_due(graft_stream *stream, graft_deferred *deferred) {
  if (deferred->ticket <= stream->finished) return true;
  if (!deferred->has_event) record_event(stream, deferred);
  if (!deferred->has_event) return false;
  graft_device *device = stream->device;
  bool complete = false;
  graft_status status = GRAFT_PLUGIN_CALL(
      device->backend->tables.streams.event_query(device->impl, deferred->event, &complete));
  complete = complete && !status;
  graft_deferred_keep_failure(device, status);
  if (complete) graft_stream_note_finished(stream, deferred->ticket);
  return complete;
}

void graft_deferred_poll(graft_device *device) {
  for (int32_t id = 0; id < GRAFT_MAX_STREAMS && device->deferred_count; id++) {
    graft_stream *stream = &device->streams[id];
    if (!stream->is_created) continue;
    for (graft_deferred *deferred; (deferred = take_first(stream));) {
      if (!is_due(stream, deferred)) {
        put_back(stream, deferred);
        break;
      }
      device->deferred_count--;
      if (deferred->has_event)
        device->backend->tables.streams.event_release(device->impl, deferred->event);
      deferred->run(deferred);
    }
  }
}
