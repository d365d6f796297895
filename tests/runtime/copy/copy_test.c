#include "tests/runtime/support/fixture.h"

static uint64_t copies_by(graft_route route) { return fixture_route_count("aten::copy_", route); }

/* ------------------------------------------------------------------------ Against a model */

typedef enum direction { UPLOAD, DOWNLOAD, WITHIN, OVERLAPPING, PEER, DIRECTION_COUNT } direction;

/* The memory at one end of a copy, and what it should hold. */
typedef struct side {
  int64_t strides[MOCK_MAX_DIMENSIONS];
  graft_view view;
  uint64_t offset_bytes, size_bytes;
  char *model;
  graft_stream *stream;
  graft_buffer *buffer;
  graft_pinned *pinned;
  char *host;
} side;

static graft_dtype random_dtype(void) {
  static const graft_dtype dtypes[] = {GRAFT_DTYPE_UINT8,     GRAFT_DTYPE_INT16,
                                       GRAFT_DTYPE_FLOAT32,   GRAFT_DTYPE_FLOAT64,
                                       GRAFT_DTYPE_COMPLEX64, GRAFT_DTYPE_COMPLEX128};
  return dtypes[fixture_below(GRAFT_COUNT_OF(dtypes))];
}

static void choose_encoding(graft_view *view) {
  view->is_negated = fixture_one_in(5);
  view->is_conjugated = view->tensor.dtype >= GRAFT_DTYPE_COMPLEX64 && fixture_one_in(3);
}

static void choose_place(side *end) {
  uint64_t element_bytes = end->view.tensor.element_size_bytes;
  uint64_t span_bytes = graft_view_span_bytes(&end->view);
  bool is_tight = span_bytes && fixture_one_in(2);
  end->offset_bytes = is_tight ? 0 : fixture_below(5) * element_bytes;
  end->size_bytes = end->offset_bytes + span_bytes + (is_tight ? 0 : 1 + fixture_below(40));
}

static void choose_views(int32_t rank, const int64_t *sizes, side *dst, side *src) {
  fixture_random_strides(rank, sizes, true, src->strides);
  fixture_random_strides(rank, sizes, fixture_one_in(4), dst->strides);
  if (fixture_one_in(4)) memcpy(dst->strides, src->strides, sizeof dst->strides);
  graft_dtype dtype = fixture_one_in(12) ? GRAFT_DTYPE_UNKNOWN : random_dtype();
  src->view = view_make(dtype, rank, sizes, src->strides);
  if (dtype) choose_encoding(&src->view);
  dst->view = src->view;
  dst->view.tensor.strides = dst->strides;
  if (dtype && fixture_one_in(3)) {
    dst->view = view_make(fixture_one_in(3) ? dtype : random_dtype(), rank, sizes, dst->strides);
    choose_encoding(&dst->view);
  }
  choose_place(dst);
  choose_place(src);
}

static char *noise(uint64_t size_bytes) {
  char *bytes = malloc(size_bytes), pattern[251];
  GRAFT_EXPECT(bytes);
  for (size_t i = 0; i < sizeof pattern; i++) pattern[i] = (char)fixture_below(256);
  for (size_t at = 0; at < size_bytes; at += sizeof pattern)
    memcpy(bytes + at, pattern,
           size_bytes - at < sizeof pattern ? size_bytes - at : sizeof pattern);
  return bytes;
}

/* Puts the model's bytes on `stream`, or on the host if that is NULL. */
static void materialise(side *end, graft_stream *stream) {
  end->stream = stream;
  if (stream) {
    end->buffer = fixture_upload(stream, end->model, end->size_bytes);
    end->view = view_on_device(end->view, stream, end->buffer, end->offset_bytes);
    return;
  }
  if (fixture_one_in(2))
    EXPECT_OK(graft_pinned_allocate(fixture.devices[0], end->size_bytes, &end->pinned));
  end->host = end->pinned ? graft_pinned_address(end->pinned) : malloc(end->size_bytes);
  memcpy(end->host, end->model, end->size_bytes);
  end->view = view_on_host(end->view, end->host + end->offset_bytes);
}

static void check(const side *end) {
  char *bytes = end->buffer ? malloc(end->size_bytes) : end->host;
  GRAFT_EXPECT(bytes);
  if (end->buffer) fixture_download(end->stream, end->buffer, bytes);
  GRAFT_EXPECT(!memcmp(bytes, end->model, end->size_bytes));
  if (end->buffer) free(bytes);
}

