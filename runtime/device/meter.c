#include "runtime/device/meter.h"

#include "runtime/base/clock.h"
#include "runtime/device/stream.h"
#include "runtime/dispatch/op_record.h"

static atomic_bool is_on;

/* Time and bytes that have been put down to some op are taken off these, so that an enclosing op
 * does not see them. */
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

graft_status graft_meter_stop(const graft_meter_reading *start, graft_op *op, graft_route route,
                              graft_stream *stream) {
  if (!start->is_taken) return NULL;
  graft_status status = graft_stream_drain(stream);
  uint64_t nanoseconds = unclaimed_nanoseconds() - start->nanoseconds;
  op->costs[route].count++;
  op->costs[route].nanoseconds += nanoseconds;
  op->costs[route].moved_bytes += this_thread.unclaimed_bytes - start->moved_bytes;
  this_thread.claimed_nanoseconds += nanoseconds;
  this_thread.unclaimed_bytes = start->moved_bytes;
  return status;
}

void graft_meter_note_transfer(uint64_t size_bytes) {
  if (graft_meter_is_on()) this_thread.unclaimed_bytes += size_bytes;
}

void graft_meter_visit(graft_backend *backend,
                       void (*visit)(void *context, const char *op, graft_route route,
                                     const graft_cost *cost),
                       void *context) {
  for (graft_op *op = graft_op_newest(backend); op; op = op->next)
    for (graft_route route = 0; route < GRAFT_ROUTE_COUNT; route++) {
      const graft_cost cost = {op->costs[route].count, op->costs[route].nanoseconds,
                               op->costs[route].moved_bytes};
      if (cost.count) visit(context, graft_op_name(op), route, &cost);
    }
}
