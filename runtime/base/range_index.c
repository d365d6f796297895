#include "runtime/base/range_index.h"

#include <search.h>

#include "runtime/base/fault.h"

/* Ranges that overlap compare equal. */
static int compare(const void *left, const void *right) {
  const graft_range *a = left, *b = right;
  if ((uintptr_t)a->address + a->size_bytes <= (uintptr_t)b->address) return -1;
  return (uintptr_t)b->address + b->size_bytes <= (uintptr_t)a->address;
}

graft_status graft_range_index_add(graft_range_index *index, graft_range *range) {
  graft_range **node = graft_fault_fires() ? NULL : tsearch(range, &index->root, compare);
  if (!node) return graft_status_no_memory();
  if (*node == range) return NULL;
  return graft_status_make(GRAFT_CODE_FAILED, "the address %p is already in use",
                           (void *)range->address);
}

void graft_range_index_remove(graft_range_index *index, const graft_range *range) {
  tdelete(range, &index->root, compare);
}

graft_range *graft_range_index_find(const graft_range_index *index, const void *address) {
  graft_range byte = {(char *)address, 1};
  graft_range *const *node = tfind(&byte, &index->root, compare);
  return node ? *node : NULL;
}
