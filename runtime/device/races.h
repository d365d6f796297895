/* The stream checker. It tracks the order that the program asks for, with a vector clock for each
 * stream. So it finds a race even if the timing or the device would have hidden it. Waits that the
 * runtime makes for itself do not count as ordering. */
#ifndef GRAFT_RACES_H
#define GRAFT_RACES_H

#include "runtime/base/types.h"

typedef struct graft_races graft_races;

/* Work from before it was turned on counts as finished. Gives the previous state. */
GRAFT_API graft_status graft_races_enable(graft_backend *backend, bool enable,
                                          bool *out_was_enabled);
bool graft_races_are_checked(const graft_backend *backend);

/* For the calling thread, whose uses of memory are then neither checked nor noted. Its waits still
 * give order. Returns whether it was paused. */
GRAFT_API bool graft_races_pause(bool pause);
bool graft_races_are_paused(void);

/* Whether it is on, and not paused for the calling thread. */
bool graft_races_are_watched(const graft_backend *backend);

/* The rest do nothing while the checker is off. */

/* The program has waited for all that is queued on the stream. */
void graft_races_note_host_wait(graft_stream *stream);

/* The stream's clock, for an event to keep and to free(); NULL while the checker is off. */
graft_status graft_races_take_clock(graft_stream *stream, uint64_t **out_clock);

/* `waiter`, or the program if it is NULL, has waited for the event with this clock. */
void graft_races_note_event_wait(graft_backend *backend, const uint64_t *clock,
                                 graft_stream *waiter);

void graft_races_release(graft_races *races);

#endif
