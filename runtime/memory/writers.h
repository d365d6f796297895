/* Keeps threads and streams from undoing each other's writes to one buffer. Internal.
 *
 * An op that changes a few elements, such as index_add_, may read all of its operand and write all
 * of it back. So two threads never write to the same span at once, which makes each op on a stream
 * a unit, as it is on CUDA. And such a rewrite is ordered with the writes that other streams have
 * queued for the buffer, before it and after it. */
#ifndef GRAFT_WRITERS_H
#define GRAFT_WRITERS_H

#include "runtime/memory/work.h"

/* A stream that has written to a buffer, and the tickets at which it last did. */
typedef struct graft_writer {
  graft_stream *stream;
  uint64_t write_ticket, rewrite_ticket;
  struct graft_writer *next;
} graft_writer;

/* Leaving has to follow, also if this fails. */
graft_status graft_writers_enter(graft_work *work);
void graft_writers_leave(graft_work *work, const graft_operand_span *written, size_t count);

/* For a buffer that nobody uses any more. */
void graft_writers_forget(graft_buffer *buffer);

typedef struct graft_writers graft_writers;
graft_status graft_writers_create(graft_writers **out_writers);
void graft_writers_release(graft_writers *writers);

#endif
