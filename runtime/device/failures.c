#include "runtime/device/failures.h"

#include "runtime/device/loss.h"
#include "runtime/device/state.h"

enum { NO_THREAD = 0 };

/* Bounds the list. Past this, the oldest failure that no live thread is due to hear of is dropped,
 * or a thread's further failures are merged into its newest. */
enum { MAX_FAILURES = 1024 };

/* A failure stays in the list until it is raised to the thread that queued the work. A wait raises
 * only one, since most others are its consequences. Those stop being due, and become due again when
 * a buffer that they tainted is used. */
typedef struct failure {
  struct failure *next;
  graft_work_range work; /* It is raised to this range's thread. */
  graft_status status;
  bool is_due;
  uint64_t used_by; /* The last work of its thread that has used what it tainted, or 0. */

  /* A copy for another thread, which used a tainted buffer. A copy taints nothing itself. */
  bool is_copy;
  bool was_copied;
  bool reaches_host; /* Its thread has queued a copy to the host. */

  /* Other threads that have been told already. Used once the failure's own thread has ended or has
   * had an error, so that each of them is told only once. */
  uint64_t told_threads[4];
  size_t told_count;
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
  graft_tracked_work *innermost;
  bool has_queued; /* Since its last wait. */
  bool disowns_work;
} thread_state;

static _Thread_local thread_state this_thread;
static atomic_uint_fast64_t last_number, last_thread;
static uint64_t (*_Atomic caller_of)(uint64_t thread);

/* Guards the rest, and the lineage of buffers. Nothing that may block is called under it. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t call_ended = PTHREAD_COND_INITIALIZER;
static failure *failures; /* Oldest first. */
static uint64_t last_failed_number;
static graft_status unowned;
static pending_work *pending;
static graft_failure_watch *watches;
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
    this_thread.number = ++last_thread;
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
  if (this_thread.disowns_work) return (graft_work_id){{NO_THREAD, ++last_number}};
  const graft_tracked_work *work = this_thread.innermost;
  if (work) return (graft_work_id){{work->range.thread, work->range.first}};
  return (graft_work_id){{current_thread(), ++last_number}};
}

