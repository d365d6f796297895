/* Clauses about allocations, and the optional services around them. */
#include "contract/clauses/clauses.h"
#include "contract/fixture/delay.h"
#include "contract/fixture/pattern.h"

void clause_memory_sizes(rig *r) {
  static const size_t sizes[] = {1, 2, 3, 7, 63, 65, 4095, 4097, 65537, 1048583, (16 << 20) + 3};
  const stream s = stream_start(r, 0);
  const rig_holding *mark = r->holdings;
  for (unsigned i = 0; i < GRAFT_COUNT_OF(sizes); i++) {
    rig_doing(r, "a write and a read of a whole allocation of %zu bytes", sizes[i]);
    buffer b;
    if (!buffer_try_allocate(r, s.device, sizes[i], &b)) return;
    pattern_expect_buffer(r, "what was read back", s, b, pattern_upload(r, s, b, i));
    rig_unwind(r, mark);
  }
}

void clause_memory_independent(rig *r) {
  enum { COUNT = 24 };
  static const size_t sizes[] = {256, 256, 1, 1, 1001, 64};
  const stream s = stream_start(r, 0);
  buffer buffers[COUNT];
  const uint8_t *contents[COUNT];
  for (unsigned i = 0; i < COUNT; i++) {
    /* One that is freed while a younger one lives leaves a hole for the next. */
    const size_t size_bytes = sizes[i % GRAFT_COUNT_OF(sizes)];
    rig_doing(r, "allocation %u, of %zu bytes", i, size_bytes);
    void *passing = NULL;
    CALL(r, memory, allocate, s.device->impl, size_bytes, &passing);
    buffers[i] = buffer_allocate(r, s.device, size_bytes);
    contents[i] = pattern_upload(r, s, buffers[i], i);
    CALL_VOID(r, memory, free, s.device->impl, passing);
  }
  for (unsigned i = 0; i < COUNT; i++) {
    const size_t size_bytes = buffers[i].size_bytes;
    rig_doing(r, "a read of allocation %u after a write to each of %d", i, COUNT);
    const uint8_t *seen = pattern_download(r, s, buffers[i]);
    for (unsigned later = i + 1; later < COUNT && size_bytes > 1; later++)
      if (buffers[later].size_bytes == size_bytes && !memcmp(seen, contents[later], size_bytes))
        rig_broken(r, "it holds what was written to allocation %u, so they share memory", later);
    pattern_expect(r, "the allocation", seen, contents[i], size_bytes);
  }
}

void clause_memory_exhaustion(rig *r) {
  /* Beyond any address space, so that a system that overcommits refuses it too. */
  const uint64_t impossible_bytes = UINT64_C(1) << 60;
  const stream s = stream_start(r, 0);
  if (s.device->info.max_allocation_bytes < impossible_bytes)
    rig_not_applicable(r, "the host refuses sizes above max_allocation_bytes by itself");
  const buffer b = buffer_allocate(r, s.device, SMALL_BYTES);
  const uint8_t *contents = pattern_upload(r, s, b, 1);

  rig_doing(r, "an allocation of 2^60 bytes");
  void *handle = NULL;
  const graft_code code = ATTEMPT(r, memory, allocate, s.device->impl, impossible_bytes, &handle);
  if (code == GRAFT_CODE_OK) rig_broken(r, "memory.allocate succeeded");
  if (code != GRAFT_CODE_OUT_OF_MEMORY)
    rig_broken(r, "memory.allocate gave %s, not GRAFT_CODE_OUT_OF_MEMORY: %s", rig_code_name(code),
               r->failure);

  rig_doing(r, "use of the device after it ran out of memory");
  pattern_expect_buffer(r, "an older allocation", s, b, contents);
  pattern_round_trip(r, s, 2);
}

void clause_memory_query(rig *r) {
  NEED(r, memory, query);
  const stream s = stream_start(r, 0);
  /* Other processes may share the device, so the free bytes need not follow this one's use. */
  pattern_upload(r, s, buffer_allocate(r, s.device, SMALL_BYTES), 1);
  rig_doing(r, "a query with %d bytes in use", SMALL_BYTES);
  uint64_t free_bytes = UINT64_MAX, total_bytes = 0;
  CALL(r, memory, query, s.device->impl, &free_bytes, &total_bytes);
  if (free_bytes > total_bytes || total_bytes < SMALL_BYTES)
    rig_broken(r, "it reports %" PRIu64 " bytes free of %" PRIu64, free_bytes, total_bytes);
}

/* ------------------------------------------------------------------------ Host-visible memory */

