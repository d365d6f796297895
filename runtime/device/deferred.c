#include "runtime/device/deferred.h"

#include "runtime/device/failures.h"
#include "runtime/device/loss.h"
#include "runtime/device/state.h"
#include "runtime/device/stream.h"

static bool has_passed(const graft_stream *stream, const graft_deferred *deferred) {
  return deferred->ticket <= stream->finished || graft_device_is_lost(stream->device);
}

static void record_event(graft_stream *stream, graft_deferred *deferred) {
  graft_device *device = stream->device;
  uint64_t submitted = stream->submitted;
  graft_status status =
      GRAFT_DEVICE_CALL(device, device->backend->tables.streams.event_record(
                                    device->impl, stream->impl, false, &deferred->event));
  deferred->has_event = !status;
  /* An event that is recorded late also covers the actions queued since. */
  if (!status) deferred->ticket = submitted;
  graft_failures_add_unowned(device, status);
}

static void add(graft_stream *stream, graft_deferred *deferred,
                void (*run)(graft_deferred *deferred), bool is_check) {
  graft_device *device = stream->device;
  *deferred =
      (graft_deferred){.run = run, .ticket = graft_stream_ticket(stream), .is_check = is_check};
  if (has_passed(stream, deferred)) {
    run(deferred);
    return;
  }
  /* A Python plugin may be in the middle of any call when the garbage collector frees a tensor, so
   * leave recording the event to the next poll. */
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

void graft_deferred_add(graft_stream *stream, graft_deferred *deferred,
                        void (*run)(graft_deferred *deferred)) {
  add(stream, deferred, run, false);
}

void graft_deferred_add_check(graft_stream *stream, graft_deferred *deferred,
                              void (*run)(graft_deferred *deferred)) {
  add(stream, deferred, run, true);
}

static bool is_due(graft_stream *stream, graft_deferred *deferred) {
  if (has_passed(stream, deferred)) return true;
  if (!deferred->has_event) record_event(stream, deferred);
  if (!deferred->has_event) return false;
  graft_device *device = stream->device;
  bool complete = false;
  graft_failures_begin_call(stream);
  graft_status status = GRAFT_DEVICE_CALL(device, device->backend->tables.streams.event_query(
                                                      device->impl, deferred->event, &complete));
  complete = complete && !status;
  /* The driver may report a failed kernel only once, to this query, so keep its status. */
  graft_failures_add_unowned(device, graft_failures_end_call(stream, status, false));
  if (complete) graft_stream_note_finished(stream, deferred->ticket);
  return complete;
}

/* Under the device's polling mutex, so nobody else removes the first. */
static graft_deferred *take_if_due(graft_stream *stream) {
  pthread_mutex_lock(&stream->mutex);
  graft_deferred *first = stream->first_deferred;
  pthread_mutex_unlock(&stream->mutex);
  if (!first || !is_due(stream, first)) return NULL;
  pthread_mutex_lock(&stream->mutex);
  stream->first_deferred = first->next;
  pthread_mutex_unlock(&stream->mutex);
  return first;
}

/* With a Python plugin, the thread that is polling may be waiting for the GIL, which this thread
 * holds. So only try the lock. Such a plugin has no device-side asserts, so a skipped poll at most
 * leaves a mismatch between ranks to a later wait. */
static bool begin_poll(graft_device *device) {
  if (device->backend->interpreter) return !pthread_mutex_trylock(&device->polling_mutex);
  return !pthread_mutex_lock(&device->polling_mutex);
}

/* Runs the stream's first action. Returns false if none is due. */
static bool run_first(graft_stream *stream) {
  graft_device *device = stream->device;
  if (!begin_poll(device)) return false;
  graft_deferred *due = take_if_due(stream);
  const graft_deferred taken = due ? *due : (graft_deferred){0}; /* Its action may free it. */
  if (taken.is_check) taken.run(due);
  if (due) device->deferred_count--;
  pthread_mutex_unlock(&device->polling_mutex);
  if (taken.has_event) device->backend->tables.streams.event_release(device->impl, taken.event);
  if (due && !taken.is_check) taken.run(due);
  return due;
}

void graft_deferred_poll(graft_device *device) {
  for (int32_t id = 0; id < GRAFT_MAX_STREAMS && device->deferred_count; id++)
    while (device->streams[id].is_created && run_first(&device->streams[id])) {
    }
}

void graft_deferred_poll_all(graft_backend *backend) {
  for (int32_t i = 0; i < backend->device_count; i++)
    if (backend->devices[i].is_open) graft_deferred_poll(&backend->devices[i]);
}
