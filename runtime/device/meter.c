#include "runtime/device/meter.h"

#include "runtime/base/clock.h"
#include "runtime/device/stream.h"
#include "runtime/device/tally.h"

static atomic_bool is_on;

/* Ops nest. The time and bytes that an inner op has claimed are subtracted, so that the enclosing
 * op is not charged for them too. */
static _Thread_local struct {
  bool is_paused;
  uint64_t claimed_nanoseconds;
  uint64_t unclaimed_bytes;
} this_thread;

bool graft_meter_enable(bool enable) { return atomic_exchange(&is_on, enable); }

bool graft_meter_is_on(void) { return atomic_load_explicit(&is_on, memory_order_relaxed); }

bool graft_meter_pause(bool pause) {
  bool was_paused = this_thread.is_paused;
  this_thread.is_paused = pause;
  return was_paused;
}

bool graft_meter_is_watching(void) { return graft_meter_is_on() && !this_thread.is_paused; }

static uint64_t unclaimed_nanoseconds(void) {
  return (uint64_t)graft_clock_nanoseconds() - this_thread.claimed_nanoseconds;
}

graft_meter_reading graft_meter_start(void) {
  if (!graft_meter_is_watching()) return (graft_meter_reading){0};
  return (graft_meter_reading){true, unclaimed_nanoseconds(), this_thread.unclaimed_bytes};
}

graft_status graft_meter_stop(const graft_meter_reading *start, graft_tally *tally,
                              graft_route route, graft_stream *stream) {
  if (!start->is_taken) return NULL;
  graft_status status = graft_stream_drain(stream);
  uint64_t nanoseconds = unclaimed_nanoseconds() - start->nanoseconds;
  tally->costs[route].count++;
  tally->costs[route].nanoseconds += nanoseconds;
  tally->costs[route].moved_bytes += this_thread.unclaimed_bytes - start->moved_bytes;
  this_thread.claimed_nanoseconds += nanoseconds;
  this_thread.unclaimed_bytes = start->moved_bytes;
  return status;
}

void graft_meter_note_transfer(uint64_t size_bytes) {
  if (graft_meter_is_on()) this_thread.unclaimed_bytes += size_bytes;
}
