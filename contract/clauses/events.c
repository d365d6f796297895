/* Clauses about events. None depends on the device's speed. An event that completes too early shows
 * as missing data. A call that wrongly blocks shows by never finding its event incomplete. */
#include "contract/clauses/clauses.h"
#include "contract/fixture/clock.h"
#include "contract/fixture/delayed_write.h"
#include "contract/fixture/pattern.h"

/* A stream with a delayed write, and an idle stream. */
typedef struct scene {
  stream busy, idle;
  void *device;
  delayed_write work;
} scene;

static scene prepare(fixture *fx) {
  NEED(fx, plugin, streams);
  scene c = {.busy = stream_start(fx, 0)};
  c.idle = stream_create(fx, c.busy.device, false);
  c.device = c.busy.device->impl;
  c.work = delayed_write_prepare(fx, c.busy);
  return c;
}

/* Plugins often have one kind of event for timing and another for the rest. */
static bool is_timed(int round) { return round / 2 % 2; }

static void *queue_work_and_event(fixture *fx, scene *c, int round) {
  delayed_write_queue(fx, &c->work);
  return event_record(fx, c->busy, is_timed(round));
}

static bool is_complete(fixture *fx, const scene *c, void *event) {
  bool complete = false;
  CALL(fx, streams, event_query, c->device, event, &complete);
  return complete;
}

void clause_events_synchronize(fixture *fx) {
  scene c = prepare(fx);
  fixture_doing(fx, "a look at an event's work after streams.event_synchronize returned");
  for (int round = 0; round < DELAY_ROUNDS; round++) {
    void *event = queue_work_and_event(fx, &c, round);
    CALL(fx, streams, event_synchronize, c.device, event);
    delayed_write_expect_done(fx, &c.work, c.idle);
    if (!is_complete(fx, &c, event))
      fixture_broken(fx, "streams.event_query says it is not complete");
    CALL(fx, streams, event_synchronize, c.device, event);
  }
  fixture_doing(fx, "streams.event_synchronize on an event of an idle stream");
  CALL(fx, streams, event_synchronize, c.device, event_record(fx, c.idle, false));
}

void clause_events_query(fixture *fx) {
  const int64_t start_ns = clock_now_ns();
  scene c = prepare(fx);
  /* The preparation ran the same work several times. */
  const int64_t patience_ns = 5 * SECOND_NS + 10 * (clock_now_ns() - start_ns);
  for (int round = 0; round < DELAY_ROUNDS; round++) {
    fixture_doing(fx, "polling of an event");
    void *event = queue_work_and_event(fx, &c, round);
    const int64_t deadline_ns = clock_now_ns() + patience_ns;
    for (bool is_late = false; !is_complete(fx, &c, event); clock_sleep(MILLISECOND_NS / 20)) {
      if (is_late)
        fixture_broken(fx, "it is not complete after %" PRId64 " s", patience_ns / SECOND_NS);
      is_late = clock_now_ns() > deadline_ns;
    }
    fixture_doing(fx, "a look at an event's work after streams.event_query said it was complete");
    delayed_write_expect_done(fx, &c.work, c.idle);
    if (!is_complete(fx, &c, event)) fixture_broken(fx, "a second query says it is not complete");
  }
}

/* ------------------------------------------------------------------------ Waits */

static void offer_wait(fixture *fx, const scene *c, stream waiter, void *event) {
  if (!OFFER(fx, streams, wait, waiter.device->impl, waiter.impl, c->device, event))
    fixture_not_applicable(fx, "streams.wait declined");
}

void clause_events_wait(fixture *fx) {
  scene c = prepare(fx);
  fixture_doing(fx, "a read on one stream after streams.wait for a write on another");
  for (int round = 0; round < DELAY_ROUNDS; round++) {
    void *event = queue_work_and_event(fx, &c, round);
    offer_wait(fx, &c, c.idle, event);
    delayed_write_expect_seen_by(fx, &c.work, c.idle);
  }
  fixture_doing(fx,
                "work after streams.wait for an event of the same stream, then for a complete one");
  void *event = queue_work_and_event(fx, &c, 0);
  event_await(fx, c.busy, c.busy.device, event);
  pattern_round_trip(fx, c.busy, 1);
  event_await(fx, c.idle, c.busy.device, event);
  pattern_round_trip(fx, c.idle, 2);
}

void clause_events_peer_wait(fixture *fx) {
  NEED(fx, plugin, streams);
  if (fx->device_count < 2) fixture_not_applicable(fx, "there is one device");
  const stream peer = stream_start(fx, fx->device_count - 1);
  const buffer b = buffer_allocate(fx, peer.device, 64);
  const uint8_t *contents = pattern_make(fx, peer.device, PINNED, b.size_bytes, 1);
  scene c = prepare(fx);
  fixture_doing(fx, "a look at device 0 after work on device %d that followed streams.wait for it",
                peer.device->index);
  for (int round = 0; round < DELAY_ROUNDS; round++) {
    offer_wait(fx, &c, peer, queue_work_and_event(fx, &c, round));
    buffer_queue_write(fx, peer, b, contents);
    stream_synchronize(fx, peer);
    delayed_write_expect_done(fx, &c.work, c.idle);
  }
}

