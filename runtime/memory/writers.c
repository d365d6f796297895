#include "runtime/memory/writers.h"

#include "runtime/device/event.h"
#include "runtime/device/state.h"
#include "runtime/device/stream.h"
#include "runtime/memory/segment.h"

#define EACH_WRITTEN(span, work)                                    \
  for (const graft_operand_span *span = (work)->operands;           \
       (span) < (work)->operands + (work)->operand_count; (span)++) \
    if ((span)->access & GRAFT_ACCESS_WRITE)

/* The work that is writing to its operands or waiting to, in order of arrival. */
struct graft_writers {
  graft_work *first;
  graft_work *_Atomic lone_writer;
  pthread_mutex_t mutex;
  pthread_cond_t writer_left;
};

static graft_writers *writers_of(const graft_work *work) {
  return work->stream->device->backend->writers;
}

/* ------------------------------------------------------------------------ Between threads */

/* An unpooled device may replace all of a storage to write any part of it. */
static bool spans_meet(const graft_operand_span *a, const graft_operand_span *b) {
  return a->buffer == b->buffer && ((a->first_byte < b->end_byte && b->first_byte < a->end_byte) ||
                                    a->stream->device->info.flags & GRAFT_DEVICE_UNPOOLED);
}

static bool is_same_thread(const graft_work *a, const graft_work *b) {
  return pthread_equal(a->writing_thread, b->writing_thread);
}

static bool conflict(const graft_work *ours, const graft_work *theirs) {
  if (is_same_thread(ours, theirs) || (ours->writes_exactly && theirs->writes_exactly))
    return false;
  EACH_WRITTEN(a, ours) {
    EACH_WRITTEN(b, theirs) {
      if (spans_meet(a, b)) return true;
    }
  }
  return false;
}

/* Writers go in order of arrival. Nested work overtakes the waiters, since they may be waiting for
 * the work that encloses it. The lock is held. */
static bool has_turn(const graft_work *work) {
  bool is_earlier = true;
  for (const graft_work *other = writers_of(work)->first; other; other = other->next_writer) {
    is_earlier &= other != work;
    if ((other->may_write || (is_earlier && !work->is_nested)) && conflict(work, other))
      return false;
  }
  return true;
}

static void await_turn(void *context) {
  graft_work *work = context;
  graft_writers *writers = writers_of(work);
  pthread_mutex_lock(&writers->mutex);
  while (!has_turn(work)) pthread_cond_wait(&writers->writer_left, &writers->mutex);
  work->may_write = true;
  pthread_mutex_unlock(&writers->mutex);
}

/* A small op on a synchronous device cannot afford the mutex. So an uncontended writer only swaps
 * itself into `lone_writer`. A second writer moves it to the list, and leaves this sentinel
 * there. */
static graft_work uses_list;

static bool swap_lone_writer(graft_writers *writers, graft_work *expected, graft_work *desired) {
  return atomic_compare_exchange_strong(&writers->lone_writer, &expected, desired);
}

static graft_status take_turn(graft_work *work) {
  graft_writers *writers = writers_of(work);
  work->is_writer = work->may_write = true;
  work->writing_thread = pthread_self();
  if (!graft_device_is_async(work->stream->device) && swap_lone_writer(writers, NULL, work))
    return NULL;
  pthread_mutex_lock(&writers->mutex);
  graft_work *lone = atomic_exchange(&writers->lone_writer, &uses_list);
  if (lone != &uses_list) writers->first = lone;
  graft_work **link = &writers->first;
  for (; *link; link = &(*link)->next_writer) work->is_nested |= is_same_thread(*link, work);
  *link = work;
  const bool may_write = work->may_write = has_turn(work);
  pthread_mutex_unlock(&writers->mutex);
  return may_write ? NULL : graft_backend_block(work->stream->device->backend, await_turn, work);
}

/* ------------------------------------------------------------------------ Between streams */

/* The entry that is embedded in the buffer is for the stream that allocated it. The lock is
 * held. */
