/* Clauses that move one span, and look at every byte around both of its ends. They set up and
 * inspect memory with whole transfers only, so that a wrong offset is blamed on the right slot. */
#include "contract/clauses/clauses.h"
#include "contract/fixture/pattern.h"
#include "runtime/base/dtype.h"

enum { BUFFER_BYTES = SMALL_BYTES };

typedef struct transfer {
  stream stream, peer;
  graft_dtype dtype;
  size_t offset_bytes, size_bytes;
  bool is_variant; /* Pinned host memory, or a copy within one allocation. */
} transfer;

/* False if the plugin declined. */
typedef bool transfer_check(fixture *fx, const transfer *t);

static bool check_all_spans(fixture *fx, stream s, stream peer, transfer_check *check) {
  /* In elements. An offset of -1 ends the span with its allocation. */
  static const struct {
    int offset;
    size_t count;
  } spans[] = {{0, 16}, {16, 32}, {3, 5}, {1, 1}, {7, 67}, {-1, 3}};
  const graft_dtype_set missing =
      (s.device->info.missing_dtypes | peer.device->info.missing_dtypes) &
      ~GRAFT_DTYPE_BIT(GRAFT_DTYPE_UINT8);
  const fixture_holding *mark = fx->holdings;
  bool was_accepted = false;
  /* Simple dtypes come first, so that a failure is reported for the simplest case. */
  for (graft_dtype next = GRAFT_DTYPE_UINT8; next <= GRAFT_DTYPE_END; next++) {
    const graft_dtype dtype = next == GRAFT_DTYPE_END ? GRAFT_DTYPE_BOOL : next;
    if (missing & GRAFT_DTYPE_BIT(dtype)) continue;
    for (size_t i = 0; i < 2 * GRAFT_COUNT_OF(spans); i++) {
      const size_t element_bytes = graft_dtype_size_bytes(dtype);
      const size_t size = spans[i / 2].count * element_bytes;
      const int offset = spans[i / 2].offset;
      const size_t start = offset < 0 ? BUFFER_BYTES - size : (size_t)offset * element_bytes;
      was_accepted |= check(fx, &(transfer){s, peer, dtype, start, size, .is_variant = i % 2});
      fixture_unwind(fx, mark);
    }
  }
  return was_accepted;
}

static graft_span span_of(const transfer *t, buffer b, size_t offset_bytes, graft_access access) {
  return (graft_span){b.handle, offset_bytes, t->size_bytes, t->dtype, access};
}

/* Turns arbitrary bytes into valid elements, which only matters for bool. */
static void fit_dtype(const transfer *t, uint8_t *bytes) {
  for (size_t i = 0; i < t->size_bytes && t->dtype == GRAFT_DTYPE_BOOL; i++) bytes[i] &= 1;
}

/* Fills a buffer, with valid elements at `offset_bytes`, and returns its contents. */
static uint8_t *upload_source(fixture *fx, const transfer *t, stream s, buffer b,
                              size_t offset_bytes) {
  uint8_t *contents = pattern_make(fx, s.device, PAGEABLE, b.size_bytes, 1);
  fit_dtype(t, contents + offset_bytes);
  buffer_queue_write(fx, s, b, contents);
  stream_synchronize(fx, s);
  return contents;
}

static bool is_misplaced(const transfer *t, const uint8_t *right_place, const uint8_t *wrong_place,
                         const uint8_t *data) {
  return memcmp(right_place, data, t->size_bytes) != 0 && !memcmp(wrong_place, data, t->size_bytes);
}

/* `contents` is what the buffer held before `data` went into the transfer's span. */
static void expect_written(fixture *fx, const transfer *t, buffer b, uint8_t *contents,
                           const uint8_t *data) {
  const uint8_t *seen = pattern_download(fx, t->stream, b);
  if (is_misplaced(t, seen + t->offset_bytes, seen, data))
    fixture_broken(fx, "the data went to offset 0");
  memcpy(contents + t->offset_bytes, data, t->size_bytes);
  pattern_expect_around(fx, "the device's byte", seen, contents, b.size_bytes, t->offset_bytes,
                        t->size_bytes);
}

/* The host side of a transfer. The pattern also covers its guards, and the data is aligned only to
 * its element size. */
typedef struct host_end {
  uint8_t *guarded, *data;
  uint8_t *expected; /* Of `guarded`. */
  size_t guarded_bytes, data_offset_bytes;
} host_end;

static host_end prepare_host_end(fixture *fx, const transfer *t, const char *what) {
  const host_kind kind = t->is_variant ? PINNED : PAGEABLE;
  fixture_doing(fx, "%s %s memory, of %zu bytes of %s at offset %zu", what,
                kind == PINNED && fx->tables.streams.pinned_allocate ? "pinned" : "pageable",
                t->size_bytes, graft_dtype_name(t->dtype), t->offset_bytes);
  host_end end = {.data_offset_bytes = GUARD_BYTES + graft_dtype_size_bytes(t->dtype)};
  end.guarded_bytes = end.data_offset_bytes + t->size_bytes + GUARD_BYTES;
  end.guarded = pattern_make(fx, t->stream.device, kind, end.guarded_bytes, 2);
  end.data = end.guarded + end.data_offset_bytes;
  fit_dtype(t, end.data);
  end.expected = memcpy(fixture_heap(fx, end.guarded_bytes), end.guarded, end.guarded_bytes);
  return end;
}

