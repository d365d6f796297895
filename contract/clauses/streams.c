/* Clauses about streams and pinned memory. */
#include "contract/clauses/clauses.h"
#include "contract/fixture/delayed_write.h"
#include "contract/fixture/pattern.h"
#include "runtime/base/types.h"

/* Each step overwrites what the one before it used, and nothing waits until the end. */
static void check_chain(rig *r, const ballast *load, host_kind kind, unsigned seed) {
  enum { STEPS = 8 };
  const stream s = load->stream;
  const buffer first = buffer_allocate(r, s.device, SMALL_BYTES);
  const buffer last = r->tables.memory.copy ? buffer_allocate(r, s.device, SMALL_BYTES) : first;
  const graft_span src = buffer_part(first, 0, SMALL_BYTES, GRAFT_ACCESS_READ);
  const graft_span dst = buffer_part(last, 0, SMALL_BYTES, GRAFT_ACCESS_WRITE);
  uint8_t *written[STEPS], *seen[STEPS];
  for (unsigned i = 0; i < STEPS; i++) {
    written[i] = pattern_make(r, s.device, i % 2 ? kind : PINNED, SMALL_BYTES, seed * STEPS + i);
    seen[i] = host_allocate(r, s.device, i / 2 % 2 ? kind : PINNED, SMALL_BYTES);
  }
  ballast_queue(r, load);
  for (unsigned i = 0; i < STEPS; i++) {
    buffer_queue_write(r, s, first, written[i]);
    if (r->tables.memory.copy) CALL(r, memory, copy, s.device->impl, s.impl, &dst, &src);
    buffer_queue_read(r, s, seen[i], last);
  }
  stream_synchronize(r, s);
  for (unsigned i = 0; i < STEPS; i++)
    pattern_expect(r, "a read that was queued after its write", seen[i], written[i], SMALL_BYTES);
}

void clause_streams_order(rig *r) {
  NEED(r, plugin, streams);
  const ballast load = ballast_prepare(r, stream_start(r, 0));
  const rig_holding *mark = r->holdings;
  rig_doing(r, "a chain of transfers on one stream");
  for (unsigned round = 0; round < BALLAST_ROUNDS; round++) {
    check_chain(r, &load, round % 2 ? PAGEABLE : PINNED, round);
    rig_unwind(r, mark);
  }
}

void clause_streams_synchronize(rig *r) {
  NEED(r, plugin, streams);
  const stream witness = stream_start(r, 0);
  for (int urgent = 0; urgent < 2; urgent++) {
    const rig_holding *mark = r->holdings;
    const stream s = stream_create(r, witness.device, urgent);
    rig_doing(r, "synchronize on a new %s stream", urgent ? "urgent" : "ordinary");
    stream_synchronize(r, s);
    lag work = lag_prepare(r, s);
    rig_doing(r, "a look at a stream's work after streams.synchronize returned");
    for (int round = 0; round < BALLAST_ROUNDS; round++) {
      lag_queue(r, &work);
      stream_synchronize(r, s);
      lag_expect_done(r, &work, witness);
    }
    rig_unwind(r, mark);
  }
}

void clause_streams_many(rig *r) {
  enum { SIZE_BYTES = 256 };
  NEED(r, plugin, streams);
  const device *d = device_open(r, 0);
  stream streams[GRAFT_MAX_STREAMS];
  uint8_t *written[GRAFT_MAX_STREAMS], *seen[GRAFT_MAX_STREAMS];
  for (unsigned i = 0; i < GRAFT_MAX_STREAMS; i++) {
    rig_doing(r, "first use of stream %u of %d", i + 1, GRAFT_MAX_STREAMS);
    streams[i] = stream_create(r, d, i > GRAFT_STREAMS_PER_PRIORITY);
    const buffer b = buffer_allocate(r, d, SIZE_BYTES);
    written[i] = pattern_make(r, d, PINNED, SIZE_BYTES, i);
    seen[i] = host_allocate(r, d, PINNED, SIZE_BYTES);
    buffer_queue_write(r, streams[i], b, written[i]);
    buffer_queue_read(r, streams[i], seen[i], b);
  }
  for (unsigned i = GRAFT_MAX_STREAMS; i--;) {
    rig_doing(r, "a write and a read on stream %u of %d", i + 1, GRAFT_MAX_STREAMS);
    stream_synchronize(r, streams[i]);
    pattern_expect(r, "what was read back", seen[i], written[i], SIZE_BYTES);
  }
}

void clause_streams_pinned(rig *r) {
  static const size_t sizes[] = {1, 100, 1001, SMALL_BYTES};
  NEED(r, streams, pinned_allocate);
  const stream first = stream_start(r, 0);
  const stream last = r->device_count > 1 ? stream_start(r, r->device_count - 1) : first;
  for (unsigned i = 0; i < GRAFT_COUNT_OF(sizes); i++) {
    rig_doing(r, "use on device %d of %zu bytes that device 0 pinned", last.device->index,
              sizes[i]);
    void *pinned = NULL;
    CALL(r, streams, pinned_allocate, first.device->impl, sizes[i], &pinned);
    if (!pinned || (uintptr_t)pinned % 64)
      rig_broken(r, "streams.pinned_allocate gave %p, which is not an address aligned to 64 bytes",
                 pinned);
    const buffer b = buffer_allocate(r, last.device, sizes[i]);
    const uint8_t *contents = pattern_make(r, last.device, PAGEABLE, sizes[i], i);
    buffer_queue_write(r, last, b, memcpy(pinned, contents, sizes[i]));
    pattern_expect_buffer(r, "what was written from it", last, b, contents);
    uint8_t *echo = host_allocate(r, first.device, PINNED, sizes[i]);
    buffer_queue_read(r, last, echo, b);
    stream_synchronize(r, last);
    pattern_expect(r, "what was read into it", echo, contents, sizes[i]);
    CALL_VOID(r, streams, pinned_free, first.device->impl, pinned);
  }
}

static void *native_handle_of(rig *r, stream s) {
  trail_enter(r->trail, "streams.native_handle");
  void *handle = r->tables.streams.native_handle(s.device->impl, s.impl);
  trail_leave(r->trail);
  if (!handle) rig_broken(r, "streams.native_handle gave NULL");
  return handle;
}

void clause_streams_native_handle(rig *r) {
  NEED(r, streams, native_handle);
  const device *d = device_open(r, 0);
  for (int urgent = 0; urgent < 2; urgent++) {
    rig_doing(r, "the native handle of a new %s stream", urgent ? "urgent" : "ordinary");
    const stream s = stream_create(r, d, urgent);
    const void *handle = native_handle_of(r, s);
    pattern_round_trip(r, s, 1);
    if (native_handle_of(r, s) != handle) rig_broken(r, "it has changed since a transfer");
  }
}