/* Releases the memory and spoils whatever takes its place, as a program may at once. */
static void discard(side *end) {
  char *junk = noise(end->size_bytes);
  if (end->buffer) {
    graft_buffer_release(end->buffer);
    graft_buffer_release(fixture_upload(end->stream, junk, end->size_bytes));
    EXPECT_OK(graft_stream_synchronize(end->stream));
  } else if (end->pinned) {
    graft_pinned_release(end->pinned);
    EXPECT_OK(graft_pinned_allocate(fixture.devices[0], end->size_bytes, &end->pinned));
    memcpy(graft_pinned_address(end->pinned), junk, end->size_bytes);
    graft_pinned_release(end->pinned);
  } else {
    GRAFT_EXPECT(end->host);
    memcpy(end->host, junk, end->size_bytes);
    free(end->host);
  }
  free(junk);
  free(end->model);
}

static void copy_and_check_route(const side *dst, const side *src, direction way,
                                 bool non_blocking) {
  graft_routes_reset(fixture.backend);
  int conversions = fixture.conversions;
  EXPECT_OK(graft_copy(&dst->view, &src->view, non_blocking));
  uint64_t fallbacks = copies_by(GRAFT_ROUTE_FALLBACK);
  GRAFT_EXPECT(fallbacks + copies_by(GRAFT_ROUTE_KERNEL) + copies_by(GRAFT_ROUTE_TRANSFER) ==
               (dst->view.tensor.element_count != 0));
  if (way == UPLOAD || way == DOWNLOAD) GRAFT_EXPECT(!fallbacks);
  if (way == WITHIN || way == OVERLAPPING)
    GRAFT_EXPECT(fallbacks || fixture.conversions == conversions);
  if (way == PEER && dst->view.tensor.element_count &&
      !graft_view_same_encoding(&dst->view, &src->view))
    GRAFT_EXPECT(fallbacks);
}

static void copy_like_the_model(direction way, int32_t rank, const int64_t *sizes) {
  side dst = {0}, src = {0};
  choose_views(rank, sizes, &dst, &src);
  if (way == OVERLAPPING && dst.size_bytes > src.size_bytes) src.size_bytes = dst.size_bytes;
  if (way == OVERLAPPING) dst.size_bytes = src.size_bytes;
  src.model = noise(src.size_bytes);
  dst.model = noise(dst.size_bytes);
  graft_view from = view_on_host(src.view, src.model + src.offset_bytes);
  graft_view to = view_on_host(dst.view, dst.model + dst.offset_bytes);
  for (int64_t i = 0; from.tensor.dtype && i < from.tensor.element_count; i++)
    element_store(&from, i, (element){(double)fixture_below(100), (double)fixture_below(100)});

  graft_stream *stream = fixture_stream(0, (int64_t)fixture_below(2));
  materialise(&src, way == UPLOAD ? NULL : stream);
  if (way == OVERLAPPING) {
    memcpy(dst.model, src.model, src.size_bytes);
    dst.stream = stream;
    dst.buffer = src.buffer;
    dst.view = view_on_device(dst.view, stream, dst.buffer, dst.offset_bytes);
  } else {
    materialise(&dst, way == DOWNLOAD ? NULL : way == PEER ? fixture.streams[1] : stream);
  }
  element_copy_all(&to, &from);

  bool non_blocking = fixture_one_in(2);
  copy_and_check_route(&dst, &src, way, non_blocking);
  if (!non_blocking && (dst.host || src.host) && to.tensor.element_count) {
    bool is_idle;
    EXPECT_OK(graft_stream_query(stream, &is_idle));
    GRAFT_EXPECT(is_idle);
  }
  if (dst.pinned && non_blocking) EXPECT_OK(graft_stream_synchronize(stream));
  if (src.pinned && !non_blocking) memset(src.host, 0, src.size_bytes);
  if (dst.host) check(&dst);
  if (way == OVERLAPPING) {
    free(src.model);
  } else {
    if (src.buffer && fixture_one_in(4)) check(&src);
    discard(&src);
  }
  check(&dst);
  discard(&dst);
}

