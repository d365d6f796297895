#include "objects.h"

#include "startup.h"

static void close_device(rig *r, void *impl, void *object) {
  if (r->tables.plugin.close) CALL_VOID(r, plugin, close, impl);
}

const device *device_open(rig *r, int32_t index) {
  enum { FENCE = 0xA5 };
  struct {
    device device;
    uint8_t fence[GUARD_BYTES];
  } *fenced = rig_heap(r, sizeof *fenced);
  device *d = &fenced->device;
  *d = (device){.index = index, .info.struct_size = sizeof d->info};
  memset(fenced->fence, FENCE, sizeof fenced->fence);
  startup_note_open();
  if (r->tables.plugin.open)
    CALL(r, plugin, open, r->tables.plugin.context, index, &d->info, &d->impl);
  rig_hold(r, (rig_holding){.release = close_device, .device = d->impl});

  for (size_t i = 0; i < sizeof fenced->fence; i++)
    if (fenced->fence[i] != FENCE)
      rig_broken(r, "plugin.open wrote byte %zu of an info whose struct_size is %zu",
                 sizeof d->info + i, sizeof d->info);
  if (!d->info.alignment_bytes) d->info.alignment_bytes = 64;
  if (!d->info.max_allocation_bytes) d->info.max_allocation_bytes = UINT64_MAX;
  if (d->info.alignment_bytes & (d->info.alignment_bytes - 1))
    rig_broken(r, "the alignment %" PRIu64 " of device %d is not a power of two",
               d->info.alignment_bytes, index);
  if (device_has(d, GRAFT_DEVICE_HOST_VISIBLE) && !r->tables.memory.address)
    rig_broken(r, "device %d is GRAFT_DEVICE_HOST_VISIBLE, and there is no memory.address", index);
  if (d->info.dlpack_device_type && !device_has(d, GRAFT_DEVICE_HOST_VISIBLE) &&
      !r->tables.memory.device_address)
    rig_broken(r, "device %d has a DLPack device type, and there is no memory.device_address",
               index);
  return d;
}

size_t device_alignment(const device *d) {
  enum { WIDEST_ELEMENT_BYTES = 16 };
  const size_t alignment = (size_t)d->info.alignment_bytes;
  return alignment > WIDEST_ELEMENT_BYTES ? alignment : WIDEST_ELEMENT_BYTES;
}

/* ------------------------------------------------------------------------ Streams and events */

static void settle_stream(rig *r, void *owner, void *impl) {
  CALL(r, streams, synchronize, owner, impl);
}

static void release_stream(rig *r, void *owner, void *impl) {
  CALL_VOID(r, streams, release, owner, impl);
}

stream stream_create(rig *r, const device *d, bool urgent) {
  stream s = {d, NULL};
  if (!r->tables.plugin.streams) return s;
  CALL(r, streams, create, d->impl, urgent, &s.impl);
  rig_hold(r, (rig_holding){NULL, release_stream, settle_stream, d->impl, s.impl});
  return s;
}

stream stream_start(rig *r, int32_t device_index) {
  return stream_create(r, device_open(r, device_index), false);
}

void stream_synchronize(rig *r, stream s) {
  if (r->tables.plugin.streams) settle_stream(r, s.device->impl, s.impl);
}

static void release_event(rig *r, void *owner, void *event) {
  CALL_VOID(r, streams, event_release, owner, event);
}

void *event_record(rig *r, stream s, bool timed) {
  void *event = NULL;
  CALL(r, streams, event_record, s.device->impl, s.impl, timed, &event);
  rig_hold(r, (rig_holding){.release = release_event, .device = s.device->impl, .object = event});
  return event;
}

void event_await(rig *r, stream s, const device *origin, void *event) {
  if (!OFFER(r, streams, wait, s.device->impl, s.impl, origin->impl, event))
    CALL(r, streams, event_synchronize, origin->impl, event);
}

/* ------------------------------------------------------------------------ Memory */

static void release_buffer(rig *r, void *owner, void *handle) {
  CALL_VOID(r, memory, free, owner, handle);
}

bool buffer_try_allocate(rig *r, const device *d, size_t size_bytes, buffer *out_buffer) {
  *out_buffer = (buffer){NULL, size_bytes};
  if (size_bytes > d->info.max_allocation_bytes) return false;
  const graft_code code = ATTEMPT(r, memory, allocate, d->impl, size_bytes, &out_buffer->handle);
  if (code == GRAFT_CODE_OUT_OF_MEMORY && size_bytes > SMALL_BYTES) return false;
  rig_require(r, code);
  rig_hold(
      r, (rig_holding){.release = release_buffer, .device = d->impl, .object = out_buffer->handle});
  return true;
}

buffer buffer_allocate(rig *r, const device *d, size_t size_bytes) {
  buffer b;
  if (!buffer_try_allocate(r, d, size_bytes, &b))
    rig_not_applicable(r, "the device cannot give the %zu bytes that this needs", size_bytes);
  return b;
}

uint8_t *buffer_address(rig *r, const device *d, buffer b) {
  trail_enter(r->trail, "memory.address");
  uint8_t *address = r->tables.memory.address(d->impl, b.handle);
  trail_leave(r->trail);
  if (!address || (uintptr_t)address % 16)
    rig_broken(r, "memory.address gave %p, which is not an address aligned to 16 bytes",
               (void *)address);
  return address;
}

graft_span buffer_part(buffer b, size_t offset_bytes, size_t size_bytes, graft_access access) {
  if (access == GRAFT_ACCESS_WRITE && size_bytes == b.size_bytes) access |= GRAFT_ACCESS_REPLACE;
  return (graft_span){b.handle, offset_bytes, size_bytes, GRAFT_DTYPE_UINT8, access};
}

void buffer_queue_write(rig *r, stream s, buffer b, const uint8_t *source) {
  const graft_span whole = buffer_part(b, 0, b.size_bytes, GRAFT_ACCESS_WRITE);
  CALL(r, memory, write, s.device->impl, s.impl, &whole, source);
}

void buffer_queue_read(rig *r, stream s, uint8_t *destination, buffer b) {
  const graft_span whole = buffer_part(b, 0, b.size_bytes, GRAFT_ACCESS_READ);
  CALL(r, memory, read, s.device->impl, s.impl, destination, &whole);
}

static void release_pinned(rig *r, void *owner, void *address) {
  CALL_VOID(r, streams, pinned_free, owner, address);
}

uint8_t *host_allocate(rig *r, const device *d, host_kind kind, size_t size_bytes) {
  const size_t guarded_bytes = GUARD_BYTES + size_bytes + GUARD_BYTES;
  if (kind == PAGEABLE || !r->tables.streams.pinned_allocate)
    return (uint8_t *)rig_heap(r, guarded_bytes) + GUARD_BYTES;
  void *address = NULL;
  const graft_code code = ATTEMPT(r, streams, pinned_allocate, d->impl, guarded_bytes, &address);
  /* Pinned memory may be scarce, and every transfer takes the other kind too. */
  if (code != GRAFT_CODE_OK && code != GRAFT_CODE_DECLINED && size_bytes > SMALL_BYTES)
    return (uint8_t *)rig_heap(r, guarded_bytes) + GUARD_BYTES;
  rig_require(r, code);
  if (!address) rig_broken(r, "streams.pinned_allocate succeeded, and gave NULL");
  rig_hold(r, (rig_holding){.release = release_pinned, .device = d->impl, .object = address});
  return (uint8_t *)memset(address, 0, guarded_bytes) + GUARD_BYTES;
}
