/* Compiles, stores and runs the library's executables. */
#include <stdlib.h>
#include <string.h>

#include "pjrt/pjrt.h"

/* An xla.CompileOptionsProto. XLA aborts without a count of replicas and of partitions. */
#define USUAL_OPTIONS                                                                           \
  "\x1a\x04\x20\x01\x28\x01" /* executable_build_options: one replica and one partition */      \
  "\x20\x01" /* compile_portable_executable */ /* env_option_overrides, to false: it would skip \
                                                  roundings to 16 bits, and lose NaNs. */       \
  "\x3a\x20\x0a\x1axla_allow_excess_precision\x12\x02\x10\x00"                                  \
  "\x3a\x21\x0a\x1bxla_cpu_enable_fast_min_max\x12\x02\x10\x00"

/* Only deterministic programs get this last override, which removes atomics from a GPU's code. */
static const char compile_options[] =
    USUAL_OPTIONS "\x3a\x1f\x0a\x19xla_gpu_deterministic_ops\x12\x02\x10\x01";

void pjrt_executable_write_options(FILE *text) {
  for (size_t i = 0; i < sizeof compile_options - 1; i++)
    fprintf(text, "%02x", (unsigned char)compile_options[i]);
}

graft_status pjrt_executable_compile(const char *source, PJRT_LoadedExecutable **out) {
  const bool is_deterministic = !strncmp(source, PJRT_DETERMINISTIC, strlen(PJRT_DETERMINISTIC));
  const size_t options_bytes =
      (is_deterministic ? sizeof compile_options : sizeof USUAL_OPTIONS) - 1;
  const PJRT_Program *program =
      PJRT_NEW(Program, .code = (char *)source, .code_size = strlen(source), .format = "mlir",
               .format_size = strlen("mlir"));
  PJRT_ARGS(Client_Compile, made, .client = pjrt.impl, .program = program,
            .compile_options = compile_options, .compile_options_size = options_bytes);
  PJRT_TRY(PJRT_CALL(Client_Compile, made));
  *out = made->executable;
  return NULL;
}

graft_status pjrt_executable_save(PJRT_LoadedExecutable *executable, pjrt_code *out_code) {
  if (!pjrt_api.PJRT_LoadedExecutable_GetExecutable || !pjrt_api.PJRT_Executable_Serialize ||
      !pjrt_api.PJRT_Executable_Destroy || !pjrt_api.PJRT_Executable_DeserializeAndLoad)
    return GRAFT_DECLINED;
  PJRT_ARGS(LoadedExecutable_GetExecutable, inner, .loaded_executable = executable);
  PJRT_TRY(PJRT_CALL(LoadedExecutable_GetExecutable, inner));
  PJRT_ARGS(Executable_Serialize, saved, .executable = inner->executable);
  graft_status status = PJRT_CALL(Executable_Serialize, saved);
  if (!status) {
    *out_code = (pjrt_code){malloc(saved->serialized_bytes_size + 1), saved->serialized_bytes_size};
    if (out_code->bytes) memcpy(out_code->bytes, saved->serialized_bytes, out_code->size_bytes);
    status = out_code->bytes ? NULL : PJRT_NO_MEMORY;
    saved->serialized_executable_deleter(saved->serialized_executable);
  }
  PJRT_DESTROY(Executable, .executable = inner->executable);
  return status;
}

graft_status pjrt_executable_load(pjrt_code code, PJRT_LoadedExecutable **out) {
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

graft_status pjrt_executable_run(pjrt_device *device, PJRT_LoadedExecutable *executable,
                                 PJRT_Buffer *const *inputs, size_t input_count,
                                 PJRT_Buffer **outputs, const char *name) {
  PJRT_ExecuteOptions *options = PJRT_NEW(ExecuteOptions, .launch_id = 0);
  PJRT_FIT(options, num_tasks, 78);
  PJRT_FIT(options, call_location, 76);
  PJRT_FIT(options, context, 64);
  PJRT_Event *end = NULL;
  PJRT_TRY(PJRT_DO(LoadedExecutable_Execute, .executable = executable, .options = options,
                   .argument_lists = &inputs, .num_devices = 1, .num_args = input_count,
                   .output_lists = &outputs, .device_complete_events = &end,
                   .execute_device = device->impl));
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
  graft_status status = helper == end ? pjrt_executable_compile(source, &made) : NULL;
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
