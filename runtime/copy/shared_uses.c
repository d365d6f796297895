#include "runtime/copy/shared_uses.h"

#include "runtime/copy/copy.h"

typedef struct enclosing_use {
  const graft_buffer *buffer;
  bool is_written;
  const struct enclosing_use *older;
} enclosing_use;

/* The shared buffers of the work that is in progress on this thread. */
static _Thread_local const enclosing_use *newest;

static bool is_enclosed(const graft_buffer *buffer, bool as_written) {
  for (const enclosing_use *use = newest; use; use = use->older)
    if (use->buffer == buffer && (use->is_written || !as_written)) return true;
  return false;
}

graft_status graft_shared_uses_enter(graft_shared_uses *shared, const graft_uses *uses,
                                     graft_arena *arena) {
  GRAFT_EACH_USE(use, uses) {
    const graft_buffer *buffer = use->view.buffer;
    if (!graft_buffer_is_shared(buffer)) continue;
    if (!is_enclosed(buffer, false)) GRAFT_TRY(graft_sharing_refresh(&shared->scope, &use->view));
    enclosing_use *added = GRAFT_ARENA_NEW(arena, enclosing_use, 1);
    if (!added) return graft_status_no_memory();
    *added = (enclosing_use){
        .buffer = buffer, .is_written = use->access & GRAFT_ACCESS_WRITE, .older = newest};
    newest = added;
    shared->count++;
  }
  return NULL;
}

graft_status graft_shared_uses_leave(graft_shared_uses *shared, const graft_uses *uses,
                                     graft_status status) {
  for (; shared->count; shared->count--) newest = newest->older;
  GRAFT_EACH_USE(use, uses) {
    if (!status && (use->access & GRAFT_ACCESS_WRITE) && !is_enclosed(use->view.buffer, true))
      status = graft_sharing_publish(&use->view);
  }
  graft_sharing_end(&shared->scope);
  return status;
}

static graft_status copy_shared(const graft_view *dst, const graft_view *src, bool non_blocking,
                                graft_arena *arena) {
  graft_uses uses = {0};
  GRAFT_TRY(graft_uses_add_view(&uses, *src, 0, GRAFT_ACCESS_READ, arena));
  GRAFT_TRY(graft_uses_add_view(&uses, *dst, 1, GRAFT_ACCESS_WRITE, arena));
  graft_shared_uses shared = {0};
  graft_status status = graft_shared_uses_enter(&shared, &uses, arena);
  if (!status) status = graft_copy(dst, src, non_blocking);
  return graft_shared_uses_leave(&shared, &uses, status);
}

static graft_status copy_broadcast(const graft_view *dst, graft_view src, bool non_blocking,
                                   graft_arena *arena) {
  GRAFT_TRY(graft_view_broadcast(&src, dst, arena));
  if (graft_sharing_is_used()) return copy_shared(dst, &src, non_blocking, arena);
  GRAFT_TRY(graft_copy(dst, &src, non_blocking));
  /* Another thread may have shared `dst` during the copy, as a multiprocessing queue's feeder
   * does. */
  return graft_sharing_is_used() ? graft_sharing_publish(dst) : NULL;
}

graft_status graft_copy_tensor(const graft_view *dst, const graft_view *src, bool non_blocking) {
  graft_arena arena;
  graft_arena_init(&arena);
  graft_status status = copy_broadcast(dst, *src, non_blocking, &arena);
  graft_arena_release(&arena);
  return status;
}

graft_status graft_view_check_not_shared(const graft_view *view, const char *action) {
  /* Only a refresh finds out that the other processes have let go. */
  graft_sharing_scope scope = {0};
  graft_status status =
      is_enclosed(view->buffer, false) ? NULL : graft_sharing_refresh(&scope, view);
  graft_sharing_end(&scope);
  if (status || !graft_buffer_is_shared(view->buffer)) return status;
  return graft_status_make(
      GRAFT_CODE_INVALID,
      "a storage that is shared with another process cannot be %s; clone it first", action);
}
