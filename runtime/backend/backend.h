/* A backend: one probed plugin, with its devices. Every function of the runtime may be called from
 * any thread unless it says otherwise, and none calls the plugin while it holds a lock that freeing
 * memory needs. */
#ifndef GRAFT_BACKEND_H
#define GRAFT_BACKEND_H

#include "runtime/base/frontend.h"
#include "runtime/device/plugin.h"
#include "runtime/dispatch/compiler_hooks.h"

/* Checks and probes the plugin, and opens no device. `options` is the text of GRAFT_OPTIONS. A
 * plugin that probes late is only checked. `compiler` is borrowed for the backend's life. */
GRAFT_API graft_status graft_backend_create(graft_plugin_entry_function entry, const char *options,
                                            const graft_compiler_hooks *compiler,
                                            graft_backend **out_backend);

/* Puts off the probe of a GRAFT_PLUGIN_PROBES_LATE plugin. Call it before any other use of the
 * backend. When the devices are first needed, `start` is called with no lock held, and must call
 * graft_backend_probe or fail. `name` becomes the device type. */
GRAFT_API graft_status graft_backend_defer(graft_backend *backend, const char *name,
                                           graft_status (*start)(void *context), void *context);

/* Counts the plugin's devices. Calls must not overlap, and none may follow one that succeeded. */
GRAFT_API graft_status graft_backend_probe(graft_backend *backend, const char *options);

/* Counts the devices in a child process, so that no driver starts in this one and it can still
 * fork. Returns -1 on any failure. */
GRAFT_API int32_t graft_backend_count_in_child(graft_backend *backend, const char *options);

/* No other thread may be using the backend, and all its buffers and events must be released. */
void graft_backend_release(graft_backend *backend);

/* Call once, before the first copy or op. `frontend` is borrowed for the backend's life. */
GRAFT_API void graft_backend_attach(graft_backend *backend, const graft_frontend *frontend);

#endif
