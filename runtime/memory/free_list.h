/* Free blocks in bins by size, so that finding a close fit takes constant time however many blocks
 * there are. Each power of two is cut into GRAFT_FREE_LIST_SUBLEVELS bins. The caller does the
 * locking.
 */
#ifndef GRAFT_FREE_LIST_H
#define GRAFT_FREE_LIST_H

#include <stdint.h>

enum { GRAFT_FREE_LIST_SUBLEVELS = 16, GRAFT_FREE_LIST_LEVELS = 64 };

typedef struct graft_free_node {
  struct graft_free_node *previous, *next;
  uint64_t size_bytes; /* At least GRAFT_FREE_LIST_SUBLEVELS, and fixed while it is listed. */
} graft_free_node;

/* Starts zeroed. */
typedef struct graft_free_list {
  uint64_t levels_in_use;
  uint32_t sublevels_in_use[GRAFT_FREE_LIST_LEVELS];
  graft_free_node *bins[GRAFT_FREE_LIST_LEVELS][GRAFT_FREE_LIST_SUBLEVELS];
} graft_free_list;

void graft_free_list_add(graft_free_list *list, graft_free_node *node);
void graft_free_list_remove(graft_free_list *list, graft_free_node *node);

/* One of the smallest nodes of at least `size_bytes`, still listed; or NULL. */
graft_free_node *graft_free_list_find(const graft_free_list *list, uint64_t size_bytes);

#endif