static stream start_visible(rig *r) {
  const stream s = stream_start(r, 0);
  if (!device_has(s.device, GRAFT_DEVICE_HOST_VISIBLE))
    rig_not_applicable(r, "the device is not GRAFT_DEVICE_HOST_VISIBLE");
  return s;
}

/* Twice, since a stale cache needs something to have been read first. */
static void expect_coherence(rig *r, stream s, buffer b, uint8_t *address) {
  for (unsigned round = 0; round < 2; round++) {
    pattern_expect(r, "the host's view of what the device wrote", address,
                   pattern_upload(r, s, b, 10 + round), b.size_bytes);
    const uint8_t *contents = pattern_make(r, s.device, PAGEABLE, b.size_bytes, 20 + round);
    memcpy(address, contents, b.size_bytes);
    pattern_expect_buffer(r, "the device's view of what the host wrote", s, b, contents);
  }
}

void clause_memory_address(rig *r) {
  static const size_t sizes[] = {SMALL_BYTES, 1, 24, 1001};
  const stream s = start_visible(r);
  for (size_t i = 0; i < GRAFT_COUNT_OF(sizes); i++) {
    rig_doing(r, "use of an allocation of %zu bytes through its address", sizes[i]);
    const buffer b = buffer_allocate(r, s.device, sizes[i]);
    expect_coherence(r, s, b, buffer_address(r, s.device, b));
  }
}

void clause_memory_wrap(rig *r) {
  /* A device may take only whole pages, or only aligned memory. */
  enum { PAGE_BYTES = 4096 };
  static const size_t offsets[] = {0, 64}, sizes[] = {2 * PAGE_BYTES, 1001};
  NEED(r, memory, wrap);
  const stream s = start_visible(r);
  bool has_wrapped = false;
  for (size_t i = 0; i < GRAFT_COUNT_OF(sizes); i++) {
    rig_doing(r, "use of %zu wrapped bytes, %zu into a page", sizes[i], offsets[i]);
    uint8_t *memory = rig_heap(r, 4 * PAGE_BYTES);
    memory += PAGE_BYTES - (uintptr_t)memory % PAGE_BYTES + offsets[i];
    const uint8_t *contents = pattern_make(r, s.device, PAGEABLE, sizes[i], 1);
    memcpy(memory, contents, sizes[i]);
    buffer b = {NULL, sizes[i]};
    if (!OFFER(r, memory, wrap, s.device->impl, memory, b.size_bytes, &b.handle)) continue;
    has_wrapped = true;
    pattern_expect_buffer(r, "the device's view of what was wrapped", s, b, contents);
    expect_coherence(r, s, b, memory);
    contents = pattern_upload(r, s, b, 2);
    CALL_VOID(r, memory, unwrap, s.device->impl, b.handle);
    pattern_expect(r, "the memory after memory.unwrap", memory, contents, b.size_bytes);
  }
  if (!has_wrapped) rig_not_applicable(r, "memory.wrap declined");
}

/* ------------------------------------------------------------------------ Device addresses */

static uintptr_t device_address_of(rig *r, const device *d, buffer b) {
  trail_enter(r->trail, "memory.device_address");
  void *address = r->tables.memory.device_address(d->impl, b.handle);
  trail_leave(r->trail);
  if ((uintptr_t)address % 16 || (!address && d->info.dlpack_device_type))
    rig_broken(r, "memory.device_address gave %p, which is not an address aligned to 16 bytes",
               address);
  return (uintptr_t)address;
}

void clause_memory_device_address(rig *r) {
  enum { COUNT = 8 };
  static const size_t sizes[] = {SMALL_BYTES, 1, 1001};
  NEED(r, memory, device_address);
  const stream first = stream_start(r, 0);
  if (device_has(first.device, GRAFT_DEVICE_HOST_VISIBLE))
    rig_not_applicable(r, "the device is GRAFT_DEVICE_HOST_VISIBLE");
  const stream last = r->device_count > 1 ? stream_start(r, r->device_count - 1) : first;
  uintptr_t starts[COUNT], ends[COUNT];
  for (unsigned i = 0; i < COUNT; i++) {
    const stream s = i % 2 ? last : first;
    const buffer b = buffer_allocate(r, s.device, sizes[i % GRAFT_COUNT_OF(sizes)]);
    rig_doing(r, "the address of allocation %u, on device %d", i, s.device->index);
    starts[i] = device_address_of(r, s.device, b);
    if (!starts[i]) rig_not_applicable(r, "memory.device_address gave NULL");
    ends[i] = starts[i] + b.size_bytes;
    for (unsigned older = 0; older < i; older++)
      if (starts[i] < ends[older] && starts[older] < ends[i])
        rig_broken(r, "its range meets that of allocation %u", older);
    pattern_upload(r, s, b, i);
    if (device_address_of(r, s.device, b) != starts[i])
      rig_broken(r, "it has changed since a write with GRAFT_ACCESS_REPLACE");
  }
}

