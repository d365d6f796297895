#include "runtime/memory/segment.h"

#include "runtime/device/loss.h"
#include "runtime/device/state.h"
#include "runtime/memory/addresses.h"

static graft_segment *new_segment(graft_stream *stream, uint64_t size_bytes) {
  graft_segment *segment = graft_heap_zeroed(sizeof *segment);
  if (!segment) return NULL;
  segment->stream = stream;
  segment->range.size_bytes = size_bytes;
  segment->first.segment = segment;
  segment->first.node.size_bytes = size_bytes;
  return segment;
}

static void *real_address(const graft_device *device, void *handle) {
  const graft_memory_ops *memory = &device->backend->tables.memory;
  if (graft_device_is_visible(device)) return memory->address(device->impl, handle);
  return memory->device_address ? memory->device_address(device->impl, handle) : NULL;
}

/* PyTorch compares and offsets data pointers, so memory that has no address is given one. */
static graft_status give_address(graft_segment *segment) {
  const graft_device *device = segment->stream->device;
  char *address = segment->range.address = real_address(device, segment->handle);
  if (address || graft_device_is_visible(device) || device->info.dlpack_device_type) {
    if (address && (uintptr_t)address % 16 == 0) return NULL;
    return graft_status_make(GRAFT_CODE_FAILED, "the plugin's address %p is null or misaligned",
                             (void *)address);
  }
  segment->range.address =
      graft_fault_fires() ? NULL : graft_addresses_reserve(segment->range.size_bytes);
  segment->has_made_up_address = segment->range.address;
  return segment->range.address ? NULL : graft_status_no_memory();
}

graft_status graft_segment_allocate(graft_stream *stream, uint64_t size_bytes,
                                    graft_segment **out_segment) {
  *out_segment = NULL;
  graft_device *device = stream->device;
  graft_segment *segment = new_segment(stream, size_bytes);
  if (!segment) return graft_status_no_memory();
  graft_status status = GRAFT_DEVICE_CALL(
      device, device->backend->tables.memory.allocate(device->impl, size_bytes, &segment->handle));
  if (status) {
    free(segment);
    return status;
  }
  status = give_address(segment);
  if (status) {
    graft_segment_release(segment);
    return status;
  }
  *out_segment = segment;
  return NULL;
}

static void keep_host_memory(void *owner) {}

graft_status graft_segment_wrap(graft_stream *stream, void *address, uint64_t size_bytes,
                                graft_segment **out_segment) {
  *out_segment = NULL;
  graft_device *device = stream->device;
  graft_segment *segment = new_segment(stream, size_bytes);
  if (!segment) return graft_status_no_memory();
  graft_status status = GRAFT_DEVICE_CALL(
      device,
      device->backend->tables.memory.wrap(device->impl, address, size_bytes, &segment->handle));
  if (status) {
    free(segment);
    return status;
  }
  segment->range.address = address;
  segment->release_host_memory = keep_host_memory;
  *out_segment = segment;
  return NULL;
}

void graft_segment_release(graft_segment *segment) {
  graft_device *device = segment->stream->device;
  const graft_memory_ops *memory = &device->backend->tables.memory;
  if (segment->release_host_memory) {
    memory->unwrap(device->impl, segment->handle);
    segment->release_host_memory(segment->owner);
  } else {
    memory->free(device->impl, segment->handle);
    if (segment->has_made_up_address)
      graft_addresses_release(segment->range.address, segment->range.size_bytes);
  }
  free(segment);
}
