/* The copy planner: any strides, offsets, dtypes and pending signs, between any two places. */
#ifndef GRAFT_COPY_H
#define GRAFT_COPY_H

#include "runtime/base/route.h"
#include "runtime/memory/view.h"

/* The views have equal sizes, and at least one is on a device. Where `dst` repeats an element,
 * the first value for it is taken. Views of one device have one stream; between devices the copy is
 * ordered with the streams of both. No byte between the elements is changed.
 *
 * Without `non_blocking`, a copy to or from the host has finished on return. With it, only pinned
 * memory may still be in use then: the source may not be changed, nor the destination read, until
 * the stream has passed. Either may be released at once. */
GRAFT_API graft_status graft_copy(const graft_view *dst, const graft_view *src, bool non_blocking);

/* A copy made on behalf of another op. It is counted only if it falls back itself. On return the
 * caller's host memory is no longer in use, but the copy may still be queued. */
GRAFT_API graft_status graft_copy_for_op(const graft_view *dst, const graft_view *src);

/* Like graft_copy_for_op, but writes only the bytes in which the host view `after` differs from
 * `before`, an earlier copy of its span. What other threads have written to the rest survives. */
GRAFT_API graft_status graft_copy_changes(const graft_view *dst, const graft_view *after,
                                          const void *before);

/* Like graft_copy_for_op. Fills a whole buffer from host memory that holds elements of `dtype`. */
GRAFT_API graft_status graft_copy_fill_buffer(graft_buffer *buffer, graft_stream *stream,
                                              const void *src, graft_dtype dtype);

/* What the copy planner needs from the dispatch layer above it, for aten::copy_. */
typedef struct graft_copy_op {
  graft_op *op;
  const char *name;
  struct graft_tally *tally;

  /* graft_kernel_copy and graft_op_admit_fallback */
  graft_status (*run_kernel)(const graft_view *dst, const graft_view *src, graft_arena *arena,
                             graft_route *out_route);
  graft_status (*admit_fallback)(graft_op *op);
} graft_copy_op;

#endif
