#include "runtime/backend/host.h"

#include <stdatomic.h>

#include "runtime/backend/addon.h"
#include "runtime/device/failures.h"
#include "runtime/dispatch/kernel.h"
#include "runtime/memory/scratch.h"

/* Global, because a plugin's call of a service does not say which backend it belongs to. A process
 * has only one frontend. */
static _Atomic(const graft_frontend *) threaded_frontend;

void graft_host_set_threads(const graft_frontend *frontend) { threaded_frontend = frontend; }

static void parallel_for(uint64_t count, void (*body)(void *context, uint64_t first, uint64_t end),
                         void *context) {
  const graft_frontend *frontend = threaded_frontend;
  if (frontend && count > 1)
    frontend->parallel_for(count, body, context);
  else if (count)
    body(context, 0, count);
}

static _Atomic(const graft_store *) lent_store;

void graft_host_set_store(const graft_store *store) { lent_store = store; }

static graft_status no_store(void) {
  return graft_status_make(GRAFT_CODE_FAILED, "this process has no key-value store");
}

static graft_status store_put(const graft_store *self, const char *key, const void *bytes,
                              size_t size_bytes) {
  const graft_store *store = lent_store;
  return store ? store->put(store, key, bytes, size_bytes) : no_store();
}

static graft_status store_get(const graft_store *self, const char *key, int64_t timeout_ms,
                              void (*take)(void *context, const void *bytes, size_t size_bytes),
                              void *context) {
  const graft_store *store = lent_store;
  return store ? store->get(store, key, timeout_ms, take, context) : no_store();
}

static const graft_store job_store = {sizeof job_store, store_put, store_get};

static const graft_host host_services = {
    .struct_size = sizeof host_services,
    .abi_major = GRAFT_ABI_MAJOR,
    .abi_minor = GRAFT_ABI_MINOR,
    .fail = graft_status_make,
    .discard = graft_status_free,
    .allocate_result = graft_kernel_allocate_result,
    .add_kernels = graft_addon_add_kernels,
    .find_extension = graft_addon_find_extension,
    .parallel_for = parallel_for,
    .add_collectives = graft_addon_add_collectives,
    .job_store = &job_store,
    .current_work = graft_failures_current_work,
    .fail_work = graft_failures_fail_work,
    .allocate_scratch = graft_scratch_allocate,
};

const graft_host *graft_host_services(void) { return &host_services; }
