#include "segment.h"

#include "addresses.h"
#include "objects.h"

static graft_segment *new_segment(graft_stream *stream, uint64_t size_bytes) {
  graft_segment *segment = graft_heap_zeroed(sizeof *segment);
  if (!segment) return NULL;
  segment->stream = stream;
  segment->range.size_bytes = size_bytes;
  segment->first.segment = segment;
  segment->first.node.size_bytes = size_bytes;
  return segment;
}

/* PyTorch compares and offsets data pointers, so memory that has no address is given one. */
static graft_status give_address(graft_segment *segment) {
  graft_device *device = segment->stream->device;
  if (graft_device_is_visible(device)) {
    segment->range.address = device->backend->tables.memory.address(device->impl, segment->handle);
    if (segment->range.address && (uintptr_t)segment->range.address % 16 == 0) return NULL;
    return graft_status_make(GRAFT_CODE_FAILED, "the plugin's address %p is null or misaligned",
                             (void *)segment->range.address);
  }
  segment->range.address =
      graft_fault_fires() ? NULL : graft_addresses_reserve(segment->range.size_bytes);
  return segment->range.address ? NULL : graft_status_no_memory();
}

graft_status graft_segment_allocate(graft_stream *stream, uint64_t size_bytes,
                                    graft_segment **out_segment) {
  *out_segment = NULL;
  graft_device *device = stream->device;
  graft_segment *segment = new_segment(stream, size_bytes);
  if (!segment) return graft_status_no_memory();
  graft_status status = GRAFT_PLUGIN_CALL(
      device->backend->tables.memory.allocate(device->impl, size_bytes, &segment->handle));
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
  graft_status status = GRAFT_PLUGIN_CALL(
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
    if (!graft_device_is_visible(device) && segment->range.address)
      graft_addresses_release(segment->range.address, segment->range.size_bytes);
  }
  free(segment);
}
