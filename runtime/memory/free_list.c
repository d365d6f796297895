#include "runtime/memory/free_list.h"

#include <assert.h>
#include <stddef.h>

enum { SUBLEVEL_BITS = 4, NODES_COMPARED = 16 };
_Static_assert(GRAFT_FREE_LIST_SUBLEVELS == 1 << SUBLEVEL_BITS,
               "sublevels are the bits after the highest");

typedef struct bin {
  int level, sublevel;
} bin;

static bin bin_of(uint64_t size_bytes) {
  assert(size_bytes >= GRAFT_FREE_LIST_SUBLEVELS);
  int level = 63 - __builtin_clzll(size_bytes);
  return (bin){level, (int)(size_bytes >> (level - SUBLEVEL_BITS)) - GRAFT_FREE_LIST_SUBLEVELS};
}

void graft_free_list_add(graft_free_list *list, graft_free_node *node) {
  bin at = bin_of(node->size_bytes);
  node->previous = NULL;
  node->next = list->bins[at.level][at.sublevel];
  if (node->next) node->next->previous = node;
  list->bins[at.level][at.sublevel] = node;
  list->sublevels_in_use[at.level] |= 1U << at.sublevel;
  list->levels_in_use |= UINT64_C(1) << at.level;
}

void graft_free_list_remove(graft_free_list *list, graft_free_node *node) {
  if (node->next) node->next->previous = node->previous;
  if (node->previous) {
    node->previous->next = node->next;
    return;
  }
  bin at = bin_of(node->size_bytes);
  list->bins[at.level][at.sublevel] = node->next;
  if (!node->next) list->sublevels_in_use[at.level] &= ~(1U << at.sublevel);
  if (!list->sublevels_in_use[at.level]) list->levels_in_use &= ~(UINT64_C(1) << at.level);
}

/* Compares at most `limit` nodes. */
static graft_free_node *best_in_bin(graft_free_node *node, uint64_t size_bytes, size_t limit) {
  graft_free_node *best = NULL;
  for (; node && limit; node = node->next, limit--) {
    if (node->size_bytes == size_bytes) return node;
    if (node->size_bytes > size_bytes && (!best || node->size_bytes < best->size_bytes))
      best = node;
  }
  return best;
}

graft_free_node *graft_free_list_find(const graft_free_list *list, uint64_t size_bytes) {
  bin at = bin_of(size_bytes);
  graft_free_node *own_bin = list->bins[at.level][at.sublevel];
  graft_free_node *node = best_in_bin(own_bin, size_bytes, NODES_COMPARED);
  if (node) return node;

  uint32_t sublevels = list->sublevels_in_use[at.level] & (~1U << at.sublevel);
  if (!sublevels) {
    uint64_t levels = list->levels_in_use & (~UINT64_C(1) << at.level);
    /* The caller is about to ask the driver, which costs more than a full search. */
    if (!levels) return best_in_bin(own_bin, size_bytes, SIZE_MAX);
    at.level = __builtin_ctzll(levels);
    sublevels = list->sublevels_in_use[at.level];
  }
  return best_in_bin(list->bins[at.level][__builtin_ctz(sublevels)], size_bytes, NODES_COMPARED);
}
