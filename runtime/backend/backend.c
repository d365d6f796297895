#include "runtime/backend/backend.h"

#include <errno.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/backend/addon.h"
#include "runtime/backend/host.h"
#include "runtime/base/options.h"
#include "runtime/collectives/collectives.h"
#include "runtime/device/failures.h"
#include "runtime/device/races.h"
#include "runtime/device/state.h"
#include "runtime/device/timeline.h"
#include "runtime/dispatch/kernel_table.h"
#include "runtime/dispatch/op.h"
#include "runtime/dispatch/signature_cache.h"
#include "runtime/memory/allocator.h"
#include "runtime/memory/pinned.h"
#include "runtime/memory/writers.h"

static bool probes_late(const graft_backend *backend) {
  return backend->tables.plugin.flags & GRAFT_PLUGIN_PROBES_LATE;
}

graft_status graft_backend_probe(graft_backend *backend, const char *option_text) {
  graft_option *options;
  size_t option_count;
  graft_status status = graft_options_parse(option_text, &backend->arena, &options, &option_count);
  if (status) return graft_status_note(status, "in GRAFT_OPTIONS");

  const graft_plugin *plugin = &backend->tables.plugin;
  int32_t count = 0;
  if (probes_late(backend)) graft_backend_note_open(backend);
  graft_backend *outer = graft_backend_set_starting(backend);
  status = GRAFT_PLUGIN_CALL(plugin->probe(plugin->context, options, option_count, &count));
  graft_backend_set_starting(outer);
  if (status) {
    bool blames_options = graft_status_code(status) == GRAFT_CODE_INVALID && option_count;
    graft_status explained =
        graft_status_make(GRAFT_CODE_FAILED, "probing for %s devices failed: %s; check %s",
                          plugin->name, graft_status_message(status),
                          blames_options ? "GRAFT_OPTIONS" : "the hardware and its driver");
    graft_status_free(status);
    return explained;
  }
  if (count < 0 || count > GRAFT_MAX_DEVICES)
    return graft_status_make(GRAFT_CODE_INVALID, "it reports %d devices; the limit is %d", count,
                             GRAFT_MAX_DEVICES);
  backend->devices = count ? graft_heap_zeroed((size_t)count * sizeof *backend->devices) : NULL;
  if (count && !backend->devices) return graft_status_no_memory();
  for (int32_t i = 0; i < count; i++) graft_device_init(&backend->devices[i], backend, i);
  backend->device_count = count;
  backend->is_probed = true;
  return NULL;
}

graft_status graft_backend_defer(graft_backend *backend, const char *name,
                                 graft_status (*start)(void *context), void *context) {
  GRAFT_TRY(graft_loader_check_name(name));
  const char *kept = graft_arena_string(&backend->arena, name, strlen(name));
  if (!kept) return graft_status_no_memory();
  backend->tables.plugin.name = kept;
  backend->start = start;
  backend->start_context = context;
  return NULL;
}

int32_t graft_backend_count_in_child(graft_backend *backend, const char *options) {
  enum { FAILED = GRAFT_MAX_DEVICES + 1, MAX_SECONDS = 300 };
  const pid_t child = fork();
  if (!child) {
    signal(SIGALRM, SIG_DFL);
    signal(SIGINT, SIG_DFL);
    alarm(MAX_SECONDS);
    _exit(graft_backend_probe(backend, options) ? FAILED : backend->device_count);
  }
  int fate = 0;
  const bool has_ended = child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &fate, 0)) == child;
  return has_ended && WIFEXITED(fate) && WEXITSTATUS(fate) < FAILED ? WEXITSTATUS(fate) : -1;
}

static graft_status add_own_entries(graft_backend *backend) {
  const graft_entry_source own = {.precedence = GRAFT_PRECEDENCE_OWN, .route = GRAFT_ROUTE_KERNEL};
  const graft_kernel_ops *kernels = backend->tables.plugin.kernels;
  return kernels ? graft_kernel_table_add(backend, kernels, &own) : NULL;
}

static graft_status attach_device(graft_device *device) {
  GRAFT_TRY(graft_allocator_create(device));
  return device->backend->compiler_hooks->attach_device(device);
}

static void detach_device(graft_device *device) {
  device->backend->compiler_hooks->detach_device(device);
  graft_allocator_release(device);
}

graft_status graft_backend_create(graft_plugin_entry_function entry, const char *options,
                                  const graft_compiler_hooks *compiler,
                                  graft_backend **out_backend) {
  *out_backend = NULL;
  graft_backend *backend = graft_heap_zeroed(sizeof *backend);
  if (!backend) return graft_status_no_memory();
  graft_arena_init(&backend->arena);
  pthread_mutex_init(&backend->open_mutex, NULL);
  backend->attach_device = attach_device;
  backend->detach_device = detach_device;
  backend->compiler_hooks = compiler;

  graft_status status = graft_loader_negotiate(entry, graft_host_services(), &backend->tables);
  if (!status) status = graft_kernel_table_create(&backend->kernel_table);
  if (!status) status = graft_signature_cache_create(NULL, &backend->plans);
  if (!status) status = graft_pinned_cache_create(&backend->pinned);
  if (!status) status = graft_timeline_create(&backend->timeline);
  if (!status) status = graft_writers_create(&backend->writers);
  if (!status) status = graft_routes_create(&backend->routes);
  if (!status) status = graft_collectives_create(&backend->collectives);
  if (!status) status = compiler->start(backend);
  if (!status) status = graft_op_registry_create(backend);
  if (!status) status = add_own_entries(backend);
  if (!status && !probes_late(backend)) status = graft_backend_probe(backend, options);
  if (!status) graft_routes_ask_plugin(backend);
  if (status) {
    graft_backend_release(backend);
    return status;
  }
  *out_backend = backend;
  return NULL;
}

void graft_backend_release(graft_backend *backend) {
  if (!backend || graft_backend_is_forked(backend)) return;
  graft_addon_set_in_use(backend, false);
  /* Queued work may hold other devices' memory, so all finish before any closes. */
  for (int32_t i = 0; i < backend->device_count; i++)
    if (backend->devices[i].is_open) graft_status_free(graft_device_drain(&backend->devices[i]));
  backend->compiler_hooks->stop(backend);
  graft_timeline_release(backend->timeline);
  graft_pinned_cache_release(backend->pinned);
  for (int32_t i = 0; i < backend->device_count; i++) {
    if (backend->devices[i].is_open) graft_device_close(&backend->devices[i]);
    graft_device_destroy(&backend->devices[i]);
  }
  if (backend->frontend) graft_failures_detach();
  graft_races_release(backend->races);
  graft_collectives_release(backend->collectives);
  graft_routes_release(backend->routes);
  graft_writers_release(backend->writers);
  graft_op_registry_release(backend->ops);
  graft_kernel_table_release(backend->kernel_table);
  graft_signature_cache_release(backend->plans);
  graft_arena_release(&backend->arena);
  pthread_mutex_destroy(&backend->open_mutex);
  free(backend->devices);
  free(backend);
}

void graft_backend_attach(graft_backend *backend, const graft_frontend *frontend) {
  backend->frontend = frontend;
  graft_failures_attach(frontend->find_caller);
  if (frontend->parallel_for) graft_host_set_threads(frontend);
  graft_addon_set_in_use(backend, true);
  const graft_program_ops *programs = backend->tables.plugin.programs;
  if (programs && programs->version != GRAFT_PROGRAM_VERSION)
    frontend->warn(
        "the plugin was built against another version of graft/program.h, so its ops with no "
        "kernel fall back to the host; rebuild it against this Graft");
}
