#include "runtime/collectives/callback.h"

#include "runtime/collectives/queue.h"
#include "runtime/memory/view.h"

struct graft_callback {
  uint64_t position;
  uint32_t origin;
  graft_callback *next, **link; /* In `pending`, if `link` is set. */

  /* While it runs: the enclosing callback, and the position at which to resume that one. */
  graft_callback *outer;
  uint64_t outer_position;
};

static pthread_mutex_t pending_mutex = PTHREAD_MUTEX_INITIALIZER;
static graft_callback *pending;
static _Thread_local graft_callback *running;

static void unlist(graft_callback *callback) {
  pthread_mutex_lock(&pending_mutex);
  if (callback->link) {
    *callback->link = callback->next;
    if (callback->next) callback->next->link = callback->link;
    callback->link = NULL;
  }
  pthread_mutex_unlock(&pending_mutex);
}

graft_status graft_callback_create(uint32_t origin, graft_callback **out_callback) {
  /* Two callbacks with the same position could not be ordered. After this wait the futures of
   * earlier collectives are complete, so a callback that is attached to one of them runs at
   * once. */
  graft_queues_await_earlier();
  graft_callback *callback = *out_callback = graft_heap_zeroed(sizeof *callback);
  if (!callback) return graft_status_no_memory();
  callback->position = graft_program_position();
  callback->origin = origin;
  pthread_mutex_lock(&pending_mutex);
  callback->link = &pending;
  callback->next = pending;
  if (pending) pending->link = &callback->next;
  pending = callback;
  pthread_mutex_unlock(&pending_mutex);
  return NULL;
}

void graft_callback_enter(graft_callback *callback) {
  callback->outer = running;
  running = callback;
  /* PyTorch runs a callback on a stream of its pool, and DDP's hooks then drop tensors that this
   * stream still uses. */
  graft_view_record_streams(true);
  if (!graft_queues_run_on_this_thread(NULL)) {
    unlist(callback); /* On the program's thread it is already in program order. */
    return;
  }
  const uint64_t present = graft_program_position();
  if (callback->outer && callback->position <= present) return;
  if (callback->outer) callback->outer_position = present;
  graft_program_resume_at(callback->position);
}

void graft_callback_leave(graft_callback *callback) {
  running = callback->outer;
  graft_view_record_streams(running);
  unlist(callback);
  if (callback->outer_position) graft_program_resume_at(callback->outer_position);
}

void graft_callback_release(graft_callback *callback) {
  unlist(callback);
  free(callback);
}

uint32_t graft_callback_origin(void) { return running ? running->origin : 0; }

bool graft_callbacks_are_pending_before(uint64_t position) {
  pthread_mutex_lock(&pending_mutex);
  const graft_callback *each = pending;
  while (each && each->position >= position) each = each->next;
  pthread_mutex_unlock(&pending_mutex);
  return each;
}
