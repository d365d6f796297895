/* The half of the stream checker (device/races.h) that follows the uses of memory. These do nothing
 * while it is off. */
#ifndef GRAFT_RACE_USES_H
#define GRAFT_RACE_USES_H

#include "runtime/device/races.h"
#include "runtime/memory/view.h"

/* Notes that op `name`, a string that lasts, uses a device view on its stream. Fails, naming both
 * ops and both streams, if it is not ordered after an earlier use that it conflicts with. */
graft_status graft_races_note_use(const graft_view *view, graft_access access, const char *name);

/* The same for both ends of graft_copy, of which one may be pinned memory. */
graft_status graft_races_note_copy(const graft_view *dst, const graft_view *src, bool non_blocking);

graft_status graft_races_note_allocation(graft_buffer *buffer);

/* Call it even after the checker has been turned off, since it frees the buffer's list of uses. */
void graft_races_note_release(graft_buffer *buffer);

#endif
