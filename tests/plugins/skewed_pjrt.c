/* A PJRT library that passes all on to the one in $REAL_PJRT, but for the flaw that $FLAW names.
 * It prints the options of its client, and with a store, swaps a value with the other rank. */
#include <dlfcn.h>
#include <pjrt_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static PJRT_Api table;
static const PJRT_Api *real;
static char own_error[256];

_Atomic int destroyed_executables; /* For tests to read. */

static bool has(const char *flaw) {
  const char *chosen = getenv("FLAW");
  return chosen && !strcmp(chosen, flaw);
}

static PJRT_Error *fail(PJRT_Error_Code code, const char *text, size_t length) {
  snprintf(own_error, sizeof own_error, "%.*s", (int)length, text);
  return (PJRT_Error *)own_error;
}

#define FAIL(text) fail(PJRT_Error_Code_INTERNAL, text, strlen(text))

static void destroy_error(PJRT_Error_Destroy_Args *args) {
  if (args->error != (PJRT_Error *)own_error) real->PJRT_Error_Destroy(args);
}

static void get_message(PJRT_Error_Message_Args *args) {
  args->message = own_error;
  args->message_size = strlen(own_error);
  if (args->error != (PJRT_Error *)own_error) real->PJRT_Error_Message(args);
}

static PJRT_Error *get_code(PJRT_Error_GetCode_Args *args) {
  args->code = PJRT_Error_Code_INTERNAL;
  return args->error == (PJRT_Error *)own_error ? NULL : real->PJRT_Error_GetCode(args);
}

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

static PJRT_Error *create_client(PJRT_Client_Create_Args *args) {
  if (has("client")) return FAIL("the chips are on fire");
  for (size_t i = 0; i < args->num_options; i++) print_option(&args->create_options[i]);
  const char *rank = getenv("RANK");
  PJRT_Error *error = args->kv_get_callback && rank ? swap_greetings(args, rank) : NULL;
  fflush(stdout);
  if (error) return error;
  PJRT_Client_Create_Args plain = {.struct_size = PJRT_Client_Create_Args_STRUCT_SIZE};
  error = real->PJRT_Client_Create(&plain);
  args->client = plain.client;
  return error;
}

static PJRT_Error *compile(PJRT_Client_Compile_Args *args) {
  if (has("newer") && args->struct_size < PJRT_Client_Compile_Args_STRUCT_SIZE + 16)
    return FAIL("the arguments are too short");
  PJRT_Program garbled = *args->program;
  garbled.code_size /= 2;
  if (has("compile")) args->program = &garbled;
  return real->PJRT_Client_Compile(args);
}

static PJRT_Error *execute(PJRT_LoadedExecutable_Execute_Args *args) {
  if (has("execute")) return FAIL("the chip has stalled");
  if (has("older") && args->options->struct_size != offsetof(PJRT_ExecuteOptions, context))
    return FAIL("the options have another size");
  args->options->struct_size = PJRT_ExecuteOptions_STRUCT_SIZE;
  return real->PJRT_LoadedExecutable_Execute(args);
}

static PJRT_Error *destroy_executable(PJRT_LoadedExecutable_Destroy_Args *args) {
  destroyed_executables++;
  return real->PJRT_LoadedExecutable_Destroy(args);
}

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
