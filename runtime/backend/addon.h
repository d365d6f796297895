/* Add-ons, and the host's services that name a device. */
#ifndef GRAFT_ADDON_H
#define GRAFT_ADDON_H

#include "runtime/base/status.h"
#include "runtime/base/types.h"

typedef graft_status (*graft_addon_entry_function)(const graft_host *host);

/* Runs an add-on for this backend. The entries that it adds meanwhile get this origin, and this
 * owner, which is not 0. If it fails they are removed. */
GRAFT_API graft_status graft_addon_start(graft_backend *backend, graft_addon_entry_function entry,
                                         const char *origin, uint64_t owner);

/* Takes away what an add-on has added. */
GRAFT_API graft_status graft_addon_remove(graft_backend *backend, uint64_t owner);

/* The functions of graft_host with these names. */
graft_status graft_addon_add_collectives(const char *device,
                                         const graft_collective_ops *collectives);
graft_status graft_addon_add_kernels(const char *device, const graft_kernel_ops *kernels);
const void *graft_addon_find_extension(const char *device, const char *name);

/* Several backends may have one name. It means the one whose plugin this thread is probing or
 * opening, and else the one that is in use. */
void graft_addon_set_in_use(graft_backend *backend, bool is_in_use);

#endif
