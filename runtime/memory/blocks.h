/* The allocator's bookkeeping: which blocks of which segments are free. Nothing here calls the
 * plugin, and the caller does the locking. Internal. */
#ifndef GRAFT_BLOCKS_H
#define GRAFT_BLOCKS_H

#include "runtime/memory/cache_budget.h"
#include "runtime/memory/segment.h"

/* Buffers up to this size have segments of their own, so that they do not pin down large ones. */
#define GRAFT_SMALL_BUFFER_BYTES (UINT64_C(1) << 20)

/* Starts zeroed. */
typedef struct graft_blocks {
  graft_free_list *free_lists[GRAFT_MAX_STREAMS][2];
  graft_segment *segments;
  graft_range_index addresses;
  graft_buffer *spare; /* Saves a malloc and a free when one block is split and merged in turn. */

  /* The last block to be recycled is merged only when something else is asked for, since a
   * temporary is often followed by another of its size. */
  graft_buffer *unmerged;

  graft_cache_budget budget;
  graft_evictions evictions[GRAFT_MAX_STREAMS][2]; /* By free list. */
  uint64_t misses;
  uint64_t leaving_bytes; /* Of segments that are removed, but not yet forgotten. */

  graft_memory_stats stats;
} graft_blocks;

typedef struct graft_block_request {
  graft_stream *stream;
  uint64_t requested_bytes;
  uint64_t block_bytes;
  graft_pool pool;
  bool is_pooled;
} graft_block_request;

/* Succeeds with no buffer if no free block fits. */
graft_status graft_blocks_take(graft_blocks *blocks, const graft_block_request *wanted,
                               graft_buffer **out_buffer);

/* Adds a new segment, and serves the request from it. Failure: the segment is still the caller's.
 */
graft_status graft_blocks_take_from(graft_blocks *blocks, graft_segment *segment,
                                    const graft_block_request *wanted, graft_buffer **out_buffer);

/* The program is done with the buffer. */
void graft_blocks_retire(graft_blocks *blocks, graft_buffer *buffer);

/* Other streams are done with it too. A segment that is not pooled is removed with its buffer. */
void graft_blocks_recycle(graft_blocks *blocks, graft_buffer *buffer);

/* Removes the wholly free segments, and returns them linked by `next`. The budget starts afresh. */
graft_segment *graft_blocks_remove_idle(graft_blocks *blocks);

/* Call after a miss has added the pooled segment `added`. Removes idle segments until the cache is
 * within its budget, and returns them linked by `next`. */
graft_segment *graft_blocks_evict(graft_blocks *blocks, const graft_segment *added,
                                  uint64_t *out_budget_bytes);

/* Call when a removed segment goes back to the plugin. Until then it counts as reserved. */
void graft_blocks_forget(graft_blocks *blocks, const graft_segment *segment);

/* The live buffer that holds `address`, or NULL. */
graft_buffer *graft_blocks_find(const graft_blocks *blocks, const char *address);

/* A gauge's current value, for both pools together. */
uint64_t graft_blocks_reading(const graft_blocks *blocks, graft_gauge gauge);

graft_memory_stats *graft_blocks_stats(graft_blocks *blocks);

void graft_blocks_release(graft_blocks *blocks);

#endif
