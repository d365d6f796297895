#include "lag.h"

#include "pattern.h"

lag lag_prepare(rig *r, stream s) {
  lag work = {.buffer = buffer_allocate(r, s.device, SMALL_BYTES)};
  work.source = pattern_make(r, s.device, PINNED, SMALL_BYTES, 0);
  work.echo = host_allocate(r, s.device, PINNED, SMALL_BYTES);
  work.seen = host_allocate(r, s.device, PINNED, SMALL_BYTES);
  buffer_queue_write(r, s, work.buffer, work.source);
  work.load = ballast_prepare(r, s);
  return work;
}

static bool has_echo(const lag *work) { return work->round % 2; }

void lag_queue(rig *r, lag *work) {
  const stream s = work->load.stream;
  stream_synchronize(r, s);
  pattern_fill(work->source, SMALL_BYTES, ++work->round);
  ballast_queue(r, &work->load);
  buffer_queue_write(r, s, work->buffer, work->source);
  if (has_echo(work)) buffer_queue_read(r, s, work->echo, work->buffer);
}

void lag_expect_done(rig *r, lag *work, stream witness) {
  if (has_echo(work))
    pattern_expect(r, "a read that should have finished", work->echo, work->source, SMALL_BYTES);
  else
    lag_expect_seen_by(r, work, witness);
}

void lag_expect_seen_by(rig *r, lag *work, stream witness) {
  buffer_queue_read(r, witness, work->seen, work->buffer);
  stream_synchronize(r, witness);
  pattern_expect(r, "another stream's view of a write that should have finished", work->seen,
                 work->source, SMALL_BYTES);
}
