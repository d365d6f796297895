#include "failures.h"

#include "objects.h"
#include "segment.h"

/* Past these, a thread's failures count as one, and the oldest that nobody waits for is dropped. */
enum { MOST_DUE_FAILURES = 64, MOST_FAILURES = 1024 };

/* A wait raises one failure, since most of the others are its effects. Those stay, no longer due,
 * and become due once more if something that they spoilt is used. */
typedef struct failure {
  struct failure *next;
  graft_work_range work; /* Its thread is the one to raise it to. */
  graft_status status;
  bool is_due, was_passed_over, was_copied;
  bool is_copy;      /* For a thread that used a result. No buffer's lineage is held against it. */
  bool reaches_host; /* Its thread has queued a copy to the host. */
} failure;

/* What one thread has queued on one stream, until that is known to have finished. */
typedef struct graft_pending_work {
  struct graft_pending_work *next;
  graft_stream *stream;
  graft_work_range work;
  graft_lineage inputs;
  uint64_t ticket;
  size_t open_count; /* Of work that has begun and not ended. */
  bool downloads;
} pending_work;

typedef struct thread_state {
  struct thread_state *next;
  uint64_t number;
  uint64_t first_raised; /* See graft_failures_hold. */
  graft_work *innermost;
  bool has_queued; /* Since its last wait. */
  bool disowns_work;
} thread_state;

static _Thread_local thread_state this_thread;
static atomic_uint_fast64_t last_number; /* Of work and of threads. */
static uint64_t (*_Atomic caller_of)(uint64_t thread);

/* Guards the rest, and the lineage of buffers. Nothing that may block is called under it. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t call_ended = PTHREAD_COND_INITIALIZER;
static failure *failures; /* Oldest first. */
static graft_status unowned;
static pending_work *pending;
static thread_state *live_threads;

/* ------------------------------------------------------------------------ Threads */

static pthread_key_t thread_key;

static void end_thread(void *state) {
  const thread_state *ended = state;
  pthread_mutex_lock(&mutex);
  thread_state **link = &live_threads;
  while (*link != ended) link = &(*link)->next;
  *link = ended->next;
  pthread_mutex_unlock(&mutex);
}

static void create_key(void) { pthread_key_create(&thread_key, end_thread); }

/* The number of the thread that this one works for. The lock is not held. */
static uint64_t current_thread(void) {
  if (!this_thread.number) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_key);
    this_thread.number = ++last_number;
    if (!pthread_setspecific(thread_key, &this_thread)) {
      pthread_mutex_lock(&mutex);
      this_thread.next = live_threads;
      live_threads = &this_thread;
      pthread_mutex_unlock(&mutex);
    }
  }
  uint64_t (*const find_caller)(uint64_t) = caller_of;
  return find_caller ? find_caller(this_thread.number) : this_thread.number;
}

static bool is_alive(uint64_t thread) {
  const thread_state *state = live_threads;
  while (state && state->number != thread) state = state->next;
  return state;
}

void graft_failures_disown_work(bool is_disowned) { this_thread.disowns_work = is_disowned; }

graft_work_id graft_failures_current_work(void) {
  if (this_thread.disowns_work) return (graft_work_id){{GRAFT_ANY_THREAD, ++last_number}};
  const graft_work *work = this_thread.innermost;
  const uint64_t thread = work ? work->range.thread : current_thread();
  return (graft_work_id){{thread, ++last_number}};
}

/* ------------------------------------------------------------------------ With the lock held */

static graft_status unlink_failure(failure **link) {
  failure *found = *link;
  graft_status status = found->status;
  *link = found->next;
  free(found);
  return status;
}

static bool is_due_to(const failure *each, uint64_t thread) {
  return each->is_due && each->work.thread == thread;
}

static bool spoils(const failure *each, const graft_lineage *lineage) {
  return !each->is_copy && graft_lineage_meets(lineage, each->work);
}

static void make_room(void) {
  size_t count = 0;
  failure **oldest = NULL;
  for (failure **link = &failures; *link; link = &(*link)->next, count++)
    if (!oldest && !((*link)->is_due && is_alive((*link)->work.thread))) oldest = link;
  if (count >= MOST_FAILURES && oldest) graft_status_free(unlink_failure(oldest));
}

