#include "runtime/collectives/watchdog.h"

#include <inttypes.h>

#include "runtime/base/clock.h"
#include "runtime/device/failures.h"
#include "runtime/dispatch/op.h"

struct graft_watch {
  graft_watch *next;
  graft_group *group; /* NULL once the group no longer cares. Under `orphan_mutex`. */
  graft_stream *stream;
  const char *name;
  bool is_queued, has_expired;
  int64_t timeout_ms, deadline_ms;
  graft_deferred deferred;
};

/* If a wait for a stream fails, its watches stay pending, and may outlive their group. Take this
 * lock before a group's mutex. */
static pthread_mutex_t orphan_mutex = PTHREAD_MUTEX_INITIALIZER;

static void end_watch(graft_deferred *deferred) {
  graft_watch *watch = GRAFT_CONTAINER_OF(deferred, graft_watch, deferred);
  pthread_mutex_lock(&orphan_mutex);
  graft_group *group = watch->group;
  if (group) {
    pthread_mutex_lock(&group->mutex);
    graft_watch **link = &group->watches;
    while (*link != watch) link = &(*link)->next;
    *link = watch->next;
    pthread_mutex_unlock(&group->mutex);
  }
  pthread_mutex_unlock(&orphan_mutex);
  free(watch);
}

static void poll_unlocked(graft_group *group) {
  pthread_mutex_unlock(&group->mutex);
  graft_deferred_poll_all(group->backend);
  pthread_mutex_lock(&group->mutex);
}

static graft_watch *earliest(const graft_group *group) {
  graft_watch *found = NULL;
  for (graft_watch *watch = group->watches; watch; watch = watch->next)
    if (!watch->has_expired && (!found || watch->deadline_ms < found->deadline_ms)) found = watch;
  return found;
}

static void expire(graft_group *group, graft_watch *watch) {
  watch->has_expired = true;
  graft_status reason = graft_status_make(
      GRAFT_CODE_FAILED, "%s timed out after %" PRId64 " ms; a rank has died, or has not joined it",
      watch->name, watch->timeout_ms);
  pthread_mutex_unlock(&group->mutex);
  graft_group_abort(group, reason);
  pthread_mutex_lock(&group->mutex);
}

static void *keep_watch(void *argument) {
  graft_group *group = argument;
  pthread_mutex_lock(&group->mutex);
  while (group->has_watchdog) {
    const int64_t now_ms = graft_clock_ms();
    poll_unlocked(group);
    graft_watch *watch = earliest(group);
    if (watch && watch->deadline_ms <= now_ms) {
      expire(group, watch);
    } else if (group->has_watchdog) {
      /* Waking after one default timeout means that a new watch seldom has to signal this
       * thread. */
      group->next_look_ms = watch ? watch->deadline_ms : graft_clock_after(group->ranks.timeout_ms);
      graft_clock_wait(&group->has_watch, &group->mutex, group->next_look_ms);
    }
  }
  pthread_mutex_unlock(&group->mutex);
  return NULL;
}

graft_status graft_watch_begin(graft_group *group, const graft_request *request,
                               graft_watch **out_watch) {
  const graft_collective *c = &request->collective;
  graft_deferred_poll(request->stream->device);
  graft_watch *watch = graft_heap_zeroed(sizeof *watch);
  if (!watch) return graft_status_no_memory();
  *watch = (graft_watch){.group = group,
                         .stream = request->stream,
                         .name = graft_op_name(c->op),
                         .timeout_ms = c->timeout_ms,
                         .deadline_ms = graft_clock_after(c->timeout_ms)};
  pthread_mutex_lock(&group->mutex);
  if (!group->has_watchdog)
    group->has_watchdog = !pthread_create(&group->watchdog, NULL, keep_watch, group);
  const bool is_watched = group->has_watchdog;
  if (is_watched) {
    watch->next = group->watches;
    group->watches = watch;
    if (watch->deadline_ms < group->next_look_ms) pthread_cond_signal(&group->has_watch);
  }
  pthread_mutex_unlock(&group->mutex);
  if (!is_watched) free(watch);
  *out_watch = is_watched ? watch : NULL;
  return is_watched ? NULL : graft_status_make(GRAFT_CODE_FAILED, "cannot start a thread");
}

static void void_work(const graft_watch *watch, graft_status reason) {
  watch->stream->abort_count++;
  graft_failures_add_unowned(
      watch->stream->device,
      graft_status_note(graft_status_copy(reason), "%s has been aborted", watch->name));
}

void graft_watchdog_void_queued_work(const graft_group *group, graft_status reason) {
  for (const graft_watch *watch = group->watches; watch; watch = watch->next)
    if (watch->is_queued) void_work(watch, reason);
}

graft_status graft_watch_end_with_stream(graft_watch *watch) {
  graft_group *group = watch->group;
  pthread_mutex_lock(&group->mutex);
  watch->is_queued = graft_device_is_async(watch->stream->device);
  pthread_mutex_unlock(&group->mutex);
  graft_deferred_add(watch->stream, &watch->deferred, end_watch);
  return graft_group_failure(group);
}

bool graft_watchdog_sees_work(graft_group *group) {
  if (group->watches) poll_unlocked(group);
  for (const graft_watch *watch = group->watches; watch; watch = watch->next)
    if (watch->is_queued) return true;
  return false;
}

void graft_watchdog_stop(graft_group *group) {
  pthread_mutex_lock(&orphan_mutex);
  pthread_mutex_lock(&group->mutex);
  for (graft_watch *watch = group->watches; watch; watch = watch->next) watch->group = NULL;
  group->watches = NULL;
  const bool was_running = group->has_watchdog;
  group->has_watchdog = false;
  pthread_cond_signal(&group->has_watch);
  pthread_mutex_unlock(&group->mutex);
  pthread_mutex_unlock(&orphan_mutex);
  if (was_running) pthread_join(group->watchdog, NULL);
}
