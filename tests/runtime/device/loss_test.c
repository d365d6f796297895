#include <stdio.h>

#include "tests/runtime/support/fixture.h"

#define EXPECT_LOST(call, cause) EXPECT_STATUS(call, GRAFT_CODE_FAILED, cause)

static graft_status copy_floats(graft_buffer *to, graft_stream *to_stream, graft_buffer *from,
                                graft_stream *from_stream, float *host) {
  int64_t size;
  const graft_view flat = graft_view_flat(sizeof *host, GRAFT_DTYPE_FLOAT32, &size);
  const graft_view dst = to ? view_on_device(flat, to_stream, to, 0) : view_on_host(flat, host);
  const graft_view src =
      from ? view_on_device(flat, from_stream, from, 0) : view_on_host(flat, host);
  return graft_copy(&dst, &src, to);
}

/* ------------------------------------------------------------------------ On the mock */

static int call_count;

static graft_status lose(graft_call *call) {
  return mock.host->fail(GRAFT_CODE_DEVICE_LOST, "cause %d", ++call_count);
}

static void refuses_every_use_with_the_first_cause(void) {
  static const unsigned features[] = {MOCK_VISIBLE, MOCK_STREAMS | MOCK_PEER_COPY | MOCK_PINNED};
  const char *cause = "mock:0 is lost, and this process cannot use it again. First cause: cause 1";
  const graft_kernel entry = {REVERSE, .run = lose};
  for (size_t i = 0; i < GRAFT_COUNT_OF(features); i++) {
    fixture_start((mock_config){.features = features[i], .entries = &entry, .entry_count = 1});
    call_count = 0;
    graft_stream *lost = fixture.streams[0], *sound = fixture.streams[1], *stream;
    graft_view x = FIXTURE_FLOATS(1);
    graft_buffer *other = fixture_allocate(sound, sizeof(float)), *buffer;
    graft_event *event, *later;
    EXPECT_OK(graft_event_record(lost, true, &event));
    EXPECT_OK(graft_buffer_record_stream(other, lost));
    mock_finish();
    graft_value result;
    for (int call = 0; call < 2; call++)
      EXPECT_LOST(fixture_run(REVERSE, 0, ARGS(TENSOR(x)), &result), cause);
    GRAFT_EXPECT(call_count == 1);

    const int transfers = mock.transfers, host_waits = mock.host_waits;
    float value = 7;
    bool is_done;
    int64_t nanoseconds;
    EXPECT_LOST(graft_stream_get(fixture.devices[0], 0, &stream), cause);
    EXPECT_LOST(graft_buffer_allocate(lost, 1, &buffer), cause);
    EXPECT_LOST(copy_floats(NULL, NULL, x.buffer, lost, &value), cause);
    EXPECT_LOST(copy_floats(x.buffer, lost, NULL, NULL, &value), cause);
    EXPECT_LOST(copy_floats(other, sound, x.buffer, lost, &value), cause);
    EXPECT_LOST(graft_stream_synchronize(lost), cause);
    EXPECT_LOST(graft_stream_drain(lost), cause);
    EXPECT_LOST(graft_stream_query(lost, &is_done), cause);
    EXPECT_LOST(graft_device_synchronize(fixture.devices[0]), cause);
    EXPECT_LOST(graft_event_record(lost, false, &later), cause);
    EXPECT_LOST(graft_event_query(event, &is_done), cause);
    EXPECT_LOST(graft_event_synchronize(event), cause);
    EXPECT_LOST(graft_event_block(event, sound), cause);
    EXPECT_LOST(graft_event_elapsed(event, event, &nanoseconds), cause);
    GRAFT_EXPECT(value == 7 && mock.transfers == transfers && mock.host_waits == host_waits);

    EXPECT_OK(copy_floats(other, sound, NULL, NULL, &(float){3}));
    EXPECT_OK(copy_floats(NULL, NULL, other, sound, &value));
    GRAFT_EXPECT(value == 3);
    graft_event_release(event);
    graft_buffer_release(other);
    graft_buffer_release(x.buffer);
    for (int device = 0; device < 2; device++)
      EXPECT_OK(graft_allocator_empty_cache(fixture.devices[device]));
    GRAFT_EXPECT(!mock.live_blocks);
    fixture_stop();
  }
}

