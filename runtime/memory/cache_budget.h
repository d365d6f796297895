/* How much memory a cache may keep reserved. A plugin that allocates with malloc never runs out, so
 * without a budget, blocks that are too small for reuse would pile up for ever.
 *
 * On each miss the cache evicts idle blocks, least recently used first, down to twice its peak use.
 * A loop may need more, for example if each of its phases uses another stream. It then misses on
 * blocks that were evicted, and each such miss raises the budget, up to five times the peak, so the
 * loop soon stops missing. The caller does the locking. */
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
