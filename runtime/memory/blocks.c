#include "runtime/memory/blocks.h"

#include <assert.h>

#include "runtime/device/state.h"

static graft_free_list **free_list_of(graft_blocks *blocks, const graft_stream *stream,
                                      graft_pool pool) {
  return &blocks->free_lists[stream->id][pool == GRAFT_POOL_LARGE];
}

static inline void move_gauge(graft_blocks *blocks, const graft_segment *segment, graft_gauge gauge,
                              int64_t amount) {
  graft_stat *stats = blocks->stats.gauges[gauge];
  graft_stat_add(&stats[GRAFT_POOL_ALL], amount);
  graft_stat_add(&stats[segment->pool], amount);
}

/* Updates a count and the gauge of bytes that follows it. `sign` is 1 or -1. */
static inline void tally(graft_blocks *blocks, const graft_segment *segment, graft_gauge count,
                         int sign, uint64_t size_bytes) {
  move_gauge(blocks, segment, count, sign);
  move_gauge(blocks, segment, count + 1, sign * (int64_t)size_bytes);
}

static bool is_whole_segment(const graft_buffer *block) { return !block->before && !block->after; }

static void list_block(graft_blocks *blocks, graft_buffer *block) {
  graft_segment *segment = block->segment;
  block->state = GRAFT_BUFFER_FREE;
  graft_free_list_add(*free_list_of(blocks, segment->stream, segment->pool), &block->node);
  if (is_whole_segment(block))
    segment->idle_since = blocks->misses;
  else
    tally(blocks, segment, GRAFT_GAUGE_INACTIVE_SPLITS, 1, block->node.size_bytes);
}

static void unlist_block(graft_blocks *blocks, graft_buffer *block) {
  graft_segment *segment = block->segment;
  graft_free_list_remove(*free_list_of(blocks, segment->stream, segment->pool), &block->node);
  if (!is_whole_segment(block))
    tally(blocks, segment, GRAFT_GAUGE_INACTIVE_SPLITS, -1, block->node.size_bytes);
}

/* Cuts an unlisted block to `size_bytes`, unless the rest would be too small to serve its pool. */
static void split(graft_blocks *blocks, graft_buffer *block, uint64_t size_bytes) {
  assert(size_bytes <= block->node.size_bytes);
  uint64_t rest_bytes = block->node.size_bytes - size_bytes;
  if (!rest_bytes ||
      (block->segment->pool == GRAFT_POOL_LARGE && rest_bytes <= GRAFT_SMALL_BUFFER_BYTES))
    return;
  graft_buffer *rest = blocks->spare;
  assert(rest); /* From prepare(). */
  blocks->spare = NULL;
  rest->node.size_bytes = rest_bytes;
  rest->segment = block->segment;
  rest->offset_bytes = block->offset_bytes + size_bytes;
  rest->before = block;
  rest->after = block->after;
  if (rest->after) rest->after->before = rest;
  block->after = rest;
  block->node.size_bytes = size_bytes;
  list_block(blocks, rest);
}

static void absorb_next(graft_blocks *blocks, graft_buffer *block) {
  graft_buffer *next = block->after;
  block->node.size_bytes += next->node.size_bytes;
  block->after = next->after;
  if (block->after) block->after->before = block;
  free(blocks->spare);
  blocks->spare = next;
}

static void merge_and_list(graft_blocks *blocks, graft_buffer *block) {
  if (block->after && block->after->state == GRAFT_BUFFER_FREE) {
    unlist_block(blocks, block->after);
    absorb_next(blocks, block);
  }
  if (block->before && block->before->state == GRAFT_BUFFER_FREE) {
    block = block->before;
    unlist_block(blocks, block);
    absorb_next(blocks, block);
  }
  list_block(blocks, block);
}

static void finish_merging(graft_blocks *blocks) {
  if (blocks->unmerged) merge_and_list(blocks, blocks->unmerged);
  blocks->unmerged = NULL;
}

