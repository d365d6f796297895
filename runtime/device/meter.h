/* Measures what each op costs by each route. While it is on, every op waits for its stream. */
#ifndef GRAFT_METER_H
#define GRAFT_METER_H

#include "runtime/base/route.h"
#include "runtime/base/types.h"

struct graft_tally;

typedef struct graft_cost {
  uint64_t count;
  uint64_t nanoseconds;
  uint64_t moved_bytes; /* By the plugin's copy functions. */
} graft_cost;

/* Where the calling thread's meter stood when an op began. */
typedef struct graft_meter_reading {
  bool is_taken;
  uint64_t nanoseconds, moved_bytes;
} graft_meter_reading;

/* For the process. Returns whether it was on. */
GRAFT_API bool graft_meter_enable(bool enable);
bool graft_meter_is_on(void);

/* For the calling thread, whose own use of the device is then left out. Returns whether it was. */
GRAFT_API bool graft_meter_pause(bool pause);

/* Whether it is on, and not paused for the calling thread. */
bool graft_meter_is_watching(void);

/* Call these around an op. An op that fails needs no `stop`. The cost of a nested op is charged to
 * that op alone. `stop` waits for the stream, and returns the status of that wait. */
graft_meter_reading graft_meter_start(void);
graft_status graft_meter_stop(const graft_meter_reading *start, struct graft_tally *tally,
                              graft_route route, graft_stream *stream);

void graft_meter_note_transfer(uint64_t size_bytes);

#endif
