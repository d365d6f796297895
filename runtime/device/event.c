#include "runtime/device/event.h"

#include "runtime/base/clock.h"
#include "runtime/device/failures.h"
#include "runtime/device/loss.h"
#include "runtime/device/races.h"
#include "runtime/device/state.h"
#include "runtime/device/stream.h"

struct graft_event {
  graft_device *device;
  graft_stream *stream;
  uint64_t ticket;
  graft_work_id work;
  void *impl;
  bool is_timed;
  int64_t host_nanoseconds;
  uint64_t *clock; /* The stream checker's. */
  uint64_t capture_number;
};

static const graft_stream_ops *ops_of(const graft_device *device) {
  return &device->backend->tables.streams;
}

graft_status graft_event_record(graft_stream *stream, bool timed, graft_event **out_event) {
  *out_event = NULL;
  graft_device *device = stream->device;
  GRAFT_TRY(graft_loss_check(device));
  graft_event *event = graft_heap_zeroed(sizeof *event);
  if (!event) return graft_status_no_memory();
  event->device = device;
  event->stream = stream;
  event->ticket = stream->submitted;
  event->work = graft_failures_current_work();
  event->is_timed = timed;
  event->capture_number = stream->capture_number;
  graft_status status = graft_races_take_clock(stream, &event->clock);
  if (!status && graft_device_is_async(device))
    status = GRAFT_DEVICE_CALL(
        device, ops_of(device)->event_record(device->impl, stream->impl, timed, &event->impl));
  if (status) {
    free(event->clock);
    free(event);
    return graft_status_note(status, "recording an event on %s", device->name);
  }
  if (timed && !graft_device_is_async(device)) event->host_nanoseconds = graft_clock_nanoseconds();
  *out_event = event;
  return NULL;
}

void graft_event_adopt_clock(graft_event *event, uint64_t *clock) {
  free(event->clock);
  event->clock = clock;
}

uint64_t graft_event_capture_number(const graft_event *event) { return event->capture_number; }

void graft_event_release(graft_event *event) {
  if (!event) return;
  graft_device *device = event->device;
  if (graft_device_is_async(device) && !graft_backend_is_forked(device->backend))
    ops_of(device)->event_release(device->impl, event->impl);
  free(event->clock);
  free(event);
}

graft_status graft_event_query(graft_event *event, bool *out_complete) {
  graft_device *device = event->device;
  graft_stream *stream = event->stream;
  graft_status status = NULL;
  *out_complete = false;
  GRAFT_TRY(graft_loss_check(device));
  *out_complete = !graft_device_is_async(device);
  if (!*out_complete) {
    graft_failures_begin_call(stream);
    status = GRAFT_DEVICE_CALL(
        device, ops_of(device)->event_query(device->impl, event->impl, out_complete));
    if (!status && *out_complete) graft_stream_note_finished(stream, event->ticket);
    status = graft_stream_end_wait(stream, graft_failures_end_call(stream, status, true), false);
    *out_complete &= event->ticket <= stream->checked;
  }
  if (*out_complete) {
    graft_races_note_event_wait(device->backend, event->clock, NULL);
    graft_failures_inherit(event->work);
  }
  return graft_status_first(graft_failures_take(GRAFT_WAIT_FOR_OWN_WORK), status);
}

static graft_status wait_on_host(graft_event *event, bool reads_results) {
  graft_device *device = event->device;
  graft_stream *stream = event->stream;
  if (!graft_device_is_async(device)) return graft_loss_check(device);
  graft_failures_begin_call(stream);
  graft_status status =
      GRAFT_DEVICE_WAIT(device, ops_of(device)->event_synchronize(device->impl, event->impl));
  if (!status) graft_stream_note_finished(stream, event->ticket);
  status = graft_stream_end_wait(stream, graft_failures_end_call(stream, status, true), true);
  if (reads_results) graft_failures_inherit(event->work);
  return graft_status_first(graft_failures_take(GRAFT_WAIT_FOR_OWN_WORK), status);
}

graft_status graft_event_synchronize(graft_event *event) {
  graft_races_note_event_wait(event->device->backend, event->clock, NULL);
  return wait_on_host(event, true);
}

graft_status graft_event_await_failures(graft_event *event) {
  graft_device *device = event->device;
  if (graft_device_outlives_failures(device)) return wait_on_host(event, false);
  if (device->unread_asserts) graft_deferred_poll(device);
  return device->unread_asserts ? wait_on_host(event, false) : NULL;
}

graft_status graft_event_block(graft_event *event, graft_stream *stream) {
  graft_device *device = stream->device;
  GRAFT_TRY(graft_loss_check(event->device));
  graft_races_note_event_wait(device->backend, event->clock, stream);
  if (!graft_device_is_async(device)) return NULL;
  graft_status status = GRAFT_DEVICE_CALL(
      device, ops_of(device)->wait(device->impl, stream->impl, event->device->impl, event->impl));
  if (status == GRAFT_DECLINED) return wait_on_host(event, false);
  graft_stream_note_wait(stream, event->stream, status ? 0 : event->ticket);
  return graft_status_note(status, "making a stream of %s wait", device->name);
}

graft_status graft_event_elapsed(graft_event *start, graft_event *end, int64_t *out_nanoseconds) {
  *out_nanoseconds = 0;
  graft_device *device = start->device;
  GRAFT_TRY(graft_loss_check(device));
  if (!start->is_timed || !end->is_timed || end->device != device)
    return graft_status_make(GRAFT_CODE_INVALID,
                             "both events must have timing enabled, and be of one device");
  if (!graft_device_is_async(device)) {
    *out_nanoseconds = end->host_nanoseconds - start->host_nanoseconds;
    return NULL;
  }
  if (!ops_of(device)->event_elapsed)
    return graft_status_make(GRAFT_CODE_FAILED, "%s cannot time events", device->name);
  bool started, ended;
  GRAFT_TRY(graft_event_query(start, &started));
  GRAFT_TRY(graft_event_query(end, &ended));
  if (!started || !ended)
    return graft_status_make(GRAFT_CODE_INVALID,
                             "both events must be completed before calculating elapsed time");
  return graft_status_note(
      GRAFT_DEVICE_CALL(device, ops_of(device)->event_elapsed(device->impl, start->impl, end->impl,
                                                              out_nanoseconds)),
      "timing events on %s", device->name);
}
