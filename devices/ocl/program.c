/* Step 4: compiling, launching and saving kernels. */
#include <stdlib.h>
#include <string.h>

#include "ocl/ocl.h"

typedef struct ocl_kernel {
  cl_program program;
  cl_kernel entry;
  cl_uint argument_count;
  pthread_mutex_t lock; /* Arguments are state of `entry`, from being set until it is queued. */
} ocl_kernel;

static graft_status describe(void *device, graft_target *target) {
  graft_target known = ((ocl_device *)device)->target;
  known.struct_size = target->struct_size;
  known.matmul_dtypes = ocl_matmul_dtypes();
  memcpy(target, &known, known.struct_size < sizeof known ? known.struct_size : sizeof known);
  return NULL;
}

static void release(void *device, void *compiled) {
  ocl_kernel *kernel = compiled;
  if (kernel->entry) cl.ReleaseKernel(kernel->entry);
  if (kernel->program) cl.ReleaseProgram(kernel->program);
  free(kernel);
}

static graft_status build(const ocl_device *device, ocl_kernel *kernel) {
  cl_device_id id = device->id;
  size_t size_bytes = 0, most = 0;
  cl_int error = cl.BuildProgram(kernel->program, 1, &id, device->flags, NULL, NULL);
  if (error) {
    cl.GetProgramBuildInfo(kernel->program, id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size_bytes);
    char *log = calloc(size_bytes + 1, 1);
    cl.GetProgramBuildInfo(kernel->program, id, CL_PROGRAM_BUILD_LOG, size_bytes, log, NULL);
    graft_status status = OCL_FAIL(FAILED, "compiling gave error %d:\n%s", error, log ? log : "");
    free(log);
    return status;
  }
  cl_kernel entry = kernel->entry = cl.CreateKernel(kernel->program, GRAFT_PROGRAM_ENTRY, &error);
  if (error) return ocl_check(device, error, "finding " GRAFT_PROGRAM_ENTRY);
  cl.GetKernelInfo(entry, CL_KERNEL_NUM_ARGS, sizeof(cl_uint), &kernel->argument_count, NULL);
  cl.GetKernelWorkGroupInfo(entry, id, CL_KERNEL_WORK_GROUP_SIZE, sizeof most, &most, NULL);
  if (most >= device->target.lanes) return NULL;
  return OCL_FAIL(FAILED, "a kernel fits only %zu lanes: set fewer, as GRAFT_OPTIONS=lanes=N",
                  most);
}

/* From a binary, or from source if `size_bytes` is 0. */
/* From a binary, or if `size_bytes` is 0, from source. */
static graft_status create(void *handle, const void *code, size_t size_bytes, void **out) {
  ocl_device *device = handle;
  ocl_kernel *kernel = malloc(sizeof *kernel);
  if (!kernel) return OCL_FAIL(FAILED, "out of host memory");
  *kernel = (ocl_kernel){.lock = PTHREAD_MUTEX_INITIALIZER};
  const char *source = code;
  const unsigned char *binary = code;
  cl_int error;
  kernel->program = size_bytes
                        ? cl.CreateProgramWithBinary(device->context, 1, &device->id, &size_bytes,
                                                     &binary, NULL, &error)
                        : cl.CreateProgramWithSource(device->context, 1, &source, NULL, &error);
  graft_status status = error ? ocl_check(device, error, "reading code") : build(device, kernel);
  if (status) release(device, kernel);
  *out = status ? NULL : kernel;
  return status;
}

static graft_status compile(void *device, const char *source, void **out_kernel) {
  return create(device, source, 0, out_kernel);
}

static graft_status launch(const graft_launch *run) {
  ocl_stream *stream = run->stream;
  ocl_kernel *kernel = run->kernel;
  size_t lanes = stream->device->target.lanes, total;
  cl_int error = CL_SUCCESS;
  if (__builtin_mul_overflow(run->group_count, lanes, &total)) error = CL_INVALID_GLOBAL_WORK_SIZE;
  /* OpenCL would use what an earlier launch left in the arguments that this one lacks. */
  if (run->handle_count + 1 != kernel->argument_count) error = CL_INVALID_KERNEL_ARGS;
  cl_kernel entry = kernel->entry;
  cl_event event = NULL;
  cl_uint i = 0;
  pthread_mutex_lock(&kernel->lock);
  for (; !error && i < run->handle_count; i++) {
    error = cl.SetKernelArg(entry, i, sizeof(cl_mem), &run->handles[i]);
  }
  if (!error) error = cl.SetKernelArg(entry, i, run->word_count * sizeof(uint64_t), run->words);
  if (!error) {
    error = cl.EnqueueNDRangeKernel(stream->queue, entry, 1, NULL, &total, &lanes, 0, NULL, &event);
  }
  pthread_mutex_unlock(&kernel->lock);
  return ocl_stream_track(stream, error, event, run->name);
}

static graft_status save(void *device, void *compiled,
                         void (*write)(void *file, const void *bytes, size_t size_bytes),
                         void *file) {
  cl_program program = ((ocl_kernel *)compiled)->program;
  size_t size_bytes = 0;
  cl.GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size_bytes, &size_bytes, NULL);
  unsigned char *bytes = size_bytes ? calloc(size_bytes, 1) : NULL;
  if (!bytes) return GRAFT_DECLINED;
  const cl_int error = cl.GetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof bytes, &bytes, NULL);
  if (!error) write(file, bytes, size_bytes);
  free(bytes);
  return ocl_check(device, error, "saving a kernel");
}

const graft_program_ops ocl_program_ops = {
    .struct_size = sizeof ocl_program_ops,
    .version = GRAFT_PROGRAM_VERSION,
    .describe = describe,
    .compile = compile,
    .release = release,
    .launch = launch,
    .save = save,
    .load = create,
    .matmul = ocl_matmul,
};
