#include "runtime/copy/staging.h"

#include "tests/runtime/support/fixture.h"

enum { BUFFER_BYTES = 512, VIEW_COUNT = 6 };

typedef struct operand {
  size_t buffer;
  uint64_t start, end; /* In its buffer. */
  int64_t size, stride;
} operand;

static bool meet(const operand *a, const operand *b) {
  return a->size && b->size && a->buffer == b->buffer && a->start < b->end && b->start < a->end;
}

/* Gives the same number to operands that are joined by a chain of overlaps. */
static void group(const operand *operands, size_t *out_groups) {
  for (size_t i = 0; i < VIEW_COUNT; i++) out_groups[i] = i;
  for (size_t round = 0; round < VIEW_COUNT; round++)
    for (size_t i = 0; i < VIEW_COUNT; i++)
      for (size_t j = 0; j < VIEW_COUNT; j++)
        if (meet(&operands[i], &operands[j]) && out_groups[j] < out_groups[i])
          out_groups[i] = out_groups[j];
}

static void check_staging_of(size_t i, const operand *operands, const graft_view *views,
                             const graft_staging_place *places, const char *contents) {
  size_t groups[VIEW_COUNT];
  group(operands, groups);
  uint64_t start = UINT64_MAX, end = 0, widest_bytes = 1;
  bool is_read = false;
  for (size_t j = 0; j < VIEW_COUNT; j++) {
    GRAFT_EXPECT((places[j].staging == places[i].staging) == (groups[j] == groups[i]));
    if (groups[j] != groups[i]) continue;
    if (operands[j].start < start) start = operands[j].start;
    if (operands[j].end > end) end = operands[j].end;
    if (views[j].tensor.element_size_bytes > widest_bytes)
      widest_bytes = views[j].tensor.element_size_bytes;
    is_read = is_read || views[j].tensor.access == GRAFT_ACCESS_READ;
  }
  start -= start % widest_bytes;
  GRAFT_EXPECT(places[i].staging->size_bytes == end - start);
  GRAFT_EXPECT(places[i].offset_bytes == operands[i].start - start);

  char *bytes = malloc(end - start);
  int transfers = mock.transfers;
  EXPECT_OK(graft_staging_fetch(places[i].staging, bytes));
  GRAFT_EXPECT(mock.transfers == transfers + is_read);
  GRAFT_EXPECT(!is_read || !memcmp(bytes, contents + start, end - start));
  free(bytes);
}

static void shares_a_minimal_staging_between_overlapping_operands(void) {
  const graft_dtype dtypes[] = {GRAFT_DTYPE_UINT8, GRAFT_DTYPE_UNKNOWN, GRAFT_DTYPE_FLOAT32,
                                GRAFT_DTYPE_COMPLEX128};
  fixture_seed(1);
  fixture_start((mock_config){.features = MOCK_STREAMS});
  char contents[2][BUFFER_BYTES];
  graft_buffer *buffers[2];
  for (size_t i = 0; i < 2; i++) {
    for (size_t at = 0; at < BUFFER_BYTES; at++) contents[i][at] = (char)fixture_below(256);
    buffers[i] = fixture_upload(fixture.streams[0], contents[i], BUFFER_BYTES);
  }
  for (int round = 0; round < 1000; round++) {
    operand operands[VIEW_COUNT];
    graft_view views[VIEW_COUNT];
    for (size_t i = 0; i < VIEW_COUNT; i++) {
      operand *it = &operands[i];
      it->buffer = fixture_one_in(3);
      it->size = (int64_t)fixture_below(7);
      it->stride = (int64_t)fixture_below(4);
      graft_view view = view_make(dtypes[fixture_below(4)], 1, &it->size, &it->stride);
      uint64_t element_bytes = view.tensor.element_size_bytes;
      it->start = fixture_below(96 / element_bytes) * element_bytes;
      it->end = it->start + (uint64_t)((it->size - 1) * it->stride + 1) * element_bytes;
      views[i] = view_on_device(view, fixture.streams[0], buffers[it->buffer], it->start);
      views[i].tensor.access = fixture_one_in(3) ? GRAFT_ACCESS_WRITE : GRAFT_ACCESS_READ;
    }
    graft_staging_place places[VIEW_COUNT];
    EXPECT_OK(graft_staging_plan(views, VIEW_COUNT, &fixture.arena, places));
    for (size_t i = 0; i < VIEW_COUNT; i++) {
      GRAFT_EXPECT(!places[i].staging == !operands[i].size);
      if (operands[i].size)
        check_staging_of(i, operands, views, places, contents[operands[i].buffer]);
    }
  }
  graft_buffer_release(buffers[0]);
  graft_buffer_release(buffers[1]);
  fixture_stop();
}

int main(void) { GRAFT_RUN(shares_a_minimal_staging_between_overlapping_operands); }
