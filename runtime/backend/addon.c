#include "runtime/backend/addon.h"

#include <dlfcn.h>

#include "runtime/backend/host.h"
#include "runtime/device/state.h"
#include "runtime/dispatch/kernel_table.h"

static _Atomic(graft_backend *) in_use;

/* Whose code this thread is running: a plugin's, or with an owner, an add-on's. */
typedef struct caller {
  graft_backend *backend;
  const char *origin;
  uint64_t owner;
} caller;

static _Thread_local caller this_thread;

graft_backend *graft_addon_set_starting(graft_backend *backend) {
  graft_backend *previous = this_thread.backend;
  this_thread.backend = backend;
  return previous;
}

void graft_addon_set_in_use(graft_backend *backend, bool is_in_use) {
  if (is_in_use)
    in_use = backend;
  else
    atomic_compare_exchange_strong(&in_use, &backend, NULL);
}

static graft_backend *current_backend(void) {
  return this_thread.backend ? this_thread.backend : in_use;
}

static bool is_named(const graft_backend *backend, const char *name) {
  return backend && name && !strcmp(graft_backend_name(backend), name);
}

static graft_status check_named(const graft_backend *backend, const char *name, const char *what) {
  if (is_named(backend, name)) return NULL;
  return graft_status_make(GRAFT_CODE_INVALID, "it has %s for '%.64s', and the device in use is %s",
                           what, name ? name : "", backend ? graft_backend_name(backend) : "none");
}

graft_status graft_addon_add_kernels(const char *device, const graft_kernel_ops *kernels) {
  graft_backend *backend = current_backend();
  GRAFT_TRY(check_named(backend, device, "kernels"));
  graft_row_source source = {this_thread.origin, GRAFT_PRECEDENCE_ADDED, GRAFT_ROUTE_KERNEL,
                             this_thread.owner};
  Dl_info library;
  if (!this_thread.backend && dladdr(kernels, &library)) source.origin = library.dli_fname;
  return graft_kernel_table_add(backend, kernels, &source);
}

/* The list is under the kernel table's lock. */
typedef struct graft_added_collectives {
  struct graft_added_collectives *next;
  uint64_t owner;
  graft_collective_ops table;
} added_collectives;

graft_status graft_addon_add_collectives(const char *device,
                                         const graft_collective_ops *collectives) {
  graft_backend *backend = current_backend();
  GRAFT_TRY(check_named(backend, device, "collectives"));
  graft_collective_ops table;
  GRAFT_TRY(graft_loader_copy_collectives(collectives, &table));
  added_collectives *added = graft_heap_zeroed(sizeof *added);
  if (!added) return graft_status_no_memory();
  graft_kernel_table_lock(backend);
  *added = (added_collectives){backend->added_collectives, this_thread.owner, table};
  backend->added_collectives = added;
  graft_kernel_table_unlock(backend);
  return NULL;
}

uint64_t graft_addon_collectives(graft_backend *backend, graft_collective_ops *out_collectives) {
  graft_kernel_table_lock(backend);
  const added_collectives *newest = backend->added_collectives;
  *out_collectives = newest ? newest->table : backend->tables.collectives;
  const uint64_t owner = newest ? newest->owner : 0;
  graft_kernel_table_unlock(backend);
  return owner;
}

static void unlink_collectives(added_collectives **link) {
  added_collectives *removed = *link;
  *link = removed->next;
  free(removed);
}

graft_status graft_addon_remove(graft_backend *backend, uint64_t owner) {
  graft_kernel_table_lock(backend);
  for (added_collectives **link = &backend->added_collectives; *link;) {
    if ((*link)->owner == owner)
      unlink_collectives(link);
    else
      link = &(*link)->next;
  }
  graft_kernel_table_unlock(backend);
  return graft_kernel_table_remove(backend, owner);
}

void graft_addon_release_all(graft_backend *backend) {
  while (backend->added_collectives) unlink_collectives(&backend->added_collectives);
}

const void *graft_addon_find_extension(const char *device, const char *name) {
  const graft_backend *backend = current_backend();
  if (!is_named(backend, device) || !name) return NULL;
  const graft_plugin *plugin = &backend->tables.plugin;
  return plugin->extension ? plugin->extension(plugin->context, name) : NULL;
}

graft_status graft_addon_start(graft_backend *backend, graft_addon_entry_function entry,
                               const char *origin, uint64_t owner) {
  const caller outer = this_thread;
  this_thread = (caller){backend, origin, owner};
  graft_status status = entry(graft_host_services());
  this_thread = outer;
  if (status == GRAFT_DECLINED)
    status = graft_status_make(GRAFT_CODE_INVALID,
                               "it does not work with ABI %d.%d; upgrade Graft or the add-on",
                               GRAFT_ABI_MAJOR, GRAFT_ABI_MINOR);
  return status ? graft_status_first(status, graft_addon_remove(backend, owner)) : NULL;
}
