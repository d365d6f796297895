/* All that the runtime knows of the compiler, which stands above it. The compiler's ops are kernel
 * entries like any others. */
#ifndef GRAFT_COMPILER_HOOKS_H
#define GRAFT_COMPILER_HOOKS_H

#include "runtime/base/types.h"

typedef struct graft_compiler_hooks {
  /* With the backend, whose `programs` they make and release. `stop` also follows a failure, and
   * comes once the devices are idle, before any closes. */
  graft_status (*start)(graft_backend *backend);
  void (*stop)(graft_backend *backend);

  /* The same for the `compiler` of each device that opens. */
  graft_status (*attach_device)(graft_device *device);
  void (*detach_device)(graft_device *device);

  /* After a change of the fallback policy, which may call for its entries. */
  graft_status (*add_entries)(graft_backend *backend);
} graft_compiler_hooks;

#endif
