#include "tests/runtime/support/fixture.h"

static bool is_idle(graft_stream *stream) {
  bool idle;
  EXPECT_OK(graft_stream_query(stream, &idle));
  return idle;
}

static bool is_complete(graft_event *event) {
  bool complete;
  EXPECT_OK(graft_event_query(event, &complete));
  return complete;
}

static graft_event *record(graft_stream *stream, bool timed) {
  graft_event *event;
  EXPECT_OK(graft_event_record(stream, timed, &event));
  return event;
}

static void queue_work(graft_stream *stream) {
  graft_buffer_release(fixture_upload(stream, "x", 1));
}

static void hands_out_ids_in_turn(void) {
  fixture_start((mock_config){.features = MOCK_STREAMS});
  for (int32_t i = 0; i < 3 * GRAFT_STREAMS_PER_PRIORITY; i++)
    for (int urgent = 0; urgent < 2; urgent++) {
      int32_t id = graft_stream_next_id(fixture.devices[0], urgent);
      GRAFT_EXPECT(id > 0 && graft_stream_id(fixture_stream(0, id)) == id);
      if (i >= GRAFT_STREAMS_PER_PRIORITY) continue;
      GRAFT_EXPECT(mock.live_streams == 3 + 2 * i + urgent && mock.last_stream_is_urgent == urgent);
    }
  GRAFT_EXPECT(mock.live_streams == GRAFT_POOLED_STREAMS + 1);
  graft_stream *stream;
  EXPECT_STATUS(graft_stream_get(fixture.devices[0], -1, &stream), GRAFT_CODE_INVALID,
                "no stream -1");
  EXPECT_STATUS(graft_stream_get(fixture.devices[0], 127, &stream), GRAFT_CODE_INVALID,
                "no stream 127");
  fixture_stop();
}

static void answers_queries_without_waiting(void) {
  fixture_start((mock_config){.features = MOCK_STREAMS});
  graft_stream *stream = fixture.streams[0];
  GRAFT_EXPECT(is_idle(stream));
  queue_work(stream);
  graft_event *event = record(stream, false);
  GRAFT_EXPECT(!is_idle(stream) && !is_complete(event) && is_idle(fixture_stream(0, 1)));
  int events = mock.live_events;
  GRAFT_EXPECT(!is_idle(stream) && mock.live_events == events);
  mock_finish();
  queue_work(stream);
  GRAFT_EXPECT(is_complete(event) && !is_idle(stream));
  mock_finish();
  GRAFT_EXPECT(is_idle(stream));
  EXPECT_OK(graft_device_drain(fixture.devices[0]));
  GRAFT_EXPECT(!mock.host_waits);
  EXPECT_OK(graft_stream_synchronize(stream));
  GRAFT_EXPECT(mock.host_waits == 1);
  graft_event_release(event);
  fixture_stop();
}

static void becomes_idle_after_a_query_that_failed(void) {
  fixture_start((mock_config){.features = MOCK_STREAMS});
  graft_stream_note_work(fixture.streams[0]);
  bool idle;
  graft_fault_arm(1, false);
  EXPECT_STATUS(graft_stream_query(fixture.streams[0], &idle), GRAFT_CODE_FAILED, "injected fault");
  graft_fault_disarm();
  GRAFT_EXPECT(is_idle(fixture.streams[0]));
  fixture_stop();
}

static void waits_only_as_far_as_the_event(void) {
  fixture_start((mock_config){.features = MOCK_STREAMS});
  queue_work(fixture.streams[0]);
  graft_event *event = record(fixture.streams[0], false);
  queue_work(fixture.streams[0]);
  EXPECT_OK(graft_event_synchronize(event));
  GRAFT_EXPECT(is_complete(event) && !is_idle(fixture.streams[0]));
  queue_work(fixture_stream(0, 50));
  EXPECT_OK(graft_device_synchronize(fixture.devices[0]));
  GRAFT_EXPECT(is_idle(fixture.streams[0]) && is_idle(fixture_stream(0, 50)));
  graft_event_release(event);
  fixture_stop();
}

static void orders_one_stream_after_another(void) {
  for (int declines = 0; declines < 2; declines++) {
    fixture_start((mock_config){.features = MOCK_STREAMS | (declines ? MOCK_DECLINES : 0)});
    graft_view x = FIXTURE_FLOATS(1, 2);
    x.stream = fixture_stream(0, 1);
    EXPECT_OK(graft_stream_follow(fixture.streams[1], fixture.streams[0]));
    EXPECT_OK(graft_stream_follow(x.stream, fixture.streams[1]));
    GRAFT_EXPECT(mock.host_waits == 2 * declines && is_idle(x.stream) == declines);
    GRAFT_EXPECT(FIXTURE_HOLDS(&x, 1, 2));
    graft_buffer_release(x.buffer);
    fixture_stop();
  }
}

