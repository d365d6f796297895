#include "runtime/device/plugin.h"

#include "runtime/device/state.h"

/* One more in a forked child than in its parent. */
static atomic_uint process_generation = 1;

static void enter_child(void) { process_generation++; }
static void watch_forks(void) { pthread_atfork(NULL, NULL, enter_child); }

void graft_backend_note_open(graft_backend *backend) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  backend->opened_in_generation = process_generation;
}

bool graft_backend_is_forked(const graft_backend *backend) {
  unsigned opened = backend->opened_in_generation;
  return opened && opened != process_generation;
}

bool graft_backend_is_probed(const graft_backend *backend) { return backend->is_probed; }

graft_status graft_backend_start(const graft_backend *backend) {
  return backend->is_probed || !backend->start ? NULL : backend->start(backend->start_context);
}

void graft_backend_set_interpreter(graft_backend *backend, const graft_interpreter *interpreter) {
  backend->interpreter = interpreter;
}

void graft_backend_set_blocker(graft_backend *backend, graft_blocker block) {
  backend->block = block;
}

graft_status graft_backend_block(const graft_backend *backend, void (*wait)(void *context),
                                 void *context) {
  if (backend->block) return backend->block(wait, context);
  wait(context);
  return NULL;
}

const graft_tables *graft_backend_tables(const graft_backend *backend) { return &backend->tables; }

const char *graft_backend_name(const graft_backend *backend) { return backend->tables.plugin.name; }

int32_t graft_backend_device_count(const graft_backend *backend) {
  graft_status_free(graft_backend_start(backend));
  return backend->device_count;
}

static _Thread_local graft_backend *starting;

graft_backend *graft_backend_starting(void) { return starting; }

graft_backend *graft_backend_set_starting(graft_backend *backend) {
  graft_backend *previous = starting;
  starting = backend;
  return previous;
}
