#include "ocl/program.h"

#include <stdlib.h>
#include <string.h>

#include "ocl/stream.h"

typedef struct ocl_kernel {
  cl_program program;
  cl_kernel entry;
  cl_uint argument_count;
  pthread_mutex_t lock; /* Arguments are state of `entry`, from being set until it is queued. */
} ocl_kernel;

static graft_status describe(void *opened, graft_target *target) {
  const ocl_device *device = opened;
  const size_t struct_size = target->struct_size;
  memcpy(target, &device->target, struct_size < sizeof *target ? struct_size : sizeof *target);
  target->struct_size = struct_size;
  return NULL;
}

static void release(void *device, void *compiled) {
  ocl_kernel *kernel = compiled;
  if (kernel->entry) cl.ReleaseKernel(kernel->entry);
  cl.ReleaseProgram(kernel->program);
  pthread_mutex_destroy(&kernel->lock);
  free(kernel);
}

static graft_status build(const ocl_device *device, cl_program program) {
  const cl_int error = cl.BuildProgram(program, 1, &device->id, device->build_flags, NULL, NULL);
  if (!error) return NULL;
  size_t size_bytes = 0;
  cl.GetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size_bytes);
  char *log = calloc(size_bytes + 1, 1);
  if (log) cl.GetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, size_bytes, log, NULL);
  graft_status status =
      ocl_host->fail(GRAFT_CODE_FAILED, "ocl:%d: compiling failed with OpenCL error %d:\n%s",
                     device->index, error, log ? log : "");
  free(log);
  return status;
}

static graft_status find_entry(const ocl_device *device, ocl_kernel *kernel) {
  cl_int error;
  size_t most = 0;
  kernel->entry = cl.CreateKernel(kernel->program, GRAFT_PROGRAM_ENTRY, &error);
  if (!error) {
    error = cl.GetKernelInfo(kernel->entry, CL_KERNEL_NUM_ARGS, sizeof(cl_uint),
                             &kernel->argument_count, NULL);
  }
  if (!error) {
    error = cl.GetKernelWorkGroupInfo(kernel->entry, device->id, CL_KERNEL_WORK_GROUP_SIZE,
                                      sizeof most, &most, NULL);
  }
  if (error || most >= device->target.lanes) {
    return ocl_check(device, error, "finding " GRAFT_PROGRAM_ENTRY);
  }
  return ocl_host->fail(GRAFT_CODE_FAILED,
                        "ocl:%d: a kernel can have only %zu lanes in a group, not %u: set a "
                        "smaller lanes=N in GRAFT_OPTIONS",
                        device->index, most, device->target.lanes);
}

/* Takes over `program`. */
static graft_status make_kernel(ocl_device *device, cl_program program, void **out_kernel) {
  ocl_kernel *kernel = malloc(sizeof *kernel);
  if (!kernel) {
    cl.ReleaseProgram(program);
    return ocl_check(device, CL_OUT_OF_HOST_MEMORY, "compiling");
  }
  *kernel = (ocl_kernel){.program = program, .lock = PTHREAD_MUTEX_INITIALIZER};
  graft_status status = build(device, program);
  if (!status) status = find_entry(device, kernel);
  if (status) release(device, kernel);
  *out_kernel = status ? NULL : kernel;
  return status;
}

static graft_status compile(void *opened, const char *source, void **out_kernel) {
  ocl_device *device = opened;
  cl_int error;
  cl_program program = cl.CreateProgramWithSource(device->context, 1, &source, NULL, &error);
  return error ? ocl_check(device, error, "compiling") : make_kernel(device, program, out_kernel);
}

static graft_status launch(const graft_launch *run) {
  const ocl_device *device = run->device;
  ocl_kernel *kernel = run->kernel;
  const size_t lanes = device->target.lanes;
  size_t total;
  cl_int error = CL_SUCCESS;
  if (__builtin_mul_overflow(run->group_count, lanes, &total)) error = CL_INVALID_GLOBAL_WORK_SIZE;
  /* OpenCL would use what an earlier launch left in the arguments that this one lacks. */
  if (run->handle_count + 1 != kernel->argument_count) error = CL_INVALID_KERNEL_ARGS;

  cl_event event = NULL;
  cl_uint i = 0;
  pthread_mutex_lock(&kernel->lock);
  for (; !error && i < run->handle_count; i++) {
    error = cl.SetKernelArg(kernel->entry, i, sizeof(cl_mem), &run->handles[i]);
  }
  if (!error) error = cl.SetKernelArg(kernel->entry, i, run->word_count * 8, run->words);
  if (!error) {
    error = cl.EnqueueNDRangeKernel(ocl_stream_queue(run->stream), kernel->entry, 1, NULL, &total,
                                    &lanes, 0, NULL, &event);
  }
  pthread_mutex_unlock(&kernel->lock);
  return ocl_stream_track(run->stream, error, event, run->name);
}

/* FNV-1a. It follows a saved binary, because drivers trust those and crash on a damaged one. */
static uint64_t checksum(const unsigned char *bytes, size_t size_bytes) {
  uint64_t sum = UINT64_C(0xcbf29ce484222325);
  for (size_t i = 0; i < size_bytes; i++) sum = (sum ^ bytes[i]) * UINT64_C(0x100000001b3);
  return sum;
}

static graft_status save(void *device, void *compiled,
                         void (*write)(void *file, const void *bytes, size_t size_bytes),
                         void *file) {
  cl_program program = ((ocl_kernel *)compiled)->program;
  size_t size_bytes = 0;
  cl_int error =
      cl.GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size_bytes, &size_bytes, NULL);
  if (error) return ocl_check(device, error, "saving a kernel");
  if (!size_bytes) return GRAFT_DECLINED;
  unsigned char *bytes = calloc(size_bytes + sizeof(uint64_t), 1);
  if (!bytes) return ocl_check(device, CL_OUT_OF_HOST_MEMORY, "saving a kernel");
  error = cl.GetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof bytes, &bytes, NULL);
  if (!error) {
    const uint64_t sum = checksum(bytes, size_bytes);
    memcpy(bytes + size_bytes, &sum, sizeof sum);
    write(file, bytes, size_bytes + sizeof sum);
  }
  free(bytes);
  return ocl_check(device, error, "saving a kernel");
}

static graft_status load(void *opened, const void *saved, size_t saved_bytes, void **out_kernel) {
  ocl_device *device = opened;
  const unsigned char *bytes = saved;
  const size_t size_bytes = saved_bytes > sizeof(uint64_t) ? saved_bytes - sizeof(uint64_t) : 0;
  const uint64_t sum = checksum(bytes, size_bytes);
  if (!size_bytes || memcmp(bytes + size_bytes, &sum, sizeof sum) != 0) {
    return ocl_host->fail(GRAFT_CODE_INVALID, "ocl:%d: a saved kernel is damaged", device->index);
  }
  cl_int error;
  cl_program program = cl.CreateProgramWithBinary(device->context, 1, &device->id, &size_bytes,
                                                  &bytes, NULL, &error);
  if (error) return ocl_check(device, error, "loading a kernel");
  return make_kernel(device, program, out_kernel);
}

graft_program_ops ocl_program_ops = {
    .struct_size = sizeof ocl_program_ops,
    .version = GRAFT_PROGRAM_VERSION,
    .describe = describe,
    .compile = compile,
    .release = release,
    .launch = launch,
    .save = save,
    .load = load,
};
