/* Clauses about calls that overlap. Each thread has a fixture, and memory, of its own. */
#include <pthread.h>

#include "contract/clauses/clauses.h"
#include "contract/fixture/pattern.h"

enum { WORKER_COUNT = BREADCRUMB_COUNT - 1, ROUNDS = 50 };

typedef struct worker {
  fixture fixture; /* First, so that the body finds the rest. */
  unsigned index;
  stream stream;
  bool makes_own_stream;
  pthread_mutex_t *gate; /* Held until all the threads exist. */
  pthread_t thread;
} worker;

static void transfer_once(fixture *fx, stream s, unsigned round, unsigned seed) {
  const size_t size_bytes = SMALL_BYTES - round;
  const host_kind kind = round % 2 ? PINNED : PAGEABLE;
  const uint8_t *written = pattern_make(fx, s.device, kind, size_bytes, seed);
  uint8_t *seen = host_allocate(fx, s.device, kind, size_bytes);
  buffer b = buffer_allocate(fx, s.device, size_bytes);
  buffer_queue_write(fx, s, b, written);
  if (fx->tables.memory.copy) {
    const graft_span src = buffer_part(b, 0, size_bytes, GRAFT_ACCESS_READ);
    b = buffer_allocate(fx, s.device, size_bytes);
    const graft_span dst = buffer_part(b, 0, size_bytes, GRAFT_ACCESS_WRITE);
    CALL(fx, memory, copy, s.device->impl, s.impl, &dst, &src);
  }
  buffer_queue_read(fx, s, seen, b);
  if (fx->tables.plugin.streams && round % 3) {
    void *event = event_record(fx, s, false);
    bool complete = false;
    CALL(fx, streams, event_query, s.device->impl, event, &complete);
    if (!complete) CALL(fx, streams, event_synchronize, s.device->impl, event);
  } else {
    stream_synchronize(fx, s);
  }
  pattern_expect(fx, "what was read back", seen, written, size_bytes);
}

static void work(fixture *fx) {
  const worker *w = (worker *)fx;
  fixture_doing(fx, "transfers by one of %d threads on %s", WORKER_COUNT,
                w->makes_own_stream ? "one device" : "one stream");
  const stream s = w->makes_own_stream ? stream_create(fx, w->stream.device, false) : w->stream;
  const fixture_holding *mark = fx->holdings;
  for (unsigned round = 0; round < ROUNDS; round++) {
    transfer_once(fx, s, round, round * WORKER_COUNT + w->index);
    fixture_unwind(fx, mark);
  }
}

static void *run_worker(void *argument) {
  worker *w = argument;
  pthread_mutex_lock(w->gate);
  pthread_mutex_unlock(w->gate);
  fixture_run(&w->fixture, work);
  return NULL;
}

static void run_workers(fixture *fx, bool make_own_streams) {
  const stream s = stream_start(fx, 0);
  worker *workers = fixture_heap(fx, WORKER_COUNT * sizeof *workers);
  pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&gate);
  unsigned started = 0;
  int error = 0;
  for (; started < WORKER_COUNT; started++) {
    worker *w = &workers[started];
    *w = (worker){.fixture = {.tables = fx->tables, .breadcrumb = breadcrumb_of(1 + started)},
                  .index = started,
                  .stream = s,
                  .makes_own_stream = make_own_streams,
                  .gate = &gate};
    error = pthread_create(&w->thread, NULL, run_worker, w);
    if (error) break;
  }
  pthread_mutex_unlock(&gate);
  for (unsigned i = 0; i < started; i++) pthread_join(workers[i].thread, NULL);
  pthread_mutex_destroy(&gate);

  for (unsigned i = 0; i < started; i++)
    if (workers[i].fixture.verdict == GRAFT_CONTRACT_BROKEN)
      fixture_broken(fx, "%s", workers[i].fixture.message);
  if (error) fixture_not_applicable(fx, "cannot start a thread: %s", strerror(error));
  for (unsigned i = 0; i < started; i++)
    if (workers[i].fixture.verdict == GRAFT_CONTRACT_NOT_APPLICABLE)
      fixture_not_applicable(fx, "%s", workers[i].fixture.message);
}

void clause_threads_own_streams(fixture *fx) { run_workers(fx, true); }

void clause_threads_shared_stream(fixture *fx) {
  NEED(fx, plugin, streams);
  run_workers(fx, false);
}
