/* The allocator's statistics, with the meanings that torch.cuda.memory_stats gives them. */
#ifndef GRAFT_MEMORY_STATS_H
#define GRAFT_MEMORY_STATS_H

#include <stdint.h>

typedef struct graft_stat {
  int64_t current, peak, allocated, freed;
} graft_stat;

typedef enum graft_pool {
  GRAFT_POOL_ALL,
  GRAFT_POOL_SMALL,
  GRAFT_POOL_LARGE,
  GRAFT_POOL_COUNT
} graft_pool;

/* Each of the first four is a count, and is followed by its bytes. */
typedef enum graft_gauge {
  GRAFT_GAUGE_ALLOCATIONS,
  GRAFT_GAUGE_ALLOCATED_BYTES,
  GRAFT_GAUGE_ACTIVE, /* Allocated, or released but still in use on another stream. */
  GRAFT_GAUGE_ACTIVE_BYTES,
  GRAFT_GAUGE_SEGMENTS,
  GRAFT_GAUGE_RESERVED_BYTES,
  GRAFT_GAUGE_INACTIVE_SPLITS, /* Free, in a segment that is partly in use. */
  GRAFT_GAUGE_INACTIVE_SPLIT_BYTES,
  GRAFT_GAUGE_REQUESTED_BYTES,
  GRAFT_GAUGE_COUNT,
} graft_gauge;

typedef struct graft_memory_stats {
  graft_stat gauges[GRAFT_GAUGE_COUNT][GRAFT_POOL_COUNT];
  int64_t retries;
  int64_t out_of_memory_errors;
} graft_memory_stats;

static inline void graft_stat_add(graft_stat *stat, int64_t amount) {
  stat->current += amount;
  if (amount < 0) {
    stat->freed -= amount;
    return;
  }
  stat->allocated += amount;
  if (stat->current > stat->peak) stat->peak = stat->current;
}

static inline void graft_stat_reset_peak(graft_stat *stat) { stat->peak = stat->current; }

static inline void graft_stat_reset_totals(graft_stat *stat) { stat->allocated = stat->freed = 0; }

#endif
