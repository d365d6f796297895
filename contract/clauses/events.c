/* Clauses about events. None fails a device for being quick or slow: an early event is known by
 * the data that is missing, and a blocking call by never finding its event incomplete. */
#include "contract/clauses/clauses.h"
#include "contract/fixture/clock.h"
#include "contract/fixture/delayed_write.h"
#include "contract/fixture/pattern.h"

/* A stream with lagging work, and an idle one. */
typedef struct scene {
  stream busy, idle;
  void *device;
  lag work;
} scene;

static scene prepare(rig *r) {
  NEED(r, plugin, streams);
  scene c = {.busy = stream_start(r, 0)};
  c.idle = stream_create(r, c.busy.device, false);
  c.device = c.busy.device->impl;
  c.work = lag_prepare(r, c.busy);
  return c;
}

/* Plugins often have one kind of event for timing and another for the rest. */
static bool is_timed(int round) { return round / 2 % 2; }

static void *queue_work_and_event(rig *r, scene *c, int round) {
  lag_queue(r, &c->work);
  return event_record(r, c->busy, is_timed(round));
}

static bool is_complete(rig *r, const scene *c, void *event) {
  bool complete = false;
  CALL(r, streams, event_query, c->device, event, &complete);
  return complete;
}

void clause_events_synchronize(rig *r) {
  scene c = prepare(r);
  rig_doing(r, "a look at an event's work after streams.event_synchronize returned");
  for (int round = 0; round < BALLAST_ROUNDS; round++) {
    void *event = queue_work_and_event(r, &c, round);
    CALL(r, streams, event_synchronize, c.device, event);
    lag_expect_done(r, &c.work, c.idle);
    if (!is_complete(r, &c, event)) rig_broken(r, "streams.event_query says it is not complete");
    CALL(r, streams, event_synchronize, c.device, event);
  }
  rig_doing(r, "streams.event_synchronize on an event of an idle stream");
  CALL(r, streams, event_synchronize, c.device, event_record(r, c.idle, false));
}

void clause_events_query(rig *r) {
  const int64_t start_ns = clock_now_ns();
  scene c = prepare(r);
  /* The preparation ran the same work several times. */
  const int64_t patience_ns = 5 * SECOND_NS + 10 * (clock_now_ns() - start_ns);
  for (int round = 0; round < BALLAST_ROUNDS; round++) {
    rig_doing(r, "polling of an event");
    void *event = queue_work_and_event(r, &c, round);
    const int64_t deadline_ns = clock_now_ns() + patience_ns;
    for (bool is_late = false; !is_complete(r, &c, event); clock_sleep(MILLISECOND_NS / 20)) {
      if (is_late) rig_broken(r, "it is not complete after %" PRId64 " s", patience_ns / SECOND_NS);
      is_late = clock_now_ns() > deadline_ns;
    }
    rig_doing(r, "a look at an event's work after streams.event_query said it was complete");
    lag_expect_done(r, &c.work, c.idle);
    if (!is_complete(r, &c, event)) rig_broken(r, "a second query says it is not complete");
  }
}

/* ------------------------------------------------------------------------ Waits */

static void offer_wait(rig *r, const scene *c, stream waiter, void *event) {
  if (!OFFER(r, streams, wait, waiter.device->impl, waiter.impl, c->device, event))
    rig_not_applicable(r, "streams.wait declined");
}

void clause_events_wait(rig *r) {
  scene c = prepare(r);
  rig_doing(r, "a read on one stream after streams.wait for a write on another");
  for (int round = 0; round < BALLAST_ROUNDS; round++) {
    void *event = queue_work_and_event(r, &c, round);
    offer_wait(r, &c, c.idle, event);
    lag_expect_seen_by(r, &c.work, c.idle);
  }
  rig_doing(r, "work after streams.wait for an event of the same stream, then for a complete one");
  void *event = queue_work_and_event(r, &c, 0);
  event_await(r, c.busy, c.busy.device, event);
  pattern_round_trip(r, c.busy, 1);
  event_await(r, c.idle, c.busy.device, event);
  pattern_round_trip(r, c.idle, 2);
}

void clause_events_peer_wait(rig *r) {
  NEED(r, plugin, streams);
  if (r->device_count < 2) rig_not_applicable(r, "there is one device");
  const stream peer = stream_start(r, r->device_count - 1);
  const buffer b = buffer_allocate(r, peer.device, 64);
  const uint8_t *contents = pattern_make(r, peer.device, PINNED, b.size_bytes, 1);
  scene c = prepare(r);
  rig_doing(r, "a look at device 0 after work on device %d that followed streams.wait for it",
            peer.device->index);
  for (int round = 0; round < BALLAST_ROUNDS; round++) {
    offer_wait(r, &c, peer, queue_work_and_event(r, &c, round));
    buffer_queue_write(r, peer, b, contents);
    stream_synchronize(r, peer);
    lag_expect_done(r, &c.work, c.idle);
  }
}

