/* What `ocl` is measured against: OpenCL and CLBlast, called directly on the first device. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <clblast_c.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static cl_context context;
static cl_command_queue queue;
static cl_program program;
static cl_mem buffers[3];

static void require(int error) {
  if (!error) return;
  fprintf(stderr, "OpenCL error %d\n", error);
  abort();
}

void start(const char *source) {
  cl_platform_id platform;
  cl_device_id device;
  require(clGetPlatformIDs(1, &platform, NULL));
  require(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
  context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  queue = clCreateCommandQueue(context, device, 0, NULL);
  program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
  require(clBuildProgram(program, 1, &device, "", NULL, NULL));
}

/* The third is the result's. */
void upload(int index, void *data, size_t size_bytes) {
  if (buffers[index]) clReleaseMemObject(buffers[index]);
  cl_int error;
  buffers[index] = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, size_bytes, data, &error);
  require(error);
}

void download(void *data, size_t size_bytes) {
  require(clEnqueueReadBuffer(queue, buffers[2], CL_TRUE, 0, size_bytes, data, 0, NULL, NULL));
}

void run_kernel(const char *name, int rows, int columns, size_t groups, int repeats) {
  cl_int error;
  cl_kernel kernel = clCreateKernel(program, name, &error);
  require(error);
  for (int turn = 0; turn < repeats; turn++) {
    for (cl_uint i = 0; i < 3; i++) clSetKernelArg(kernel, i, sizeof(cl_mem), &buffers[i]);
    clSetKernelArg(kernel, 3, sizeof rows, &rows);
    clSetKernelArg(kernel, 4, sizeof columns, &columns);
    require(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &groups, &(size_t){1}, 0, NULL, NULL));
  }
  require(clFinish(queue));
  clReleaseKernel(kernel);
}

/* Sums are products with the ones in b. */
static int call_routine(const char *name, size_t m, size_t n) {
  const CLBlastLayout layout = CLBlastLayoutRowMajor;
  const CLBlastTranspose no = CLBlastTransposeNo, yes = CLBlastTransposeYes;
  cl_mem a = buffers[0], b = buffers[1], out = buffers[2];
  if (!strcmp(name, "accumulate")) return CLBlastSaxpy(m * n, 1, a, 0, 1, out, 0, 1, &queue, NULL);
  if (!strcmp(name, "transpose"))
    return CLBlastSomatcopy(layout, yes, m, n, 1, a, 0, n, out, 0, m, &queue, NULL);
  if (!strcmp(name, "matmul"))
    return CLBlastSgemm(layout, no, no, m, n, n, 1, a, 0, n, b, 0, n, 0, out, 0, n, &queue, NULL);
  return CLBlastSgemv(layout, strcmp(name, "row_sum") ? yes : no, m, n, 1, a, 0, n, b, 0, 1, 0, out,
                      0, 1, &queue, NULL);
}

void run_routine(const char *name, int rows, int columns, int repeats) {
  for (int turn = 0; turn < repeats; turn++)
    require(call_routine(name, (size_t)rows, (size_t)columns));
  require(clFinish(queue));
}
