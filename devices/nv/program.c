/* Step 4: compiling, launching and saving kernels. */
#include "common/images.h"
#include "nv/nv.h"

enum { MAX_ARGUMENTS = 4096 / 8 };

typedef struct nv_kernel {
  CUmodule module;
  CUfunction entry;
  code_image *image; /* A cubin, or PTX with its final NUL. */
} nv_kernel;

static graft_status describe(void *device, graft_target *target) {
  *target = ((nv_device *)device)->target;
  return NULL;
}

static void release(void *device, void *compiled) {
  nv_kernel *kernel = compiled;
  if (kernel->module) (void)NV_CALL(device, ModuleUnload, kernel->module);
  free(kernel->image);
  free(kernel);
}

/* Takes the image over, which is NULL if there was no memory for it. */
static graft_status create(void *device, code_image *image, void **out_kernel) {
  *out_kernel = NULL;
  nv_kernel *kernel = image ? malloc(sizeof *kernel) : NULL;
  if (!kernel) {
    free(image);
    return NV_FAIL(FAILED, "out of host memory");
  }
  *kernel = (nv_kernel){.image = image};
  graft_status status = NV_CHECKED(device, ModuleLoadData, &kernel->module, image->code);
  if (!status)
    status = NV_CHECKED(device, ModuleGetFunction, &kernel->entry, kernel->module, image->label);
  if (status)
    release(device, kernel);
  else
    *out_kernel = kernel;
  return status;
}

static graft_status compiler_failure(nvrtcProgram program, nvrtcResult result) {
  size_t size_bytes = 0;
  nvrtc.GetProgramLogSize(program, &size_bytes);
  char *log = calloc(size_bytes + 1, 1);
  if (log) nvrtc.GetProgramLog(program, log);
  graft_status status =
      NV_FAIL(FAILED, "compiling gave %s:\n%s", nvrtc.GetErrorString(result), log ? log : "");
  free(log);
  return status;
}

static nvrtcResult fetch_image(const nv_device *device, nvrtcProgram program, const char *label,
                               code_image **out_image) {
  size_t code_bytes = 0;
  const nvrtcResult result =
      (device->takes_cubin ? nvrtc.GetCUBINSize : nvrtc.GetPTXSize)(program, &code_bytes);
  if (result) return result;
  code_image *image = *out_image = image_create(label, code_bytes);
  if (!image) return NVRTC_ERROR_OUT_OF_MEMORY;
  return (device->takes_cubin ? nvrtc.GetCUBIN : nvrtc.GetPTX)(program, image->code);
}

static graft_status build(const graft_compilation *compilation, void **out_kernel) {
  nv_device *device = compilation->device;
  char architecture[48], renaming[32 + IMAGE_LABEL_BYTES];
  snprintf(architecture, sizeof architecture, "--gpu-architecture=%s_%d",
           device->takes_cubin ? "sm" : "compute", device->architecture);
  snprintf(renaming, sizeof renaming, "-D" GRAFT_PROGRAM_ENTRY "=%s", compilation->label);
  /* By default NVRTC fuses multiplications with additions, which changes results. */
  const char *flags[] = {architecture, renaming, "--fmad=false", "--disable-warnings"};

  nvrtcProgram program = NULL;
  code_image *image = NULL;
  nvrtcResult result = nvrtc.CreateProgram(&program, compilation->source, NULL, 0, NULL, NULL);
  if (!result) result = nvrtc.CompileProgram(program, sizeof flags / sizeof *flags, flags);
  if (!result) result = fetch_image(device, program, compilation->label, &image);
  graft_status status = result ? compiler_failure(program, result) : NULL;
  nvrtc.DestroyProgram(&program);
  if (!status) return create(device, image, out_kernel);
  free(image);
  return status;
}

/* The driver takes the address of each argument: the buffers, and then the struct of words. */
static graft_status launch(const graft_launch *run) {
  const nv_device *device = run->device;
  const nv_kernel *kernel = run->kernel;
  void *arguments[MAX_ARGUMENTS];
  for (size_t i = 0; i < run->handle_count; i++) arguments[i] = (void *)&run->handles[i];
  arguments[run->handle_count] = (void *)run->words;
  const CUresult result = NV_CALL(device, LaunchKernel, kernel->entry, (unsigned)run->group_count,
                                  1, 1, NV_LANES, 1, 1, 0, run->stream, arguments, NULL);
  return nv_check(device->index, result, run->name);
}

static graft_status save(void *device, void *compiled,
                         void (*write)(void *file, const void *bytes, size_t size_bytes),
                         void *file) {
  const nv_kernel *kernel = compiled;
  write(file, kernel->image, kernel->image->size_bytes);
  return NULL;
}

static graft_status load(void *device, const void *bytes, size_t size_bytes, void **out_kernel) {
  return create(device, image_copy(bytes, size_bytes), out_kernel);
}

const graft_program_ops nv_program_ops = {
    .struct_size = sizeof nv_program_ops,
    .version = GRAFT_PROGRAM_VERSION,
    .describe = describe,
    .build = build,
    .release = release,
    .launch = launch,
    .save = save,
    .load = load,
    .matmul = nv_matmul,
    .claim = nv_matmul_claim,
    .call = nv_matmul_with_bias,
};