static graft_buffer *hand_out(graft_blocks *blocks, graft_buffer *block, uint64_t requested_bytes) {
  block->state = GRAFT_BUFFER_LIVE;
  block->requested_bytes = requested_bytes;
  tally(blocks, block->segment, GRAFT_GAUGE_ALLOCATIONS, 1, block->node.size_bytes);
  tally(blocks, block->segment, GRAFT_GAUGE_ACTIVE, 1, block->node.size_bytes);
  move_gauge(blocks, block->segment, GRAFT_GAUGE_REQUESTED_BYTES, (int64_t)requested_bytes);
  return block;
}

static void link_segment(graft_blocks *blocks, graft_segment *segment) {
  segment->next = blocks->segments;
  if (segment->next) segment->next->previous = segment;
  blocks->segments = segment;
}

static void unlink_segment(graft_blocks *blocks, graft_segment *segment) {
  if (segment->next) segment->next->previous = segment->previous;
  if (segment->previous)
    segment->previous->next = segment->next;
  else
    blocks->segments = segment->next;
  graft_range_index_remove(&blocks->addresses, &segment->range);
  blocks->leaving_bytes += segment->range.size_bytes;
}

/* Gets the heap memory that splitting needs, so that nothing after this can fail. */
static graft_status prepare(graft_blocks *blocks, const graft_block_request *wanted) {
  if (!wanted->is_pooled) return NULL;
  graft_free_list **list = free_list_of(blocks, wanted->stream, wanted->pool);
  if (!*list) *list = graft_heap_zeroed(sizeof **list);
  if (!blocks->spare) blocks->spare = graft_heap_zeroed(sizeof *blocks->spare);
  return *list && blocks->spare ? NULL : graft_status_no_memory();
}

graft_status graft_blocks_take(graft_blocks *blocks, const graft_block_request *wanted,
                               graft_buffer **out_buffer) {
  graft_buffer *block = blocks->unmerged;
  if (block && block->node.size_bytes == wanted->block_bytes &&
      block->segment->stream == wanted->stream) {
    blocks->unmerged = NULL;
  } else {
    finish_merging(blocks);
    GRAFT_TRY(prepare(blocks, wanted));
    graft_free_node *node = graft_free_list_find(
        *free_list_of(blocks, wanted->stream, wanted->pool), wanted->block_bytes);
    if (!node) return NULL;
    block = GRAFT_CONTAINER_OF(node, graft_buffer, node);
    unlist_block(blocks, block);
    split(blocks, block, wanted->block_bytes);
  }
  *out_buffer = hand_out(blocks, block, wanted->requested_bytes);
  return NULL;
}

graft_status graft_blocks_take_from(graft_blocks *blocks, graft_segment *segment,
                                    const graft_block_request *wanted, graft_buffer **out_buffer) {
  GRAFT_TRY(prepare(blocks, wanted));
  GRAFT_TRY(graft_range_index_add(&blocks->addresses, &segment->range));
  segment->pool = wanted->pool;
  segment->is_pooled = wanted->is_pooled;
  link_segment(blocks, segment);
  tally(blocks, segment, GRAFT_GAUGE_SEGMENTS, 1, segment->range.size_bytes);
  split(blocks, &segment->first, wanted->block_bytes);
  *out_buffer = hand_out(blocks, &segment->first, wanted->requested_bytes);
  return NULL;
}

void graft_blocks_retire(graft_blocks *blocks, graft_buffer *buffer) {
  assert(buffer->state == GRAFT_BUFFER_LIVE); /* Or it has been released twice. */
  buffer->state = GRAFT_BUFFER_WAITING;
  tally(blocks, buffer->segment, GRAFT_GAUGE_ALLOCATIONS, -1, buffer->node.size_bytes);
}

void graft_blocks_recycle(graft_blocks *blocks, graft_buffer *buffer) {
  assert(buffer->state == GRAFT_BUFFER_WAITING);
  graft_segment *segment = buffer->segment;
  tally(blocks, segment, GRAFT_GAUGE_ACTIVE, -1, buffer->node.size_bytes);
  move_gauge(blocks, segment, GRAFT_GAUGE_REQUESTED_BYTES, -(int64_t)buffer->requested_bytes);
  if (segment->is_pooled) {
    finish_merging(blocks);
    blocks->unmerged = buffer;
    __builtin_prefetch(buffer->before); /* In a large heap, merging would wait for these. */
    __builtin_prefetch(buffer->after);
  } else {
    unlink_segment(blocks, segment);
  }
}

