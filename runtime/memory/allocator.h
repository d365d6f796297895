/* The caching allocator of a device. It asks the plugin for large segments, splits them into
 * buffers, and merges those again when they are released. */
#ifndef GRAFT_ALLOCATOR_H
#define GRAFT_ALLOCATOR_H

#include "runtime/base/types.h"
#include "runtime/memory/memory_stats.h"

/* Allocates for use on `stream`. `size_bytes` is not 0.
 * Failure: GRAFT_CODE_OUT_OF_MEMORY, with the sizes, only after the cache has been given back. */
GRAFT_API graft_status graft_buffer_allocate(graft_stream *stream, uint64_t size_bytes,
                                             graft_buffer **out_buffer);

/* Makes host memory a buffer with no copy, and calls `release(owner)` when done with it.
 * Declines if the plugin cannot, or if copying into the cache is cheaper.
 * Failure: the memory is still the caller's. */
GRAFT_API graft_status graft_buffer_adopt(graft_stream *stream, void *address, uint64_t size_bytes,
                                          void (*release)(void *owner), void *owner,
                                          graft_buffer **out_buffer);

/* Never blocks. Work that is queued on the buffer's stream, or on a stream that was recorded for
 * it, may go on using the memory. */
GRAFT_API void graft_buffer_release(graft_buffer *buffer);

/* Adds a reference, which graft_buffer_release drops. */
void graft_buffer_hold(graft_buffer *buffer);

/* Delays reuse, after the buffer's release, until `stream` has passed the work queued by then. */
GRAFT_API graft_status graft_buffer_record_stream(graft_buffer *buffer, graft_stream *stream);

/* Unique among live buffers. The host can read it only on a host-visible device. */
GRAFT_API void *graft_buffer_address(const graft_buffer *buffer);

GRAFT_API graft_device *graft_buffer_device(const graft_buffer *buffer);
GRAFT_API uint64_t graft_buffer_size_bytes(const graft_buffer *buffer);

/* The live buffer that holds `address`, or NULL. */
GRAFT_API graft_buffer *graft_buffer_find(graft_backend *backend, const void *address);

/* Waits for the device, and gives each segment that is wholly free back to the plugin. */
GRAFT_API graft_status graft_allocator_empty_cache(graft_device *device);

/* Caps the bytes that it reserves from now on. */
GRAFT_API void graft_allocator_set_limit(graft_device *device, uint64_t limit_bytes);

GRAFT_API void graft_allocator_stats(graft_device *device, graft_memory_stats *out_stats);
GRAFT_API void graft_allocator_reset_peaks(graft_device *device);
GRAFT_API void graft_allocator_reset_totals(graft_device *device);

graft_status graft_allocator_create(graft_device *device);
void graft_allocator_release(graft_device *device);

#endif
