#include "memory.h"

#include <pthread.h>
#include <string.h>

#include "checked.h"
#include "counts.h"
#include "stream.h"

enum { WINDOW_COUNT = 32768, PAGE_BYTES = 4096 };

typedef struct allocation {
  CUcontext owner; /* NULL if the window is free. */
  u8 *bytes;
  u64 size_bytes;
} allocation;

typedef struct pinned {
  struct pinned *next;
  CUcontext owner;
  u8 *bytes;
  u64 size_bytes;
} pinned;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static allocation allocations[WINDOW_COUNT]; /* Read with no lock, by work that uses them. */
static size_t last_window; /* Windows are taken in turn, so a stale address stays invalid. */
static pinned *pinned_blocks;

/* A dry run has an H100's. */
static u64 capacity_bytes(void) { return (is_dry ? 80ULL : 4ULL) << 30; }

static allocation *allocation_at(CUdeviceptr address, u64 size_bytes) {
  const u64 window = (address >> WINDOW_BITS) - FIRST_ALLOCATION_WINDOW;
  const u64 offset = address % WINDOW_START(1);
  if (window >= WINDOW_COUNT) return NULL;
  allocation *found = &allocations[window];
  const bool holds = size_bytes <= found->size_bytes && offset <= found->size_bytes - size_bytes;
  return found->owner && holds ? found : NULL;
}

CUcontext memory_owner(CUdeviceptr address, u64 size_bytes) {
  const allocation *found = allocation_at(address, size_bytes);
  return found ? found->owner : NULL;
}

bool memory_is_pinned(const void *start, u64 size_bytes) {
  pthread_mutex_lock(&lock);
  const pinned *block = pinned_blocks;
  while (block && (size_bytes > block->size_bytes ||
                   (uintptr_t)start - (uintptr_t)block->bytes > block->size_bytes - size_bytes))
    block = block->next;
  pthread_mutex_unlock(&lock);
  return block;
}

void *memory_locate(CUcontext user, CUdeviceptr address, u64 size_bytes) {
  const allocation *found = allocation_at(address, size_bytes);
  if (!found) return memory_is_pinned((void *)address, size_bytes) ? (void *)address : NULL;
  if (found->owner != user && !user->reaches_peer) return NULL;
  return found->bytes + address % WINDOW_START(1);
}

/* ------------------------------------------------------------------------ Device memory */

static CUresult allocate_locked(CUcontext context, size_t size_bytes, CUdeviceptr *out_address) {
  if (size_bytes > capacity_bytes() - context->used_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
  for (size_t tried = 0; allocations[last_window = (last_window + 1) % WINDOW_COUNT].owner;)
    if (++tried == WINDOW_COUNT) return CUDA_ERROR_OUT_OF_MEMORY;
  u8 *bytes = is_dry ? NULL : malloc(size_bytes);
  if (!is_dry && !bytes) return CUDA_ERROR_OUT_OF_MEMORY;
  if (bytes) memset(bytes, JUNK_BYTE, size_bytes);
  allocations[last_window] = (allocation){context, bytes, size_bytes};
  context->used_bytes += size_bytes;
  count_memory((s64)size_bytes);
  *out_address = WINDOW_START(FIRST_ALLOCATION_WINDOW + last_window);
  return CUDA_SUCCESS;
}

static void free_locked(allocation *freed) {
  freed->owner->used_bytes -= freed->size_bytes;
  count_memory(-(s64)freed->size_bytes);
  free(freed->bytes);
  *freed = (allocation){0};
}

CUresult cuMemAlloc(CUdeviceptr *out_address, size_t size_bytes) {
  CUcontext context;
  TRY(context_enter(&context));
  if (!size_bytes) return CUDA_ERROR_INVALID_VALUE;
  pthread_mutex_lock(&lock);
  const CUresult result = allocate_locked(context, size_bytes, out_address);
  pthread_mutex_unlock(&lock);
  return result;
}

/* As on a GPU, freeing waits for all of the device's work. */
CUresult cuMemFree(CUdeviceptr address) {
  TRY(context_enter(NULL));
  allocation *freed = allocation_at(address, 1);
  if (!freed || address % WINDOW_START(1)) return CUDA_ERROR_INVALID_VALUE;
  count_add(COUNT_FREES);
  streams_drain(freed->owner);
  pthread_mutex_lock(&lock);
  free_locked(freed);
  pthread_mutex_unlock(&lock);
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *out_free_bytes, size_t *out_total_bytes) {
  CUcontext context;
  TRY(context_enter(&context));
  pthread_mutex_lock(&lock);
  *out_total_bytes = capacity_bytes();
  *out_free_bytes = capacity_bytes() - context->used_bytes;
  pthread_mutex_unlock(&lock);
  return CUDA_SUCCESS;
}

/* ------------------------------------------------------------------------ Pinned memory */

CUresult cuMemHostAlloc(void **out_bytes, size_t size_bytes, unsigned flags) {
  CUcontext context;
  TRY(context_enter(&context));
  if (flags & ~(unsigned)(CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP))
    return CUDA_ERROR_INVALID_VALUE;
  if (size_bytes > capacity_bytes() || posix_memalign(out_bytes, PAGE_BYTES, size_bytes))
    return CUDA_ERROR_OUT_OF_MEMORY;
  pinned *block = checked(malloc(sizeof *block));
  pthread_mutex_lock(&lock);
  *block = (pinned){pinned_blocks, context, *out_bytes, size_bytes};
  pinned_blocks = block;
  pthread_mutex_unlock(&lock);
  return CUDA_SUCCESS;
}

static void unpin_locked(pinned **link) {
  pinned *block = *link;
  *link = block->next;
  free(block->bytes);
  free(block);
}

CUresult cuMemFreeHost(void *bytes) {
  CUcontext context;
  TRY(context_enter(&context));
  count_add(COUNT_FREES);
  streams_drain(context);
  pthread_mutex_lock(&lock);
  pinned **link = &pinned_blocks;
  while (*link && (*link)->bytes != bytes) link = &(*link)->next;
  const bool is_found = *link;
  if (is_found) unpin_locked(link);
  pthread_mutex_unlock(&lock);
  return is_found ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

void memory_free_all(CUcontext context) {
  pthread_mutex_lock(&lock);
  for (size_t i = 0; i < WINDOW_COUNT; i++)
    if (allocations[i].owner == context) free_locked(&allocations[i]);
  for (pinned **link = &pinned_blocks; *link;) {
    if ((*link)->owner == context)
      unpin_locked(link);
    else
      link = &(*link)->next;
  }
  pthread_mutex_unlock(&lock);
}
