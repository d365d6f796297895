/* Step 4: compiling, launching and saving kernels. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ocl/ocl.h"

typedef struct ocl_kernel {
  cl_program program;
  cl_kernel entry;
  cl_uint argument_count;
  size_t lanes;         /* The target's, or fewer if it does not fit with those. */
  pthread_mutex_t lock; /* Held from clSetKernelArg until the launch is queued. */
} ocl_kernel;

static graft_status describe(void *device, graft_target *target) {
  *target = ((ocl_device *)device)->target;
  target->matmul_dtypes = ocl_matmul_dtypes(device);
  return NULL;
}

static void release(void *device, void *compiled) {
  ocl_kernel *kernel = compiled;
  if (kernel->entry) cl.ReleaseKernel(kernel->entry);
  if (kernel->program) cl.ReleaseProgram(kernel->program);
  free(kernel);
}

static graft_status build(const ocl_device *device, ocl_kernel *kernel, size_t lanes) {
  cl_device_id id = device->id;
  char flags[sizeof device->flags + 40];
  snprintf(flags, sizeof flags, "%s -DGRAFT_LANES=%zu", device->flags, lanes);
  cl_int error = cl.BuildProgram(kernel->program, 1, &id, flags, NULL, NULL);
  if (error) {
    size_t size_bytes = 0;
    cl.GetProgramBuildInfo(kernel->program, id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size_bytes);
    char *log = calloc(size_bytes + 1, 1);
    cl.GetProgramBuildInfo(kernel->program, id, CL_PROGRAM_BUILD_LOG, size_bytes, log, NULL);
    graft_status status = OCL_FAIL(FAILED, "compiling gave error %d:\n%s", error, log ? log : "");
    free(log);
    return status;
  }
  kernel->lanes = lanes;
  cl_kernel entry = kernel->entry = cl.CreateKernel(kernel->program, GRAFT_PROGRAM_ENTRY, &error);
  if (error) return ocl_check(device, error, "finding " GRAFT_PROGRAM_ENTRY);
  cl.GetKernelInfo(entry, CL_KERNEL_NUM_ARGS, sizeof(cl_uint), &kernel->argument_count, NULL);
  return NULL;
}

/* A kernel's own limit may be below the device's, for the registers or local memory that it takes.
 * If it does not fit, lowers `*lanes` to what may. */
static graft_status check_fit(const ocl_device *device, const ocl_kernel *kernel, size_t *lanes) {
  size_t most = *lanes;
  cl_ulong local_bytes = 0;
  cl.GetKernelWorkGroupInfo(kernel->entry, device->id, CL_KERNEL_WORK_GROUP_SIZE, sizeof most,
                            &most, NULL);
  cl.GetKernelWorkGroupInfo(kernel->entry, device->id, CL_KERNEL_LOCAL_MEM_SIZE, sizeof local_bytes,
                            &local_bytes, NULL);
  if (*lanes <= most && local_bytes <= device->local_bytes) return NULL;
  do *lanes /= 2;
  while (*lanes > most);
  return OCL_FAIL(FAILED, "a kernel is too large for the device, even in a work-group of one");
}

/* Builds a kernel from a binary, or from source if `size_bytes` is 0. On failure, `*lanes` is how
 * many lanes to try next, since some compilers reject a kernel that does not fit with an ordinary
 * error. */
static graft_status create(ocl_device *device, const void *code, size_t size_bytes, size_t *lanes,
                           void **out_kernel) {
  ocl_kernel *kernel = malloc(sizeof *kernel);
  if (!kernel) {
    *lanes = 0;
    return OCL_FAIL(FAILED, "out of host memory");
  }
  *kernel = (ocl_kernel){.lock = PTHREAD_MUTEX_INITIALIZER};
  const char *source = code;
  const unsigned char *binary = code;
  cl_int error;
  kernel->program = size_bytes
                        ? cl.CreateProgramWithBinary(device->context, 1, &device->id, &size_bytes,
                                                     &binary, NULL, &error)
                        : cl.CreateProgramWithSource(device->context, 1, &source, NULL, &error);
  graft_status status =
      error ? ocl_check(device, error, "reading code") : build(device, kernel, *lanes);
  if (status) {
    *lanes /= 2;
  } else {
    status = check_fit(device, kernel, lanes);
  }
  if (status) release(device, kernel);
  *out_kernel = status ? NULL : kernel;
  return status;
}

static graft_status compile(void *opened, const char *source, void **out_kernel) {
  ocl_device *device = opened;
  size_t lanes = device->target.lanes;
  graft_status status = create(device, source, 0, &lanes, out_kernel);
  while (status && lanes) {
    ocl_host->discard(status);
    status = create(device, source, 0, &lanes, out_kernel);
  }
  return status;
}

static graft_status launch(const graft_launch *run) {
  ocl_stream *stream = run->stream;
  ocl_kernel *kernel = run->kernel;
  size_t total; /* Fixed, so a kernel with fewer lanes gets more groups. */
  cl_int error = CL_SUCCESS;
  if (__builtin_mul_overflow(run->group_count, stream->device->target.lanes, &total)) {
    error = CL_INVALID_GLOBAL_WORK_SIZE;
  }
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
    error = cl.EnqueueNDRangeKernel(stream->queue, entry, 1, NULL, &total, &kernel->lanes, 0, NULL,
                                    &event);
  }
  pthread_mutex_unlock(&kernel->lock);
  return ocl_stream_track(stream, error, event, run->name);
}

/* What is saved is the number of lanes, and then the driver's binary. */
static graft_status save(void *device, void *compiled,
                         void (*write)(void *file, const void *bytes, size_t size_bytes),
                         void *file) {
  if (!((const ocl_device *)device)->saves_kernels) return GRAFT_DECLINED;
  const ocl_kernel *kernel = compiled;
  size_t size_bytes = 0;
  cl.GetProgramInfo(kernel->program, CL_PROGRAM_BINARY_SIZES, sizeof size_bytes, &size_bytes, NULL);
  unsigned char *bytes = size_bytes ? calloc(sizeof kernel->lanes + size_bytes, 1) : NULL;
  if (!bytes) return GRAFT_DECLINED;
  memcpy(bytes, &kernel->lanes, sizeof kernel->lanes);
  unsigned char *binary = bytes + sizeof kernel->lanes;
  const cl_int error =
      cl.GetProgramInfo(kernel->program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL);
  if (!error) write(file, bytes, sizeof kernel->lanes + size_bytes);
  free(bytes);
  return ocl_check(device, error, "saving a kernel");
}

static graft_status load(void *device, const void *bytes, size_t size_bytes, void **out_kernel) {
  size_t lanes;
  memcpy(&lanes, bytes, sizeof lanes);
  const char *binary = (const char *)bytes + sizeof lanes;
  return create(device, binary, size_bytes - sizeof lanes, &lanes, out_kernel);
}

const graft_program_ops ocl_program_ops = {
    .struct_size = sizeof ocl_program_ops,
    .version = GRAFT_PROGRAM_VERSION,
    .describe = describe,
    .compile = compile,
    .release = release,
    .launch = launch,
    .save = save,
    .load = load,
    .matmul = ocl_matmul,
};