/* ------------------------------------------------------------------------ Storages */

/* A storage as the host would place it: alone, or else between two others. */
typedef struct storage {
  buffer buffer;
  graft_span span;
} storage;

static storage allocate_storage(rig *r, const device *d) {
  const size_t size_bytes = (size_t)graft_round_up(256, device_alignment(d));
  const size_t margin_bytes = device_has(d, GRAFT_DEVICE_UNPOOLED) ? 0 : size_bytes;
  const buffer b = buffer_allocate(r, d, margin_bytes + size_bytes + margin_bytes);
  return (storage){
      b, buffer_part(b, margin_bytes, size_bytes, GRAFT_ACCESS_WRITE | GRAFT_ACCESS_REPLACE)};
}

/* Queues a read of the storage, and returns where it goes. */
static const uint8_t *queue_read(rig *r, stream s, storage place) {
  uint8_t *seen = host_allocate(r, s.device, PINNED, (size_t)place.span.size_bytes);
  place.span.access = GRAFT_ACCESS_READ;
  CALL(r, memory, read, s.device->impl, s.impl, seen, &place.span);
  return seen;
}

/* Replaces the storage on `writer`, while a read of its old contents may be queued on `reader`. */
static void expect_replacement(rig *r, stream reader, stream writer, storage place,
                               uint8_t *contents, const uint8_t *earlier_read) {
  const size_t offset = (size_t)place.span.offset_bytes, size = (size_t)place.span.size_bytes;
  const uint8_t *fresh = pattern_make(r, writer.device, PINNED, size, 99);
  CALL(r, memory, write, writer.device->impl, writer.impl, &place.span, fresh);
  stream_synchronize(r, writer);
  stream_synchronize(r, reader);
  pattern_expect(r, "a read that was queued before it", earlier_read, contents + offset, size);
  memcpy(contents + offset, fresh, size);
  pattern_expect_around(r, "the device's byte", pattern_download(r, writer, place.buffer), contents,
                        place.buffer.size_bytes, offset, size);
}

void clause_memory_replace(rig *r) {
  static const graft_dtype dtypes[] = {GRAFT_DTYPE_UINT8, GRAFT_DTYPE_FLOAT32, GRAFT_DTYPE_INT16};
  const stream s = stream_start(r, 0);
  storage place = allocate_storage(r, s.device);
  for (unsigned i = 0; i < GRAFT_COUNT_OF(dtypes); i++) {
    if (i && (s.device->info.missing_dtypes & GRAFT_DTYPE_BIT(dtypes[i]))) continue;
    rig_doing(r, "a write with GRAFT_ACCESS_REPLACE to %" PRIu64 " bytes of an allocation of %zu",
              place.span.size_bytes, place.buffer.size_bytes);
    uint8_t *contents = pattern_upload(r, s, place.buffer, i);
    const uint8_t *earlier_read = queue_read(r, s, place);
    place.span.dtype = dtypes[i];
    expect_replacement(r, s, s, place, contents, earlier_read);
  }
}

void clause_memory_forget(rig *r) {
  NEED(r, memory, forget);
  const stream s = stream_start(r, 0), other = stream_create(r, s.device, false);
  if (device_has(s.device, GRAFT_DEVICE_UNPOOLED))
    rig_not_applicable(r, "the host caches nothing of a GRAFT_DEVICE_UNPOOLED device");
  const storage place = allocate_storage(r, s.device);
  const ballast load = ballast_prepare(r, s);
  for (unsigned round = 0; round < BALLAST_ROUNDS; round++) {
    const bool changes_stream = round % 2 && r->tables.plugin.streams;
    rig_doing(r, "forget, and reuse of the bytes on %s stream",
              changes_stream ? "another" : "the same");
    uint8_t *contents = pattern_upload(r, s, place.buffer, round);
    ballast_queue(r, &load);
    const uint8_t *earlier_read = queue_read(r, s, place);
    /* The next user waits for the work, and not for `forget`. */
    if (changes_stream) event_await(r, other, s.device, event_record(r, s, false));
    CALL_VOID(r, memory, forget, s.device->impl, s.impl, &place.span);
    expect_replacement(r, s, changes_stream ? other : s, place, contents, earlier_read);
  }
}
