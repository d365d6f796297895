/* Size classes, for a device whose programs are compiled for the length of each allocation.
 *
 * Every size is exact until the compiler finds that sizes of its magnitude keep changing. From then
 * on those are rounded up, so that a tensor which grows keeps the length of its allocation for a
 * while. A size that keeps coming back is exact again. Threads: any. */
#ifndef GRAFT_SIZE_CLASSES_H
#define GRAFT_SIZE_CLASSES_H

#include <stdatomic.h>

#include "runtime/base/types.h"

enum { GRAFT_EXACT_SIZE_SLOTS = 8192 };

/* Starts zeroed. */
typedef struct graft_size_classes {
  atomic_uint_fast64_t rounded_magnitudes; /* A bit for each power of two. */
  atomic_uint_fast64_t exact_sizes[GRAFT_EXACT_SIZE_SLOTS];
} graft_size_classes;

/* The next power of two, up to `coarse_limit`, which is one. Above that there are four steps to
 * each doubling, so less than a quarter is added. `count` is from 1 to 2^62. */
uint64_t graft_round_to_class(uint64_t count, uint64_t coarse_limit);

/* How much to allocate. */
uint64_t graft_size_classes_choose(graft_size_classes *classes, uint64_t size_bytes);

/* Rounds the sizes from half this one to twice it, and some more. */
void graft_size_classes_round_near(graft_size_classes *classes, uint64_t size_bytes);

/* Of thousands of such sizes, a few may be forgotten. */
void graft_size_classes_keep_exact(graft_size_classes *classes, uint64_t size_bytes);

/* allocator.c applies them, and only on an unpooled device. */
graft_size_classes *graft_allocator_size_classes(graft_device *device);

/* Of the plugin's allocation that holds the buffer. On an unpooled device, what exceeds the
 * buffer's size is slack, which no tensor reaches. */
uint64_t graft_buffer_allocation_bytes(const graft_buffer *buffer);

#endif
