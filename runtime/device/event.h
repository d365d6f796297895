/* An event marks a point in one stream. On a device without streams it is complete from the start,
 * and its time is the CPU's. */
#ifndef GRAFT_EVENT_H
#define GRAFT_EVENT_H

#include "runtime/base/types.h"

GRAFT_API graft_status graft_event_record(graft_stream *stream, bool timed,
                                          graft_event **out_event);

/* Accepts NULL. The event need not have completed. */
GRAFT_API void graft_event_release(graft_event *event);

GRAFT_API graft_status graft_event_query(graft_event *event, bool *out_complete);
GRAFT_API graft_status graft_event_synchronize(graft_event *event);

/* Finds the failures before the event that would not stop later work. It waits for the event,
 * unless any failure of the plugin loses the device and all device-side asserts have been read. */
graft_status graft_event_await_failures(graft_event *event);

/* Holds back later work on `stream`, of any device, until the event completes. */
GRAFT_API graft_status graft_event_block(graft_event *event, graft_stream *stream);

/* Replaces the vector clock that the stream checker has for the event. Takes ownership of
 * `clock`. */
void graft_event_adopt_clock(graft_event *event, uint64_t *clock);

/* That of its stream when it was recorded. See capture.c. */
uint64_t graft_event_capture_number(const graft_event *event);

/* Fails unless both are timed, complete and of one device. */
GRAFT_API graft_status graft_event_elapsed(graft_event *start, graft_event *end,
                                           int64_t *out_nanoseconds);

#endif
