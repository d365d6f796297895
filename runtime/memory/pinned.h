/* The cache of pinned host memory. A block is reused only when no queued copy needs it. */
#ifndef GRAFT_PINNED_H
#define GRAFT_PINNED_H

#include "runtime/base/types.h"
#include "runtime/memory/memory_stats.h"

typedef struct graft_pinned graft_pinned;
typedef struct graft_pinned_cache graft_pinned_cache;

typedef struct graft_pinned_stats {
  graft_stat active, active_bytes; /* In use by the program or by a queued copy. */
  graft_stat blocks, reserved_bytes;
} graft_pinned_stats;

/* Any of the backend's devices may use the block. `size_bytes` is not 0. */
GRAFT_API graft_status graft_pinned_allocate(graft_device *device, uint64_t size_bytes,
                                             graft_pinned **out_block);
GRAFT_API void graft_pinned_release(graft_pinned *block);

GRAFT_API void *graft_pinned_address(const graft_pinned *block);

/* Where the stream checker keeps the block's uses. The list is freed when the block is released. */
struct graft_use_list **graft_pinned_uses(graft_pinned *block);

/* Lends the block in use that holds `address`, or returns NULL. */
GRAFT_API graft_pinned *graft_pinned_find(graft_backend *backend, const void *address);

/* Keeps the block from being reused until `stream` has finished the work that is queued now, even
 * if this call fails. */
GRAFT_API graft_status graft_pinned_hold(graft_pinned *block, graft_stream *stream);

/* Whether `address` is in a block that queued work may still use. */
bool graft_pinned_is_held(graft_backend *backend, const void *address);

GRAFT_API void graft_pinned_empty_cache(graft_backend *backend);
GRAFT_API void graft_pinned_get_stats(graft_backend *backend, graft_pinned_stats *out_stats);
GRAFT_API void graft_pinned_reset_stats(graft_backend *backend, void (*reset)(graft_stat *stat));

graft_status graft_pinned_cache_create(graft_pinned_cache **out_cache);
void graft_pinned_cache_release(graft_pinned_cache *cache);

#endif
