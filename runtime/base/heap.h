/* The runtime's host allocations, each a fault point. They return NULL on failure, and the result
 * goes to free(). */
#ifndef GRAFT_HEAP_H
#define GRAFT_HEAP_H

#include <stdlib.h>
#include <string.h>

#include "runtime/base/fault.h"

#define GRAFT_COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define GRAFT_CONTAINER_OF(pointer, type, member) \
  ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

enum { GRAFT_CACHE_LINE_BYTES = 64 };

static inline uint64_t graft_round_up(uint64_t value, uint64_t power_of_two) {
  return (value + power_of_two - 1) & ~(power_of_two - 1);
}

static inline void *graft_heap_zeroed(size_t size_bytes) {
  return graft_fault_fires() ? NULL : calloc(1, size_bytes);
}

static inline void *graft_heap_resize(void *block, size_t size_bytes) {
  return graft_fault_fires() ? NULL : realloc(block, size_bytes);
}

static inline void *graft_heap_aligned(size_t size_bytes) {
  size_bytes = graft_round_up(size_bytes, GRAFT_CACHE_LINE_BYTES);
  return graft_fault_fires() ? NULL : aligned_alloc(GRAFT_CACHE_LINE_BYTES, size_bytes);
}

#endif
