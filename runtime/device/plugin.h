/* What every layer may ask of a backend about its plugin. backend/backend.h makes the backend. */
#ifndef GRAFT_DEVICE_PLUGIN_H
#define GRAFT_DEVICE_PLUGIN_H

#include "runtime/base/types.h"
#include "runtime/device/loader.h"

/* A caller of the runtime may hold a lock, such as Python's GIL, that the thread it must wait for
 * needs. A blocker releases that lock and calls `wait(context)`. It fails without waiting if the
 * thread could be waiting for itself. */
typedef graft_status (*graft_blocker)(void (*wait)(void *context), void *context);

/* For a plugin whose code needs that lock, as a Python device's does. A garbage collector may
 * release a buffer or an event at any moment, so a release then calls only those plugin functions
 * that return nothing, which the plugin can put off. */
typedef struct graft_interpreter {
  /* Carries out the releases that the plugin has put off. */
  void (*flush)(void);
} graft_interpreter;

GRAFT_API bool graft_backend_is_probed(const graft_backend *backend);

/* Probes a plugin that probes late, unless that has been done. */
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
