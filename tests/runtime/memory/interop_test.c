/* Work that another library queues on a stream of `sim`, through its native handle. */
#include "runtime/memory/interop.h"

#include <graft/sim.h>
#include <semaphore.h>
#include <unistd.h>

#include "runtime/device/state.h"
#include "tests/runtime/support/fixture.h"

static void start_sim(const char *options) {
  void (*entry)(void);
  EXPECT_OK(graft_loader_open(SIM_LIBRARY, "graft_plugin_entry", &entry));
  fixture_start_plugin((graft_plugin_entry_function)entry, options);
}

static void submit(graft_stream *stream, void (*run)(void *argument), void *argument) {
  graft_sim_queue *queue = graft_stream_lend(stream);
  GRAFT_EXPECT(queue->submit(queue, run, argument));
}

static void set_late(void *byte) {
  usleep(20000);
  *(char *)byte = 'b';
}

static void pass_gate(void *gate) { sem_wait(gate); }

static bool is_idle(graft_stream *stream) {
  bool idle;
  EXPECT_OK(graft_stream_query(stream, &idle));
  return idle;
}

static void waits_for_work_that_it_has_not_seen(void) {
  start_sim("dlpack=cpu");
  graft_buffer *buffer = fixture_upload(fixture.streams[0], "a", 1);
  char *byte = graft_buffer_address(buffer);
  graft_stream_lend(fixture.streams[0]);
  EXPECT_OK(graft_stream_drain(fixture.streams[0]));
  GRAFT_EXPECT(*byte == 'a');
  submit(fixture.streams[0], set_late, byte);
  EXPECT_OK(graft_stream_drain(fixture.streams[0]));
  GRAFT_EXPECT(*byte == 'b');
  graft_buffer_release(buffer);
  fixture_stop();
}

static void neither_reuses_memory_nor_is_idle_ahead_of_it(void) {
  start_sim("dlpack=cpu");
  graft_stream *side = fixture_stream(0, 1);
  graft_buffer *buffer = fixture_allocate(fixture.streams[0], 1);
  EXPECT_OK(graft_buffer_lend(buffer, fixture.streams[0], graft_stream_lend(side)));
  while (!is_idle(side)) {
  }
  sem_t gate;
  sem_init(&gate, 0, 0);
  submit(side, pass_gate, &gate);
  graft_buffer_release(buffer);
  for (int i = 0; i < 3; i++) GRAFT_EXPECT(!is_idle(side));
  GRAFT_EXPECT(fixture_gauge(0, GRAFT_GAUGE_ACTIVE) == 1);
  sem_post(&gate);
  while (!is_idle(side)) {
  }
  GRAFT_EXPECT(fixture_gauge(0, GRAFT_GAUGE_ACTIVE) == 0);
  fixture_stop();
}

static void expect_set(void *byte) { GRAFT_EXPECT(*(char *)byte == 'b'); }

static void orders_its_own_streams_without_waiting(void) {
  start_sim("");
  graft_stream *side = fixture_stream(0, 1);
  char byte = 'a';
  sem_t gate;
  sem_init(&gate, 0, 0);
  submit(fixture.streams[0], pass_gate, &gate);
  submit(fixture.streams[0], set_late, &byte);
  EXPECT_OK(graft_buffer_lend(NULL, fixture.streams[0], graft_stream_lend(fixture.streams[0])));
  EXPECT_OK(graft_buffer_lend(NULL, fixture.streams[0], graft_stream_lend(side)));
  submit(side, expect_set, &byte);
  sem_post(&gate);
  EXPECT_OK(graft_buffer_lend(NULL, fixture.streams[0], &(char){0}));
  expect_set(&byte);
  fixture_stop();
}

static struct {
  graft_status (*write)(void *device, void *stream, const graft_span *dst, const void *src);
  uint64_t written_bytes;
} uploads;

static graft_status count_upload(void *device, void *stream, const graft_span *dst,
                                 const void *src) {
  uploads.written_bytes += dst->size_bytes;
  return uploads.write(device, stream, dst, src);
}

static void writes_back_nothing_that_the_library_may_have_changed(void) {
  enum { COUNT = 200 };
  start_sim("");
  float before[COUNT] = {0}, after[COUNT] = {[3] = 1, [4] = 2, [COUNT - 1] = 3}, found[COUNT];
  const graft_view whole = fixture_floats(before, COUNT);
  EXPECT_OK(graft_buffer_lend(whole.buffer, whole.stream, NULL));
  uploads.write = fixture.backend->tables.memory.write;
  fixture.backend->tables.memory.write = count_upload;

  graft_view host = view_on_host(whole, after);
  EXPECT_OK(graft_copy_changes(&whole, &host, before));
  fixture_download(whole.stream, whole.buffer, found);
  for (int i = 0; i < COUNT; i++) GRAFT_EXPECT(found[i] == after[i]);
  GRAFT_EXPECT(uploads.written_bytes == 3 * sizeof(float));

  graft_view even = whole;
  even.tensor.sizes = &(int64_t){even.tensor.element_count = COUNT / 2};
  even.tensor.strides = &(int64_t){2};
  host = view_on_host(even, before);
  EXPECT_OK(graft_copy_for_op(&even, &host));
  fixture_download(whole.stream, whole.buffer, found);
  GRAFT_EXPECT(found[3] == 1 && found[4] == 0);
  GRAFT_EXPECT(uploads.written_bytes == (3 + COUNT / 2) * sizeof(float));
  graft_buffer_release(whole.buffer);
  fixture_stop();
}

int main(void) {
  GRAFT_RUN(writes_back_nothing_that_the_library_may_have_changed);
  GRAFT_RUN(waits_for_work_that_it_has_not_seen);
  GRAFT_RUN(neither_reuses_memory_nor_is_idle_ahead_of_it);
  GRAFT_RUN(orders_its_own_streams_without_waiting);
}
