/* The stream checker's vector clocks. memory/race_uses.c checks each use against them. Internal. */
#ifndef GRAFT_RACE_CLOCKS_H
#define GRAFT_RACE_CLOCKS_H

#include "runtime/device/races.h"
#include "runtime/device/state.h"

/* Each stream of the backend has an index, and a vector clock has a tick for each stream. */
struct graft_races {
  pthread_mutex_t mutex;
  size_t stream_count;
  /* A clock for each stream: how much of every stream's work is ordered before its next work. */
  uint64_t *clocks;
  uint64_t *host_clock; /* How much of each stream's work the program has waited for. */

  /* The last use of any released buffer, indexed by the buffer's stream and pool, and then by the
   * stream that used it. The next allocation from that pool inherits these uses, whether or not it
   * gets the same memory, so that finding a race does not depend on the allocator's luck. */
  struct graft_use **released;
};

static inline size_t graft_races_stream_index(const graft_stream *stream) {
  return (size_t)stream->device->index * GRAFT_MAX_STREAMS + (size_t)stream->id;
}

static inline uint64_t *graft_races_clock(const graft_races *races, const graft_stream *stream) {
  return races->clocks + graft_races_stream_index(stream) * races->stream_count;
}

/* Returns the checker, locked, or NULL if it is off. */
graft_races *graft_races_lock(const graft_backend *backend);

#endif
