/* Moves bytes with the plugin's copy functions, which know only consecutive spans. Internal. */
#ifndef GRAFT_TRANSFER_H
#define GRAFT_TRANSFER_H

#include "runtime/memory/view.h"

/* For a simplified pair of views: how many spans it takes to move one to the other. */
uint64_t graft_transfer_count(const graft_view *dst, const graft_view *src);

/* Queues those spans, on the stream of `dst` if it has one. The views have one encoding, and one is
 * on a device. The caller keeps host memory alive until the stream has passed, even after a
 * failure. Declines, having queued nothing, if the plugin has no function for this direction. */
graft_status graft_transfer(const graft_view *dst, const graft_view *src);

/* As profiles show it: "Memcpy HtoD". */
const char *graft_transfer_name(const graft_view *dst, const graft_view *src);

#endif
