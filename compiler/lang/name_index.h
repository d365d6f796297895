/* Finds a row of a static table by a name that need not end with a NUL. It starts as zeros. */
#ifndef GRAFT_PROGRAM_NAME_INDEX_H
#define GRAFT_PROGRAM_NAME_INDEX_H

#include <stddef.h>

enum { GRAFT_NAME_INDEX_SLOTS = 2048 };

typedef struct graft_name_index {
  size_t count;
  struct graft_indexed_name {
    const char *name;
    size_t length;
    const void *row;
  } slots[GRAFT_NAME_INDEX_SLOTS];
} graft_name_index;

/* Borrows `name` for good. Of rows that share a name, the first stays. */
void graft_name_index_add(graft_name_index *index, const char *name, size_t length,
                          const void *row);

/* NULL if there is none. */
const void *graft_name_index_find(const graft_name_index *index, const char *name, size_t length);

#endif