static void takes_the_code_for_any_failure_from_abi_1_0(void) {
  const graft_kernel entry = {REVERSE, .run = lose};
  mock_configure((mock_config){.entries = &entry, .entry_count = 1});
  mock.plugin.abi_minor = 0;
  fixture_start_plugin(mock_entry, "");
  graft_view x = FIXTURE_FLOATS(1);
  graft_value result;
  EXPECT_STATUS(fixture_run(REVERSE, 0, ARGS(TENSOR(x)), &result), GRAFT_CODE_FAILED,
                "mock:0: cause");
  GRAFT_EXPECT(FIXTURE_HOLDS(&x, 1));
  graft_buffer_release(x.buffer);
  fixture_stop();
}

/* ------------------------------------------------------------------------ On sim */

/* Passes a number from the host through both devices and back, with a side stream on the way. */
static graft_status pass_around(graft_buffer *buffers[2], float *out_value) {
  graft_stream *side;
  for (int i = 0; i < 2; i++)
    GRAFT_TRY(graft_buffer_allocate(fixture.streams[i], sizeof(float), &buffers[i]));
  GRAFT_TRY(copy_floats(buffers[0], fixture.streams[0], NULL, NULL, &(float){5}));
  GRAFT_TRY(graft_stream_get(fixture.devices[0], 1, &side));
  GRAFT_TRY(graft_stream_follow(side, fixture.streams[0]));
  GRAFT_TRY(graft_buffer_record_stream(buffers[0], side));
  GRAFT_TRY(copy_floats(buffers[1], fixture.streams[1], buffers[0], side, out_value));
  return copy_floats(NULL, NULL, buffers[1], fixture.streams[1], out_value);
}

/* Returns whether one of the devices got lost. */
static bool lose_at(int nth) {
  void (*entry)(void);
  char options[64];
  snprintf(options, sizeof options, "delay_us=100,lose=any:%d", nth);
  EXPECT_OK(graft_loader_open(SIM_LIBRARY, "graft_plugin_entry", &entry));
  fixture_start_plugin((graft_plugin_entry_function)entry, options);
  graft_buffer *buffers[2] = {0};
  float value = 0;
  graft_status status = pass_around(buffers, &value);
  GRAFT_EXPECT(status ? strstr(graft_status_message(status), " is lost") != NULL : value == 5);
  graft_status_free(status);
  int lost_count = 0;
  for (int i = 0; i < 2; i++) graft_buffer_release(buffers[i]);
  for (int i = 0; i < 2; i++) {
    graft_status_free(
        graft_device_synchronize(fixture.devices[i])); /* It may tell of undone work. */
    graft_status_free(graft_allocator_empty_cache(fixture.devices[i]));
  }
  for (int i = 0; i < 2; i++) {
    status = graft_device_synchronize(fixture.devices[i]);
    lost_count += status != NULL;
    graft_status_free(status);
    EXPECT_OK(graft_allocator_empty_cache(fixture.devices[i]));
    GRAFT_EXPECT(!fixture_gauge(i, GRAFT_GAUGE_RESERVED_BYTES));
  }
  GRAFT_EXPECT(lost_count <= 1);
  fixture_stop();
  return lost_count;
}

static void gives_no_wrong_value_and_leaks_nothing_wherever_it_is_lost(void) {
  int nth = 5; /* The fixture opens two devices, and makes two streams. */
  while (lose_at(nth)) nth++;
  GRAFT_EXPECT(nth > 20);
}

int main(void) {
  GRAFT_RUN(refuses_every_use_with_the_first_cause);
  GRAFT_RUN(takes_the_code_for_any_failure_from_abi_1_0);
  GRAFT_RUN(gives_no_wrong_value_and_leaks_nothing_wherever_it_is_lost);
}