/* Takes the status over. Returns the failure that stands for it, or NULL if it became unowned. */
static failure *append(graft_work_range work, graft_status status, bool is_copy) {
  size_t due_count = 0;
  failure **link = &failures, *newest = NULL;
  for (; *link; link = &(*link)->next) {
    if (!is_due_to(*link, work.thread) || (*link)->is_copy != is_copy) continue;
    newest = *link;
    due_count++;
  }
  if (due_count >= (is_copy ? 1 : MOST_DUE_FAILURES)) {
    if (work.first < newest->work.first) newest->work.first = work.first;
    if (work.last > newest->work.last) newest->work.last = work.last;
    graft_status_free(status);
    return newest;
  }
  failure *added = calloc(1, sizeof *added);
  if (!added) {
    unowned = graft_status_first(unowned, status);
    return NULL;
  }
  *added = (failure){.work = work, .status = status, .is_due = true, .is_copy = is_copy};
  for (const pending_work *queued = pending; queued; queued = queued->next)
    added->reaches_host |= queued->work.thread == work.thread && queued->downloads;
  return *link = added;
}

/* `user` has used what the failure spoilt. If the failure's own thread has ended or has had its
 * error, the user takes the failure over, so that it is not raised for ever. */
static void tell_user(failure *each, graft_work_range user) {
  if (each->work.thread == user.thread) {
    each->is_due = true;
    return;
  }
  append(user, graft_status_copy(each->status), true);
  each->was_copied = true;
  if (!each->is_due || !is_alive(each->work.thread)) {
    each->is_due = false;
    each->is_copy = true;
  }
}

/* Failures that were taken over. */
static void drop_spent(void) {
  for (failure **link = &failures; *link;)
    if ((*link)->is_copy && !(*link)->is_due)
      graft_status_free(unlink_failure(link));
    else
      link = &(*link)->next;
}

static void add(graft_work_range work, graft_status status) {
  make_room();
  failure *added = append(work, status, false);
  for (const pending_work *queued = pending; added && queued; queued = queued->next)
    if (spoils(added, &queued->inputs))
      tell_user(added,
                (graft_work_range){queued->work.thread, queued->work.first, queued->work.first});
  drop_spent();
}

/* ------------------------------------------------------------------------ Finding failures */

static graft_status name_device(const graft_device *device, graft_status status) {
  return graft_status_note(status, "work on %s failed", device->name);
}

void graft_failures_fail_work(graft_work_id work, graft_status status) {
  if (!status) return;
  status = graft_status_note(status, "queued work failed");
  pthread_mutex_lock(&mutex);
  if (work.words[0] == GRAFT_ANY_THREAD)
    unowned = graft_status_first(unowned, status);
  else
    add((graft_work_range){work.words[0], work.words[1], work.words[1]}, status);
  pthread_mutex_unlock(&mutex);
}

void graft_failures_add_unowned(graft_device *device, graft_status status) {
  if (!status) return;
  status = name_device(device, status);
  pthread_mutex_lock(&mutex);
  unowned = graft_status_first(unowned, status);
  pthread_mutex_unlock(&mutex);
}

void graft_failures_add_cause(graft_device *device, graft_status status) {
  if (!status) return;
  status = name_device(device, status);
  pthread_mutex_lock(&mutex);
  unowned = graft_status_first(status, unowned);
  pthread_mutex_unlock(&mutex);
}

static bool names_failures(const graft_stream *stream) {
  return stream->device->backend->tables.plugin.flags & GRAFT_PLUGIN_NAMES_FAILED_WORK;
}

void graft_failures_begin_call(graft_stream *stream) {
  if (names_failures(stream)) return;
  pthread_mutex_lock(&mutex);
  stream->open_call_count++;
  pthread_mutex_unlock(&mutex);
}

/* Gives a copy to each thread whose work it may be. Returns whether `waiter` is among them, or with
 * GRAFT_ANY_THREAD, whether a live thread is. The lock is held. */
static bool blame_suspects(const graft_stream *stream, graft_status status, uint64_t waiter) {
  const bool has_waited = stream->wait_ticket > stream->checked;
  bool is_told = false;
  for (const pending_work *queued = pending; queued; queued = queued->next) {
    if (queued->stream != stream && !has_waited) continue;
    if (!queued->open_count && queued->ticket <= queued->stream->checked) continue;
    graft_work_range work = queued->work;
    if (queued->open_count) work.last = last_number;
    add(work, graft_status_copy(status));
    is_told |= waiter ? waiter == work.thread : is_alive(work.thread);
  }
  return is_told;
}

