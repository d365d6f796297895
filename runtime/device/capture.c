#include "runtime/device/capture.h"

#include "runtime/device/event.h"
#include "runtime/device/state.h"
#include "runtime/device/stream.h"

/* Captures are numbered from 1, and streams and events keep the number of the last one that they
 * were in. So ending a capture has nothing to clear. */
static atomic_uint_fast64_t begun_count, active_number;

static _Thread_local bool is_paused;

static bool is_active(uint64_t number) { return number && number == active_number; }

graft_status graft_capture_begin(graft_stream *stream) {
  const uint64_t number = ++begun_count;
  uint_fast64_t none = 0;
  if (!atomic_compare_exchange_strong(&active_number, &none, number))
    return graft_status_make(GRAFT_CODE_INVALID,
                             "a capture is under way, and there can be only one");
  stream->capture_number = number;
  return NULL;
}

graft_status graft_capture_end(graft_backend *backend, bool waits) {
  const uint64_t number = atomic_exchange(&active_number, 0);
  for (int32_t index = 0; waits && number && index < backend->device_count; index++) {
    graft_device *device = &backend->devices[index];
    for (int32_t id = 0; device->is_open && id < GRAFT_MAX_STREAMS; id++)
      if (device->streams[id].capture_number == number)
        GRAFT_TRY(graft_stream_synchronize(&device->streams[id]));
  }
  return NULL;
}

bool graft_capture_is_active(void) {
  return atomic_load_explicit(&active_number, memory_order_relaxed);
}

bool graft_stream_is_captured(const graft_stream *stream) {
  return is_active(stream->capture_number);
}

bool graft_capture_records(const graft_stream *stream) {
  return graft_stream_is_captured(stream) && !is_paused;
}

bool graft_capture_pause(bool pause) {
  const bool was_paused = is_paused;
  is_paused = pause;
  return was_paused;
}

static void join(graft_stream *waiter, uint64_t number) {
  if (is_active(number)) waiter->capture_number = number;
}

void graft_capture_note_follow(graft_stream *waiter, const graft_stream *source) {
  join(waiter, source->capture_number);
}

void graft_capture_note_block(graft_stream *waiter, const graft_event *event) {
  join(waiter, graft_event_capture_number(event));
}

graft_status graft_capture_refusal(const char *what) {
  return graft_status_make(GRAFT_CODE_INVALID,
                           "%s gives the program something that depends on the device's data, so "
                           "it cannot be captured",
                           what);
}
