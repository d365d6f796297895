/* Work is what one op, copy or compiled graph queues. Each is enclosed by the two calls here, which
 * keep threads from undoing each other's writes (writers.h), and note whom a failure concerns
 * (failures.h). Work may nest. */
#ifndef GRAFT_WORK_H
#define GRAFT_WORK_H

#include <pthread.h>

#include "runtime/device/lineage.h"
#include "runtime/memory/view.h"

/* A range of a buffer that covers one operand. For an operand that is only read, the range is
 * ignored. */
typedef struct graft_operand_span {
  graft_buffer *buffer;
  graft_stream *stream; /* Of the buffer's device. */
  uint64_t first_byte, end_byte;
  graft_access access;
  bool is_dense; /* Its elements are known to fill those bytes. */
} graft_operand_span;

/* For a device view with elements. */
graft_operand_span graft_operand_span_of(const graft_view *view, graft_access access);

typedef struct graft_work {
  /* The caller sets these. The operands are borrowed until the end. */
  graft_stream *stream;
  const graft_operand_span *operands;
  size_t operand_count;
  bool rewrites;  /* It is a read-modify-write: it may write back bytes that it has not changed. */
  bool downloads; /* It may end with a copy to the host still queued. */

  /* It writes only what it changes, and so may run beside other such work. */
  bool writes_exactly;

  /* The rest is the runtime's. */
  struct graft_work *next_writer;
  pthread_t writing_thread;
  bool is_writer, is_nested, may_write;

  graft_tracked_work tracked;
} graft_work;

/* Blocks while another thread's work writes to the same bytes.
 * Threads: any, and the same one ends it. Failure: there is nothing to end. */
graft_status graft_work_begin(graft_work *work);

/* `written` has the results and the written operands, which may have moved to other buffers. Call
 * it also if the work has failed. */
void graft_work_end(graft_work *work, const graft_operand_span *written, size_t written_count);

/* Whether the device queues work. If not, work that writes no operand can skip the two calls
 * above. */
bool graft_work_is_queued(const graft_backend *backend);

#endif