graft_status graft_failures_end_call(graft_stream *stream, graft_status status, bool is_waiter) {
  if (names_failures(stream)) return status;
  const uint64_t waiter = status && is_waiter ? current_thread() : GRAFT_ANY_THREAD;
  graft_status named = status ? name_device(stream->device, graft_status_copy(status)) : NULL;
  pthread_mutex_lock(&mutex);
  /* A communicator's work is queued by a thread that the program does not know. */
  const bool is_told = status && blame_suspects(stream, named, waiter) &&
                       (is_waiter || stream->id < GRAFT_POOLED_STREAMS);
  if (!--stream->open_call_count) pthread_cond_broadcast(&call_ended);
  pthread_mutex_unlock(&mutex);
  graft_status_free(named);
  if (!is_told) return status;
  graft_status_free(status);
  return NULL;
}

typedef struct quiet_point {
  graft_stream *stream;
  uint64_t ticket;
} quiet_point;

static void await_calls(void *context) {
  quiet_point *point = context;
  pthread_mutex_lock(&mutex);
  while (point->stream->open_call_count) pthread_cond_wait(&call_ended, &mutex);
  point->ticket = point->stream->finished;
  pthread_mutex_unlock(&mutex);
}

static void drop_finished(void) {
  for (pending_work **link = &pending, *queued; (queued = *link);) {
    if (queued->open_count || queued->ticket > queued->stream->checked) {
      link = &queued->next;
    } else {
      *link = queued->next;
      free(queued);
    }
  }
}

graft_status graft_failures_check(graft_stream *stream, bool may_block) {
  graft_backend *backend = stream->device->backend;
  pthread_mutex_lock(&mutex);
  const bool is_quiet = !stream->open_call_count;
  quiet_point point = {stream, is_quiet ? stream->finished : 0};
  pthread_mutex_unlock(&mutex);
  if (!is_quiet && may_block && stream->checked < stream->finished)
    GRAFT_TRY(graft_backend_block(backend, await_calls, &point));
  /* This reads the checks of programs. What was waited for may stem from any device. */
  graft_deferred_poll_all(backend);
  pthread_mutex_lock(&mutex);
  if (point.ticket > stream->checked) stream->checked = point.ticket;
  drop_finished();
  pthread_mutex_unlock(&mutex);
  return NULL;
}

/* ------------------------------------------------------------------------ Following work */

/* The lock is held. */
static pending_work *find_pending(graft_stream *stream, graft_work_range work) {
  pending_work *queued = pending;
  while (queued && (queued->stream != stream || queued->work.thread != work.thread))
    queued = queued->next;
  if (queued) return queued;
  queued = graft_heap_zeroed(sizeof *queued);
  if (!queued) return NULL;
  *queued = (pending_work){.next = pending, .stream = stream, .work = work};
  return pending = queued;
}

/* Once a buffer's last write has been checked, so has all that came before that write. Its lineage
 * then matters only while it has a failure. The lock is held. */
static graft_lineage *lineage_of(graft_buffer *buffer) {
  graft_lineage *lineage = &buffer->lineage;
  if (!lineage->count || buffer->last_ticket > buffer->last_stream->checked) return lineage;
  const failure *each = failures;
  while (each && !spoils(each, lineage)) each = each->next;
  if (!each) lineage->count = 0;
  return lineage;
}

graft_status graft_failures_enter(graft_work *work) {
  const graft_work_id id = graft_failures_current_work();
  work->range = (graft_work_range){id.words[0], id.words[1], id.words[1]};
  pthread_mutex_lock(&mutex);
  pending_work *queued = work->pending = find_pending(work->stream, work->range);
  if (!queued) {
    pthread_mutex_unlock(&mutex);
    return graft_status_no_memory();
  }
  for (size_t i = 0; i < work->operand_count; i++)
    if (work->operands[i].access & GRAFT_ACCESS_READ)
      graft_lineage_merge(&work->inputs, lineage_of(work->operands[i].buffer));
  graft_lineage_merge(&queued->inputs, &work->inputs);
  queued->open_count++;
  queued->downloads |= work->downloads;
  for (failure *each = failures; each; each = each->next) {
    if (spoils(each, &work->inputs)) tell_user(each, work->range);
    each->reaches_host |= work->downloads && is_due_to(each, work->range.thread);
  }
  drop_spent();
  pthread_mutex_unlock(&mutex);
  work->outer = this_thread.innermost;
  this_thread.innermost = work;
  this_thread.has_queued = true;
  return NULL;
}

