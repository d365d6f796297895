/* How much a cache of memory may reserve. A plugin that allocates with malloc never reports that it
 * is out of memory, so blocks that are too small to serve again would pile up for ever.
 *
 * A cache asks only on a miss, and then evicts idle blocks, the least recently used first, down to
 * twice the most that it has had in use. A loop may need more than that, for example if each of its
 * phases has another stream. It then misses what was evicted, and each such miss raises the budget,
 * up to five times that peak, so that the loop soon stops missing. The caller does the locking. */
#ifndef GRAFT_CACHE_BUDGET_H
#define GRAFT_CACHE_BUDGET_H

#include <stdint.h>

/* Both start zeroed. */
typedef struct graft_cache_budget {
  uint64_t peak_bytes;      /* In use. */
  uint64_t refetched_bytes; /* Evicted, and then needed again. */
} graft_cache_budget;

/* What has been evicted from one list of blocks, in which any block serves a smaller request. */
typedef struct graft_evictions {
  uint64_t total_bytes, largest_bytes;
} graft_evictions;

void graft_evictions_add(graft_evictions *evictions, uint64_t block_bytes);

/* Notes that a list has been given a new block, with which the whole cache has `used_bytes` in use.
 * Returns how much the cache may reserve. */
uint64_t graft_cache_budget_note_miss(graft_cache_budget *budget, graft_evictions *evictions,
                                      uint64_t block_bytes, uint64_t used_bytes);

#endif
