/* Makes the client, and lends it the host's key-value store. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/identity.h"
#include "pjrt/compile_options.h"
#include "pjrt/options.h"
#include "pjrt/pjrt.h"
#include "pjrt/subnormals.h"

pjrt_client pjrt;

typedef struct value {
  char *bytes;
  size_t size_bytes;
} value;

static void take_value(void *context, const void *bytes, size_t size_bytes) {
  value *taken = context;
  *taken = (value){malloc(size_bytes + 1), size_bytes};
  if (taken->bytes) memcpy(taken->bytes, bytes, size_bytes);
}

static void free_value(char *bytes) { free(bytes); }

/* The library frees the errors that it gets, so it has to make them too. */
static PJRT_Error *store_error(PJRT_CallbackError *make, graft_status status, const char *key,
                               PJRT_Error_Code absent) {
  if (!status) return NULL;
  char text[512];
  const bool is_absent = status == GRAFT_DECLINED;
  snprintf(text, sizeof text, is_absent ? "no process has set '%s'" : "the store failed at '%s'",
           key);
  pjrt_host->discard(status);
  return (*make)(is_absent ? absent : PJRT_Error_Code_UNAVAILABLE, text, strlen(text));
}

static PJRT_Error *get_within(int timeout_ms, const char *given, size_t key_size,
                              PJRT_CallbackError *make, char **out_bytes, size_t *out_size_bytes) {
  char *key = strndup(given, key_size);
  value taken = {0};
  const graft_store *store = pjrt_host->job_store;
  graft_status status = key ? store->get(store, key, timeout_ms, take_value, &taken) : NULL;
  if (!status && !taken.bytes) status = PJRT_NO_MEMORY;
  PJRT_Error *error =
      store_error(make, status, key ? key : "",
                  timeout_ms ? PJRT_Error_Code_DEADLINE_EXCEEDED : PJRT_Error_Code_NOT_FOUND);
  free(key);
  *out_bytes = taken.bytes;
  *out_size_bytes = taken.size_bytes;
  return error;
}

static PJRT_Error *get(PJRT_KeyValueGetCallback_Args *args) {
  args->value_deleter_callback = free_value;
  return get_within(args->timeout_in_ms, args->key, args->key_size, args->callback_error,
                    &args->value, &args->value_size);
}

static PJRT_Error *try_get(PJRT_KeyValueTryGetCallback_Args *args) {
  args->value_deleter_callback = free_value;
  return get_within(0, args->key, args->key_size, args->callback_error, &args->value,
                    &args->value_size);
}

static PJRT_Error *put(PJRT_KeyValuePutCallback_Args *args) {
  char *key = strndup(args->key, args->key_size);
  const graft_store *store = pjrt_host->job_store;
  graft_status status =
      key ? store->put(store, key, args->value, args->value_size) : PJRT_NO_MEMORY;
  PJRT_Error *error =
      store_error(args->callback_error, status, key ? key : "", PJRT_Error_Code_INTERNAL);
  free(key);
  return error;
}

/* Those that change what a library compiles. */
static const char *const compiler_variables[] = {
    "IREE_PJRT_COMPILER_LIB_PATH",
    "IREE_PJRT_IREE_COMPILER_OPTIONS",
    "LIBTPU_INIT_ARGS",
    "NEURON_CC_FLAGS",
    "NEURON_LOGICAL_NC_CONFIG",
    "NEURON_PLATFORM_TARGET_OVERRIDE",
    "TT_METAL_RUNTIME_ROOT",
    "XLA_FLAGS",
};

/* XLA looks for ptxas in this folder before it looks on the PATH. */
static void identify_toolkit(FILE *text) {
  char *folder = pjrt_xla_flag("--xla_gpu_cuda_data_dir=", false);
  if (!folder) return;
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/bin/ptxas", folder);
  identity_write_file(text, path);
  free(folder);
}

/* All that may decide what is compiled. A platform's version need not change with its compiler, so
 * the files count too: the library, a compiler that it runs or an option names, and the flags. */
