/* Buffers that several processes share, on any device. Each process has a buffer of its own, and
 * all map one file in host memory that holds the latest contents. Before an op uses such a buffer,
 * it is refreshed with what the others have changed. After an op has written it, the elements that
 * differ from a private snapshot are published. So writes to different elements never undo each
 * other. A buffer goes back to full speed once no other process has it, or is about to. */
#ifndef GRAFT_SHARING_H
#define GRAFT_SHARING_H

#include "runtime/memory/view.h"

/* Lets one more process join the buffer, whose contents are ready on `stream`.
 * Ownership: the file is lent until that process has joined, or the buffer is released. */
GRAFT_API graft_status graft_sharing_invite(graft_buffer *buffer, graft_stream *stream,
                                            int *out_file);

/* Fills a new buffer of the same size from an invitation. The file stays the caller's. */
GRAFT_API graft_status graft_sharing_join(graft_buffer *buffer, graft_stream *stream, int file);

/* Whether this process shares any buffer. If not, the calls below can be left out. A buffer may
 * become shared during an op, so ask again before publishing. */
GRAFT_API bool graft_sharing_is_used(void);

/* One op's use of shared buffers. It starts zeroed, and has to be ended. */
typedef struct graft_sharing_scope {
  bool is_counted;
} graft_sharing_scope;

/* Both do nothing unless the buffer is shared. If they move data, they wait for the view's
 * stream. */
graft_status graft_sharing_refresh(graft_sharing_scope *scope, const graft_view *view);
graft_status graft_sharing_publish(const graft_view *written);

void graft_sharing_end(graft_sharing_scope *scope);

/* Whether another process had the buffer at its last refresh. */
bool graft_buffer_is_shared(const graft_buffer *buffer);

#endif
