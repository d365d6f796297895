#include "runtime/device/races.h"

#include "runtime/device/race_clocks.h"
#include "runtime/device/state.h"

static void advance(const graft_races *races, uint64_t *clock, const uint64_t *other) {
  for (size_t stream_index = 0; stream_index < races->stream_count; stream_index++)
    if (other[stream_index] > clock[stream_index]) clock[stream_index] = other[stream_index];
}

bool graft_races_are_checked(const graft_backend *backend) { return backend->checks_races; }

static _Thread_local bool is_paused;

bool graft_races_pause(bool pause) {
  bool was_paused = is_paused;
  is_paused = pause;
  return was_paused;
}

bool graft_races_are_paused(void) { return is_paused; }

bool graft_races_are_watched(const graft_backend *backend) {
  return backend->checks_races && !is_paused;
}

graft_races *graft_races_lock(const graft_backend *backend) {
  if (!backend->checks_races) return NULL;
  graft_races *races = backend->races;
  pthread_mutex_lock(&races->mutex);
  return races;
}

/* ------------------------------------------------------------------------ Order */

void graft_races_note_host_wait(graft_stream *stream) {
  graft_races *races = graft_races_lock(stream->device->backend);
  if (!races) return;
  advance(races, races->host_clock, graft_races_clock(races, stream));
  pthread_mutex_unlock(&races->mutex);
}

graft_status graft_races_take_clock(graft_stream *stream, uint64_t **out_clock) {
  *out_clock = NULL;
  graft_races *races = graft_races_lock(stream->device->backend);
  if (!races) return NULL;
  *out_clock = graft_heap_zeroed(races->stream_count * sizeof **out_clock);
  if (*out_clock) advance(races, *out_clock, graft_races_clock(races, stream));
  pthread_mutex_unlock(&races->mutex);
  return *out_clock ? NULL : graft_status_no_memory();
}

void graft_races_note_event_wait(graft_backend *backend, const uint64_t *clock,
                                 graft_stream *waiter) {
  graft_races *races = clock ? graft_races_lock(backend) : NULL;
  if (!races) return;
  advance(races, waiter ? graft_races_clock(races, waiter) : races->host_clock, clock);
  pthread_mutex_unlock(&races->mutex);
}

/* ------------------------------------------------------------------------ Turning it on */

static graft_status create(graft_backend *backend) {
  graft_races *races = graft_heap_zeroed(sizeof *races);
  if (!races) return graft_status_no_memory();
  pthread_mutex_init(&races->mutex, NULL);
  size_t count = (size_t)backend->device_count * GRAFT_MAX_STREAMS;
  races->clocks = graft_heap_zeroed((count + 1) * count * sizeof *races->clocks);
  races->released = graft_heap_zeroed(2 * count * sizeof(struct graft_use *));
  if (!races->clocks || !races->released) {
    graft_races_release(races);
    return graft_status_no_memory();
  }
  races->stream_count = count;
  races->host_clock = races->clocks + count * count;
  graft_races *none = NULL;
  if (!atomic_compare_exchange_strong(&backend->races, &none, races)) graft_races_release(races);
  return NULL;
}

graft_status graft_races_enable(graft_backend *backend, bool enable, bool *out_was_enabled) {
  *out_was_enabled = backend->checks_races;
  if (enable == *out_was_enabled || graft_backend_is_forked(backend)) return NULL;
  GRAFT_TRY(graft_backend_start(backend));
  if (!backend->races) GRAFT_TRY(create(backend));
  graft_races *races = backend->races;
  pthread_mutex_lock(&races->mutex);
  for (size_t stream_index = 0; stream_index < races->stream_count; stream_index++)
    races->host_clock[stream_index] =
        races->clocks[stream_index * races->stream_count + stream_index];
  backend->checks_races = enable;
  pthread_mutex_unlock(&races->mutex);
  return NULL;
}

void graft_races_release(graft_races *races) {
  if (!races) return;
  for (size_t i = 0; races->released && i < 2 * races->stream_count; i++) free(races->released[i]);
  pthread_mutex_destroy(&races->mutex);
  free(races->released);
  free(races->clocks);
  free(races);
}