void graft_failures_leave(graft_work *work, const graft_operand_span *written, size_t count) {
  this_thread.innermost = work->outer;
  pending_work *queued = work->pending;
  pthread_mutex_lock(&mutex);
  work->range.last = queued->work.last = last_number;
  queued->ticket = work->stream->submitted;
  queued->open_count--;
  for (const graft_operand_span *span = written; span < written + count; span++) {
    graft_lineage *lineage = lineage_of(span->buffer);
    graft_lineage_merge(lineage, &work->inputs);
    graft_lineage_add(lineage, work->range);
    span->buffer->last_stream = span->stream;
    span->buffer->last_ticket = span->stream->submitted;
  }
  pthread_mutex_unlock(&mutex);
}

void graft_failures_inherit(graft_work_id work) {
  const graft_work_id now = graft_failures_current_work();
  pthread_mutex_lock(&mutex);
  for (failure *each = failures; each; each = each->next)
    if (is_due_to(each, work.words[0]) && each->work.first < work.words[1])
      tell_user(each, (graft_work_range){now.words[0], now.words[1], now.words[1]});
  drop_spent();
  pthread_mutex_unlock(&mutex);
}

/* ------------------------------------------------------------------------ Raising */

static bool is_ready(const failure *each, uint64_t thread) {
  return is_due_to(each, thread) && each->work.last >= this_thread.first_raised;
}

/* Whether it is the cause of what the work that waits was about to read. */
static bool explains_wait(const failure *each) {
  for (const graft_work *work = this_thread.innermost; work; work = work->outer)
    if (spoils(each, &work->inputs)) return true;
  return false;
}

/* The lock is held. */
static graft_status take_own(uint64_t thread) {
  failure **chosen = NULL;
  for (failure **link = &failures; *link; link = &(*link)->next)
    if (is_ready(*link, thread) && (!chosen || (!explains_wait(*chosen) && explains_wait(*link))))
      chosen = link;
  if (!chosen) return NULL;
  graft_status status = unlink_failure(chosen);
  for (failure *each = failures; each; each = each->next) {
    if (!is_ready(each, thread)) continue;
    each->is_copy |= each->was_passed_over || explains_wait(each);
    each->is_due = false;
    each->was_passed_over = true;
  }
  drop_spent();
  return status;
}

/* The lock is held. */
static void adopt_strays(uint64_t thread) {
  const graft_work_range now = {thread, last_number, last_number};
  for (failure *each = failures; each; each = each->next) {
    const bool is_stray = is_alive(each->work.thread)
                              ? each->reaches_host && !this_thread.has_queued
                              : !each->is_copy && !each->was_copied;
    if (each->is_due && is_stray) tell_user(each, now);
  }
}

graft_status graft_failures_take(graft_wait_kind kind) {
  const uint64_t thread = current_thread();
  const bool is_holding = this_thread.first_raised;
  pthread_mutex_lock(&mutex);
  if (kind == GRAFT_WAIT_FOR_ALL_WORK && !is_holding) adopt_strays(thread);
  graft_status status = take_own(thread);
  if (!is_holding) {
    /* Such as an aborted collective, of which the thread's own failure may be an effect. */
    status = graft_status_first(unowned, status);
    unowned = NULL;
    this_thread.has_queued = false;
  }
  pthread_mutex_unlock(&mutex);
  return status;
}

uint64_t graft_failures_hold(void) {
  const uint64_t old_setting = this_thread.first_raised;
  this_thread.first_raised = ++last_number + 1;
  return old_setting;
}

void graft_failures_release(uint64_t old_setting) { this_thread.first_raised = old_setting; }

void graft_failures_attach(uint64_t (*find_caller)(uint64_t thread)) { caller_of = find_caller; }

void graft_failures_detach(void) {
  pthread_mutex_lock(&mutex);
  while (failures) graft_status_free(unlink_failure(&failures));
  for (pending_work *queued; (queued = pending); free(queued)) pending = queued->next;
  graft_status_free(unowned);
  unowned = NULL;
  pthread_mutex_unlock(&mutex);
}
