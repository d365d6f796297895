/* How often an op has taken each route, and what the meter has found that to cost. Internal. */
#ifndef GRAFT_TALLY_H
#define GRAFT_TALLY_H

#include <stdatomic.h>

#include "runtime/base/route.h"

typedef struct graft_tally {
  atomic_uint_fast64_t counts[GRAFT_ROUTE_COUNT];
  struct {
    atomic_uint_fast64_t count, nanoseconds, moved_bytes;
  } costs[GRAFT_ROUTE_COUNT];
} graft_tally;

static inline void graft_tally_count(graft_tally *tally, graft_route route) {
  atomic_fetch_add_explicit(&tally->counts[route], 1, memory_order_relaxed);
}

#endif
