#include "sim/memory.h"

#include <inttypes.h>
#include <search.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sim/options.h"
#include "sim/stream.h"

struct sim_allocation {
  uintptr_t handle; /* First, so that a pointer to a handle serves as a search key. */
  uint64_t size_bytes;
  /* One for the device until `free`, and one for each queued task that uses it. */
  atomic_size_t holders;
  _Alignas(max_align_t) char data[];
};

/* Handles count down from the top of the address space, where a stray read faults. None is given
 * twice, so one that is stale or from another device is never mistaken for a live one. */
static atomic_uintptr_t last_handle = UINTPTR_MAX;

static int compare_handles(const void *left, const void *right) {
  const uintptr_t a = *(const uintptr_t *)left, b = *(const uintptr_t *)right;
  return (a > b) - (a < b);
}

/* The device's lock is held. */
static sim_allocation *find(sim_device *device, void *handle) {
  void **node = tfind(&(uintptr_t){(uintptr_t)handle}, &device->allocations, compare_handles);
  return node ? *node : NULL;
}

void sim_memory_poison(void *data, uint64_t size_bytes) {
  if (sim_settings.poison) memset(data, 0xFF, size_bytes);
}

/* The device's lock is held. */
static graft_status add_allocation(sim_device *device, uint64_t size_bytes,
                                   sim_allocation **out_allocation) {
  const uint64_t free_bytes = device->total_bytes - device->used_bytes;
  if (size_bytes > free_bytes) {
    return sim_host->fail(GRAFT_CODE_OUT_OF_MEMORY,
                          "sim:%d: cannot allocate %" PRIu64 " bytes: %" PRIu64 " of %" PRIu64
                          " are free (option memory_mb)",
                          device->index, size_bytes, free_bytes, device->total_bytes);
  }
  sim_allocation *allocation = malloc(sizeof *allocation + size_bytes);
  if (allocation) *allocation = (sim_allocation){--last_handle, size_bytes, .holders = 1};
  if (!allocation || !tsearch(allocation, &device->allocations, compare_handles)) {
    free(allocation);
    return sim_host->fail(GRAFT_CODE_OUT_OF_MEMORY,
                          "sim:%d: no host memory to simulate %" PRIu64 " bytes", device->index,
                          size_bytes);
  }
  device->used_bytes += size_bytes;
  *out_allocation = allocation;
  return NULL;
}

graft_status sim_memory_allocate(void *opened, uint64_t size_bytes, void **out_handle) {
  sim_device *device = opened;
  graft_status status = sim_stream_admit(device, SIM_CALL_ALLOCATE, "allocate");
  if (status) return status;
  sim_allocation *allocation = NULL;
  pthread_mutex_lock(&device->lock);
  status = add_allocation(device, size_bytes, &allocation);
  pthread_mutex_unlock(&device->lock);
  if (!allocation) return status;
  sim_memory_poison(allocation->data, size_bytes);
  *out_handle = (void *)allocation->handle;
  return NULL;
}

void sim_memory_free(void *opened, void *handle) {
  sim_device *device = opened;
  pthread_mutex_lock(&device->lock);
  sim_allocation *allocation = find(device, handle);
  if (!allocation) { /* `free` cannot return an error. */
    fprintf(stderr, "sim:%d: free: %p is not a live allocation\n", device->index, handle);
    abort();
  }
  tdelete(allocation, &device->allocations, compare_handles);
  device->used_bytes -= allocation->size_bytes;
  pthread_mutex_unlock(&device->lock);
  /* Only work that is still queued can see these bytes again. */
  if (allocation->holders > 1) sim_memory_poison(allocation->data, allocation->size_bytes);
  sim_memory_drop(allocation);
}

/* Only on request, since code that reads a data_ptr() should fault, as on a discrete device. */
void *sim_memory_address(void *opened, void *handle) {
  sim_device *device = opened;
  if (!sim_settings.dlpack) return NULL;
  pthread_mutex_lock(&device->lock);
  sim_allocation *allocation = find(device, handle);
  pthread_mutex_unlock(&device->lock);
  return allocation ? allocation->data : NULL;
}

graft_status sim_memory_query(void *opened, uint64_t *out_free_bytes, uint64_t *out_total_bytes) {
  sim_device *device = opened;
  pthread_mutex_lock(&device->lock);
  *out_free_bytes = device->total_bytes - device->used_bytes;
  pthread_mutex_unlock(&device->lock);
  *out_total_bytes = device->total_bytes;
  return NULL;
}

static graft_status check_extent(const sim_extent *extent, const char *name,
                                 const sim_allocation *allocation) {
  const int32_t index = extent->device->index;
  const uint64_t offset = extent->offset_bytes, size = extent->size_bytes;
  if (!allocation) {
    return sim_host->fail(GRAFT_CODE_INVALID,
                          "sim:%d: %s: %p is not a live allocation of this device", index, name,
                          extent->handle);
  }
  if (offset > allocation->size_bytes || size > allocation->size_bytes - offset) {
    return sim_host->fail(GRAFT_CODE_INVALID,
                          "sim:%d: %s: %" PRIu64 " bytes at offset %" PRIu64
                          " are out of bounds of an allocation of %" PRIu64,
                          index, name, size, offset, allocation->size_bytes);
  }
  if (size == 0 || size % extent->element_size_bytes || offset % extent->element_size_bytes) {
    return sim_host->fail(GRAFT_CODE_INVALID,
                          "sim:%d: %s: %" PRIu64 " bytes at offset %" PRIu64
                          " are not one or more whole elements of %" PRIu32 " bytes",
                          index, name, size, offset, extent->element_size_bytes);
  }
  return NULL;
}

sim_extent sim_memory_whole(sim_device *device, void *handle) {
  pthread_mutex_lock(&device->lock);
  const sim_allocation *allocation = find(device, handle);
  const sim_extent whole = {device, handle, 0, allocation ? allocation->size_bytes : 0, 1};
  pthread_mutex_unlock(&device->lock);
  return whole;
}

graft_status sim_memory_hold(const sim_extent *extent, const char *name,
                             sim_allocation **out_allocation, char **out_data) {
  pthread_mutex_lock(&extent->device->lock);
  sim_allocation *allocation = find(extent->device, extent->handle);
  graft_status status = check_extent(extent, name, allocation);
  if (!status) {
    allocation->holders++;
    *out_allocation = allocation;
    *out_data = allocation->data + extent->offset_bytes;
  }
  pthread_mutex_unlock(&extent->device->lock);
  return status;
}

void sim_memory_drop(sim_allocation *allocation) {
  if (allocation && --allocation->holders == 0) free(allocation);
}

graft_status sim_memory_pinned_allocate(void *opened, uint64_t size_bytes, void **out_address) {
  sim_device *device = opened;
  graft_status status = sim_stream_admit(device, SIM_CALL_PINNED, "pinned_allocate");
  if (status) return status;
  if (posix_memalign(out_address, 64, size_bytes) != 0) {
    return sim_host->fail(GRAFT_CODE_FAILED, "sim:%d: cannot pin %" PRIu64 " bytes", device->index,
                          size_bytes);
  }
  sim_memory_poison(*out_address, size_bytes);
  return NULL;
}

void sim_memory_pinned_free(void *device, void *address) { free(address); }
