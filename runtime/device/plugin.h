/* What every layer may ask of a backend about its plugin. backend/backend.h makes the backend. */
#ifndef GRAFT_DEVICE_PLUGIN_H
#define GRAFT_DEVICE_PLUGIN_H

#include "runtime/base/types.h"
#include "runtime/device/loader.h"

/* The runtime's callers may hold a lock, such as an interpreter's, that the thread which they have
 * to wait for needs. This calls `wait(context)` with that lock let go. It fails, without calling
 * it, if this thread might be waiting for itself. */
typedef graft_status (*graft_blocker)(void (*wait)(void *context), void *context);

/* For a plugin whose code runs under that lock. Releasing a buffer or an event, which a garbage
 * collector does at any moment, then calls only those functions of the plugin that return nothing.
 */
typedef struct graft_interpreter {
  /* Carries out the releases that the plugin has put off. */
  void (*flush)(void);
} graft_interpreter;

GRAFT_API bool graft_backend_is_probed(const graft_backend *backend);

/* Has the devices counted, if they are not yet. */
GRAFT_API graft_status graft_backend_start(const graft_backend *backend);

/* Before any device is opened. The table is borrowed for the backend's life. */
GRAFT_API void graft_backend_set_interpreter(graft_backend *backend,
                                             const graft_interpreter *interpreter);
GRAFT_API void graft_backend_set_blocker(graft_backend *backend, graft_blocker block);

GRAFT_API const graft_tables *graft_backend_tables(const graft_backend *backend);
GRAFT_API const char *graft_backend_name(const graft_backend *backend);

/* Starts the backend, and gives 0 if that fails. */
GRAFT_API int32_t graft_backend_device_count(const graft_backend *backend);

/* True in a process that was forked after a device had been opened. There, releasing anything does
 * nothing, and graft_device_get fails. */
GRAFT_API bool graft_backend_is_forked(const graft_backend *backend);

#endif
