/* Range analysis: bounds on every element of each integer value.
 *
 * A parameter counts with its magnitude alone. So what is decided by these bounds stays the same
 * for other numbers of either sign, until they are large enough to cross a limit. */
#ifndef GRAFT_PASSES_RANGES_H
#define GRAFT_PASSES_RANGES_H

#include "compiler/passes/pass.h"

/* Both ends are included. A uint64 counts as the int64 with the same bits. */
typedef struct graft_range {
  int64_t min, max;
} graft_range;

/* By node id in `from`, or NULL once `to` has failed. The program has no loops. */
const graft_range *graft_ranges_find(graft_rewrite *rewrite);

static inline bool graft_range_fits_int32(graft_range range) {
  return range.min >= INT32_MIN && range.max <= INT32_MAX;
}

static inline bool graft_node_is_64_bit_integer(const graft_node *node) {
  return node->dtype == GRAFT_DTYPE_INT64 || node->dtype == GRAFT_DTYPE_UINT64;
}

#endif