static graft_work_range range_of(graft_work_id work) {
  return graft_work_range_of(work.words[0], work.words[1]);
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

static bool taints(const failure *each, const graft_lineage *lineage) {
  return !each->is_copy && graft_lineage_meets(lineage, &each->work);
}

/* The head of the list, or NULL if the whole lineage is newer than the last failure. So old
 * failures cost new work nothing. */
static failure *first_suspect(const graft_lineage *lineage) {
  for (uint32_t i = 0; i < lineage->count; i++)
    if (lineage->ranges[i].first <= last_failed_number) return failures;
  return NULL;
}

static failure *find_cause(const graft_lineage *lineage) {
  failure *each = first_suspect(lineage);
  while (each && !taints(each, lineage)) each = each->next;
  return each;
}

static void make_room(void) {
  size_t count = 0;
  failure **oldest = NULL;
  for (failure **link = &failures; *link; link = &(*link)->next, count++)
    if (!oldest && !((*link)->is_due && is_alive((*link)->work.thread))) oldest = link;
  if (count >= MAX_FAILURES && oldest) graft_status_free(unlink_failure(oldest));
}

/* Takes ownership of the status. Returns the failure that now represents it, or NULL if there was
 * no memory and it became `unowned`. */
static failure *append(graft_work_range work, graft_status status, bool is_copy) {
  size_t due_count = 0;
  failure **link = &failures, *newest = NULL;
  for (; *link; link = &(*link)->next) {
    if (!is_due_to(*link, work.thread) || (*link)->is_copy != is_copy) continue;
    newest = *link;
    due_count++;
  }
  if (due_count >= (is_copy ? 1 : MAX_FAILURES)) {
    graft_work_range_widen(&newest->work, &work);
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

static bool was_told(const failure *each, uint64_t thread) {
  for (size_t i = 0; i < GRAFT_COUNT_OF(each->told_threads); i++)
    if (each->told_threads[i] == thread) return true;
  return false;
}

/* `user` has used what the failure tainted. */
static void tell_user(failure *each, graft_work_range user) {
  if (each->work.thread == user.thread) {
    each->is_due = true;
    each->used_by = user.last;
  } else if (user.thread != NO_THREAD && !was_told(each, user.thread)) {
    each->was_copied = true;
    append(user, graft_status_copy(each->status), true);
  }
}

static void add(graft_work_range work, graft_status status) {
  for (graft_failure_watch *watch = watches; watch; watch = watch->next)
    if (!watch->cause && graft_lineage_meets(&watch->lineage, &work))
      watch->cause = graft_status_copy(status);
  make_room();
  if (work.last > last_failed_number) last_failed_number = work.last;
  failure *added = append(work, status, false);
  for (const pending_work *queued = pending; added && queued; queued = queued->next)
    if (queued->work.thread != work.thread && taints(added, &queued->inputs))
      tell_user(added, graft_work_range_of(queued->work.thread, queued->work.first));
}

/* ------------------------------------------------------------------------ Finding failures */

static graft_status name_device(const graft_device *device, graft_status status) {
  return graft_status_note(status, "work on %s failed", device->name);
}

void graft_failures_fail_work(graft_work_id work, graft_status status) {
  if (!status) return;
  status = graft_status_note(status, "queued work failed");
  pthread_mutex_lock(&mutex);
  if (work.words[0] == NO_THREAD)
    unowned = graft_status_first(unowned, status);
  else
    add(range_of(work), status);
  pthread_mutex_unlock(&mutex);
}

static void add_unowned(graft_device *device, graft_status status, bool is_cause) {
  status = name_device(device, status);
  pthread_mutex_lock(&mutex);
  unowned = is_cause ? graft_status_first(status, unowned) : graft_status_first(unowned, status);
  pthread_mutex_unlock(&mutex);
}

void graft_failures_add_unowned(graft_device *device, graft_status status) {
  if (!status) return;
  /* Every use of a lost device reports the loss anyway, and waits for other devices must not
   * fail. */
  if (graft_device_is_lost(device))
    graft_status_free(status);
  else
    add_unowned(device, status, false);
}

void graft_failures_add_cause(graft_device *device, graft_status status) {
  if (status) add_unowned(device, status, true);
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

/* The plugin did not say which work failed, so this blames every thread whose work it may be.
 * Returns whether `waiter` is one of them, or for NO_THREAD, whether any live thread is. The lock
 * is held. */
static bool blame_suspects(const graft_stream *stream, graft_status status, uint64_t waiter) {
  const bool has_waited = stream->wait_ticket > stream->checked;
  bool is_told = false;
  for (const pending_work *queued = pending; queued; queued = queued->next) {
    if (queued->stream != stream && !has_waited) continue;
    if (!queued->open_count && queued->ticket <= queued->stream->checked) continue;
    add(queued->work, graft_status_copy(status));
    is_told |= waiter ? waiter == queued->work.thread : is_alive(queued->work.thread);
  }
  return is_told;
}

graft_status graft_failures_end_call(graft_stream *stream, graft_status status, bool is_waiter) {
  if (names_failures(stream)) return status;
  const uint64_t waiter = status && is_waiter ? current_thread() : NO_THREAD;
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
  /* This reads device-side asserts, on all devices, since the stream may have waited for any of
   * them. */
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

/* The last write stands for those before it only on its own stream. The lock is held. */
static bool are_writes_checked(const graft_history *history) {
  if (history->last_ticket > history->last_stream->checked) return false;
  for (const pending_work *each = history->has_several_streams ? pending : NULL; each;
       each = each->next)
    if (graft_lineage_meets(&history->lineage, &each->work)) return false;
  return true;
}

/* Returns the buffer's lineage, and first clears it if it no longer matters: all its writes have
 * been checked, and none failed. The lock is held. */
static graft_lineage *lineage_of(graft_history *history) {
  graft_lineage *lineage = &history->lineage;
  if (lineage->count && are_writes_checked(history) && !find_cause(lineage)) lineage->count = 0;
  return lineage;
}

graft_status graft_failures_find_cause(const graft_history *history) {
  pthread_mutex_lock(&mutex);
  const failure *cause = find_cause(&history->lineage);
  graft_status status = cause ? graft_status_copy(cause->status) : NULL;
  pthread_mutex_unlock(&mutex);
  return status;
}

void graft_failure_watch_add(graft_failure_watch *watch, graft_history *history) {
  pthread_mutex_lock(&mutex);
  const graft_lineage *lineage = lineage_of(history);
  graft_lineage_merge(&watch->lineage, lineage);
  const failure *cause = watch->cause ? NULL : find_cause(lineage);
  if (cause) watch->cause = graft_status_copy(cause->status);
  if (!watch->link) {
    watch->next = watches;
    watch->link = &watches;
    if (watches) watches->link = &watch->next;
    watches = watch;
  }
  pthread_mutex_unlock(&mutex);
}

graft_status graft_failure_watch_find(const graft_failure_watch *watch) {
  pthread_mutex_lock(&mutex);
  graft_status status = graft_status_copy(watch->cause);
  pthread_mutex_unlock(&mutex);
  return status;
}

void graft_failure_watch_end(graft_failure_watch *watch) {
  pthread_mutex_lock(&mutex);
  if (watch->link) *watch->link = watch->next;
  if (watch->next) watch->next->link = watch->link;
  pthread_mutex_unlock(&mutex);
  graft_status_free(watch->cause);
  *watch = (graft_failure_watch){.next = NULL};
}

void graft_failures_lock(void) { pthread_mutex_lock(&mutex); }

void graft_failures_unlock(void) { pthread_mutex_unlock(&mutex); }

void graft_failures_note_read(graft_tracked_work *work, graft_history *history) {
  graft_lineage_merge(&work->inputs, lineage_of(history));
}

graft_status graft_failures_enter(graft_tracked_work *work, graft_work_id id, graft_stream *stream,
                                  bool downloads) {
  work->range = range_of(id);
  pending_work *queued = work->pending = find_pending(stream, work->range);
  if (!queued) return graft_status_no_memory();
  graft_lineage_merge(&queued->inputs, &work->inputs);
  graft_work_range_widen(&queued->work, &work->range);
  queued->open_count++;
  queued->downloads |= downloads;
  for (failure *each = first_suspect(&work->inputs); each; each = each->next)
    if (taints(each, &work->inputs)) tell_user(each, work->range);
  for (failure *each = downloads ? failures : NULL; each; each = each->next)
    each->reaches_host |= is_due_to(each, work->range.thread);
  work->outer = this_thread.innermost;
  this_thread.innermost = work;
  this_thread.has_queued = true;
  return NULL;
}

void graft_failures_leave(graft_tracked_work *work) {
  this_thread.innermost = work->outer;
  pending_work *queued = work->pending;
  queued->ticket = queued->stream->submitted;
  queued->open_count--;
}

void graft_failures_note_write(const graft_tracked_work *work, graft_history *history,
                               graft_stream *stream) {
  graft_lineage *lineage = lineage_of(history);
  history->has_several_streams =
      lineage->count && (history->has_several_streams || history->last_stream != stream);
  graft_lineage_merge(lineage, &work->inputs);
  graft_lineage_add(lineage, &work->range);
  history->last_stream = stream;
  history->last_ticket = stream->submitted;
}

void graft_failures_inherit(graft_work_id work) {
  const graft_work_range now = range_of(graft_failures_current_work());
  if (now.thread == work.words[0]) return;
  pthread_mutex_lock(&mutex);
  for (failure *each = failures; each; each = each->next)
    if (is_due_to(each, work.words[0]) && each->work.first <= work.words[1]) tell_user(each, now);
  pthread_mutex_unlock(&mutex);
}

/* ------------------------------------------------------------------------ Raising */

static bool is_ready(const failure *each, uint64_t thread) {
  return is_due_to(each, thread) && each->work.last >= this_thread.first_raised;
}

/* Whether it is the cause of what the work that waits was about to read. */
static bool explains_wait(const failure *each) {
  for (const graft_tracked_work *work = this_thread.innermost; work; work = work->outer)
    if (taints(each, &work->inputs)) return true;
  return false;
}

/* Updates `each` after a different failure has been raised to `thread`. `used_by` is that failure's
 * field. Returns whether `each` has served its purpose and can be dropped. The lock is held. */
static bool pass_over(failure *each, uint64_t thread, uint64_t used_by) {
  if (is_ready(each, thread)) {
    each->is_due = false;
    return each->is_copy || explains_wait(each) || (used_by && each->used_by == used_by);
  }
  if (explains_wait(each) && !(each->is_due && is_alive(each->work.thread)))
    each->told_threads[each->told_count++ % GRAFT_COUNT_OF(each->told_threads)] = thread;
  return false;
}

/* The lock is held. */
static graft_status take_own(uint64_t thread) {
  failure **chosen = NULL;
  for (failure **link = &failures; *link; link = &(*link)->next)
    if (is_ready(*link, thread) && (!chosen || (!explains_wait(*chosen) && explains_wait(*link))))
      chosen = link;
  if (!chosen) return NULL;
  const uint64_t used_by = (*chosen)->used_by;
  graft_status status = unlink_failure(chosen);
  for (failure **link = &failures; *link;)
    if (pass_over(*link, thread, used_by))
      graft_status_free(unlink_failure(link));
    else
      link = &(*link)->next;
  return status;
}

/* The lock is held. */
static void adopt_orphaned_failures(uint64_t thread) {
  for (failure *each = failures; each; each = each->next) {
    if (!each->is_due || each->work.thread == thread) continue;
    const bool is_orphan = !is_alive(each->work.thread);
    if (is_orphan ? !each->was_copied : each->reaches_host)
      tell_user(each, graft_work_range_of(thread, last_number));
  }
}

graft_status graft_failures_take(graft_wait_kind kind) {
  const uint64_t thread = current_thread();
  const bool is_holding = this_thread.first_raised;
  pthread_mutex_lock(&mutex);
  if (kind == GRAFT_WAIT_FOR_ALL_WORK && !is_holding && !this_thread.has_queued)
    adopt_orphaned_failures(thread);
  graft_status status = take_own(thread);
  if (!is_holding) {
    /* An unowned failure, such as an aborted collective, goes first: it may be the cause. */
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