static bool check_write(fixture *fx, const transfer *t) {
  const stream s = t->stream;
  const host_end source = prepare_host_end(fx, t, "a write from");
  const buffer b = buffer_allocate(fx, s.device, BUFFER_BYTES);
  uint8_t *contents = pattern_upload(fx, s, b, 1);
  const graft_span span = span_of(t, b, t->offset_bytes, GRAFT_ACCESS_WRITE);
  CALL(fx, memory, write, s.device->impl, s.impl, &span, source.data);
  stream_synchronize(fx, s);
  pattern_expect(fx, "the source and its guards", source.guarded, source.expected,
                 source.guarded_bytes);
  expect_written(fx, t, b, contents, source.data);
  return true;
}

static bool check_read(fixture *fx, const transfer *t) {
  const stream s = t->stream;
  const host_end target = prepare_host_end(fx, t, "a read into");
  const buffer b = buffer_allocate(fx, s.device, BUFFER_BYTES);
  const uint8_t *contents = upload_source(fx, t, s, b, t->offset_bytes);
  const graft_span span = span_of(t, b, t->offset_bytes, GRAFT_ACCESS_READ);
  CALL(fx, memory, read, s.device->impl, s.impl, target.data, &span);
  stream_synchronize(fx, s);
  if (is_misplaced(t, contents + t->offset_bytes, contents, target.data))
    fixture_broken(fx, "the data came from offset 0");
  memcpy(target.expected + target.data_offset_bytes, contents + t->offset_bytes, t->size_bytes);
  pattern_expect_around(fx, "the host's byte", target.guarded, target.expected,
                        target.guarded_bytes, target.data_offset_bytes, t->size_bytes);
  pattern_expect_buffer(fx, "the source", s, b, contents);
  return true;
}

/* From the peer, which may be the same device. */
static bool check_copy(fixture *fx, const transfer *t) {
  const stream s = t->stream, peer = t->peer;
  const bool is_local = peer.device == s.device, is_within = is_local && t->is_variant;
  const size_t source_offset =
      BUFFER_BYTES / 2 + graft_dtype_size_bytes(t->dtype); /* Clear of all. */
  fixture_doing(fx, "a copy of %zu bytes of %s from offset %zu on device %d to offset %zu %s",
                t->size_bytes, graft_dtype_name(t->dtype), source_offset, peer.device->index,
                t->offset_bytes,
                is_within  ? "of the same allocation"
                : is_local ? "of another allocation"
                           : "on another device");
  const buffer from = buffer_allocate(fx, peer.device, BUFFER_BYTES);
  const buffer to = is_within ? from : buffer_allocate(fx, s.device, BUFFER_BYTES);
  uint8_t *source = upload_source(fx, t, peer, from, source_offset);
  uint8_t *contents = is_within ? source : pattern_upload(fx, s, to, 2);
  const graft_span dst = span_of(t, to, t->offset_bytes, GRAFT_ACCESS_WRITE);
  const graft_span src = span_of(t, from, source_offset, GRAFT_ACCESS_READ);
  if (is_local)
    CALL(fx, memory, copy, s.device->impl, s.impl, &dst, &src);
  else if (!OFFER(fx, streams, peer_copy, s.device->impl, s.impl, &dst, peer.device->impl, &src))
    return false;
  stream_synchronize(fx, s);
  expect_written(fx, t, to, contents, source + source_offset);
  pattern_expect_buffer(fx, "the source", peer, from, source);
  return true;
}

void clause_memory_write(fixture *fx) {
  const stream s = stream_start(fx, 0);
  check_all_spans(fx, s, s, check_write);
}

void clause_memory_read(fixture *fx) {
  const stream s = stream_start(fx, 0);
  check_all_spans(fx, s, s, check_read);
}

void clause_memory_copy(fixture *fx) {
  NEED(fx, memory, copy);
  const stream s = stream_start(fx, 0);
  check_all_spans(fx, s, s, check_copy);
}

void clause_streams_peer_copy(fixture *fx) {
  NEED(fx, streams, peer_copy);
  if (fx->device_count < 2) fixture_not_applicable(fx, "there is one device");
  const stream first = stream_start(fx, 0), last = stream_start(fx, fx->device_count - 1);
  const bool went_there = check_all_spans(fx, last, first, check_copy);
  const bool came_back = check_all_spans(fx, first, last, check_copy);
  if (!went_there && !came_back) fixture_not_applicable(fx, "streams.peer_copy declined");
}
