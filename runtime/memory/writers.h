/* The write lock on spans of a buffer, which keeps threads and streams from undoing each other's
 * writes. Internal.
 *
 * An op that changes a few elements, such as index_add_, may run as a read-modify-write of its
 * whole operand. So only one thread at a time writes to a span, which makes each op on a stream
 * atomic, as it is on CUDA. A read-modify-write is also ordered with the writes that other streams
 * queue for the buffer, both before and after it. */
#ifndef GRAFT_WRITERS_H
#define GRAFT_WRITERS_H

#include "runtime/memory/work.h"

/* A stream that has written to a buffer, and the tickets at which it last did. */
typedef struct graft_writer {
  graft_stream *stream;
  uint64_t write_ticket, rewrite_ticket;
  struct graft_writer *next;
} graft_writer;

/* Call graft_writers_leave afterwards, even if this fails. */
graft_status graft_writers_enter(graft_work *work);
void graft_writers_leave(graft_work *work, const graft_operand_span *written, size_t count);

/* For a buffer that nobody uses any more. */
void graft_writers_forget(graft_buffer *buffer);

typedef struct graft_writers graft_writers;
graft_status graft_writers_create(graft_writers **out_writers);
void graft_writers_release(graft_writers *writers);

#endif