static void matches_a_model_on_every_kind_of_device(void) {
  const graft_kernel rows[] = {mock_kernel_for(COPY, 0),
                               mock_kernel_for(COPY, GRAFT_KERNEL_TAKES_STRIDES)};
  for (unsigned features = 0; features < MOCK_WRAP; features++) {
    if (features >= MOCK_PEER_COPY && !(features & MOCK_STREAMS)) continue;
    for (size_t row_count = 0; row_count <= GRAFT_COUNT_OF(rows); row_count++) {
      fixture_seed(features * 3 + row_count);
      fixture_start((mock_config){.features = features, .entries = rows, .entry_count = row_count});
      for (int i = 0; i < 60; i++) {
        int32_t rank = (int32_t)fixture_below(5);
        int64_t sizes[4];
        for (int32_t d = 0; d < rank; d++)
          sizes[d] = fixture_one_in(40) ? 0 : 1 + (int64_t)fixture_below(rank < 3 ? 20 : 4);
        copy_like_the_model((direction)(i % DIRECTION_COUNT), rank, sizes);
      }
      fixture_stop();
    }
  }
}

/* Past certain sizes, the planner stages on the heap and prefers many spans to one. */
static void matches_a_model_at_large_sizes(void) {
  const unsigned features[] = {MOCK_STREAMS, MOCK_STREAMS | MOCK_COPY | MOCK_PEER_COPY,
                               MOCK_STREAMS | MOCK_VISIBLE};
  for (size_t i = 0; i < GRAFT_COUNT_OF(features); i++) {
    fixture_seed(i);
    fixture_start((mock_config){.features = features[i]});
    for (int j = 0; j < 2 * DIRECTION_COUNT; j++)
      copy_like_the_model((direction)(j % DIRECTION_COUNT), 2, DIMS(3, 24000));
    fixture_stop();
  }
}

/* ------------------------------------------------------------------------ Waiting */

static void does_not_wait_where_it_need_not(void) {
  fixture_start((mock_config){.features = MOCK_STREAMS | MOCK_COPY | MOCK_PEER_COPY});
  graft_view x = FIXTURE_FLOATS(1, 2, 3), y = FIXTURE_FLOATS(0, 0, 0);
  graft_view peer =
      view_on_device(x, fixture.streams[1], fixture_allocate(fixture.streams[1], 12), 0);
  graft_pinned *block;
  EXPECT_OK(graft_pinned_allocate(fixture.devices[0], 12, &block));
  graft_view pinned = view_on_host(x, graft_pinned_address(block));
  EXPECT_OK(graft_copy(&y, &x, false));
  EXPECT_OK(graft_copy(&peer, &y, false));
  EXPECT_OK(graft_copy(&pinned, &peer, true));
  GRAFT_EXPECT(!mock.host_waits && mock.peer_copies == 1);
  EXPECT_OK(graft_stream_synchronize(fixture.streams[1]));
  GRAFT_EXPECT(element_load(&pinned, 2).real == 3);
  graft_pinned_release(block);
  graft_buffer_release(peer.buffer);
  graft_buffer_release(x.buffer);
  graft_buffer_release(y.buffer);
  fixture_stop();
}

/* Offloading a tensor and fetching it back on one stream needs no wait by the program. */
static void uploads_what_a_queued_download_brings(void) {
  const graft_view layouts[] = {view_make(GRAFT_DTYPE_FLOAT32, 1, DIMS(3), DIMS(1)),
                                view_make(GRAFT_DTYPE_FLOAT32, 1, DIMS(3), DIMS(2)),
                                view_make(GRAFT_DTYPE_FLOAT64, 1, DIMS(3), DIMS(1))};
  for (size_t i = 0; i < 2 * GRAFT_COUNT_OF(layouts); i++) {
    fixture_start((mock_config){.features = MOCK_STREAMS});
    graft_view x = FIXTURE_FLOATS(1, 2, 3);
    graft_view y = view_on_device(layouts[i / 2], fixture.streams[0],
                                  fixture_allocate(fixture.streams[0], 24), 0);
    graft_pinned *block;
    EXPECT_OK(graft_pinned_allocate(fixture.devices[0], 12, &block));
    graft_view pinned = view_on_host(x, memset(graft_pinned_address(block), 0, 12));
    EXPECT_OK(graft_copy(&pinned, &x, true));
    EXPECT_OK(graft_copy(&y, &pinned, i % 2));
    GRAFT_EXPECT(FIXTURE_HOLDS(&y, 1, 2, 3));
    graft_pinned_release(block);
    graft_buffer_release(x.buffer);
    graft_buffer_release(y.buffer);
    fixture_stop();
  }
}

