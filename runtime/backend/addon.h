/* Add-ons, and the services of graft_host that take a device's name. */
#ifndef GRAFT_ADDON_H
#define GRAFT_ADDON_H

#include "runtime/base/status.h"
#include "runtime/base/types.h"

typedef graft_status (*graft_addon_entry_function)(const graft_host *host);

/* Calls an add-on's entry function. The kernel entries that it adds get `origin` and `owner`, which
 * must not be 0. Failure: whatever the add-on has added is removed again. */
GRAFT_API graft_status graft_addon_start(graft_backend *backend, graft_addon_entry_function entry,
                                         const char *origin, uint64_t owner);

/* Takes away what an add-on has added. */
GRAFT_API graft_status graft_addon_remove(graft_backend *backend, uint64_t owner);

/* The functions of graft_host with these names. */
graft_status graft_addon_add_collectives(const char *device,
                                         const graft_collective_ops *collectives);
graft_status graft_addon_add_kernels(const char *device, const graft_kernel_ops *kernels);
const void *graft_addon_find_extension(const char *device, const char *name);

/* Several backends may have the same name. A name then means the backend whose plugin this thread
 * is probing or opening, or else the backend that was marked as in use here. */
void graft_addon_set_in_use(graft_backend *backend, bool is_in_use);

#endif
