/* Clauses about allocations, and the optional services around them. */
#include <unistd.h>

#include "contract/clauses/clauses.h"
#include "contract/fixture/delay.h"
#include "contract/fixture/pattern.h"

void clause_memory_sizes(fixture *fx) {
  static const size_t sizes[] = {1, 2, 3, 7, 63, 65, 4095, 4097, 65537, 1048583, (16 << 20) + 3};
  const stream s = stream_start(fx, 0);
  const fixture_holding *mark = fx->holdings;
  for (unsigned i = 0; i < GRAFT_COUNT_OF(sizes); i++) {
    fixture_doing(fx, "a write and a read of a whole allocation of %zu bytes", sizes[i]);
    buffer b;
    if (!buffer_try_allocate(fx, s.device, sizes[i], &b)) return;
    pattern_expect_buffer(fx, "what was read back", s, b, pattern_upload(fx, s, b, i));
    fixture_unwind(fx, mark);
  }
}

void clause_memory_independent(fixture *fx) {
  enum { COUNT = 24 };
  static const size_t sizes[] = {256, 256, 1, 1, 1001, 64};
  const stream s = stream_start(fx, 0);
  buffer buffers[COUNT];
  const uint8_t *contents[COUNT];
  for (unsigned i = 0; i < COUNT; i++) {
    /* Freeing an older allocation while a newer one lives leaves a hole for the next. */
    const size_t size_bytes = sizes[i % GRAFT_COUNT_OF(sizes)];
    fixture_doing(fx, "allocation %u, of %zu bytes", i, size_bytes);
    void *passing = NULL;
    CALL(fx, memory, allocate, s.device->impl, size_bytes, &passing);
    buffers[i] = buffer_allocate(fx, s.device, size_bytes);
    contents[i] = pattern_upload(fx, s, buffers[i], i);
    CALL_VOID(fx, memory, free, s.device->impl, passing);
  }
  for (unsigned i = 0; i < COUNT; i++) {
    const size_t size_bytes = buffers[i].size_bytes;
    fixture_doing(fx, "a read of allocation %u after a write to each of %d", i, COUNT);
    const uint8_t *seen = pattern_download(fx, s, buffers[i]);
    for (unsigned later = i + 1; later < COUNT && size_bytes > 1; later++)
      if (buffers[later].size_bytes == size_bytes && !memcmp(seen, contents[later], size_bytes))
        fixture_broken(fx, "it holds what was written to allocation %u, so they share memory",
                       later);
    pattern_expect(fx, "the allocation", seen, contents[i], size_bytes);
  }
}

void clause_memory_exhaustion(fixture *fx) {
  /* Beyond any address space, so that a system that overcommits refuses it too. */
  const uint64_t impossible_bytes = UINT64_C(1) << 60;
  const stream s = stream_start(fx, 0);
  if (s.device->info.max_allocation_bytes < impossible_bytes)
    fixture_not_applicable(fx, "the host refuses sizes above max_allocation_bytes by itself");
  const buffer b = buffer_allocate(fx, s.device, SMALL_BYTES);
  const uint8_t *contents = pattern_upload(fx, s, b, 1);

  fixture_doing(fx, "an allocation of 2^60 bytes");
  void *handle = NULL;
  const graft_code code = ATTEMPT(fx, memory, allocate, s.device->impl, impossible_bytes, &handle);
  if (code == GRAFT_CODE_OK) fixture_broken(fx, "memory.allocate succeeded");
  if (code != GRAFT_CODE_OUT_OF_MEMORY)
    fixture_broken(fx, "memory.allocate gave %s, not GRAFT_CODE_OUT_OF_MEMORY: %s",
                   fixture_code_name(code), fx->failure);

  fixture_doing(fx, "use of the device after it ran out of memory");
  pattern_expect_buffer(fx, "an older allocation", s, b, contents);
  pattern_round_trip(fx, s, 2);
}

void clause_memory_query(fixture *fx) {
  NEED(fx, memory, query);
  const stream s = stream_start(fx, 0);
  /* Other processes may share the device, so the free bytes need not follow this one's use. */
  pattern_upload(fx, s, buffer_allocate(fx, s.device, SMALL_BYTES), 1);
  fixture_doing(fx, "a query with %d bytes in use", SMALL_BYTES);
  uint64_t free_bytes = UINT64_MAX, total_bytes = 0;
  CALL(fx, memory, query, s.device->impl, &free_bytes, &total_bytes);
  if (free_bytes > total_bytes || total_bytes < SMALL_BYTES)
    fixture_broken(fx, "it reports %" PRIu64 " bytes free of %" PRIu64, free_bytes, total_bytes);
}

/* ------------------------------------------------------------------------ Host-visible memory */

