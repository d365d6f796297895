/* The stream checker's clocks, against which memory/race_uses.c holds each use. Internal. */
#ifndef GRAFT_RACE_CLOCKS_H
#define GRAFT_RACE_CLOCKS_H

#include "runtime/device/races.h"
#include "runtime/device/state.h"

/* Each stream of the backend has a slot, and a clock has a tick for each slot. */
struct graft_races {
  pthread_mutex_t mutex;
  size_t stream_count;
  uint64_t *clocks; /* By slot: how far each stream is known to have come when this one goes on. */
  uint64_t *host_clock; /* How far the program has waited. */

  /* By a buffer's own stream, its pool, and the slot of another user: the last use of any released
   * buffer. The next allocation there may get that memory, so it inherits those uses. Whether it
   * does is the allocator's luck, which should not decide whether a bug is found. */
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
