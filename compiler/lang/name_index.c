#include "compiler/lang/name_index.h"

#include <assert.h>
#include <string.h>

/* The slot that has the name, or the empty one in which it belongs. */
static size_t slot_of(const graft_name_index *index, const char *name, size_t length) {
  size_t slot = 0;
  for (size_t i = 0; i < length; i++) slot = 31 * slot + (unsigned char)name[i];
  for (;; slot++) {
    const struct graft_indexed_name *found = &index->slots[slot %= GRAFT_NAME_INDEX_SLOTS];
    if (!found->name || (found->length == length && !memcmp(found->name, name, length)))
      return slot;
  }
}

void graft_name_index_add(graft_name_index *index, const char *name, size_t length,
                          const void *row) {
  struct graft_indexed_name *slot = &index->slots[slot_of(index, name, length)];
  if (slot->name) return;
  *slot = (struct graft_indexed_name){name, length, row};
  index->count++;
  assert(index->count < GRAFT_NAME_INDEX_SLOTS / 2);
}

const void *graft_name_index_find(const graft_name_index *index, const char *name, size_t length) {
  return index->slots[slot_of(index, name, length)].row;
}