static stream start_visible(fixture *fx) {
  const stream s = stream_start(fx, 0);
  if (!device_has(s.device, GRAFT_DEVICE_HOST_VISIBLE))
    fixture_not_applicable(fx, "the device is not GRAFT_DEVICE_HOST_VISIBLE");
  return s;
}

/* Runs twice, since a cache can only go stale after a first read. */
static void expect_coherence(fixture *fx, stream s, buffer b, uint8_t *address) {
  for (unsigned round = 0; round < 2; round++) {
    pattern_expect(fx, "the host's view of what the device wrote", address,
                   pattern_upload(fx, s, b, 10 + round), b.size_bytes);
    const uint8_t *contents = pattern_make(fx, s.device, PAGEABLE, b.size_bytes, 20 + round);
    memcpy(address, contents, b.size_bytes);
    pattern_expect_buffer(fx, "the device's view of what the host wrote", s, b, contents);
  }
}

void clause_memory_address(fixture *fx) {
  static const size_t sizes[] = {SMALL_BYTES, 1, 24, 1001};
  const stream s = start_visible(fx);
  for (size_t i = 0; i < GRAFT_COUNT_OF(sizes); i++) {
    fixture_doing(fx, "use of an allocation of %zu bytes through its address", sizes[i]);
    const buffer b = buffer_allocate(fx, s.device, sizes[i]);
    expect_coherence(fx, s, b, buffer_address(fx, s.device, b));
  }
}

void clause_memory_wrap(fixture *fx) {
  /* A device may take only whole pages, or only aligned memory. */
  const size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
  const size_t offsets[] = {0, 64}, sizes[] = {2 * page_bytes, 1001};
  NEED(fx, memory, wrap);
  const stream s = start_visible(fx);
  bool has_wrapped = false;
  for (size_t i = 0; i < GRAFT_COUNT_OF(sizes); i++) {
    fixture_doing(fx, "use of %zu wrapped bytes, %zu into a page", sizes[i], offsets[i]);
    uint8_t *memory = fixture_heap(fx, 4 * page_bytes);
    memory += page_bytes - (uintptr_t)memory % page_bytes + offsets[i];
    const uint8_t *contents = pattern_make(fx, s.device, PAGEABLE, sizes[i], 1);
    memcpy(memory, contents, sizes[i]);
    buffer b = {NULL, sizes[i]};
    if (!OFFER(fx, memory, wrap, s.device->impl, memory, b.size_bytes, &b.handle)) continue;
    has_wrapped = true;
    pattern_expect_buffer(fx, "the device's view of what was wrapped", s, b, contents);
    expect_coherence(fx, s, b, memory);
    contents = pattern_upload(fx, s, b, 2);
    CALL_VOID(fx, memory, unwrap, s.device->impl, b.handle);
    pattern_expect(fx, "the memory after memory.unwrap", memory, contents, b.size_bytes);
  }
  if (!has_wrapped) fixture_not_applicable(fx, "memory.wrap declined");
}

/* ------------------------------------------------------------------------ Device addresses */

static uintptr_t device_address_of(fixture *fx, const device *d, buffer b) {
  breadcrumb_enter(fx->breadcrumb, "memory.device_address");
  void *address = fx->tables.memory.device_address(d->impl, b.handle);
  breadcrumb_leave(fx->breadcrumb);
  if ((uintptr_t)address % 16 || (!address && d->info.dlpack_device_type))
    fixture_broken(fx, "memory.device_address gave %p, which is not an address aligned to 16 bytes",
                   address);
  return (uintptr_t)address;
}

void clause_memory_device_address(fixture *fx) {
  enum { COUNT = 8 };
  static const size_t sizes[] = {SMALL_BYTES, 1, 1001};
  NEED(fx, memory, device_address);
  const stream first = stream_start(fx, 0);
  if (device_has(first.device, GRAFT_DEVICE_HOST_VISIBLE))
    fixture_not_applicable(fx, "the device is GRAFT_DEVICE_HOST_VISIBLE");
  const stream last = fx->device_count > 1 ? stream_start(fx, fx->device_count - 1) : first;
  uintptr_t starts[COUNT], ends[COUNT];
  for (unsigned i = 0; i < COUNT; i++) {
    const stream s = i % 2 ? last : first;
    const buffer b = buffer_allocate(fx, s.device, sizes[i % GRAFT_COUNT_OF(sizes)]);
    fixture_doing(fx, "the address of allocation %u, on device %d", i, s.device->index);
    starts[i] = device_address_of(fx, s.device, b);
    if (!starts[i]) fixture_not_applicable(fx, "memory.device_address gave NULL");
    ends[i] = starts[i] + b.size_bytes;
    for (unsigned older = 0; older < i; older++)
      if (starts[i] < ends[older] && starts[older] < ends[i])
        fixture_broken(fx, "its range meets that of allocation %u", older);
    pattern_upload(fx, s, b, i);
    if (device_address_of(fx, s.device, b) != starts[i])
      fixture_broken(fx, "it has changed since a write with GRAFT_ACCESS_REPLACE");
  }
}

