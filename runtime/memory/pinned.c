#include "runtime/memory/pinned.h"

#include <inttypes.h>

#include "runtime/base/range_index.h"
#include "runtime/device/deferred.h"
#include "runtime/device/loss.h"
#include "runtime/device/state.h"
#include "runtime/device/stream.h"
#include "runtime/memory/cache_budget.h"
#include "runtime/memory/free_list.h"

enum { MIN_BLOCK_BYTES = 256 };

struct graft_pinned {
  graft_free_node node;
  graft_range range;
  graft_device *device; /* Which allocated it. */
  atomic_size_t references;
  struct graft_use_list *uses;
  graft_pinned *older, *newer; /* While it is idle. */
};

struct graft_pinned_cache {
  pthread_mutex_t mutex;
  graft_free_list idle;
  graft_pinned *oldest, *newest; /* The idle blocks again, in the order of their release. */
  graft_cache_budget budget;
  graft_evictions evictions[GRAFT_FREE_LIST_LEVELS]; /* By power of two. */
  graft_range_index addresses;
  graft_pinned_stats stats;
};

typedef struct hold {
  graft_deferred deferred;
  graft_pinned *block;
} hold;

/* Blocks are never split. Rounding to four sizes for each power of two limits both the waste and
 * the number of distinct sizes. */
static uint64_t block_size(uint64_t size_bytes) {
  if (size_bytes <= MIN_BLOCK_BYTES) return MIN_BLOCK_BYTES;
  return graft_round_up(size_bytes, UINT64_C(1) << (61 - __builtin_clzll(size_bytes)));
}

static void tally(graft_stat *count, graft_stat *bytes, int sign, const graft_pinned *block) {
  graft_stat_add(count, sign);
  graft_stat_add(bytes, sign * (int64_t)block->range.size_bytes);
}

static graft_pinned *hand_out(graft_pinned_cache *cache, graft_pinned *block) {
  block->references = 1;
  tally(&cache->stats.active, &cache->stats.active_bytes, 1, block);
  return block;
}

static void list_idle(graft_pinned_cache *cache, graft_pinned *block) {
  graft_free_list_add(&cache->idle, &block->node);
  block->older = cache->newest;
  block->newer = NULL;
  if (block->older)
    block->older->newer = block;
  else
    cache->oldest = block;
  cache->newest = block;
}

static void unlist_idle(graft_pinned_cache *cache, graft_pinned *block) {
  graft_free_list_remove(&cache->idle, &block->node);
  if (block->older)
    block->older->newer = block->newer;
  else
    cache->oldest = block->newer;
  if (block->newer)
    block->newer->older = block->older;
  else
    cache->newest = block->older;
}

static graft_evictions *evictions_of(graft_pinned_cache *cache, const graft_pinned *block) {
  return &cache->evictions[63 - __builtin_clzll(block->range.size_bytes)];
}

static void destroy(graft_pinned *block) {
  const graft_stream_ops *ops = &block->device->backend->tables.streams;
  if (!ops->pinned_free)
    free(block->range.address);
  else if (block->range.address)
    ops->pinned_free(block->device->impl, block->range.address);
  free(block);
}

/* Destroys idle blocks, the oldest first, until the cache reserves no more than `budget_bytes`. */
static void shrink(graft_pinned_cache *cache, uint64_t budget_bytes) {
  for (;;) {
    pthread_mutex_lock(&cache->mutex);
    const bool is_over = (uint64_t)cache->stats.reserved_bytes.current > budget_bytes;
    graft_pinned *block = is_over ? cache->oldest : NULL;
    if (block) {
      unlist_idle(cache, block);
      graft_range_index_remove(&cache->addresses, &block->range);
      graft_evictions_add(evictions_of(cache, block), block->range.size_bytes);
      tally(&cache->stats.blocks, &cache->stats.reserved_bytes, -1, block);
    }
    pthread_mutex_unlock(&cache->mutex);
    if (!block) return;
    destroy(block);
  }
}

static graft_status create(graft_device *device, uint64_t size_bytes, graft_pinned **out_block) {
  const graft_stream_ops *ops = &device->backend->tables.streams;
  graft_pinned_cache *cache = device->backend->pinned;
  graft_pinned *block = graft_heap_zeroed(sizeof *block);
  if (!block) return graft_status_no_memory();
  block->device = device;
  block->node.size_bytes = block->range.size_bytes = size_bytes;

  void *address = NULL;
  uint64_t budget_bytes = 0;
  graft_status status = NULL;
  if (ops->pinned_allocate) {
    status = GRAFT_DEVICE_CALL(device, ops->pinned_allocate(device->impl, size_bytes, &address));
  } else {
    address = graft_heap_aligned(size_bytes);
    if (!address) status = graft_status_no_memory();
  }
  if (!status) {
    block->range.address = address;
    pthread_mutex_lock(&cache->mutex);
    status = graft_range_index_add(&cache->addresses, &block->range);
    if (!status) {
      tally(&cache->stats.blocks, &cache->stats.reserved_bytes, 1, block);
      *out_block = hand_out(cache, block);
      budget_bytes =
          graft_cache_budget_note_miss(&cache->budget, evictions_of(cache, block), size_bytes,
                                       (uint64_t)cache->stats.active_bytes.current);
    }
    pthread_mutex_unlock(&cache->mutex);
  }
  if (status)
    destroy(block);
  else
    shrink(cache, budget_bytes);
  return status;
}