static graft_status identify(PJRT_Client *client, const pjrt_options *options,
                             const graft_option *given, size_t option_count, char **out_identity) {
  PJRT_ARGS(Client_PlatformName, name, .client = client);
  PJRT_TRY(PJRT_CALL(Client_PlatformName, name));
  PJRT_ARGS(Client_PlatformVersion, version, .client = client);
  PJRT_TRY(PJRT_CALL(Client_PlatformVersion, version));
  size_t size_bytes;
  FILE *text = open_memstream(out_identity, &size_bytes);
  if (!text) return PJRT_NO_MEMORY;
  fprintf(text, "%.*s; %.*s", (int)name->platform_name_size, name->platform_name,
          (int)version->platform_version_size, version->platform_version);
  identity_write_file(text, options->library);
  identity_write_program(text, "ptxas");
  identity_write_program(text, "neuronx-cc");
  identify_toolkit(text);
  for (size_t i = 0; i < sizeof compiler_variables / sizeof *compiler_variables; i++) {
    identity_write_variable(text, compiler_variables[i]);
    const char *path = getenv(compiler_variables[i]); /* XLA_FLAGS may name a file of flags. */
    if (path) identity_write_file(text, path);
  }
  for (size_t i = 0; i < options->count; i++)
    if (options->values[i].type == PJRT_NamedValue_kString)
      identity_write_file(text, options->values[i].string_value);
  for (size_t i = 0; i < option_count; i++) fprintf(text, "; %s=%s", given[i].key, given[i].value);
  return fclose(text) ? PJRT_NO_MEMORY : NULL;
}

/* A library's complaint about an option's type need not name the option. */
static void append_types(char *text, size_t size_bytes, const pjrt_options *options) {
  for (size_t i = 0; i < options->count; i++) {
    const size_t used = strlen(text);
    snprintf(text + used, size_bytes - used, "%s '%s' as %s", i ? ";" : ", given",
             options->values[i].name, pjrt_options_type_name(options->values[i].type));
  }
}

static bool is_platform(const PJRT_Client_PlatformName_Args *platform, const char *name) {
  return platform->platform_name_size == strlen(name) &&
         !strncasecmp(platform->platform_name, name, strlen(name));
}

static graft_status create(const pjrt_options *options, const graft_option *given,
                           size_t option_count) {
  PJRT_TRY(pjrt_api_load(options->library));
  PJRT_ARGS(Client_Create, made, .create_options = options->values, .num_options = options->count);
  if (options->has_coordinator) {
    made->kv_get_callback = get;
    made->kv_put_callback = put;
    made->kv_try_get_callback = try_get;
  }
  PJRT_FIT(made, kv_try_get_callback, 61);
  char action[1024] = "PJRT_Client_Create";
  append_types(action, sizeof action, options);
  PJRT_TRY(pjrt_api_status(pjrt_api.PJRT_Client_Create(made), action));
  PJRT_ARGS(Client_AddressableDevices, list, .client = made->client);
  PJRT_TRY(PJRT_CALL(Client_AddressableDevices, list));
  PJRT_ARGS(Client_PlatformName, platform, .client = made->client);
  PJRT_TRY(PJRT_CALL(Client_PlatformName, platform));
  const bool is_xla_cpu = is_platform(platform, "cpu");
  if (is_xla_cpu) PJRT_TRY(pjrt_subnormals_register());
  char *identity = NULL;
  PJRT_TRY(identify(made->client, options, given, option_count, &identity));
  const size_t count = list->num_addressable_devices;
  pjrt = (pjrt_client){
      .impl = made->client,
      .devices = list->addressable_devices,
      .device_count = count,
      .index_count = count && count < options->alias_count ? options->alias_count : count,
      .identity = identity,
      .max_executables = options->max_executables,
      .is_xla_cpu = is_xla_cpu,
      .is_xla_gpu = is_platform(platform, "cuda") || is_platform(platform, "rocm")};
  return NULL;
}

graft_status pjrt_client_start(const graft_option *given, size_t option_count) {
  pjrt_options options;
  graft_status status = pjrt_options_parse(given, option_count, &options);
  if (!status && !pjrt.impl) status = create(&options, given, option_count);
  pjrt_options_release(&options);
  return status;
}
