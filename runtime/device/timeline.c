#include "runtime/device/timeline.h"

#include <time.h>

#include "runtime/device/event.h"
#include "runtime/device/state.h"

typedef struct graft_timeline_entry {
  struct graft_timeline_entry *next;
  graft_activity activity;
  graft_event *start, *end;
} entry;

typedef uint64_t (*tag_function)(void);

struct graft_timeline {
  _Atomic(tag_function) tag; /* NULL unless it is recording. */
  _Atomic(entry *) newest;
};

/* An event, and the host's time when it completed. */
typedef struct anchor {
  graft_event *event;
  int64_t nanoseconds;
} anchor;

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static void release_entries(entry *first) {
  for (entry *next; first; first = next) {
    next = first->next;
    graft_event_release(first->start);
    graft_event_release(first->end);
    free(first);
  }
}

const char *graft_activity_prefix(const graft_activity *activity) {
  static const char *const prefixes[GRAFT_ROUTE_COUNT] = {
      [GRAFT_ROUTE_KERNEL] = "kernel: ", [GRAFT_ROUTE_PROGRAM] = "program: ",
      [GRAFT_ROUTE_TRANSFER] = "",       [GRAFT_ROUTE_FALLBACK] = "host fallback: ",
      [GRAFT_ROUTE_RULE] = "rule: ",     [GRAFT_ROUTE_BORROWED] = "borrowed: "};
  return prefixes[activity->route];
}

void graft_timeline_start(graft_backend *backend, tag_function tag) {
  release_entries(atomic_exchange(&backend->timeline->newest, NULL));
  backend->timeline->tag = tag;
}

void graft_timeline_stop(graft_backend *backend) { backend->timeline->tag = NULL; }

static bool record(graft_stream *stream, graft_event **out_event) {
  graft_status_free(graft_event_record(stream, true, out_event));
  return *out_event;
}

entry *graft_timeline_begin(graft_stream *stream) {
  graft_backend *backend = stream->device->backend;
  tag_function tag = atomic_load_explicit(&backend->timeline->tag, memory_order_relaxed);
  if (!tag || (graft_device_is_async(stream->device) && !backend->tables.streams.event_elapsed))
    return NULL;
  entry *begun = graft_heap_zeroed(sizeof *begun);
  if (!begun) return NULL;
  begun->activity = (graft_activity){.stream = stream, .tag = tag(), .start_nanoseconds = now()};
  if (record(stream, &begun->start)) return begun;
  free(begun);
  return NULL;
}

void graft_timeline_end(entry *begun, graft_route route, const char *name) {
  if (!begun) return;
  if (!name || !record(begun->activity.stream, &begun->end)) {
    release_entries(begun);
    return;
  }
  begun->activity.name = name;
  begun->activity.route = route;
  graft_timeline *timeline = begun->activity.stream->device->backend->timeline;
  begun->next = timeline->newest;
  while (!atomic_compare_exchange_weak(&timeline->newest, &begun->next, begun)) {
  }
}

/* A device's clock only measures intervals, so each time is counted back from an anchor. */
static graft_status resolve(entry *recorded, anchor *anchor_of_device) {
  graft_activity *activity = &recorded->activity;
  if (!anchor_of_device->event) {
    GRAFT_TRY(graft_device_drain(activity->stream->device));
    GRAFT_TRY(graft_event_record(activity->stream, true, &anchor_of_device->event));
    GRAFT_TRY(graft_event_synchronize(anchor_of_device->event));
    anchor_of_device->nanoseconds = now();
  }
  int64_t age, duration;
  GRAFT_TRY(graft_event_synchronize(recorded->end));
  GRAFT_TRY(graft_event_elapsed(recorded->start, anchor_of_device->event, &age));
  GRAFT_TRY(graft_event_elapsed(recorded->start, recorded->end, &duration));
  /* Without streams it began when it was queued, which is known exactly. */
  if (graft_device_is_async(activity->stream->device))
    activity->start_nanoseconds = anchor_of_device->nanoseconds - age;
  activity->end_nanoseconds = activity->start_nanoseconds + duration;
  return NULL;
}

graft_status graft_timeline_collect(graft_backend *backend,
                                    void (*visit)(void *context, const graft_activity *activity),
                                    void *context) {
  entry *entries = atomic_exchange(&backend->timeline->newest, NULL);
  anchor anchors[GRAFT_MAX_DEVICES] = {0};
  graft_status status = NULL;
  for (entry *at = entries; at && !status && !graft_backend_is_forked(backend); at = at->next) {
    status = resolve(at, &anchors[at->activity.stream->device->index]);
    if (!status) visit(context, &at->activity);
  }
  for (size_t i = 0; i < GRAFT_MAX_DEVICES; i++) graft_event_release(anchors[i].event);
  release_entries(entries);
  return status;
}

graft_status graft_timeline_create(graft_timeline **out_timeline) {
  *out_timeline = graft_heap_zeroed(sizeof **out_timeline);
  return *out_timeline ? NULL : graft_status_no_memory();
}

void graft_timeline_release(graft_timeline *timeline) {
  if (timeline) release_entries(timeline->newest);
  free(timeline);
}
