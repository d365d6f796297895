/* A backend: one probed plugin, with its devices. Every function of the runtime may be called from
 * any thread unless it says otherwise, and none calls the plugin while it holds a lock that freeing
 * memory needs. */
#ifndef GRAFT_BACKEND_H
#define GRAFT_BACKEND_H

#include "runtime/base/arena.h"
#include "runtime/base/types.h"
#include "runtime/device/loader.h"

/* What the runtime leaves to the framework above it. */
typedef struct graft_frontend {
  /* Copies between host views of equal sizes, whatever their strides, dtypes and pending signs. */
  graft_status (*convert)(const graft_view *dst, const graft_view *src);

  /* The schema of an op named as "aten::add.Tensor", in the arena; NULL if there is no such op. */
  graft_status (*find_schema)(const char *name, graft_arena *arena, const char **out_schema);

  /* Applies the shape rule of op `name` to the invocation's inputs, and describes each new tensor
   * in `results` by a view with no memory. Declines if there is no rule. */
  graft_status (*infer)(graft_invocation *invocation, const char *name, graft_value *results);

  void (*warn)(const char *message);

  /* graft_host.parallel_for. Optional. */
  void (*parallel_for)(uint64_t count, void (*body)(void *context, uint64_t first, uint64_t end),
                       void *context);

  /* Optional. Gives the number of the thread whose work the calling thread is doing, as autograd's
   * threads do their caller's. That is `thread`, its own, or one that an earlier call was given. */
  uint64_t (*find_caller)(uint64_t thread);
} graft_frontend;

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

/* Checks and probes the plugin, and opens no device. `options` is the text of GRAFT_OPTIONS. A
 * plugin that probes late is only checked. */
graft_status graft_backend_create(graft_plugin_entry_function entry, const char *options,
                                  graft_backend **out_backend);

/* For a plugin that probes late, before any other use. Whenever its devices are needed and not yet
 * counted, `start` is called with no lock held, and has to call graft_backend_probe or fail. The
 * device type becomes `name`. */
graft_status graft_backend_defer(graft_backend *backend, const char *name,
                                 graft_status (*start)(void *context), void *context);

/* Calls must not overlap, and none may follow one that succeeded. */
graft_status graft_backend_probe(graft_backend *backend, const char *options);

/* Probes in a child process, so that this one can still fork. -1 if that fails in any way. */
int32_t graft_backend_count_apart(graft_backend *backend, const char *options);

bool graft_backend_is_probed(const graft_backend *backend);

/* Has the devices counted, if they are not yet. */
graft_status graft_backend_start(const graft_backend *backend);

/* No other thread uses the backend, and all its buffers and events have been released. */
void graft_backend_release(graft_backend *backend);

/* Needed once, before the first copy or op. The table is borrowed for the backend's life. */
void graft_backend_attach(graft_backend *backend, const graft_frontend *frontend);

/* Before any device is opened. The table is borrowed for the backend's life. */
void graft_backend_set_interpreter(graft_backend *backend, const graft_interpreter *interpreter);
void graft_backend_set_blocker(graft_backend *backend, graft_blocker block);

const graft_tables *graft_backend_tables(const graft_backend *backend);
const char *graft_backend_name(const graft_backend *backend);

/* Starts the backend, and gives 0 if that fails. */
int32_t graft_backend_device_count(const graft_backend *backend);

/* True in a process that was forked after a device had been opened. There, releasing anything does
 * nothing, and graft_device_get fails. */
bool graft_backend_is_forked(const graft_backend *backend);

#endif