static bool is_idle(const graft_segment *segment) {
  return segment->first.state == GRAFT_BUFFER_FREE && is_whole_segment(&segment->first);
}

static void remove_segment(graft_blocks *blocks, graft_segment *segment, graft_segment **removed) {
  unlist_block(blocks, &segment->first);
  unlink_segment(blocks, segment);
  segment->next = *removed;
  *removed = segment;
}

graft_segment *graft_blocks_remove_idle(graft_blocks *blocks) {
  finish_merging(blocks);
  graft_segment *removed = NULL;
  for (graft_segment *segment = blocks->segments, *next; segment; segment = next) {
    next = segment->next;
    if (is_idle(segment)) remove_segment(blocks, segment, &removed);
  }
  blocks->budget = (graft_cache_budget){0};
  memset(blocks->evictions, 0, sizeof blocks->evictions);
  return removed;
}

static graft_evictions *evictions_of(graft_blocks *blocks, const graft_segment *segment) {
  return &blocks->evictions[segment->stream->id][segment->pool == GRAFT_POOL_LARGE];
}

static graft_segment *longest_idle(const graft_blocks *blocks) {
  graft_segment *found = NULL;
  for (graft_segment *segment = blocks->segments; segment; segment = segment->next)
    if (is_idle(segment) && (!found || segment->idle_since <= found->idle_since)) found = segment;
  return found;
}

graft_segment *graft_blocks_evict(graft_blocks *blocks, const graft_segment *added,
                                  uint64_t *out_budget_bytes) {
  finish_merging(blocks);
  blocks->misses++;
  const uint64_t used_bytes = graft_blocks_reading(blocks, GRAFT_GAUGE_ACTIVE_BYTES) +
                              graft_blocks_reading(blocks, GRAFT_GAUGE_INACTIVE_SPLIT_BYTES);
  *out_budget_bytes = graft_cache_budget_note_miss(&blocks->budget, evictions_of(blocks, added),
                                                   added->range.size_bytes, used_bytes);
  const uint64_t reserved_bytes = graft_blocks_reading(blocks, GRAFT_GAUGE_RESERVED_BYTES);
  graft_segment *removed = NULL;
  while (reserved_bytes - blocks->leaving_bytes > *out_budget_bytes) {
    graft_segment *segment = longest_idle(blocks);
    assert(segment); /* The budget covers all that is in use. */
    graft_evictions_add(evictions_of(blocks, segment), segment->range.size_bytes);
    remove_segment(blocks, segment, &removed);
  }
  return removed;
}

void graft_blocks_forget(graft_blocks *blocks, const graft_segment *segment) {
  blocks->leaving_bytes -= segment->range.size_bytes;
  tally(blocks, segment, GRAFT_GAUGE_SEGMENTS, -1, segment->range.size_bytes);
}

graft_buffer *graft_blocks_find(const graft_blocks *blocks, const char *address) {
  graft_range *range = graft_range_index_find(&blocks->addresses, address);
  if (!range) return NULL;
  graft_buffer *block = &GRAFT_CONTAINER_OF(range, graft_segment, range)->first;
  while (block->after && block->after->offset_bytes <= (uint64_t)(address - range->address))
    block = block->after;
  return block->state == GRAFT_BUFFER_LIVE ? block : NULL;
}

uint64_t graft_blocks_reading(const graft_blocks *blocks, graft_gauge gauge) {
  return (uint64_t)blocks->stats.gauges[gauge][GRAFT_POOL_ALL].current;
}

graft_memory_stats *graft_blocks_stats(graft_blocks *blocks) {
  finish_merging(blocks);
  return &blocks->stats;
}

void graft_blocks_release(graft_blocks *blocks) {
  for (size_t id = 0; id < GRAFT_MAX_STREAMS; id++) {
    free(blocks->free_lists[id][0]);
    free(blocks->free_lists[id][1]);
  }
  free(blocks->spare);
}
