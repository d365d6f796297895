/* The bytes of a buffer that a view touches, kept after the view is gone. Internal. */
#ifndef GRAFT_FOOTPRINT_H
#define GRAFT_FOOTPRINT_H

#include "runtime/memory/view.h"

enum { GRAFT_FOOTPRINT_RANK = 6 };

/* Runs of `run_bytes`, laid out from `start_bytes` by sizes and strides. A view with more
 * dimensions than fit has the gaps of its innermost ones counted in. */
typedef struct graft_footprint {
  uint64_t start_bytes, end_bytes, run_bytes;
  int32_t rank;
  uint64_t sizes[GRAFT_FOOTPRINT_RANK], stride_bytes[GRAFT_FOOTPRINT_RANK];
} graft_footprint;

/* The view must have at least one element. */
graft_status graft_footprint_of(const graft_view *view, graft_footprint *out_footprint);

/* Whether `outer` includes every byte of `inner`. Conservative: it may return false although it
 * does. */
bool graft_footprint_covers(const graft_footprint *outer, const graft_footprint *inner);

/* Exact, and slow where the spans meet and one has gaps. */
graft_status graft_footprint_meets(const graft_footprint *a, const graft_footprint *b,
                                   bool *out_meets);

#endif
