/* Finds out whether a device can give right results at all. */
#include <string.h>

#include "ocl/ocl.h"

/* Mesa 22.3's llvmpipe silently stops a work-item's loops after 65,535 iterations in all. This
 * kernel iterates a random number generator, which no compiler can optimise away. */
enum { TEST_ITERATIONS = 70000 };
#define TEST_STEP(x) ((x)*1664525u + 1013904223u)
static const char *const test_source =
    "__kernel void trial(__global uint *x) {\n"
    "  uint state = 0;\n"
    "  for (uint turn = *x; turn; turn--) state = state * 1664525u + 1013904223u;\n"
    "  *x = state;\n"
    "}\n";

/* `*value` is the number of iterations on entry, and the result on return. */
static cl_int run_self_test(cl_device_id id, cl_uint *value) {
  cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, 0, 0};
  const char *source = test_source;
  const cl_mem_flags flags = CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR;
  const size_t one = 1;
  cl_context context = NULL;
  cl_command_queue queue = NULL;
  cl_program program = NULL;
  cl_kernel kernel = NULL;
  cl_mem buffer = NULL;

  cl_int error = OCL_INFO(id, PLATFORM, properties[1]);
  if (!error) context = cl.CreateContext(properties, 1, &id, NULL, NULL, &error);
  if (!error) queue = cl.CreateCommandQueue(context, id, 0, &error);
  if (!error) program = cl.CreateProgramWithSource(context, 1, &source, NULL, &error);
  if (!error) error = cl.BuildProgram(program, 1, &id, "-w", NULL, NULL);
  if (!error) kernel = cl.CreateKernel(program, "trial", &error);
  if (!error) buffer = cl.CreateBuffer(context, flags, sizeof *value, value, &error);
  if (!error) error = cl.SetKernelArg(kernel, 0, sizeof(cl_mem), &buffer);
  if (!error) error = cl.EnqueueNDRangeKernel(queue, kernel, 1, NULL, &one, &one, 0, NULL, NULL);
  if (!error) {
    error = cl.EnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof *value, value, 0, NULL, NULL);
  }

  if (buffer) cl.ReleaseMemObject(buffer);
  if (kernel) cl.ReleaseKernel(kernel);
  if (program) cl.ReleaseProgram(program);
  if (queue) cl.ReleaseCommandQueue(queue);
  if (context) cl.ReleaseContext(context);
  return error;
}

static const char *try_a_long_loop(cl_device_id id) {
  cl_uint value = TEST_ITERATIONS, expected = 0;
  if (run_self_test(id, &value)) return "cannot compile and run a trial kernel";
  for (int turn = 0; turn < TEST_ITERATIONS; turn++) expected = TEST_STEP(expected);
  if (value == expected) return NULL;
  return "ends long loops early, as Mesa 22.3's llvmpipe does, and needs a newer driver";
}

/* Listing the devices must not take a context on each GPU, so those are tried when they open. */
static bool is_hardware_gpu(cl_device_id id) {
  char name[256] = "";
  OCL_INFO(id, NAME, name);
  return !strcmp(ocl_api_type(id), "gpu") && !strcasestr(name, "llvmpipe");
}

const char *ocl_check_before_listing(cl_device_id id) {
  cl_bool is_available = CL_FALSE, has_compiler = CL_FALSE, is_little_endian = CL_FALSE;
  cl_device_fp_config float32 = 0;
  char version[256] = "", profile[64] = "", extensions[OCL_MAX_EXTENSION_BYTES] = "";
  OCL_INFO(id, AVAILABLE, is_available);
  OCL_INFO(id, COMPILER_AVAILABLE, has_compiler);
  OCL_INFO(id, ENDIAN_LITTLE, is_little_endian);
  OCL_INFO(id, SINGLE_FP_CONFIG, float32);
  OCL_INFO(id, VERSION, version);
  OCL_INFO(id, PROFILE, profile);
  OCL_INFO(id, EXTENSIONS, extensions);

  if (!is_available) return "is offline";
  if (!has_compiler || strverscmp(version, "OpenCL 1.2") < 0) return "cannot compile OpenCL 1.2";
  if (!is_little_endian != (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)) {
    return "has another byte order than the host";
  }
  /* A full-profile device always passes the next three checks. */
  if (strstr(profile, "EMBEDDED") && !strstr(extensions, "cles_khr_int64")) {
    return "has no 64-bit integers (an embedded profile without cles_khr_int64)";
  }
  if (!(float32 & CL_FP_INF_NAN)) return "has no infinities and NaN";
  if (!(float32 & CL_FP_ROUND_TO_NEAREST)) return "cannot round floats to the nearest";
  return is_hardware_gpu(id) ? NULL : try_a_long_loop(id);
}

const char *ocl_check_before_opening(cl_device_id id) {
  return is_hardware_gpu(id) ? try_a_long_loop(id) : NULL;
}
