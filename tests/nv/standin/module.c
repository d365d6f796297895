/* Modules of PTX, and launches of their kernels. */
#include <dlfcn.h>
#include <string.h>

#include "checked.h"
#include "compiler.h"
#include "counts.h"
#include "grid.h"
#include "handles.h"
#include "stream.h"

struct CUfunc_st {
  CUmodule module;
  const ptx_function *code;
};

struct CUmod_st {
  CUcontext context;
  ptx_module ptx;
  void *library; /* NULL in a dry run, which translates but does not compile. */
  thread_step *step;
  bool has_mma;
  struct CUfunc_st functions[MAX_FUNCTIONS];
};

typedef struct launch {
  grid grid;
  _Alignas(16) u8 parameters[];
} launch;

static void release(CUmodule module) {
  if (module->library) dlclose(module->library);
  ptx_release(&module->ptx);
  free(module);
}

static bool build(CUmodule module, const char *ptx) {
  if (!ptx_translate(ptx, &module->ptx)) return false;
  if (!is_dry) module->library = compiler_load(module->ptx.source, &module->step);
  return is_dry || module->library;
}

CUresult cuModuleLoadData(CUmodule *out_module, const void *image) {
  CUcontext context;
  TRY(context_enter(&context));
  if (!strncmp(image, "\177ELF", 4)) return CUDA_ERROR_NO_BINARY_FOR_GPU;
  CUmodule module = checked(calloc(1, sizeof *module));
  module->context = context;
  module->has_mma = strstr(image, "mma.sync");
  if (!build(module, image)) {
    release(module);
    return CUDA_ERROR_INVALID_PTX;
  }
  for (u32 i = 0; i < module->ptx.function_count; i++) {
    module->functions[i] = (struct CUfunc_st){module, module->ptx.functions[i]};
    handle_add(HANDLE_FUNCTION, &module->functions[i]);
  }
  handle_add(HANDLE_MODULE, module);
  *out_module = module;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *out_function, CUmodule module, const char *name) {
  TRY(context_enter(NULL));
  TRY(handle_check(HANDLE_MODULE, module));
  for (u32 i = 0; i < module->ptx.function_count; i++) {
    const ptx_function *code = module->functions[i].code;
    if (!code->is_kernel || strcmp(code->name.text, name) != 0) continue;
    *out_function = &module->functions[i];
    return CUDA_SUCCESS;
  }
  return CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleUnload(CUmodule module) {
  CUcontext context;
  TRY(context_enter(&context));
  TRY(handle_check(HANDLE_MODULE, module));
  if (module->context != context) return CUDA_ERROR_INVALID_HANDLE;
  handle_remove(HANDLE_MODULE, module);
  for (u32 i = 0; i < module->ptx.function_count; i++)
    handle_remove(HANDLE_FUNCTION, &module->functions[i]);
  streams_drain(context);
  release(module);
  return CUDA_SUCCESS;
}

static void run_launch(CUcontext context, void *work) { grid_run(&((launch *)work)->grid); }

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z,
                        unsigned dynamic_shared_bytes, CUstream stream, void **arguments,
                        void **extra) {
  CUcontext context;
  TRY(stream_enter(stream, &context));
  TRY(handle_check(HANDLE_FUNCTION, function));
  const struct CUmod_st *module = function->module;
  const ptx_function *kernel = function->code;
  if (module->context != context) return CUDA_ERROR_INVALID_HANDLE;
  if (grid_y != 1 || grid_z != 1 || block_y != 1 || block_z != 1 || dynamic_shared_bytes || extra)
    return CUDA_ERROR_NOT_SUPPORTED;
  if (!grid_x || grid_x > INT32_MAX || !block_x || block_x > kernel->most_threads ||
      (kernel->parameter_count && !arguments))
    return CUDA_ERROR_INVALID_VALUE;

  launch *queued = checked(calloc(1, sizeof *queued + kernel->parameter_bytes));
  queued->grid = (grid){.context = context,
                        .module = &module->ptx,
                        .kernel = kernel,
                        .step = module->step,
                        .block_count = grid_x,
                        .thread_count = block_x,
                        .parameters = queued->parameters,
                        .has_mma = module->has_mma};
  for (u32 i = 0; i < kernel->parameter_count; i++)
    memcpy(queued->parameters + kernel->parameters[i].address % WINDOW_START(1), arguments[i],
           kernel->parameters[i].size_bytes);
  count_add(COUNT_KERNELS);
  if (module->has_mma) count_add(COUNT_MMA_KERNELS);
  stream_queue(stream, run_launch, queued);
  return CUDA_SUCCESS;
}