graft_status graft_pinned_allocate(graft_device *device, uint64_t size_bytes,
                                   graft_pinned **out_block) {
  *out_block = NULL;
  if (size_bytes > INT64_MAX / 2) return graft_status_no_memory();
  graft_pinned_cache *cache = device->backend->pinned;
  uint64_t block_bytes = block_size(size_bytes);
  graft_deferred_poll_all(device->backend);

  pthread_mutex_lock(&cache->mutex);
  graft_free_node *node = graft_free_list_find(&cache->idle, block_bytes);
  if (node && node->size_bytes < 2 * block_bytes) {
    graft_pinned *block = GRAFT_CONTAINER_OF(node, graft_pinned, node);
    unlist_idle(cache, block);
    *out_block = hand_out(cache, block);
  }
  pthread_mutex_unlock(&cache->mutex);
  if (*out_block) return NULL;

  graft_status status = create(device, block_bytes, out_block);
  if (graft_status_code(status) == GRAFT_CODE_OUT_OF_MEMORY) {
    graft_status_free(status);
    status = graft_device_drain(device);
    graft_pinned_empty_cache(device->backend);
    if (!status) status = create(device, block_bytes, out_block);
  }
  return graft_status_note(status, "allocating %" PRIu64 " bytes of pinned memory", size_bytes);
}

void graft_pinned_release(graft_pinned *block) {
  if (!block || graft_backend_is_forked(block->device->backend) || --block->references) return;
  free(block->uses);
  block->uses = NULL;
  graft_pinned_cache *cache = block->device->backend->pinned;
  pthread_mutex_lock(&cache->mutex);
  tally(&cache->stats.active, &cache->stats.active_bytes, -1, block);
  list_idle(cache, block);
  pthread_mutex_unlock(&cache->mutex);
}

void *graft_pinned_address(const graft_pinned *block) { return block->range.address; }

struct graft_use_list **graft_pinned_uses(graft_pinned *block) {
  return &block->uses;
}

graft_pinned *graft_pinned_find(graft_backend *backend, const void *address) {
  if (graft_backend_is_forked(backend)) return NULL;
  pthread_mutex_lock(&backend->pinned->mutex);
  graft_range *range = graft_range_index_find(&backend->pinned->addresses, address);
  graft_pinned *block = range ? GRAFT_CONTAINER_OF(range, graft_pinned, range) : NULL;
  if (block && !block->references) block = NULL;
  pthread_mutex_unlock(&backend->pinned->mutex);
  return block;
}

static void end_hold(graft_deferred *deferred) {
  hold *held = GRAFT_CONTAINER_OF(deferred, hold, deferred);
  graft_pinned_release(held->block);
  free(held);
}

graft_status graft_pinned_hold(graft_pinned *block, graft_stream *stream) {
  hold *held = graft_heap_zeroed(sizeof *held);
  if (!held) return graft_status_first(graft_stream_drain(stream), graft_status_no_memory());
  held->block = block;
  block->references++;
  graft_deferred_add(stream, &held->deferred, end_hold);
  return NULL;
}

bool graft_pinned_is_held(graft_backend *backend, const void *address) {
  graft_pinned *block = graft_pinned_find(backend, address);
  if (!block) return false;
  graft_deferred_poll_all(backend);
  return block->references > 1;
}

void graft_pinned_empty_cache(graft_backend *backend) {
  if (graft_backend_is_forked(backend)) return;
  graft_deferred_poll_all(backend);
  graft_pinned_cache *cache = backend->pinned;
  shrink(cache, 0);
  pthread_mutex_lock(&cache->mutex);
  cache->budget = (graft_cache_budget){0};
  memset(cache->evictions, 0, sizeof cache->evictions);
  pthread_mutex_unlock(&cache->mutex);
}

void graft_pinned_get_stats(graft_backend *backend, graft_pinned_stats *out_stats) {
  *out_stats = (graft_pinned_stats){0};
  if (graft_backend_is_forked(backend)) return;
  pthread_mutex_lock(&backend->pinned->mutex);
  *out_stats = backend->pinned->stats;
  pthread_mutex_unlock(&backend->pinned->mutex);
}

void graft_pinned_reset_stats(graft_backend *backend, void (*reset)(graft_stat *stat)) {
  if (graft_backend_is_forked(backend)) return;
  graft_pinned_stats *stats = &backend->pinned->stats;
  pthread_mutex_lock(&backend->pinned->mutex);
  reset(&stats->active);
  reset(&stats->active_bytes);
  reset(&stats->blocks);
  reset(&stats->reserved_bytes);
  pthread_mutex_unlock(&backend->pinned->mutex);
}

graft_status graft_pinned_cache_create(graft_pinned_cache **out_cache) {
  *out_cache = graft_heap_zeroed(sizeof **out_cache);
  if (!*out_cache) return graft_status_no_memory();
  pthread_mutex_init(&(*out_cache)->mutex, NULL);
  return NULL;
}

void graft_pinned_cache_release(graft_pinned_cache *cache) {
  if (!cache) return;
  shrink(cache, 0);
  pthread_mutex_destroy(&cache->mutex);
  free(cache);
}
