#include "runtime/copy/pointers.h"

#include "tests/runtime/support/fixture.h"

static graft_status find_stream(void *context, graft_device *device, graft_stream **out_stream) {
  return graft_stream_get(device, 0, out_stream);
}

static void copies_between_pointers_into_opaque_memory(void) {
  fixture_start((mock_config){.features = MOCK_STREAMS});
  const graft_view src = FIXTURE_FLOATS(1, 2, 3), dst = FIXTURE_FLOATS(0, 0, 0);
  float *from = graft_view_pointer(&src), *to = graft_view_pointer(&dst);
  EXPECT_OK(graft_copy_pointers(fixture.backend, to, from + 1, 2 * sizeof *to, find_stream));
  GRAFT_EXPECT(FIXTURE_HOLDS(&dst, 2, 3, 0));

  graft_view last = view_make(GRAFT_DTYPE_FLOAT32, 0, NULL, NULL);
  EXPECT_OK(graft_view_place_at(fixture.backend, &last, from + 2, find_stream));
  GRAFT_EXPECT(FIXTURE_HOLDS(&last, 3) && graft_view_pointer(&last) == from + 2);
  EXPECT_STATUS(graft_copy_pointers(fixture.backend, to, &last, 1, find_stream), GRAFT_CODE_INVALID,
                "is not memory of");
  graft_buffer_release(src.buffer);
  graft_buffer_release(dst.buffer);
  fixture_stop();
}

int main(void) { GRAFT_RUN(copies_between_pointers_into_opaque_memory); }
