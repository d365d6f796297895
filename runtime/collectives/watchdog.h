/* Aborts a group when a call of the plugin's, or the work that it queued, outlasts its timeout. */
#ifndef GRAFT_GROUP_WATCHDOG_H
#define GRAFT_GROUP_WATCHDOG_H

#include "runtime/collectives/state.h"

typedef struct graft_watch graft_watch;

graft_status graft_watch_begin(graft_group *group, const graft_request *request,
                               graft_watch **out_watch);

/* Keeps watching until the request's stream has finished its queued work. Fails if the group has
 * been aborted, since an aborted call may still return success. */
graft_status graft_watch_end_with_stream(graft_watch *watch);

/* Call under the group's mutex, on an abort. The program believes that its queued collectives will
 * complete, so this makes its next wait for the device fail. */
void graft_watchdog_void_queued_work(const graft_group *group, graft_status reason);

/* Whether any collective is still queued on a stream. Call it under the group's mutex, which it may
 * unlock for a while. */
bool graft_watchdog_sees_work(graft_group *group);

/* Call after draining the streams. */
void graft_watchdog_stop(graft_group *group);

#endif
