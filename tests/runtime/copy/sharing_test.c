/* Two buffers of one process stand for two processes: each has its own description of the file. */
#include "runtime/copy/sharing.h"

#include "runtime/memory/segment.h"
#include "tests/runtime/support/fixture.h"

static graft_status share(const graft_view *sent, const graft_view *received) {
  int file;
  GRAFT_TRY(graft_sharing_invite(sent->buffer, sent->stream, &file));
  return graft_sharing_join(received->buffer, received->stream, file);
}

static graft_status refresh(const graft_view *view) {
  graft_sharing_scope scope = {0};
  graft_status status = graft_sharing_refresh(&scope, view);
  graft_sharing_end(&scope);
  return status;
}

static graft_status set(const graft_view *view, uint64_t index, float value) {
  const graft_view number = view_make(GRAFT_DTYPE_FLOAT32, 0, NULL, NULL);
  const graft_view dst = view_on_device(number, view->stream, view->buffer, index * sizeof value);
  const graft_view src = view_on_host(number, &value);
  return graft_copy(&dst, &src, true);
}

/* The first op has written its element, but not yet published it. */
static void keeps_the_write_of_an_op_in_progress(void) {
  fixture_start((mock_config){.features = MOCK_STREAMS});
  const graft_view mine = FIXTURE_FLOATS(1, 2, 3), theirs = FIXTURE_FLOATS(0, 0, 0);
  EXPECT_OK(share(&mine, &theirs));
  graft_sharing_scope scope = {0};
  EXPECT_OK(graft_sharing_refresh(&scope, &mine));
  EXPECT_OK(set(&mine, 1, 20));

  EXPECT_OK(set(&theirs, 0, 10));
  EXPECT_OK(set(&theirs, 2, 30));
  EXPECT_OK(graft_sharing_publish(&theirs));
  EXPECT_OK(refresh(&mine));

  EXPECT_OK(graft_sharing_publish(&mine));
  graft_sharing_end(&scope);
  EXPECT_OK(refresh(&theirs));
  GRAFT_EXPECT(FIXTURE_HOLDS(&mine, 10, 20, 30) && FIXTURE_HOLDS(&theirs, 10, 20, 30));
  graft_buffer_release(theirs.buffer);
  EXPECT_OK(refresh(&mine));
  GRAFT_EXPECT(!graft_sharing_is_used());
  graft_buffer_release(mine.buffer);
  fixture_stop();
}

/* That library's write is never published. */
static void keeps_the_write_of_a_library_that_borrowed_the_buffer(void) {
  fixture_start((mock_config){.features = MOCK_STREAMS});
  const graft_view mine = FIXTURE_FLOATS(1, 2, 3), theirs = FIXTURE_FLOATS(0, 0, 0);
  EXPECT_OK(share(&mine, &theirs));
  mine.buffer->is_lent = true;
  EXPECT_OK(set(&mine, 1, 20));
  EXPECT_OK(set(&theirs, 0, 10));
  EXPECT_OK(set(&theirs, 2, 30));
  EXPECT_OK(graft_sharing_publish(&theirs));
  EXPECT_OK(refresh(&mine));
  GRAFT_EXPECT(FIXTURE_HOLDS(&mine, 10, 20, 30));
  graft_buffer_release(theirs.buffer);
  graft_buffer_release(mine.buffer);
  fixture_stop();
}

static void each_fault_is_an_error_and_never_a_lost_write(void) {
  bool has_fired = true;
  for (uint64_t nth = 1; has_fired; nth++) {
    fixture_start((mock_config){.features = MOCK_STREAMS});
    const graft_view mine = FIXTURE_FLOATS(1, 2), theirs = FIXTURE_FLOATS(0, 0);
    graft_fault_arm(nth, false);
    graft_status status = share(&mine, &theirs);
    if (!status) status = set(&theirs, 0, 10);
    if (!status) status = graft_sharing_publish(&theirs);
    if (!status) status = refresh(&mine);
    has_fired = graft_fault_disarm();
    status = graft_status_first(status, graft_device_synchronize(fixture.devices[0]));
    GRAFT_EXPECT(status ? has_fired : FIXTURE_HOLDS(&mine, 10, 2));
    graft_status_free(status);
    graft_buffer_release(mine.buffer);
    graft_buffer_release(theirs.buffer);
    GRAFT_EXPECT(!graft_sharing_is_used());
    fixture_stop();
  }
}

int main(void) {
  GRAFT_RUN(keeps_the_write_of_an_op_in_progress);
  GRAFT_RUN(keeps_the_write_of_a_library_that_borrowed_the_buffer);
  GRAFT_RUN(each_fault_is_an_error_and_never_a_lost_write);
}
