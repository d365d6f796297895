#include "runtime/memory/footprint.h"

#include "tests/runtime/support/fixture.h"

enum { MAX_RANK = 3, BYTES = 512 };

/* Marks each byte of a random view. */
static graft_footprint random_footprint(bool *bytes) {
  int32_t rank = (int32_t)fixture_below(MAX_RANK + 1);
  int64_t sizes[MAX_RANK], strides[MAX_RANK];
  for (int32_t d = 0; d < rank; d++) {
    sizes[d] = 1 + (int64_t)fixture_below(4);
    strides[d] = (int64_t)fixture_below(12);
  }
  graft_view view =
      view_make(fixture_one_in(2) ? GRAFT_DTYPE_UINT8 : GRAFT_DTYPE_FLOAT32, rank, sizes, strides);
  view.tensor.offset_bytes = fixture_below(12) * view.tensor.element_size_bytes;
  for (int64_t i = 0; i < view.tensor.element_count; i++)
    memset(bytes + view.tensor.offset_bytes + element_offset_bytes(&view.tensor, i), 1,
           view.tensor.element_size_bytes);
  graft_footprint footprint;
  EXPECT_OK(graft_footprint_of(&view, &footprint));
  return footprint;
}

static void agrees_with_marking_every_byte(void) {
  fixture_seed(1);
  int interleaved = 0, covered = 0;
  for (int round = 0; round < 20000; round++) {
    bool in_a[BYTES] = {0}, in_b[BYTES] = {0}, share = false, a_has_b = true, meets;
    graft_footprint a = random_footprint(in_a), b = random_footprint(in_b);
    for (size_t i = 0; i < b.end_bytes; i++) {
      share = share || (in_a[i] && in_b[i]);
      a_has_b = a_has_b && (in_a[i] || !in_b[i]);
    }
    EXPECT_OK(graft_footprint_meets(&a, &b, &meets));
    GRAFT_EXPECT(meets == share);
    GRAFT_EXPECT(graft_footprint_covers(&a, &a) && (a_has_b || !graft_footprint_covers(&a, &b)));
    interleaved += !share && a.start_bytes < b.end_bytes && b.start_bytes < a.end_bytes;
    covered += graft_footprint_covers(&a, &b);
  }
  GRAFT_EXPECT(interleaved > 50 && covered > 50);
}

int main(void) { GRAFT_RUN(agrees_with_marking_every_byte); }