/* ------------------------------------------------------------------------ Storages */

/* A storage as the host would place it: alone, or else between two others. */
typedef struct storage {
  buffer buffer;
  graft_span span;
} storage;

static storage allocate_storage(fixture *fx, const device *d) {
  const size_t size_bytes = (size_t)graft_round_up(256, device_alignment(d));
  const size_t margin_bytes = device_has(d, GRAFT_DEVICE_UNPOOLED) ? 0 : size_bytes;
  const buffer b = buffer_allocate(fx, d, margin_bytes + size_bytes + margin_bytes);
  return (storage){
      b, buffer_part(b, margin_bytes, size_bytes, GRAFT_ACCESS_WRITE | GRAFT_ACCESS_REPLACE)};
}

/* Queues a read of the storage, and returns where it goes. */
static const uint8_t *queue_read(fixture *fx, stream s, storage place) {
  uint8_t *seen = host_allocate(fx, s.device, PINNED, (size_t)place.span.size_bytes);
  place.span.access = GRAFT_ACCESS_READ;
  CALL(fx, memory, read, s.device->impl, s.impl, seen, &place.span);
  return seen;
}

/* Replaces the storage on `writer`, while a read of its old contents may be queued on `reader`. */
static void expect_replacement(fixture *fx, stream reader, stream writer, storage place,
                               uint8_t *contents, const uint8_t *earlier_read) {
  const size_t offset = (size_t)place.span.offset_bytes, size = (size_t)place.span.size_bytes;
  const uint8_t *fresh = pattern_make(fx, writer.device, PINNED, size, 99);
  CALL(fx, memory, write, writer.device->impl, writer.impl, &place.span, fresh);
  stream_synchronize(fx, writer);
  stream_synchronize(fx, reader);
  pattern_expect(fx, "a read that was queued before it", earlier_read, contents + offset, size);
  memcpy(contents + offset, fresh, size);
  pattern_expect_around(fx, "the device's byte", pattern_download(fx, writer, place.buffer),
                        contents, place.buffer.size_bytes, offset, size);
}

void clause_memory_replace(fixture *fx) {
  static const graft_dtype dtypes[] = {GRAFT_DTYPE_UINT8, GRAFT_DTYPE_FLOAT32, GRAFT_DTYPE_INT16};
  const stream s = stream_start(fx, 0);
  storage place = allocate_storage(fx, s.device);
  for (unsigned i = 0; i < GRAFT_COUNT_OF(dtypes); i++) {
    if (i && (s.device->info.missing_dtypes & GRAFT_DTYPE_BIT(dtypes[i]))) continue;
    fixture_doing(fx,
                  "a write with GRAFT_ACCESS_REPLACE to %" PRIu64 " bytes of an allocation of %zu",
                  place.span.size_bytes, place.buffer.size_bytes);
    uint8_t *contents = pattern_upload(fx, s, place.buffer, i);
    const uint8_t *earlier_read = queue_read(fx, s, place);
    place.span.dtype = dtypes[i];
    expect_replacement(fx, s, s, place, contents, earlier_read);
  }
}

void clause_memory_forget(fixture *fx) {
  NEED(fx, memory, forget);
  const stream s = stream_start(fx, 0), other = stream_create(fx, s.device, false);
  if (device_has(s.device, GRAFT_DEVICE_UNPOOLED))
    fixture_not_applicable(fx, "the host caches nothing of a GRAFT_DEVICE_UNPOOLED device");
  const storage place = allocate_storage(fx, s.device);
  const delay load = delay_prepare(fx, s);
  for (unsigned round = 0; round < DELAY_ROUNDS; round++) {
    const bool changes_stream = round % 2 && fx->tables.plugin.streams;
    fixture_doing(fx, "forget, and reuse of the bytes on %s stream",
                  changes_stream ? "another" : "the same");
    uint8_t *contents = pattern_upload(fx, s, place.buffer, round);
    delay_queue(fx, &load);
    const uint8_t *earlier_read = queue_read(fx, s, place);
    /* As in Graft, the next user of the memory waits for the earlier work, but not for `forget`. */
    if (changes_stream) event_await(fx, other, s.device, event_record(fx, s, false));
    CALL_VOID(fx, memory, forget, s.device->impl, s.impl, &place.span);
    expect_replacement(fx, s, changes_stream ? other : s, place, contents, earlier_read);
  }
}
