#include "services.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/device/loader.h"

typedef struct loan {
  struct loan *next;
  graft_status status;
  unsigned account;
} loan;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static loan *loans;
static unsigned account;
static bool discarded_a_stranger;
static char failed_work[640];
static services_table *added_tables;

void services_start(void) {
  pthread_mutex_lock(&lock);
  account++;
  discarded_a_stranger = false;
  *failed_work = '\0';
  while (added_tables) {
    services_table *table = added_tables;
    added_tables = table->next;
    free(table);
  }
  pthread_mutex_unlock(&lock);
}

static graft_status fail(graft_code code, const char *format, ...) GRAFT_PRINTF(2);

static graft_status fail(graft_code code, const char *format, ...) {
  if (code == GRAFT_CODE_DECLINED) return GRAFT_DECLINED;
  char text[512];
  va_list values;
  va_start(values, format);
  vsnprintf(text, sizeof text, format, values);
  va_end(values);
  loan *made = malloc(sizeof *made);
  if (!made) return graft_status_no_memory();
  graft_status status = graft_status_make(code, "%s", text);
  pthread_mutex_lock(&lock);
  *made = (loan){loans, status, account};
  loans = made;
  pthread_mutex_unlock(&lock);
  return status;
}

bool services_take_back(graft_status status) {
  pthread_mutex_lock(&lock);
  loan **link = &loans;
  while (*link && (*link)->status != status) link = &(*link)->next;
  loan *found = *link;
  if (found) *link = found->next;
  pthread_mutex_unlock(&lock);
  const bool was_held = found || status == graft_status_no_memory();
  free(found);
  return was_held;
}

static void discard(graft_status status) {
  if (!status || status == GRAFT_DECLINED) return;
  if (services_take_back(status)) {
    graft_status_free(status);
    return;
  }
  pthread_mutex_lock(&lock);
  discarded_a_stranger = true;
  pthread_mutex_unlock(&lock);
}

void services_excuse_failed_work(void) {
  pthread_mutex_lock(&lock);
  *failed_work = '\0';
  pthread_mutex_unlock(&lock);
}

const char *services_misuse(void) {
  static char text[640];
  const char *misuse = NULL;
  pthread_mutex_lock(&lock);
  for (const loan *held = loans; held; held = held->next) {
    if (held->account != account) continue;
    snprintf(text, sizeof text, "the status '%s' was neither returned nor discarded",
             graft_status_message(held->status));
    misuse = text;
  }
  if (*failed_work) misuse = failed_work;
  if (discarded_a_stranger)
    misuse = "host.discard was given a status that host.fail did not make, or one that was spent";
  pthread_mutex_unlock(&lock);
  return misuse;
}

static graft_status allocate_result(graft_call *call, size_t index, graft_dtype dtype, int32_t rank,
                                    const int64_t *sizes, const graft_tensor **out_tensor) {
  const graft_tensor *result = ((services_call *)call)->result;
  *out_tensor = NULL;
  if (!result || index)
    return fail(GRAFT_CODE_INVALID, "result %zu is not the kernel's to allocate", index);
  if (dtype != result->dtype || rank != result->rank ||
      (rank && memcmp(sizes, result->sizes, (size_t)rank * sizeof *sizes) != 0))
    return fail(GRAFT_CODE_INVALID, "the kernel asked for a result of the wrong dtype or sizes");
  call->results[0] = (graft_value){.kind = GRAFT_KIND_TENSOR, .tensor = result};
  *out_tensor = result;
  return NULL;
}

static graft_status add_kernels(const char *device, const graft_kernel_ops *kernels) {
  services_table table = {0};
  snprintf(table.device, sizeof table.device, "%s", device ? device : "");
  graft_status status = graft_loader_copy_kernels(kernels, &table.kernels);
  if (status) {
    graft_status lent = fail(GRAFT_CODE_INVALID, "%s", graft_status_message(status));
    graft_status_free(status);
    return lent;
  }
  pthread_mutex_lock(&lock);
  services_table **link = &added_tables;
  while (*link && (*link)->kernels.rows != table.kernels.rows) link = &(*link)->next;
  if (!*link) {
    *link = malloc(sizeof table);
    if (*link) **link = table;
  }
  const bool is_kept = *link;
  pthread_mutex_unlock(&lock);
  return is_kept ? NULL : graft_status_no_memory();
}

const services_table *services_next_table(const services_table *previous) {
  pthread_mutex_lock(&lock);
  const services_table *table = previous ? previous->next : added_tables;
  pthread_mutex_unlock(&lock);
  return table;
}

/* The plugin is alone here, so there is no other device for it to extend. */
static const void *find_extension(const char *device, const char *name) { return NULL; }

static void parallel_for(uint64_t count, void (*body)(void *context, uint64_t first, uint64_t end),
                         void *context) {
  if (count) body(context, 0, count);
}

/* Collectives need several processes, so `graft check` tests them. */
static graft_status add_collectives(const char *device, const graft_collective_ops *collectives) {
  return NULL;
}

static graft_status store_put(const graft_store *store, const char *key, const void *bytes,
                              size_t size_bytes) {
  return fail(GRAFT_CODE_FAILED, "the checker is not part of a job, and has no key-value store");
}

static graft_status store_get(const graft_store *store, const char *key, int64_t timeout_ms,
                              void (*take)(void *context, const void *bytes, size_t size_bytes),
                              void *context) {
  return store_put(store, key, NULL, 0);
}

static const graft_store job_store = {sizeof job_store, store_put, store_get};

static graft_work_id current_work(void) { return (graft_work_id){{0}}; }

/* The checker queues nothing that should fail. */
static void fail_work(graft_work_id work, graft_status status) {
  if (!status) return;
  pthread_mutex_lock(&lock);
  if (!*failed_work)
    snprintf(failed_work, sizeof failed_work, "queued work failed: %s",
             graft_status_message(status));
  pthread_mutex_unlock(&lock);
  discard(status);
}

const graft_host services_host = {
    .struct_size = sizeof services_host,
    .abi_major = GRAFT_ABI_MAJOR,
    .abi_minor = GRAFT_ABI_MINOR,
    .fail = fail,
    .discard = discard,
    .allocate_result = allocate_result,
    .add_kernels = add_kernels,
    .find_extension = find_extension,
    .parallel_for = parallel_for,
    .add_collectives = add_collectives,
    .job_store = &job_store,
    .current_work = current_work,
    .fail_work = fail_work,
    .allocate_scratch = scratch_allocate,
};
