/* Host mirrors of device memory, on which the fallback runs the CPU's kernels. Operands that may
 * share bytes get one mirror, so that they alias on the host as they do on the device. */
#ifndef GRAFT_MIRROR_H
#define GRAFT_MIRROR_H

#include "runtime/memory/view.h"

typedef struct graft_mirror {
  graft_view source; /* The bytes that its operands span, as one dimension. */
  int64_t size;
  uint64_t size_bytes;
  size_t number; /* For the caller's use. Starts at 0. */
} graft_mirror;

typedef struct graft_mirror_place {
  graft_mirror *mirror;  /* NULL for a view with no elements. */
  uint64_t offset_bytes; /* A multiple of the view's element size. */
} graft_mirror_place;

/* Gives each device view a place in a mirror. The mirrors live in the arena. */
GRAFT_API graft_status graft_mirror_plan(const graft_view *views, size_t count, graft_arena *arena,
                                         graft_mirror_place *out_places);

/* Fills `address` with the mirror's bytes, unless its operands are only written. */
GRAFT_API graft_status graft_mirror_fetch(const graft_mirror *mirror, void *address);

#endif