void clause_events_release(rig *r) {
  scene c = prepare(r);
  rig_doing(r, "a read after streams.wait for an event that was then released");
  for (int round = 0; round < BALLAST_ROUNDS; round++) {
    lag_queue(r, &c.work);
    void *unused = NULL, *awaited = NULL;
    CALL(r, streams, event_record, c.device, c.busy.impl, is_timed(round), &unused);
    CALL_VOID(r, streams, event_release, c.device, unused);
    CALL(r, streams, event_record, c.device, c.busy.impl, is_timed(round), &awaited);
    event_await(r, c.idle, c.busy.device, awaited);
    CALL_VOID(r, streams, event_release, c.device, awaited);
    /* A plugin that pools its events uses the released one again, and completes it at once. */
    event_record(r, stream_create(r, c.busy.device, false), is_timed(round));
    lag_expect_seen_by(r, &c.work, c.idle);
  }
}

/* ------------------------------------------------------------------------ Time */

/* Makes the call that must not block, and returns when it ended. */
typedef int64_t prompt_call(rig *r, const scene *c, void *event, bool *out_complete);

/* One event that is incomplete after the call acquits it. */
static void expect_prompt(rig *r, const char *function, prompt_call *call) {
  enum { ROUNDS = 12 };
  scene c = prepare(r);
  rig_doing(r, "%s on an event behind slow work", function);
  int slow_count = 0;
  for (int round = 0; round < ROUNDS; round++) {
    const int64_t start_ns = clock_now_ns();
    ballast_queue(r, &c.work.load);
    void *event = event_record(r, c.busy, false);
    const int64_t queued_ns = clock_now_ns();
    bool complete;
    const int64_t call_ns = call(r, &c, event, &complete) - queued_ns;
    if (!complete) return;
    slow_count += call_ns > MILLISECOND_NS && call_ns > queued_ns - start_ns;
  }
  if (slow_count <= ROUNDS / 2)
    rig_not_applicable(r, "the device's work is over too soon to tell whether the call blocks");
  rig_broken(r, "it blocks: it never returned before the work ended, and %d of %d calls were slow",
             slow_count, ROUNDS);
}

static int64_t time_query(rig *r, const scene *c, void *event, bool *out_complete) {
  *out_complete = is_complete(r, c, event);
  return clock_now_ns();
}

static int64_t time_wait(rig *r, const scene *c, void *event, bool *out_complete) {
  offer_wait(r, c, c->idle, event);
  const int64_t end_ns = clock_now_ns();
  *out_complete = is_complete(r, c, event);
  return end_ns;
}

void clause_events_prompt_query(rig *r) { expect_prompt(r, "streams.event_query", time_query); }

void clause_events_prompt_wait(rig *r) { expect_prompt(r, "streams.wait", time_wait); }

void clause_events_elapsed(rig *r) {
  enum { SLACK = 10 }; /* Enough for any clock's drift, and too little for a wrong unit. */
  NEED(r, streams, event_elapsed);
  scene c = prepare(r);
  rig_doing(r, "timing of two events");
  const int64_t outer_start_ns = clock_now_ns();
  void *start = event_record(r, c.busy, true);
  CALL(r, streams, event_synchronize, c.device, start);
  const int64_t inner_start_ns = clock_now_ns();
  clock_sleep(20 * MILLISECOND_NS);
  const int64_t least_ns = clock_now_ns() - inner_start_ns;
  lag_queue(r, &c.work);
  void *end = event_record(r, c.busy, true);
  CALL(r, streams, event_synchronize, c.device, end);
  const int64_t most_ns = clock_now_ns() - outer_start_ns;

  int64_t forward_ns = 0, backward_ns = 0;
  CALL(r, streams, event_elapsed, c.device, start, end, &forward_ns);
  CALL(r, streams, event_elapsed, c.device, end, start, &backward_ns);
  if (forward_ns < least_ns / SLACK || forward_ns > most_ns * SLACK)
    rig_broken(r,
               "streams.event_elapsed gave %" PRId64 " ns, where %" PRId64 " to %" PRId64 " passed",
               forward_ns, least_ns, most_ns);
  if (backward_ns >= 0)
    rig_broken(r, "streams.event_elapsed gave %" PRId64 " ns for an end that came first",
               backward_ns);
}