void clause_events_release(fixture *fx) {
  scene c = prepare(fx);
  fixture_doing(fx, "a read after streams.wait for an event that was then released");
  for (int round = 0; round < DELAY_ROUNDS; round++) {
    delayed_write_queue(fx, &c.work);
    void *unused = NULL, *awaited = NULL;
    CALL(fx, streams, event_record, c.device, c.busy.impl, is_timed(round), &unused);
    CALL_VOID(fx, streams, event_release, c.device, unused);
    CALL(fx, streams, event_record, c.device, c.busy.impl, is_timed(round), &awaited);
    event_await(fx, c.idle, c.busy.device, awaited);
    CALL_VOID(fx, streams, event_release, c.device, awaited);
    /* A plugin that pools its events uses the released one again, and completes it at once. */
    event_record(fx, stream_create(fx, c.busy.device, false), is_timed(round));
    delayed_write_expect_seen_by(fx, &c.work, c.idle);
  }
}

/* ------------------------------------------------------------------------ Time */

/* Makes the call that must not block, and returns the time at which it ended. */
typedef int64_t prompt_call(fixture *fx, const scene *c, void *event, bool *out_complete);

/* Checks that the call does not block. It passes as soon as an event is still incomplete
 * afterwards. */
static void expect_prompt(fixture *fx, const char *function, prompt_call *call) {
  enum { ROUNDS = 12 };
  scene c = prepare(fx);
  fixture_doing(fx, "%s on an event behind slow work", function);
  int slow_count = 0;
  for (int round = 0; round < ROUNDS; round++) {
    const int64_t start_ns = clock_now_ns();
    delay_queue(fx, &c.work.load);
    void *event = event_record(fx, c.busy, false);
    const int64_t queued_ns = clock_now_ns();
    bool complete;
    const int64_t call_ns = call(fx, &c, event, &complete) - queued_ns;
    if (!complete) return;
    slow_count += call_ns > MILLISECOND_NS && call_ns > queued_ns - start_ns;
  }
  if (slow_count <= ROUNDS / 2)
    fixture_not_applicable(fx,
                           "the device's work is over too soon to tell whether the call blocks");
  fixture_broken(fx,
                 "it blocks: it never returned before the work ended, and %d of %d calls were slow",
                 slow_count, ROUNDS);
}

static int64_t time_query(fixture *fx, const scene *c, void *event, bool *out_complete) {
  *out_complete = is_complete(fx, c, event);
  return clock_now_ns();
}

static int64_t time_wait(fixture *fx, const scene *c, void *event, bool *out_complete) {
  offer_wait(fx, c, c->idle, event);
  const int64_t end_ns = clock_now_ns();
  *out_complete = is_complete(fx, c, event);
  return end_ns;
}

void clause_events_prompt_query(fixture *fx) {
  expect_prompt(fx, "streams.event_query", time_query);
}

void clause_events_prompt_wait(fixture *fx) { expect_prompt(fx, "streams.wait", time_wait); }

void clause_events_elapsed(fixture *fx) {
  enum { SLACK = 10 }; /* Enough for any clock's drift, and too little for a wrong unit. */
  NEED(fx, streams, event_elapsed);
  scene c = prepare(fx);
  fixture_doing(fx, "timing of two events");
  const int64_t outer_start_ns = clock_now_ns();
  void *start = event_record(fx, c.busy, true);
  CALL(fx, streams, event_synchronize, c.device, start);
  const int64_t inner_start_ns = clock_now_ns();
  clock_sleep(20 * MILLISECOND_NS);
  const int64_t min_ns = clock_now_ns() - inner_start_ns;
  delayed_write_queue(fx, &c.work);
  void *end = event_record(fx, c.busy, true);
  CALL(fx, streams, event_synchronize, c.device, end);
  const int64_t max_ns = clock_now_ns() - outer_start_ns;

  int64_t forward_ns = 0, backward_ns = 0;
  CALL(fx, streams, event_elapsed, c.device, start, end, &forward_ns);
  CALL(fx, streams, event_elapsed, c.device, end, start, &backward_ns);
  if (forward_ns < min_ns / SLACK || forward_ns > max_ns * SLACK)
    fixture_broken(
        fx, "streams.event_elapsed gave %" PRId64 " ns, where %" PRId64 " to %" PRId64 " passed",
        forward_ns, min_ns, max_ns);
  if (backward_ns >= 0)
    fixture_broken(fx, "streams.event_elapsed gave %" PRId64 " ns for an end that came first",
                   backward_ns);
}
