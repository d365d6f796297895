/* Keeps the tensors that are shared with other processes (sharing.h) up to date around an op, a
 * copy or a graph. Only the outermost op does so: nested ops skip the tensors that it handles. */
#ifndef GRAFT_SHARED_USES_H
#define GRAFT_SHARED_USES_H

#include "runtime/copy/sharing.h"
#include "runtime/memory/uses.h"

/* Starts zeroed. */
typedef struct graft_shared_uses {
  graft_sharing_scope scope;
  size_t count; /* How many buffers this scope handles for the ops nested in it. */
} graft_shared_uses;

/* Refreshes the shared ones among `uses`. The arena lasts until graft_shared_uses_leave, which has
 * to follow on this thread, also after a failure. */
graft_status graft_shared_uses_enter(graft_shared_uses *shared, const graft_uses *uses,
                                     graft_arena *arena);

/* Consumes the status of the work, and on success publishes what `uses` says was written. A buffer
 * may become shared during the work, so this is also for work that never entered. */
graft_status graft_shared_uses_leave(graft_shared_uses *shared, const graft_uses *uses,
                                     graft_status status);

/* graft_copy, for the program's own tensors. `src` is broadcast to the sizes of `dst`. */
GRAFT_API graft_status graft_copy_tensor(const graft_view *dst, const graft_view *src,
                                         bool non_blocking);

/* Fails if another process has the view's buffer. `action` is what would miss that process's
 * writes, such as "resized". */
GRAFT_API graft_status graft_view_check_not_shared(const graft_view *view, const char *action);

#endif
