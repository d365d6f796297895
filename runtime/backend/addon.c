#include "runtime/backend/addon.h"

#include <dlfcn.h>

#include "runtime/backend/host.h"
#include "runtime/collectives/collectives.h"
#include "runtime/device/state.h"
#include "runtime/dispatch/kernel_table.h"

static _Atomic(graft_backend *) in_use;

/* The add-on whose entry function this thread is running. All zero at other times. */
typedef struct caller {
  const char *origin;
  uint64_t owner;
} caller;

static _Thread_local caller this_thread;

void graft_addon_set_in_use(graft_backend *backend, bool is_in_use) {
  if (is_in_use)
    in_use = backend;
  else
    atomic_compare_exchange_strong(&in_use, &backend, NULL);
}

static graft_backend *current_backend(void) {
  graft_backend *starting = graft_backend_starting();
  return starting ? starting : in_use;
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
  graft_entry_source source = {this_thread.origin, GRAFT_PRECEDENCE_ADDED, GRAFT_ROUTE_KERNEL,
                               this_thread.owner};
  Dl_info library;
  if (!graft_backend_starting() && dladdr(kernels, &library)) source.origin = library.dli_fname;
  return graft_kernel_table_add(backend, kernels, &source);
}

graft_status graft_addon_add_collectives(const char *device,
                                         const graft_collective_ops *collectives) {
  graft_backend *backend = current_backend();
  GRAFT_TRY(check_named(backend, device, "collectives"));
  return graft_collectives_add(backend, collectives, this_thread.owner);
}

graft_status graft_addon_remove(graft_backend *backend, uint64_t owner) {
  graft_collectives_remove(backend, owner);
  return graft_kernel_table_remove(backend, owner);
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
  this_thread = (caller){origin, owner};
  graft_backend *outer_backend = graft_backend_set_starting(backend);
  graft_status status = entry(graft_host_services());
  graft_backend_set_starting(outer_backend);
  this_thread = outer;
  if (status == GRAFT_DECLINED)
    status = graft_status_make(GRAFT_CODE_INVALID,
                               "it does not work with ABI %d.%d; upgrade Graft or the add-on",
                               GRAFT_ABI_MAJOR, GRAFT_ABI_MINOR);
  return status ? graft_status_first(status, graft_addon_remove(backend, owner)) : NULL;
}
