#include "pjrt/subnormals.h"

#include <fenv.h>
#include <pthread.h>
#include <string.h>
#include <time.h>

/* ------------------------------------------------------------------ XLA's FFI
 * The package with PJRT's header has none for the FFI. These are the starts of the structs that are
 * used here, from xla/ffi/api/c_api.h and pjrt_c_api_ffi_extension.h. They only grow at the end. */

enum { FFI_METADATA_EXTENSION = 1, FFI_MAJOR = 0, FFI_MINOR = 1, FFI_INTERNAL_ERROR = 13 };

typedef struct ffi_error ffi_error;

typedef struct ffi_version {
  size_t struct_size;
  void *extensions;
  int major, minor;
} ffi_version;

typedef struct ffi_extension {
  size_t struct_size;
  int type;
  struct ffi_extension *next;
  struct {
    size_t struct_size;
    ffi_version version;
  } * metadata; /* Of FFI_METADATA_EXTENSION. */
} ffi_extension;

typedef struct ffi_error_args {
  size_t struct_size;
  void *extensions;
  const char *message;
  int code;
} ffi_error_args;

typedef struct ffi_schedule_args {
  size_t struct_size;
  void *extensions, *context;
  void (*task)(void *data);
  void *data;
} ffi_schedule_args;

typedef struct ffi_count_args {
  size_t struct_size;
  void *extensions, *context;
  int64_t *out_count;
} ffi_count_args;

typedef struct ffi_api {
  size_t struct_size;
  void *extensions;
  ffi_version version;
  const void *internal;
  ffi_error *(*create_error)(ffi_error_args *args);
  void (*unused[10])(void);
  ffi_error *(*schedule)(ffi_schedule_args *args);
  ffi_error *(*count_threads)(ffi_count_args *args);
} ffi_api;

typedef struct ffi_call {
  size_t struct_size;
  ffi_extension *extensions;
  const ffi_api *api;
  void *context;
} ffi_call;

typedef struct ffi_registration {
  size_t struct_size;
  const char *name;
  size_t name_length;
  ffi_error *(*handler)(ffi_call *call);
  const char *platform;
  size_t platform_length;
  uint32_t traits;
} ffi_registration;

typedef struct ffi_pjrt_extension {
  PJRT_Extension_Base base;
  void (*unused[2])(void);
  PJRT_Error *(*register_handler)(ffi_registration *args);
} ffi_pjrt_extension;

/* ------------------------------------------------------------------ The pool's threads */

enum { PATIENCE_SECONDS = 120 };

/* The process has one client, and so one pool. */
static struct {
  pthread_mutex_t lock;
  pthread_cond_t has_changed;
  bool is_asked;
  int64_t absent_count; /* Of the threads that have yet to set their mode. */
  bool has_failed;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .has_changed = PTHREAD_COND_INITIALIZER};

/* The lock is held. */
static void await_threads(void) {
  struct timespec deadline;
  clock_gettime(CLOCK_MONOTONIC, &deadline);
  deadline.tv_sec += PATIENCE_SECONDS;
  while (pool.absent_count && !pool.has_failed)
    if (pthread_cond_clockwait(&pool.has_changed, &pool.lock, CLOCK_MONOTONIC, &deadline))
      pool.has_failed = true;
}

/* It holds its thread until all have one, so that no thread takes two of these tasks. */
static void set_mode_for_good(void *unused) {
  fesetmode(FE_DFL_MODE);
  pthread_mutex_lock(&pool.lock);
  if (!--pool.absent_count) pthread_cond_broadcast(&pool.has_changed);
  await_threads();
  pthread_mutex_unlock(&pool.lock);
}

/* The lock is held. */
static ffi_error *ask_threads(const ffi_call *call) {
  pool.is_asked = true;
  ffi_error *error = call->api->count_threads(
      &(ffi_count_args){sizeof(ffi_count_args), NULL, call->context, &pool.absent_count});
  ffi_schedule_args task = {sizeof task, NULL, call->context, set_mode_for_good, NULL};
  for (int64_t i = 0; !error && i < pool.absent_count; i++) error = call->api->schedule(&task);
  pool.has_failed = error;
  return error;
}

static ffi_error *keep_subnormals(ffi_call *call) {
  if (call->extensions && call->extensions->type == FFI_METADATA_EXTENSION) {
    call->extensions->metadata->version =
        (ffi_version){sizeof(ffi_version), NULL, FFI_MAJOR, FFI_MINOR};
    return NULL;
  }
  fesetmode(FE_DFL_MODE);
  pthread_mutex_lock(&pool.lock);
  ffi_error *error = pool.is_asked ? NULL : ask_threads(call);
  if (pool.absent_count) await_threads();
  const bool has_failed = pool.has_failed;
  pthread_mutex_unlock(&pool.lock);
  if (error || !has_failed) return error;
  return call->api->create_error(&(ffi_error_args){
      sizeof(ffi_error_args), NULL, "XLA's threads cannot be kept from flushing subnormal numbers",
      FFI_INTERNAL_ERROR});
}

graft_status pjrt_subnormals_register(void) {
  const PJRT_Extension_Base *base = pjrt_api.extension_start;
  while (base && base->type != PJRT_Extension_Type_FFI) base = base->next;
  if (!base || base->struct_size < sizeof(ffi_pjrt_extension))
    return PJRT_FAIL(
        FAILED,
        "this build of XLA's CPU plugin would flush subnormal numbers to zero, and has "
        "no FFI extension with which to prevent that; use xla-cpu-pjrt 0.0.1 or later");
  /* The exact size, so that a library with an earlier, longer layout refuses it. */
  ffi_registration args = {.struct_size = offsetof(ffi_registration, traits) + sizeof args.traits,
                           .name = PJRT_KEEP_SUBNORMALS,
                           .name_length = strlen(PJRT_KEEP_SUBNORMALS),
                           .handler = keep_subnormals,
                           .platform = "Host",
                           .platform_length = strlen("Host")};
  return pjrt_api_status(((const ffi_pjrt_extension *)base)->register_handler(&args),
                         "PJRT_FFI_Register_Handler");
}
