/* Records when each kernel, copy and fallback occupied its stream, for a profiler. */
#ifndef GRAFT_TIMELINE_H
#define GRAFT_TIMELINE_H

#include "runtime/base/route.h"
#include "runtime/base/types.h"

typedef struct graft_timeline graft_timeline;

typedef struct graft_activity {
  const char *name; /* Lasts as long as the backend. */
  graft_route route;
  graft_stream *stream;
  uint64_t tag;
  int64_t start_nanoseconds, end_nanoseconds; /* Since the Unix epoch. */
} graft_activity;

/* What a profile shows ahead of its name, such as "kernel: ". A copy's name says it all. */
GRAFT_API const char *graft_activity_prefix(const graft_activity *activity);

/* Forgets what was recorded. `tag` is called on the thread that queues each activity. */
GRAFT_API void graft_timeline_start(graft_backend *backend, uint64_t (*tag)(void));
GRAFT_API void graft_timeline_stop(graft_backend *backend);

/* Waits for the recorded work, visits each activity, and forgets them. */
GRAFT_API graft_status graft_timeline_collect(graft_backend *backend,
                                              void (*visit)(void *context,
                                                            const graft_activity *activity),
                                              void *context);

/* These two enclose the queuing of an activity. `begin` returns NULL, which `end` accepts, unless
 * the timeline is recording. A NULL name discards the activity, and so does any failure. */
GRAFT_API struct graft_timeline_entry *graft_timeline_begin(graft_stream *stream);
GRAFT_API void graft_timeline_end(struct graft_timeline_entry *entry, graft_route route,
                                  const char *name);

graft_status graft_timeline_create(graft_timeline **out_timeline);
void graft_timeline_release(graft_timeline *timeline);

#endif
