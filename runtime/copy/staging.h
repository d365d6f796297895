/* Staging copies: host copies of opaque device memory, on which the fallback runs the CPU's
 * kernels. Operands that may overlap share one copy, so that they alias on the host as they do on
 * the device. */
#ifndef GRAFT_STAGING_H
#define GRAFT_STAGING_H

#include "runtime/memory/view.h"

typedef struct graft_staging_copy {
  graft_view source; /* The bytes that its operands span, as one dimension. */
  int64_t size;
  uint64_t size_bytes;
  size_t number; /* For the caller's use. Starts at 0. */
} graft_staging_copy;

typedef struct graft_staging_place {
  graft_staging_copy *staging; /* NULL for a view with no elements. */
  uint64_t offset_bytes;       /* A multiple of the view's element size. */
} graft_staging_place;

/* Gives each device view a place in a staging copy. The staging copies live in the arena. */
GRAFT_API graft_status graft_staging_plan(const graft_view *views, size_t count, graft_arena *arena,
                                          graft_staging_place *out_places);

/* Fills `address` with the staging copy's bytes, unless its operands are only written. */
GRAFT_API graft_status graft_staging_fetch(const graft_staging_copy *staging, void *address);

#endif
