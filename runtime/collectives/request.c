#include "runtime/collectives/request.h"

#include "runtime/base/clock.h"
#include "runtime/collectives/queue.h"
#include "runtime/device/event.h"
#include "runtime/device/races.h"
#include "runtime/dispatch/op.h"
#include "runtime/memory/allocator.h"
#include "runtime/memory/race_uses.h"
#include "runtime/memory/segment.h"

/* Guards every device's graft_backlog. */
static pthread_mutex_t tally_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t tally_is_clear = PTHREAD_COND_INITIALIZER;

static graft_backlog *backlog_of(const graft_device *device) {
  return &device->backend->collectives->backlogs[device->index];
}

static graft_status copy_views(const graft_view **views, size_t count, graft_arena *arena) {
  graft_view *copies = GRAFT_ARENA_NEW(arena, graft_view, count);
  if (!copies) return graft_status_no_memory();
  for (size_t i = 0; i < count; i++) {
    copies[i] = (*views)[i];
    GRAFT_TRY(graft_view_keep_geometry(&copies[i], arena));
  }
  *views = copies;
  return NULL;
}

graft_status graft_request_create(const graft_collective *collective, graft_request **out_request) {
  *out_request = NULL;
  graft_request *request = graft_heap_zeroed(sizeof *request);
  if (!request) return graft_status_no_memory();
  graft_arena_init(&request->arena);
  pthread_mutex_init(&request->mutex, NULL);
  graft_clock_init_condition(&request->issued);
  request->collective = *collective;
  request->sender = collective->peer;
  graft_collective *own = &request->collective;
  graft_status status = copy_views(&own->inputs, own->input_count, &request->arena);
  if (!status) status = copy_views(&own->outputs, own->output_count, &request->arena);
  if (status)
    graft_request_release(request);
  else
    *out_request = request;
  return status;
}

static graft_status claim(const graft_request *request, const graft_view *views, size_t count,
                          graft_access access, size_t *out_held) {
  for (size_t i = 0; i < count; i++) {
    graft_view *view = (graft_view *)&views[i]; /* The request's own copy. */
    view->stream = request->stream;
    *out_held = i + 1;
    if (!view->buffer) continue;
    graft_buffer_hold(view->buffer); /* Its storage may be resized meanwhile. */
    GRAFT_TRY(graft_races_note_use(view, access, graft_op_name(request->collective.op)));
    GRAFT_TRY(graft_buffer_record_stream(view->buffer, request->stream));
  }
  return NULL;
}

/* The request's stream waits for the `start` event only when the request runs. Waiting now would
 * hold up earlier requests that have yet to queue their work. The stream checker is told now, so
 * that its reports do not depend on timing. */
graft_status graft_request_order(graft_request *request, graft_stream *stream) {
  const graft_collective *collective = &request->collective;
  request->stream = stream;
  GRAFT_TRY(graft_event_record(collective->stream, false, &request->start));
  uint64_t *clock;
  GRAFT_TRY(graft_races_take_clock(collective->stream, &clock));
  graft_races_note_event_wait(stream->device->backend, clock, stream);
  free(clock);
  GRAFT_TRY(claim(request, collective->inputs, collective->input_count, GRAFT_ACCESS_READ,
                  &request->held_inputs));
  GRAFT_TRY(claim(request, collective->outputs, collective->output_count, GRAFT_ACCESS_WRITE,
                  &request->held_outputs));
  for (size_t i = 0; i < collective->input_count; i++) {
    graft_buffer *buffer = collective->inputs[i].buffer;
    if (buffer) graft_failure_watch_add(&request->input_failures, &buffer->history);
  }
  GRAFT_TRY(graft_races_take_clock(stream, &request->clock));
  pthread_mutex_lock(&tally_mutex);
  backlog_of(stream->device)->unissued_requests++;
  pthread_mutex_unlock(&tally_mutex);
  request->is_counted = true;
  return NULL;
}

