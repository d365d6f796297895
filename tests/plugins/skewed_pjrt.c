/* A PJRT library that passes all on to the one in $REAL_PJRT, but for the flaws that $FLAW lists
 * between commas. It prints the options of its client, and with a store, swaps a value with the
 * other rank. tests/shim.py builds it.
 *
 *   int64, float64   It refuses these in programs and buffers.
 *   narrows          It takes both, but a buffer keeps only 32 bits of each element.
 *   op:NAME          It refuses that op of StableHLO.
 *   comparator       It refuses a sort whose comparator is more than one comparison.
 *   rounds           A float converts to the nearest integer.
 *   overrides        It refuses all of XLA's overrides of flags, or with override:NAME, that one.
 *   execute_device   It refuses that argument.
 *   first_device     The same, for a run with no inputs on any device but the first.
 *   await, raw, peer, saving
 *                    Stubs for Event_Await, CopyRawToHost, CopyToDevice and Executable_Serialize.
 *   statistics       A stub for MemoryStats. An attribute says that a device has 1 GiB.
 *   events           It aborts if an event is destroyed before its callback has run.
 *   full             Its first two uploads find no memory.
 *   strides          An upload with no strides repeats its first element.
 *   tiled            Raw reads show 16-bit elements interleaved, as a TPU holds them.
 *   option:KEY, variable:NAME
 *                    The client needs that.
 *   one              It has one device.
 *   compile, execute, broken
 *                    That fails for all but Graft's probes, or with `broken`, for those too.
 *   no table, ancient, older, newer, missing, client
 *                    Its table has another version or lacks something, or it has no client. */
#include <dlfcn.h>
#include <pjrt_c_api.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "skewed_programs.h"

static PJRT_Api table;
static const PJRT_Api *real;
static PJRT_Client *client;
static _Thread_local char own_error[256];
static _Thread_local PJRT_Error_Code own_code;
static _Atomic bool has_passed_probes;

/* For tests to read. */
_Atomic int destroyed_executables, compiled_probes, raw_reads;
_Atomic long downloaded_bytes;

static const char *flaws(void) { return getenv("FLAW") ? getenv("FLAW") : ""; }

/* Copies what follows `prefix` in the next flaw that starts so, and moves on. */
static bool next_flaw(const char **at, const char *prefix, char rest[64]) {
  while (**at) {
    const char *flaw = *at;
    const size_t length = strcspn(flaw, ",");
    *at += length + (flaw[length] == ',');
    if (strncmp(flaw, prefix, strlen(prefix)) != 0) continue;
    snprintf(rest, 64, "%.*s", (int)(length - strlen(prefix)), flaw + strlen(prefix));
    return true;
  }
  return false;
}

static bool has(const char *flaw) {
  char rest[64];
  for (const char *at = flaws(); next_flaw(&at, flaw, rest);)
    if (!*rest) return true;
  return false;
}

/* ------------------------------------------------------------------ Errors */

static PJRT_Error *fail(PJRT_Error_Code code, const char *text, size_t length) {
  own_code = code;
  snprintf(own_error, sizeof own_error, "%.*s", (int)length, text);
  return (PJRT_Error *)own_error;
}

#define FAIL(text) fail(PJRT_Error_Code_INTERNAL, text, strlen(text))

