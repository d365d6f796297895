/* Finds which of many disjoint address ranges holds an address. The caller does the locking. */
#ifndef GRAFT_RANGE_INDEX_H
#define GRAFT_RANGE_INDEX_H

#include "runtime/base/status.h"

typedef struct graft_range {
  char *address;
  uint64_t size_bytes; /* Never 0. */
} graft_range;

/* Starts zeroed, and needs no release once it is empty. */
typedef struct graft_range_index {
  void *root;
} graft_range_index;

/* The range is borrowed until it is removed. Fails if it overlaps another. */
graft_status graft_range_index_add(graft_range_index *index, graft_range *range);
void graft_range_index_remove(graft_range_index *index, const graft_range *range);
graft_range *graft_range_index_find(const graft_range_index *index, const void *address);

#endif
