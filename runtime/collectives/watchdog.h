/* Aborts a group when a call of the plugin's, or the work that it queued, outlasts its timeout. */
#ifndef GRAFT_GROUP_WATCHDOG_H
#define GRAFT_GROUP_WATCHDOG_H

#include "runtime/collectives/state.h"

typedef struct graft_watch graft_watch;

graft_status graft_watch_begin(graft_group *group, const graft_request *request,
                               graft_watch **out_watch);

/* The watch goes on until the request's stream has passed its present work. Fails if the group has
 * been aborted, since a call that was cut short may not say so. */
graft_status graft_watch_end_with_stream(graft_watch *watch);

/* Under the group's mutex. The program has been told that work is queued which an abort will end,
 * so its next wait for the device has to fail. */
void graft_watchdog_void_queued_work(const graft_group *group, graft_status reason);

/* Under the group's mutex, which it may let go for a while: whether any work is still queued. */
bool graft_watchdog_sees_work(graft_group *group);

/* Once the streams have been drained. */
void graft_watchdog_stop(graft_group *group);

#endif
