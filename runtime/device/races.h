/* The stream checker. It follows the order that the program asks for, with a vector clock for each
 * stream, and so finds a race whether or not the timing, or the device, would have shown it.
 * Waits that the runtime makes for its own ends give no order. */
#ifndef GRAFT_RACES_H
#define GRAFT_RACES_H

#include "runtime/memory/view.h"

typedef struct graft_races graft_races;

/* Work from before it was turned on counts as finished. Gives the previous state. */
graft_status graft_races_enable(graft_backend *backend, bool enable, bool *out_was_enabled);
bool graft_races_are_checked(const graft_backend *backend);

/* For the calling thread, whose uses of memory are then neither checked nor noted. Its waits still
 * give order. Returns whether it was paused. */
bool graft_races_pause(bool pause);

/* Whether it is on, and not paused for the calling thread. */
bool graft_races_are_watched(const graft_backend *backend);

/* The rest do nothing while the checker is off. */

/* Notes that op `name`, a string that lasts, uses a device view on its stream. Fails, naming both
 * ops and both streams, if it is not ordered after an earlier use that it conflicts with. */
graft_status graft_races_note_use(const graft_view *view, graft_access access, const char *name);

/* The same for both ends of graft_copy, of which one may be pinned memory. */
graft_status graft_races_note_copy(const graft_view *dst, const graft_view *src, bool non_blocking);

/* The program has waited for all that is queued on the stream. */
void graft_races_note_host_wait(graft_stream *stream);

/* The stream's clock, for an event to keep and to free(); NULL while the checker is off. */
graft_status graft_races_take_clock(graft_stream *stream, uint64_t **out_clock);

/* `waiter`, or the program if it is NULL, has waited for the event with this clock. */
void graft_races_note_event_wait(graft_backend *backend, const uint64_t *clock,
                                 graft_stream *waiter);

graft_status graft_races_note_allocation(graft_buffer *buffer);

/* Also needed once the checker is off again. */
void graft_races_note_release(graft_buffer *buffer);

void graft_races_release(graft_races *races);

#endif
