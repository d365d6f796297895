/* Moves bytes with the plugin's copy functions, which know only consecutive spans. Internal. */
#ifndef GRAFT_TRANSFER_H
#define GRAFT_TRANSFER_H

#include "runtime/memory/view.h"

/* The number of contiguous runs, and so of plugin calls, in a copy between simplified views. */
uint64_t graft_transfer_count(const graft_view *dst, const graft_view *src);

/* Queues the copy, on the stream of `dst` if it has one. The views have the same encoding, and at
 * least one is on a device. The caller keeps host memory alive until the stream has passed, even
 * after a failure. Declines, with nothing queued, if the plugin has no function for this
 * direction. */
graft_status graft_transfer(const graft_view *dst, const graft_view *src);

/* As profiles show it: "Memcpy HtoD". */
const char *graft_transfer_name(const graft_view *dst, const graft_view *src);

#endif
