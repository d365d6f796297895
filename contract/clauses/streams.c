/* Clauses about streams and pinned memory. */
#include "contract/clauses/clauses.h"
#include "contract/fixture/delayed_write.h"
#include "contract/fixture/pattern.h"
#include "runtime/base/types.h"

/* Each step overwrites what the one before it used, and nothing waits until the end. */
static void check_chain(fixture *fx, const delay *load, host_kind kind, unsigned seed) {
  enum { STEPS = 8 };
  const stream s = load->stream;
  const buffer first = buffer_allocate(fx, s.device, SMALL_BYTES);
  const buffer last = fx->tables.memory.copy ? buffer_allocate(fx, s.device, SMALL_BYTES) : first;
  const graft_span src = buffer_part(first, 0, SMALL_BYTES, GRAFT_ACCESS_READ);
  const graft_span dst = buffer_part(last, 0, SMALL_BYTES, GRAFT_ACCESS_WRITE);
  uint8_t *written[STEPS], *seen[STEPS];
  for (unsigned i = 0; i < STEPS; i++) {
    written[i] = pattern_make(fx, s.device, i % 2 ? kind : PINNED, SMALL_BYTES, seed * STEPS + i);
    seen[i] = host_allocate(fx, s.device, i / 2 % 2 ? kind : PINNED, SMALL_BYTES);
  }
  delay_queue(fx, load);
  for (unsigned i = 0; i < STEPS; i++) {
    buffer_queue_write(fx, s, first, written[i]);
    if (fx->tables.memory.copy) CALL(fx, memory, copy, s.device->impl, s.impl, &dst, &src);
    buffer_queue_read(fx, s, seen[i], last);
  }
  stream_synchronize(fx, s);
  for (unsigned i = 0; i < STEPS; i++)
    pattern_expect(fx, "a read that was queued after its write", seen[i], written[i], SMALL_BYTES);
}

void clause_streams_order(fixture *fx) {
  NEED(fx, plugin, streams);
  const delay load = delay_prepare(fx, stream_start(fx, 0));
  const fixture_holding *mark = fx->holdings;
  fixture_doing(fx, "a chain of transfers on one stream");
  for (unsigned round = 0; round < DELAY_ROUNDS; round++) {
    check_chain(fx, &load, round % 2 ? PAGEABLE : PINNED, round);
    fixture_unwind(fx, mark);
  }
}

void clause_streams_synchronize(fixture *fx) {
  NEED(fx, plugin, streams);
  const stream witness = stream_start(fx, 0);
  for (int urgent = 0; urgent < 2; urgent++) {
    const fixture_holding *mark = fx->holdings;
    const stream s = stream_create(fx, witness.device, urgent);
    fixture_doing(fx, "synchronize on a new %s stream", urgent ? "urgent" : "ordinary");
    stream_synchronize(fx, s);
    delayed_write work = delayed_write_prepare(fx, s);
    fixture_doing(fx, "a look at a stream's work after streams.synchronize returned");
    for (int round = 0; round < DELAY_ROUNDS; round++) {
      delayed_write_queue(fx, &work);
      stream_synchronize(fx, s);
      delayed_write_expect_done(fx, &work, witness);
    }
    fixture_unwind(fx, mark);
  }
}

void clause_streams_many(fixture *fx) {
  enum { SIZE_BYTES = 256 };
  NEED(fx, plugin, streams);
  const device *d = device_open(fx, 0);
  stream streams[GRAFT_MAX_STREAMS];
  uint8_t *written[GRAFT_MAX_STREAMS], *seen[GRAFT_MAX_STREAMS];
  for (unsigned i = 0; i < GRAFT_MAX_STREAMS; i++) {
    fixture_doing(fx, "first use of stream %u of %d", i + 1, GRAFT_MAX_STREAMS);
    streams[i] = stream_create(fx, d, i > GRAFT_STREAMS_PER_PRIORITY);
    const buffer b = buffer_allocate(fx, d, SIZE_BYTES);
    written[i] = pattern_make(fx, d, PINNED, SIZE_BYTES, i);
    seen[i] = host_allocate(fx, d, PINNED, SIZE_BYTES);
    buffer_queue_write(fx, streams[i], b, written[i]);
    buffer_queue_read(fx, streams[i], seen[i], b);
  }
  for (unsigned i = GRAFT_MAX_STREAMS; i--;) {
    fixture_doing(fx, "a write and a read on stream %u of %d", i + 1, GRAFT_MAX_STREAMS);
    stream_synchronize(fx, streams[i]);
    pattern_expect(fx, "what was read back", seen[i], written[i], SIZE_BYTES);
  }
}

void clause_streams_pinned(fixture *fx) {
  static const size_t sizes[] = {1, 100, 1001, SMALL_BYTES};
  NEED(fx, streams, pinned_allocate);
  const stream first = stream_start(fx, 0);
  const stream last = fx->device_count > 1 ? stream_start(fx, fx->device_count - 1) : first;
  for (unsigned i = 0; i < GRAFT_COUNT_OF(sizes); i++) {
    fixture_doing(fx, "use on device %d of %zu bytes that device 0 pinned", last.device->index,
                  sizes[i]);
    void *pinned = NULL;
    CALL(fx, streams, pinned_allocate, first.device->impl, sizes[i], &pinned);
    if (!pinned || (uintptr_t)pinned % 64)
      fixture_broken(fx,
                     "streams.pinned_allocate gave %p, which is not an address aligned to 64 bytes",
                     pinned);
    const buffer b = buffer_allocate(fx, last.device, sizes[i]);
    const uint8_t *contents = pattern_make(fx, last.device, PAGEABLE, sizes[i], i);
    buffer_queue_write(fx, last, b, memcpy(pinned, contents, sizes[i]));
    pattern_expect_buffer(fx, "what was written from it", last, b, contents);
    uint8_t *echo = host_allocate(fx, first.device, PINNED, sizes[i]);
    buffer_queue_read(fx, last, echo, b);
    stream_synchronize(fx, last);
    pattern_expect(fx, "what was read into it", echo, contents, sizes[i]);
    CALL_VOID(fx, streams, pinned_free, first.device->impl, pinned);
  }
}

static void *native_handle_of(fixture *fx, stream s) {
  breadcrumb_enter(fx->breadcrumb, "streams.native_handle");
  void *handle = fx->tables.streams.native_handle(s.device->impl, s.impl);
  breadcrumb_leave(fx->breadcrumb);
  if (!handle) fixture_broken(fx, "streams.native_handle gave NULL");
  return handle;
}

void clause_streams_native_handle(fixture *fx) {
  NEED(fx, streams, native_handle);
  const device *d = device_open(fx, 0);
  for (int urgent = 0; urgent < 2; urgent++) {
    fixture_doing(fx, "the native handle of a new %s stream", urgent ? "urgent" : "ordinary");
    const stream s = stream_create(fx, d, urgent);
    const void *handle = native_handle_of(fx, s);
    pattern_round_trip(fx, s, 1);
    if (native_handle_of(fx, s) != handle) fixture_broken(fx, "it has changed since a transfer");
  }
}