/* A column of many rows is written by a read-modify-write of the whole matrix. */
static void keeps_another_streams_queued_write_between_its_elements(void) {
  enum { ROWS = 100 };
  fixture_start((mock_config){.features = MOCK_STREAMS});
  graft_view matrix = fixture_floats((float[2 *ROWS]){0}, 2 * ROWS);
  EXPECT_OK(graft_stream_synchronize(fixture.streams[0]));
  graft_view scalar = view_make(GRAFT_DTYPE_FLOAT32, 0, NULL, NULL);
  graft_view cell = view_on_device(scalar, fixture_stream(0, 1), matrix.buffer, sizeof(float));
  graft_view seven = view_on_host(scalar, &(float){7});
  EXPECT_OK(graft_copy(&cell, &seven, true));

  graft_view column = view_on_device(view_make(GRAFT_DTYPE_FLOAT32, 1, DIMS(ROWS), DIMS(2)),
                                     fixture.streams[0], matrix.buffer, 0);
  graft_view ones =
      view_on_host(view_make(GRAFT_DTYPE_FLOAT32, 1, DIMS(ROWS), DIMS(0)), &(float){1});
  int transfers = mock.transfers;
  EXPECT_OK(graft_copy(&column, &ones, true));
  GRAFT_EXPECT(mock.transfers == transfers + 2);
  cell.stream = fixture.streams[0];
  GRAFT_EXPECT(FIXTURE_HOLDS(&cell, 7));
  graft_buffer_release(matrix.buffer);
  fixture_stop();
}

static void never_waits_for_a_communicator(void) {
  enum { ROWS = 100 };
  fixture_start((mock_config){.features = MOCK_STREAMS});
  graft_stream *reserved = fixture_stream(0, GRAFT_POOLED_STREAMS);
  graft_view column = fixture_floats((float[2 *ROWS]){0}, 2 * ROWS);
  column = view_on_device(view_make(GRAFT_DTYPE_FLOAT32, 1, DIMS(ROWS), DIMS(2)),
                          fixture.streams[0], column.buffer, 0);
  graft_view ones =
      view_on_host(view_make(GRAFT_DTYPE_FLOAT32, 1, DIMS(ROWS), DIMS(0)), &(float){1});
  mock_queue_failure(reserved);
  EXPECT_OK(graft_buffer_record_stream(column.buffer, reserved));
  EXPECT_OK(graft_copy(&column, &ones, true));
  float values[2 * ROWS];
  fixture_download(fixture.streams[0], column.buffer, values);
  for (int i = 0; i < 2 * ROWS; i++) GRAFT_EXPECT(values[i] == (i % 2 ? 0 : 1));
  EXPECT_STATUS(graft_stream_synchronize(reserved), GRAFT_CODE_FAILED, "mock fault");
  graft_buffer_release(column.buffer);
  fixture_stop();
}

/* ------------------------------------------------------------------------ Routes and offsets */

static void expect_route(mock_config config, graft_view layout, graft_route route) {
  fixture_start(config);
  graft_view x = FIXTURE_FLOATS(1, 2, 3), y = FIXTURE_FLOATS(0, 0, 0, 0, 0, 0);
  graft_view dst = view_on_device(layout, fixture.streams[0], y.buffer, 0);
  fixture_set_policy("error");
  if (route == GRAFT_ROUTE_FALLBACK) {
    EXPECT_STATUS(graft_copy(&dst, &x, false), GRAFT_CODE_FAILED, "aten::copy_ falls back");
    EXPECT_STATUS(graft_copy_for_op(&dst, &x), GRAFT_CODE_FAILED, "aten::copy_ falls back");
    GRAFT_EXPECT(FIXTURE_HOLDS(&y, 0, 0, 0, 0, 0, 0));
    fixture_set_policy("allow");
  }
  EXPECT_OK(graft_copy(&dst, &x, false));
  GRAFT_EXPECT(FIXTURE_HOLDS(&dst, 1, 2, 3));
  for (graft_route other = 0; other < GRAFT_ROUTE_COUNT; other++)
    GRAFT_EXPECT(copies_by(other) == (other == route));
  EXPECT_OK(graft_copy_for_op(&dst, &x));
  GRAFT_EXPECT(copies_by(route) == (route == GRAFT_ROUTE_FALLBACK ? 2 : 1));
  graft_buffer_release(x.buffer);
  graft_buffer_release(y.buffer);
  fixture_stop();
}