#define REAL(function, name, ...)                                                                 \
  PJRT_##function##_Args name = {.struct_size = PJRT_##function##_Args_STRUCT_SIZE, __VA_ARGS__}; \
  if (real->PJRT_##function(&name)) abort()

#define STUB(function)                                               \
  static PJRT_Error *stub_##function(PJRT_##function##_Args *args) { \
    return FAIL(#function " is a stub");                             \
  }
STUB(Event_Await)
STUB(Buffer_CopyRawToHost)
STUB(Buffer_CopyToDevice)
STUB(Executable_Serialize)
STUB(Device_MemoryStats)

static void destroy_error(PJRT_Error_Destroy_Args *args) {
  if (args->error != (PJRT_Error *)own_error) real->PJRT_Error_Destroy(args);
}

static void get_message(PJRT_Error_Message_Args *args) {
  args->message = own_error;
  args->message_size = strlen(own_error);
  if (args->error != (PJRT_Error *)own_error) real->PJRT_Error_Message(args);
}

static PJRT_Error *get_code(PJRT_Error_GetCode_Args *args) {
  args->code = own_code;
  return args->error == (PJRT_Error *)own_error ? NULL : real->PJRT_Error_GetCode(args);
}

/* ------------------------------------------------------------------ The client */

static void print_option(const PJRT_NamedValue *option) {
  printf("option %.*s: ", (int)option->name_size, option->name);
  if (option->type == PJRT_NamedValue_kString)
    printf("text %.*s", (int)option->value_size, option->string_value);
  if (option->type == PJRT_NamedValue_kInt64) printf("int %lld", (long long)option->int64_value);
  if (option->type == PJRT_NamedValue_kFloat) printf("float %g", (double)option->float_value);
  if (option->type == PJRT_NamedValue_kBool) printf("bool %d", option->bool_value);
  for (size_t i = 0; option->type == PJRT_NamedValue_kInt64List && i < option->value_size; i++)
    printf("item %lld;", (long long)option->int64_array_value[i]);
  puts("");
}

static PJRT_Error *swap_greetings(const PJRT_Client_Create_Args *args, const char *rank) {
  PJRT_CallbackError make_error = fail;
  PJRT_KeyValueTryGetCallback_Args absent = {
      .key = "nobody", .key_size = strlen("nobody"), .callback_error = &make_error};
  if (!args->kv_try_get_callback(&absent)) return FAIL("a key that was never set has a value");
  PJRT_KeyValuePutCallback_Args put = {
      .key = rank, .key_size = 1, .value = rank, .value_size = 2, .callback_error = &make_error};
  PJRT_KeyValueGetCallback_Args get = {.key = *rank == '0' ? "1" : "0",
                                       .key_size = 1,
                                       .timeout_in_ms = 120000,
                                       .callback_error = &make_error};
  PJRT_Error *error = args->kv_put_callback(&put);
  if (!error) error = args->kv_get_callback(&get);
  if (error) return error;
  printf("rank %s heard %s in %zu bytes\n", rank, get.value, get.value_size);
  get.value_deleter_callback(get.value);
  return NULL;
}

static bool has_option(const PJRT_Client_Create_Args *args, const char *key) {
  for (size_t i = 0; i < args->num_options; i++)
    if (!strcmp(args->create_options[i].name, key)) return true;
  return false;
}

static PJRT_Error *create_client(PJRT_Client_Create_Args *args) {
  if (has("client")) return FAIL("the chips are on fire");
  char name[64];
  for (const char *at = flaws(); next_flaw(&at, "option:", name);)
    if (!has_option(args, name)) return FAIL("an option is missing");
  for (const char *at = flaws(); next_flaw(&at, "variable:", name);)
    if (!getenv(name)) return FAIL("a variable is missing");
  for (size_t i = 0; i < args->num_options; i++) print_option(&args->create_options[i]);
  const char *rank = getenv("RANK");
  PJRT_Error *error = args->kv_get_callback && rank ? swap_greetings(args, rank) : NULL;
  fflush(stdout);
  if (error) return error;
  PJRT_Client_Create_Args plain = {.struct_size = PJRT_Client_Create_Args_STRUCT_SIZE};
  error = real->PJRT_Client_Create(&plain);
  args->client = client = plain.client;
  return error;
}

/* Each set of flaws is another version, or an executable on disk would get round a refusal. */
static PJRT_Error *get_version(PJRT_Client_PlatformVersion_Args *args) {
  args->platform_version = flaws();
  args->platform_version_size = strlen(flaws());
  return NULL;
}

static PJRT_Error *list_one_device(PJRT_Client_AddressableDevices_Args *args) {
  PJRT_Error *error = real->PJRT_Client_AddressableDevices(args);
  args->num_addressable_devices = 1;
  return error;
}

static PJRT_Error *list_memory_size(PJRT_DeviceDescription_Attributes_Args *args) {
  static const PJRT_NamedValue size = {.struct_size = PJRT_NamedValue_STRUCT_SIZE,
                                       .name = "dram_size_bytes",
                                       .name_size = sizeof "dram_size_bytes" - 1,
                                       .type = PJRT_NamedValue_kInt64,
                                       .int64_value = 1 << 30};
  args->attributes = &size;
  args->num_attributes = 1;
  return NULL;
}

/* ------------------------------------------------------------------ Events */

/* Their callbacks have yet to run. */
static struct pending {
  PJRT_Event_OnReady_Args request;
  struct pending *next;
} * pending;
static pthread_mutex_t pending_lock = PTHREAD_MUTEX_INITIALIZER;

static void call_back(PJRT_Error *error, void *given) {
  struct pending *own = given, **link = &pending;
  pthread_mutex_lock(&pending_lock);
  while (*link != own) link = &(*link)->next;
  *link = own->next;
  pthread_mutex_unlock(&pending_lock);
  own->request.callback(error, own->request.user_arg);
  free(own);
}

static PJRT_Error *note_callback(PJRT_Event_OnReady_Args *args) {
  struct pending *own = malloc(sizeof *own);
  pthread_mutex_lock(&pending_lock);
  *own = (struct pending){*args, pending};
  pending = own;
  pthread_mutex_unlock(&pending_lock);
  REAL(Event_OnReady, asked, .event = args->event, .callback = call_back, .user_arg = own);
  return NULL;
}

static PJRT_Error *destroy_event_or_abort(PJRT_Event_Destroy_Args *args) {
  pthread_mutex_lock(&pending_lock);
  for (const struct pending *each = pending; each; each = each->next)
    if (each->request.event == args->event) abort();
  pthread_mutex_unlock(&pending_lock);
  return real->PJRT_Event_Destroy(args);
}

/* ------------------------------------------------------------------ Buffers */

static PJRT_Error *upload(PJRT_Client_BufferFromHostBuffer_Args *args) {
  const bool is_int64 = args->type == PJRT_Buffer_Type_S64 || args->type == PJRT_Buffer_Type_U64;
  const bool is_float64 = args->type == PJRT_Buffer_Type_F64;
  if (is_int64 && has("int64")) return FAIL("a buffer has 64-bit integers");
  if (is_float64 && has("float64")) return FAIL("a buffer has float64");
  static _Atomic int uploads;
  if (has("full") && uploads++ < 2) return fail(PJRT_Error_Code_RESOURCE_EXHAUSTED, "full", 4);
  static const int64_t zero;
  if (has("strides") && !args->num_byte_strides) {
    args->byte_strides = &zero;
    args->num_byte_strides = 1;
  }
  void *narrowed =
      (is_int64 || is_float64) && has("narrows") ? calloc((size_t)*args->dims, 8) : NULL;
  for (int64_t i = 0; narrowed && i < *args->dims; i++) {
    if (is_int64) ((int64_t *)narrowed)[i] = (int32_t)((const int64_t *)args->data)[i];
    if (is_float64) ((double *)narrowed)[i] = (float)((const double *)args->data)[i];
  }
  if (narrowed) args->data = narrowed;
  PJRT_Error *error = real->PJRT_Client_BufferFromHostBuffer(args);
  free(narrowed);
  return error;
}

static PJRT_Error *download(PJRT_Buffer_ToHostBuffer_Args *args) {
  downloaded_bytes += (long)args->dst_size;
  return real->PJRT_Buffer_ToHostBuffer(args);
}

/* In each 256 elements, the first 128 alternate with the rest. */
static PJRT_Error *read_raw(PJRT_Buffer_CopyRawToHost_Args *args) {
  raw_reads++;
  REAL(Buffer_ElementType, element, .buffer = args->buffer);
  if (!has("tiled") ||
      (element.type != PJRT_Buffer_Type_U16 && element.type != PJRT_Buffer_Type_S16))
    return real->PJRT_Buffer_CopyRawToHost(args);
  REAL(Buffer_OnDeviceSizeInBytes, size, .buffer = args->buffer);
  char *all = calloc(size.on_device_size_in_bytes + 512, 1);
  REAL(Buffer_ToHostBuffer, copy, .src = args->buffer, .dst = all,
       .dst_size = size.on_device_size_in_bytes);
  REAL(Event_Await, waited, .event = copy.event);
  for (int64_t i = 0; i < args->transfer_size; i++) {
    const int64_t place = (args->offset + i) / 2;
    const int64_t index = place / 256 * 256 + place % 2 * 128 + place % 256 / 2;
    ((char *)args->dst)[i] = all[2 * index + (args->offset + i) % 2];
  }
  free(all);
  args->event = copy.event;
  return NULL;
}

/* ------------------------------------------------------------------ Executables */

static bool overrides(const PJRT_Client_Compile_Args *args, const char *flag) {
  return memmem(args->compile_options, args->compile_options_size, flag, strlen(flag));
}

static PJRT_Error *refusal(const PJRT_Client_Compile_Args *args, const char *source) {
  if (has("broken")) return FAIL("the compiler is not installed");
  if (has("newer") && args->struct_size < PJRT_Client_Compile_Args_STRUCT_SIZE + 16)
    return FAIL("the arguments are too short");
  if (has("int64") && has_values_of(source, "i64")) return FAIL("a program has 64-bit integers");
  if (has("float64") && has_values_of(source, "f64")) return FAIL("a program has float64");
  if (has("comparator") && has_compound_comparator(source)) return FAIL("a comparator is compound");
  if (has("overrides") && overrides(args, "xla_")) return FAIL("a flag is unknown");
  char name[64], text[128];
  for (const char *at = flaws(); next_flaw(&at, "override:", name);)
    if (overrides(args, name)) return FAIL("a flag is unknown");
  for (const char *at = flaws(); next_flaw(&at, "op:", name);) {
    snprintf(text, sizeof text, "\"stablehlo.%s\"", name);
    if (!strstr(source, text)) continue;
    snprintf(text, sizeof text, "stablehlo.%s is not supported", name);
    return FAIL(text);
  }
  return NULL;
}

static PJRT_Error *compile(PJRT_Client_Compile_Args *args) {
  char *source = strndup(args->program->code, args->program->code_size);
  const bool is_probe = strstr(source, "// probe\n");
  compiled_probes += is_probe;
  has_passed_probes = !is_probe;
  PJRT_Error *error = refusal(args, source);
  PJRT_Program changed = *args->program;
  changed.code = has("rounds") ? with_rounded_conversions(source) : strdup(source);
  changed.code_size = strlen(changed.code) / (has("compile") && !is_probe ? 2 : 1);
  args->program = &changed;
  if (!error) error = real->PJRT_Client_Compile(args);
  free(changed.code);
  free(source);
  return error;
}

static PJRT_Error *load(PJRT_Executable_DeserializeAndLoad_Args *args) {
  has_passed_probes = true;
  return real->PJRT_Executable_DeserializeAndLoad(args);
}

static PJRT_Error *execute(PJRT_LoadedExecutable_Execute_Args *args) {
  if (has("execute") && has_passed_probes) return FAIL("the chip has stalled");
  if (has("older") && args->options->struct_size != offsetof(PJRT_ExecuteOptions, context))
    return FAIL("the options have another size");
  if (has("execute_device") && args->execute_device) return FAIL("a run cannot name its device");
  if (has("first_device") && args->execute_device && !args->num_args) {
    REAL(Client_AddressableDevices, list, .client = client);
    if (args->execute_device != *list.addressable_devices) return FAIL("that is another device");
  }
  args->options->struct_size = PJRT_ExecuteOptions_STRUCT_SIZE;
  return real->PJRT_LoadedExecutable_Execute(args);
}

static PJRT_Error *destroy_executable(PJRT_LoadedExecutable_Destroy_Args *args) {
  destroyed_executables += has_passed_probes;
  return real->PJRT_LoadedExecutable_Destroy(args);
}

/* ------------------------------------------------------------------ The table */

const PJRT_Api *GetPjrtApi(void);

const PJRT_Api *GetPjrtApi(void) {
  void *address = dlsym(dlopen(getenv("REAL_PJRT"), RTLD_LAZY), "GetPjrtApi");
  const PJRT_Api *(*get_table)(void);
  memcpy(&get_table, &address, sizeof address);
  real = get_table();
  table = *real;
  table.PJRT_Error_Destroy = destroy_error;
  table.PJRT_Error_Message = get_message;
  table.PJRT_Error_GetCode = get_code;
  table.PJRT_Client_Create = create_client;
  table.PJRT_Client_Compile = compile;
  table.PJRT_LoadedExecutable_Destroy = destroy_executable;
  table.PJRT_LoadedExecutable_Execute = has("missing") ? NULL : execute;
  table.PJRT_Client_PlatformVersion = get_version;
  table.PJRT_Client_BufferFromHostBuffer = upload;
  table.PJRT_Buffer_ToHostBuffer = download;
  table.PJRT_Buffer_CopyRawToHost = has("raw") ? stub_Buffer_CopyRawToHost : read_raw;
  table.PJRT_Executable_DeserializeAndLoad = load;
  if (has("one")) table.PJRT_Client_AddressableDevices = list_one_device;
  if (has("await")) table.PJRT_Event_Await = stub_Event_Await;
  if (has("peer")) table.PJRT_Buffer_CopyToDevice = stub_Buffer_CopyToDevice;
  if (has("saving")) table.PJRT_Executable_Serialize = stub_Executable_Serialize;
  if (has("statistics")) {
    table.PJRT_Device_MemoryStats = stub_Device_MemoryStats;
    table.PJRT_DeviceDescription_Attributes = list_memory_size;
  }
  if (has("events")) {
    table.PJRT_Event_OnReady = note_callback;
    table.PJRT_Event_Destroy = destroy_event_or_abort;
  }
  if (has("ancient")) table.pjrt_api_version.minor_version = 40;
  if (has("newer")) table.pjrt_api_version.minor_version = 999;
  if (has("older")) {
    table.pjrt_api_version.minor_version = 60;
    table.PJRT_Executable_Serialize = NULL;
    table.PJRT_Executable_DeserializeAndLoad = NULL;
    table.struct_size = offsetof(PJRT_Api, PJRT_Buffer_CopyRawToHost);
  }
  return has("no table") ? NULL : &table;
}