static void times_events(void) {
  fixture_start((mock_config){.features = MOCK_STREAMS});
  graft_event *start = record(fixture.streams[0], true);
  queue_work(fixture.streams[0]);
  graft_event *events[] = {record(fixture.streams[0], true), record(fixture.streams[0], false),
                           record(fixture.streams[1], true), start};
  int64_t elapsed;
  EXPECT_STATUS(graft_event_elapsed(start, events[0], &elapsed), GRAFT_CODE_INVALID, "completed");
  mock_finish();
  EXPECT_OK(graft_event_elapsed(events[0], start, &elapsed));
  GRAFT_EXPECT(elapsed == -1);
  EXPECT_STATUS(graft_event_elapsed(start, events[1], &elapsed), GRAFT_CODE_INVALID, "timing");
  EXPECT_STATUS(graft_event_elapsed(start, events[2], &elapsed), GRAFT_CODE_INVALID, "one device");
  for (size_t i = 0; i < GRAFT_COUNT_OF(events); i++) graft_event_release(events[i]);
  fixture_stop();
}

static void is_always_idle_without_step_2(void) {
  fixture_start((mock_config){0});
  graft_stream *stream = fixture_stream(0, 3);
  graft_event *start = record(stream, true);
  queue_work(stream);
  graft_event *end = record(stream, true);
  GRAFT_EXPECT(is_idle(stream) && is_complete(end));
  EXPECT_OK(graft_event_block(end, fixture.streams[1]));
  EXPECT_OK(graft_event_synchronize(end));
  int64_t elapsed;
  EXPECT_OK(graft_event_elapsed(start, end, &elapsed));
  GRAFT_EXPECT(elapsed >= 0 && !mock.live_events);
  graft_event_release(start);
  graft_event_release(end);
  fixture_stop();
}

enum { WAYS_TO_WAIT = 7 };

static graft_status wait_by(int way, graft_event *event, const graft_view *x) {
  bool done;
  graft_view host = view_on_host(*x, &(float){0});
  switch (way) {
    case 0: return graft_stream_synchronize(fixture.streams[0]);
    case 1: return graft_stream_drain(fixture.streams[0]);
    case 2: return graft_stream_query(fixture.streams[0], &done);
    case 3: return graft_device_synchronize(fixture.devices[0]);
    case 4: return graft_event_synchronize(event);
    case 5: return graft_event_query(event, &done);
    default: return graft_copy(&host, x, false);
  }
}

/* A peer copy may have carried the failed work's result to the other device. */
static void reports_a_failure_met_while_polling_on_any_device(void) {
  fixture_start((mock_config){.features = MOCK_STREAMS | MOCK_UNPOOLED});
  mock_queue_failure(fixture.streams[0]);
  queue_work(fixture.streams[0]);
  mock_finish();
  graft_buffer_release(fixture_allocate(fixture.streams[0], 1));
  EXPECT_STATUS(graft_device_synchronize(fixture.devices[1]), GRAFT_CODE_FAILED,
                "work on mock:0 failed: mock fault");
  EXPECT_OK(graft_device_synchronize(fixture.devices[0]));
  fixture_stop();
}

static void reports_a_queued_failure_once(void) {
  for (int i = 0; i < 2 * WAYS_TO_WAIT; i++) {
    bool is_met_while_polling = i >= WAYS_TO_WAIT;
    fixture_start((mock_config){.features = MOCK_STREAMS | MOCK_UNPOOLED});
    graft_view x = FIXTURE_FLOATS(1);
    mock_queue_failure(fixture.streams[0]);
    graft_event *event = record(fixture.streams[0], false);
    if (is_met_while_polling) queue_work(fixture.streams[0]);
    mock_finish();
    if (is_met_while_polling) graft_buffer_release(fixture_allocate(fixture.streams[0], 1));

    if (!is_met_while_polling) EXPECT_OK(graft_device_synchronize(fixture.devices[1]));
    EXPECT_STATUS(wait_by(i % WAYS_TO_WAIT, event, &x), GRAFT_CODE_FAILED,
                  "work on mock:0 failed: mock fault");
    for (int way = 0; way < WAYS_TO_WAIT; way++) EXPECT_OK(wait_by(way, event, &x));
    GRAFT_EXPECT(mock.live_blocks == 1);
    graft_event_release(event);
    graft_buffer_release(x.buffer);
    fixture_stop();
  }
}

static void shuts_down_with_work_and_a_failure_still_queued(void) {
  fixture_start((mock_config){.features = MOCK_STREAMS | MOCK_PINNED});
  graft_buffer *buffer = fixture_upload(fixture.streams[0], "x", 1);
  mock_queue_failure(fixture.streams[0]);
  mock_queue_failure(fixture.streams[1]);
  EXPECT_OK(graft_buffer_record_stream(buffer, fixture.streams[1]));
  graft_buffer_release(buffer);
  fixture_stop();
}

int main(void) {
  GRAFT_RUN(hands_out_ids_in_turn);
  GRAFT_RUN(answers_queries_without_waiting);
  GRAFT_RUN(waits_only_as_far_as_the_event);
  GRAFT_RUN(orders_one_stream_after_another);
  GRAFT_RUN(times_events);
  GRAFT_RUN(is_always_idle_without_step_2);
  GRAFT_RUN(reports_a_queued_failure_once);
  GRAFT_RUN(reports_a_failure_met_while_polling_on_any_device);
  GRAFT_RUN(shuts_down_with_work_and_a_failure_still_queued);
  GRAFT_RUN(becomes_idle_after_a_query_that_failed);
}