static void counts_host_work_as_a_fallback(void) {
  graft_view plain = view_make(GRAFT_DTYPE_FLOAT32, 1, DIMS(3), DIMS(1)), negated = plain;
  graft_view gapped = view_make(GRAFT_DTYPE_FLOAT32, 1, DIMS(3), DIMS(2));
  graft_view wider = view_make(GRAFT_DTYPE_FLOAT64, 1, DIMS(3), DIMS(1));
  negated.is_negated = true;
  const graft_kernel dense = mock_kernel_for(COPY, 0),
                     strided = mock_kernel_for(COPY, GRAFT_KERNEL_TAKES_STRIDES);
  expect_route((mock_config){0}, plain, GRAFT_ROUTE_FALLBACK);
  expect_route((mock_config){.features = MOCK_VISIBLE}, plain, GRAFT_ROUTE_FALLBACK);
  expect_route((mock_config){.features = MOCK_COPY}, plain, GRAFT_ROUTE_TRANSFER);
  expect_route((mock_config){.features = MOCK_COPY}, gapped, GRAFT_ROUTE_TRANSFER);
  expect_route((mock_config){.features = MOCK_COPY}, wider, GRAFT_ROUTE_FALLBACK);
  expect_route((mock_config){.entries = &dense, .entry_count = 1}, wider, GRAFT_ROUTE_KERNEL);
  expect_route((mock_config){.entries = &dense, .entry_count = 1}, gapped, GRAFT_ROUTE_FALLBACK);
  expect_route((mock_config){.entries = &strided, .entry_count = 1}, gapped, GRAFT_ROUTE_KERNEL);
  expect_route((mock_config){.entries = &strided, .entry_count = 1}, negated, GRAFT_ROUTE_FALLBACK);
}

static void keeps_offsets_beyond_32_bits(void) {
  const uint64_t far = UINT64_C(1) << 33;
  fixture_start((mock_config){.features = MOCK_HOLLOW | MOCK_COPY});
  graft_stream *stream = fixture.streams[0];
  graft_buffer *buffer = fixture_allocate(stream, 4 * far);
  graft_view two = view_make(GRAFT_DTYPE_INT16, 1, DIMS(2), DIMS(1));
  graft_view host = view_on_host(two, (int16_t[2]){0});
  graft_view apart = view_on_device(view_make(GRAFT_DTYPE_INT16, 1, DIMS(2), DIMS((int64_t)far)),
                                    stream, buffer, far + 6);
  EXPECT_OK(graft_copy(&apart, &host, false));
  GRAFT_EXPECT(mock.last_dst.offset_bytes == 3 * far + 6 && mock.last_dst.size_bytes == 2);
  EXPECT_OK(graft_copy(&host, &apart, false));
  GRAFT_EXPECT(mock.last_src.offset_bytes == 3 * far + 6 && mock.transfers == 4);

  graft_view huge = view_make(GRAFT_DTYPE_UINT8, 2, DIMS(1 << 16, 1 << 17), DIMS(1 << 17, 1));
  graft_view dst = view_on_device(huge, stream, buffer, 3 * far);
  graft_view src = view_on_device(huge, stream, buffer, far);
  EXPECT_OK(graft_copy(&dst, &src, false));
  GRAFT_EXPECT(mock.last_dst.offset_bytes == 3 * far && mock.last_src.offset_bytes == far);
  GRAFT_EXPECT(mock.last_dst.size_bytes == far && mock.transfers == 5);
  graft_buffer_release(buffer);
  fixture_stop();
}

int main(void) {
  GRAFT_RUN(matches_a_model_on_every_kind_of_device);
  GRAFT_RUN(matches_a_model_at_large_sizes);
  GRAFT_RUN(does_not_wait_where_it_need_not);
  GRAFT_RUN(never_waits_for_a_communicator);
  GRAFT_RUN(keeps_another_streams_queued_write_between_its_elements);
  GRAFT_RUN(counts_host_work_as_a_fallback);
  GRAFT_RUN(keeps_offsets_beyond_32_bits);
  GRAFT_RUN(uploads_what_a_queued_download_brings);
}
