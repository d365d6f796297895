#include "runtime/collectives/collectives.h"

#include "runtime/collectives/state.h"
#include "runtime/dispatch/kernel_table.h"

typedef struct graft_added_collectives {
  struct graft_added_collectives *next;
  uint64_t owner;
  graft_collective_ops table;
} added_collectives;

graft_status graft_collectives_add(graft_backend *backend, const graft_collective_ops *table,
                                   uint64_t owner) {
  graft_collective_ops copy;
  GRAFT_TRY(graft_loader_copy_collectives(table, &copy));
  added_collectives *added = graft_heap_zeroed(sizeof *added);
  if (!added) return graft_status_no_memory();
  graft_kernel_table_lock(backend);
  *added = (added_collectives){backend->collectives->added, owner, copy};
  backend->collectives->added = added;
  graft_kernel_table_unlock(backend);
  return NULL;
}

static void unlink_added(added_collectives **link) {
  added_collectives *removed = *link;
  *link = removed->next;
  free(removed);
}

void graft_collectives_remove(graft_backend *backend, uint64_t owner) {
  graft_kernel_table_lock(backend);
  for (added_collectives **link = &backend->collectives->added; *link;) {
    if ((*link)->owner == owner)
      unlink_added(link);
    else
      link = &(*link)->next;
  }
  graft_kernel_table_unlock(backend);
}

uint64_t graft_collectives_current(graft_backend *backend, graft_collective_ops *out_table) {
  graft_kernel_table_lock(backend);
  const added_collectives *newest = backend->collectives->added;
  *out_table = newest ? newest->table : backend->tables.collectives;
  const uint64_t owner = newest ? newest->owner : 0;
  graft_kernel_table_unlock(backend);
  return owner;
}

graft_status graft_collectives_create(graft_collectives **out_collectives) {
  *out_collectives = graft_heap_zeroed(sizeof **out_collectives);
  return *out_collectives ? NULL : graft_status_no_memory();
}

void graft_collectives_release(graft_collectives *collectives) {
  if (!collectives) return;
  while (collectives->added) unlink_added(&collectives->added);
  for (size_t i = 0; i < GRAFT_MAX_DEVICES; i++)
    graft_status_free(collectives->backlogs[i].unseen_failure);
  free(collectives);
}