static graft_writer *find_writer(graft_buffer *buffer, const graft_stream *stream) {
  graft_writer *writer = &buffer->writer;
  writer->stream = buffer->segment->stream;
  while (writer && writer->stream != stream) writer = writer->next;
  return writer;
}

static graft_status add_writer(graft_buffer *buffer, graft_stream *stream) {
  if (find_writer(buffer, stream)) return NULL;
  graft_writer *added = graft_heap_zeroed(sizeof *added);
  if (!added) return graft_status_no_memory();
  *added = (graft_writer){.stream = stream, .next = buffer->writer.next};
  buffer->writer.next = added;
  return NULL;
}

/* The program has not asked for this order, so the stream checker must not learn of it. */
static graft_status follow_unseen(graft_stream *stream, graft_stream *earlier) {
  graft_event *event;
  GRAFT_TRY(graft_event_record(earlier, false, &event));
  graft_event_adopt_clock(event, NULL);
  graft_status status = graft_event_block(event, stream);
  graft_event_release(event);
  return status;
}

static graft_status follow_writers(const graft_work *work, const graft_operand_span *span) {
  pthread_mutex_t *mutex = &writers_of(work)->mutex;
  graft_stream *unordered[GRAFT_MAX_STREAMS];
  size_t count = 0;
  pthread_mutex_lock(mutex);
  graft_status status = add_writer(span->buffer, span->stream);
  for (const graft_writer *writer = &span->buffer->writer; writer; writer = writer->next)
    if (!graft_stream_comes_after(span->stream, writer->stream,
                                  work->rewrites ? writer->write_ticket : writer->rewrite_ticket))
      unordered[count++] = writer->stream;
  pthread_mutex_unlock(mutex);
  while (!status && count) status = follow_unseen(span->stream, unordered[--count]);
  return status;
}

static void note_write(const graft_work *work, const graft_operand_span *span) {
  graft_writer *writer = find_writer(span->buffer, span->stream);
  if (!writer) return; /* The work has made this buffer, so no other has used it. */
  writer->write_ticket = span->stream->submitted;
  if (work->rewrites) writer->rewrite_ticket = writer->write_ticket;
}

/* ------------------------------------------------------------------------ Both */

graft_status graft_writers_enter(graft_work *work) {
  EACH_WRITTEN(span, work) {
    if (!work->is_writer) GRAFT_TRY(take_turn(work));
    if (graft_device_is_async(span->stream->device)) GRAFT_TRY(follow_writers(work, span));
  }
  return NULL;
}

void graft_writers_leave(graft_work *work, const graft_operand_span *written, size_t count) {
  graft_writers *writers = writers_of(work);
  if (!work->is_writer || swap_lone_writer(writers, work, NULL)) return;
  pthread_mutex_lock(&writers->mutex);
  for (size_t i = 0; i < count; i++) note_write(work, &written[i]);
  graft_work **link = &writers->first;
  while (*link != work) link = &(*link)->next_writer;
  *link = work->next_writer;
  if (writers->first)
    pthread_cond_broadcast(&writers->writer_left);
  else
    writers->lone_writer = NULL;
  pthread_mutex_unlock(&writers->mutex);
}

void graft_writers_forget(graft_buffer *buffer) {
  for (graft_writer *writer = buffer->writer.next, *next; writer; writer = next) {
    next = writer->next;
    free(writer);
  }
  buffer->writer = (graft_writer){0};
}

graft_status graft_writers_create(graft_writers **out_writers) {
  graft_writers *writers = *out_writers = graft_heap_zeroed(sizeof *writers);
  if (!writers) return graft_status_no_memory();
  pthread_mutex_init(&writers->mutex, NULL);
  pthread_cond_init(&writers->writer_left, NULL);
  return NULL;
}

void graft_writers_release(graft_writers *writers) {
  if (!writers) return;
  pthread_mutex_destroy(&writers->mutex);
  pthread_cond_destroy(&writers->writer_left);
  free(writers);
}