/* Undoes graft_request_order, and consumes the failure. */
static void leave_device(graft_request *request, graft_status failure) {
  const graft_collective *c = &request->collective;
  graft_failure_watch_end(&request->input_failures);
  while (request->held_inputs) graft_buffer_release(c->inputs[--request->held_inputs].buffer);
  while (request->held_outputs) graft_buffer_release(c->outputs[--request->held_outputs].buffer);
  if (!request->is_counted) {
    graft_status_free(failure);
    return;
  }
  request->is_counted = false;
  graft_backlog *backlog = backlog_of(request->stream->device);
  pthread_mutex_lock(&tally_mutex);
  if (failure && !backlog->unseen_failure) backlog->unseen_in = request->group;
  if (failure && backlog->unseen_in != request->group) backlog->unseen_in = NULL;
  backlog->unseen_failure = graft_status_first(backlog->unseen_failure, failure);
  if (!--backlog->unissued_requests) pthread_cond_broadcast(&tally_is_clear);
  pthread_mutex_unlock(&tally_mutex);
}

graft_status graft_requests_await_all(graft_device *device) {
  graft_backlog *backlog = backlog_of(device);
  const bool waits = !graft_queues_run_on_this_thread(NULL);
  graft_queues_await_earlier();
  pthread_mutex_lock(&tally_mutex);
  while (waits && backlog->unissued_requests) pthread_cond_wait(&tally_is_clear, &tally_mutex);
  graft_status failure = backlog->unseen_failure;
  backlog->unseen_failure = NULL;
  pthread_mutex_unlock(&tally_mutex);
  return failure;
}

/* A wait has reported that this group is broken, so a wait for the whole device need not. Another
 * group's failure stays. */
static void note_failure_seen(const graft_request *request) {
  graft_backlog *backlog = backlog_of(request->stream->device);
  pthread_mutex_lock(&tally_mutex);
  if (backlog->unseen_in == request->group) {
    graft_status_free(backlog->unseen_failure);
    backlog->unseen_failure = NULL;
  }
  pthread_mutex_unlock(&tally_mutex);
}

void graft_request_finish(graft_request *request, graft_status status, bool is_expected) {
  leave_device(request, status && !is_expected ? graft_status_copy(status) : NULL);
  const graft_collective collective = request->collective;
  if (request->end) {
    graft_event_adopt_clock(request->end, request->clock);
    request->clock = NULL;
  }
  pthread_mutex_lock(&request->mutex);
  request->failure = status;
  request->is_issued = true;
  pthread_mutex_unlock(&request->mutex);
  pthread_cond_broadcast(&request->issued);
  collective.on_issued(collective.context);
}

graft_status graft_request_await(graft_request *request, int64_t timeout_ms) {
  const int64_t deadline_ms = graft_clock_after(timeout_ms ? timeout_ms : INT64_MAX);
  if (!graft_request_is_issued(request)) graft_queues_yield_to(request);
  pthread_mutex_lock(&request->mutex);
  while (!request->is_issued && graft_clock_wait(&request->issued, &request->mutex, deadline_ms)) {
  }
  const bool is_issued = request->is_issued;
  pthread_mutex_unlock(&request->mutex);
  if (!is_issued) return GRAFT_DECLINED;
  if (request->failure && request->stream) note_failure_seen(request);
  return graft_status_copy(request->failure);
}

bool graft_request_is_issued(graft_request *request) {
  pthread_mutex_lock(&request->mutex);
  const bool is_issued = request->is_issued;
  pthread_mutex_unlock(&request->mutex);
  return is_issued;
}

void graft_request_release(graft_request *request) {
  if (!request) return;
  leave_device(request, NULL);
  graft_event_release(request->start);
  graft_event_release(request->end);
  free(request->clock);
  graft_status_free(request->failure);
  graft_arena_release(&request->arena);
  pthread_cond_destroy(&request->issued);
  pthread_mutex_destroy(&request->mutex);
  free(request);
}
