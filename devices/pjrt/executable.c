/* Compiles, stores and runs the library's executables. */
#include <stdlib.h>
#include <string.h>

#include "pjrt/compile_options.h"
#include "pjrt/pjrt.h"

/* Only the first few are shown, since nothing else says why an op is slow. */
static void show_refusal(const char *message) {
  enum { MAX_SHOWN = 5 };
  static atomic_uint shown_count;
  if (shown_count++ < MAX_SHOWN)
    fprintf(stderr, "graft: pjrt's library refused a program, which is run in another way: %s\n",
            message);
}

/* Libraries give all sorts of codes for a program that they do not take, so any failure is a
 * refusal unless it may pass. */
static graft_status decline_or_fail(PJRT_Error *error) {
  PJRT_ARGS(Error_Message, text, .error = error);
  pjrt_api.PJRT_Error_Message(text);
  char message[400];
  snprintf(message, sizeof message, "%.*s", (int)text->message_size, text->message);
  const unsigned passing_errors = pjrt_api_passing_errors;
  graft_status status = pjrt_api_status(error, "PJRT_Client_Compile");
  if (pjrt_api_passing_errors != passing_errors) return status;
  pjrt_host->discard(status);
  show_refusal(message);
  return GRAFT_DECLINED;
}

static graft_status compile(const pjrt_device *device, const char *source, bool may_decline,
                            PJRT_LoadedExecutable **out) {
  const bool is_deterministic = !strncmp(source, PJRT_DETERMINISTIC, strlen(PJRT_DETERMINISTIC));
  pjrt_bytes options;
  PJRT_TRY(pjrt_compile_options_make(device, is_deterministic, &options));
  const PJRT_Program *program =
      PJRT_NEW(Program, .code = (char *)source, .code_size = strlen(source), .format = "mlir",
               .format_size = strlen("mlir"));
  PJRT_ARGS(Client_Compile, made, .client = pjrt.impl, .program = program,
            .compile_options = options.bytes, .compile_options_size = options.size_bytes);
  PJRT_Error *error = pjrt_api.PJRT_Client_Compile(made);
  free(options.bytes);
  *out = error ? NULL : made->executable;
  return error && may_decline ? decline_or_fail(error)
                              : pjrt_api_status(error, "PJRT_Client_Compile");
}

graft_status pjrt_executable_compile(const pjrt_device *device, const char *source,
                                     PJRT_LoadedExecutable **out) {
  return compile(device, source, false, out);
}

graft_status pjrt_executable_offer(const pjrt_device *device, const char *source,
                                   PJRT_LoadedExecutable **out) {
  return compile(device, source, true, out);
}

graft_status pjrt_executable_save(PJRT_LoadedExecutable *executable, pjrt_bytes *out_code) {
  if (!pjrt_api.PJRT_LoadedExecutable_GetExecutable || !pjrt_api.PJRT_Executable_Serialize ||
      !pjrt_api.PJRT_Executable_Destroy || !pjrt_api.PJRT_Executable_DeserializeAndLoad)
    return GRAFT_DECLINED;
  PJRT_ARGS(LoadedExecutable_GetExecutable, inner, .loaded_executable = executable);
  PJRT_TRY(PJRT_CALL(LoadedExecutable_GetExecutable, inner));
  PJRT_ARGS(Executable_Serialize, saved, .executable = inner->executable);
  graft_status status = PJRT_CALL(Executable_Serialize, saved);
  if (!status) {
    *out_code =
        (pjrt_bytes){malloc(saved->serialized_bytes_size + 1), saved->serialized_bytes_size};
    if (out_code->bytes) memcpy(out_code->bytes, saved->serialized_bytes, out_code->size_bytes);
    status = out_code->bytes ? NULL : PJRT_NO_MEMORY;
    saved->serialized_executable_deleter(saved->serialized_executable);
  }
  PJRT_DESTROY(Executable, .executable = inner->executable);
  return status;
}

graft_status pjrt_executable_load(pjrt_bytes code, PJRT_LoadedExecutable **out) {
  if (!pjrt_api.PJRT_Executable_DeserializeAndLoad) return GRAFT_DECLINED;
  PJRT_ARGS(Executable_DeserializeAndLoad, made, .client = pjrt.impl,
            .serialized_executable = code.bytes, .serialized_executable_size = code.size_bytes);
  PJRT_FIT(made, overridden_serialized_compile_options, 71);
  PJRT_TRY(PJRT_CALL(Executable_DeserializeAndLoad, made));
  *out = made->loaded_executable;
  return NULL;
}

void pjrt_executable_release(PJRT_LoadedExecutable *executable) {
  if (executable) PJRT_DESTROY(LoadedExecutable, .executable = executable);
}

graft_status pjrt_executable_start(const pjrt_device *device, PJRT_LoadedExecutable *executable,
                                   PJRT_Buffer *const *inputs, size_t input_count,
                                   PJRT_Buffer **outputs, PJRT_Event **out_end) {
  PJRT_ExecuteOptions *options = PJRT_NEW(ExecuteOptions, .launch_id = 0);
  PJRT_FIT(options, num_tasks, 78);
  PJRT_FIT(options, call_location, 76);
  PJRT_FIT(options, context, 64);
  *out_end = NULL;
  return PJRT_DO(LoadedExecutable_Execute, .executable = executable, .options = options,
                 .argument_lists = &inputs, .num_devices = 1, .num_args = input_count,
                 .output_lists = &outputs, .device_complete_events = out_end,
                 .execute_device = device->needs_assignment ? NULL : device->impl);
}

graft_status pjrt_executable_run(pjrt_device *device, PJRT_LoadedExecutable *executable,
                                 PJRT_Buffer *const *inputs, size_t input_count,
                                 PJRT_Buffer **outputs, const char *name) {
  PJRT_Event *end;
  PJRT_TRY(pjrt_executable_start(device, executable, inputs, input_count, outputs, &end));
  pjrt_queue_watch(&device->queue, end, name, NULL, 0);
  return NULL;
}

static void release_helper(struct pjrt_helper *helper) {
  pjrt_executable_release(helper->executable);
  free(helper->source);
}

graft_status pjrt_executable_run_helper(pjrt_device *device, char *source,
                                        PJRT_Buffer *const *inputs, size_t input_count,
                                        PJRT_Buffer **out_buffer) {
  if (!source) return PJRT_NO_MEMORY;
  struct pjrt_helper *helper = device->helpers, *end = helper + PJRT_MAX_HELPERS;
  while (helper < end && !(helper->source && !strcmp(helper->source, source))) helper++;
  PJRT_LoadedExecutable *made = NULL;
  graft_status status = helper == end ? pjrt_executable_compile(device, source, &made) : NULL;
  if (made) {
    helper = &device->helpers[device->helper_count++ % PJRT_MAX_HELPERS];
    release_helper(helper);
    *helper = (struct pjrt_helper){source, made};
  } else {
    free(source);
  }
  PJRT_TRY(status);
  return pjrt_executable_run(device, helper->executable, inputs, input_count, out_buffer, "a copy");
}

void pjrt_executable_release_helpers(pjrt_device *device) {
  for (size_t i = 0; i < PJRT_MAX_HELPERS; i++) release_helper(&device->helpers[i]);
}
