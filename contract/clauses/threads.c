/* Clauses about calls that overlap. Each thread has a rig, and memory, of its own. */
#include <pthread.h>

#include "contract/clauses/clauses.h"
#include "contract/fixture/pattern.h"

enum { WORKER_COUNT = TRAIL_COUNT - 1, ROUNDS = 50 };

typedef struct worker {
  rig rig; /* First, so that the body finds the rest. */
  unsigned index;
  stream stream;
  bool makes_own_stream;
  pthread_mutex_t *gate; /* Held until all the threads exist. */
  pthread_t thread;
} worker;

static void transfer_once(rig *r, stream s, unsigned round, unsigned seed) {
  const size_t size_bytes = SMALL_BYTES - round;
  const host_kind kind = round % 2 ? PINNED : PAGEABLE;
  const uint8_t *written = pattern_make(r, s.device, kind, size_bytes, seed);
  uint8_t *seen = host_allocate(r, s.device, kind, size_bytes);
  buffer b = buffer_allocate(r, s.device, size_bytes);
  buffer_queue_write(r, s, b, written);
  if (r->tables.memory.copy) {
    const graft_span src = buffer_part(b, 0, size_bytes, GRAFT_ACCESS_READ);
    b = buffer_allocate(r, s.device, size_bytes);
    const graft_span dst = buffer_part(b, 0, size_bytes, GRAFT_ACCESS_WRITE);
    CALL(r, memory, copy, s.device->impl, s.impl, &dst, &src);
  }
  buffer_queue_read(r, s, seen, b);
  if (r->tables.plugin.streams && round % 3) {
    void *event = event_record(r, s, false);
    bool complete = false;
    CALL(r, streams, event_query, s.device->impl, event, &complete);
    if (!complete) CALL(r, streams, event_synchronize, s.device->impl, event);
  } else {
    stream_synchronize(r, s);
  }
  pattern_expect(r, "what was read back", seen, written, size_bytes);
}

static void work(rig *r) {
  const worker *w = (worker *)r;
  rig_doing(r, "transfers by one of %d threads on %s", WORKER_COUNT,
            w->makes_own_stream ? "one device" : "one stream");
  const stream s = w->makes_own_stream ? stream_create(r, w->stream.device, false) : w->stream;
  const rig_holding *mark = r->holdings;
  for (unsigned round = 0; round < ROUNDS; round++) {
    transfer_once(r, s, round, round * WORKER_COUNT + w->index);
    rig_unwind(r, mark);
  }
}

static void *run_worker(void *argument) {
  worker *w = argument;
  pthread_mutex_lock(w->gate);
  pthread_mutex_unlock(w->gate);
  rig_run(&w->rig, work);
  return NULL;
}

static void run_workers(rig *r, bool make_own_streams) {
  const stream s = stream_start(r, 0);
  worker *workers = rig_heap(r, WORKER_COUNT * sizeof *workers);
  pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&gate);
  unsigned started = 0;
  int error = 0;
  for (; started < WORKER_COUNT; started++) {
    worker *w = &workers[started];
    *w = (worker){.rig = {.tables = r->tables, .trail = trail_of(1 + started)},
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
    if (workers[i].rig.verdict == GRAFT_CONTRACT_BROKEN)
      rig_broken(r, "%s", workers[i].rig.message);
  if (error) rig_not_applicable(r, "cannot start a thread: %s", strerror(error));
  for (unsigned i = 0; i < started; i++)
    if (workers[i].rig.verdict == GRAFT_CONTRACT_NOT_APPLICABLE)
      rig_not_applicable(r, "%s", workers[i].rig.message);
}

void clause_threads_own_streams(rig *r) { run_workers(r, true); }

void clause_threads_shared_stream(rig *r) {
  NEED(r, plugin, streams);
  run_workers(r, false);
}
