/* The temporary device memory of one call of a kernel or a product. Internal. */
#ifndef GRAFT_SCRATCH_H
#define GRAFT_SCRATCH_H

#include "runtime/base/types.h"

/* The caller sets `stream`, and leaves the rest zero. */
struct graft_scratch {
  graft_stream *stream;
  graft_buffer **buffers;
  size_t buffer_count;
};

/* graft_host.allocate_scratch */
graft_status graft_scratch_allocate(graft_scratch *scratch, uint64_t size_bytes,
                                    graft_span *out_span);

/* Gives the memory back. Call it after graft_stream_note_work, so that an allocation is not freed
 * ahead of the work that uses it. */
void graft_scratch_release(graft_scratch *scratch);

#endif
