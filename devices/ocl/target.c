/* What source for a device must look like: its limits, and its dialect of OpenCL C. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/identity.h"
#include "common/processor.h"
#include "ocl/ocl.h"

static graft_status choose_lanes(ocl_device *device) {
  size_t most = 1, most_by_dimension[16] = {1};
  OCL_INFO(device->id, MAX_WORK_GROUP_SIZE, most);
  OCL_INFO(device->id, MAX_WORK_ITEM_SIZES, most_by_dimension);
  if (most > most_by_dimension[0]) most = most_by_dimension[0];
  const bool is_cpu = !strcmp(ocl_api_type(device->id), "cpu");
  uint32_t lanes = is_cpu ? 1 : 256;
  while (lanes > 1 && lanes > most) lanes /= 2;
  if (ocl_settings.lanes) lanes = ocl_settings.lanes;
  if (lanes > most) return OCL_FAIL(INVALID, "lanes may be at most %zu on %s", most, device->name);
  cl_uint units = 1;
  OCL_INFO(device->id, MAX_COMPUTE_UNITS, units);
  device->target.lanes = lanes;
  device->target.busy_groups = is_cpu ? units : 4 * units; /* A GPU hides latency with more. */
  return NULL;
}

/* The compilers of all OpenCL drivers for CPUs are Clang, which has GCC's vector extensions. */
static void describe_vectors(ocl_device *device) {
  cl_uint width = 0;
  OCL_INFO(device->id, NATIVE_VECTOR_WIDTH_FLOAT, width);
  if (device->target.lanes > 1 || strcmp(ocl_api_type(device->id), "cpu") != 0) return;
  if (width != 4 && width != 8 && width != 16) return;
  device->target.vector_bytes = width * sizeof(float);
  device->target.vector_registers = processor_vector_registers(device->target.vector_bytes);

  enum { USUAL_CACHE_BYTES = 512 << 10, MAX_CACHE_BYTES = 1 << 20 }; /* Stacks are finite. */
  long cache_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  if (cache_bytes <= 0) cache_bytes = USUAL_CACHE_BYTES;
  if (cache_bytes > MAX_CACHE_BYTES) cache_bytes = MAX_CACHE_BYTES;
  device->target.private_bytes = (uint64_t)cache_bytes / 8 * 5;
}

static void write_dialect(ocl_device *device, bool has_float64, bool has_atomics64) {
  /* Some compilers would quietly make a float of a double that the device lacks. */
  snprintf(device->prelude, sizeof device->prelude,
           "#pragma OPENCL FP_CONTRACT OFF\n%s%s#define nearbyint rint\n#define scalbn ldexp\n",
           has_float64 ? "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n"
                       : "#define double this_device_has_no_float64\n",
           has_atomics64 ? "#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable\n" : "");
  device->dialect = (graft_dialect){
      .struct_size = sizeof device->dialect,
      .prelude = device->prelude,
      /* Given the group's size, the compiler limits registers so that a group fits. */
      .kernel = "__kernel __attribute__((reqd_work_group_size(GRAFT_LANES, 1, 1)))",
      .global = "__global",
      .int64 = "long",
      .float_suffix = "",
      .group_index = "get_group_id(0)",
      .lane_index = "get_local_id(0)",
      .shared = "__local",
      .barrier = "barrier(CLK_LOCAL_MEM_FENCE)",
      .global_barrier = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)",
      .vector_loop = "#pragma clang loop vectorize(assume_safety)",
      .compare_and_swap32 = "atomic_cmpxchg",
      .compare_and_swap64 = has_atomics64 ? "atom_cmpxchg" : NULL,
      .fast_multiply_add = "#pragma OPENCL FP_CONTRACT ON\n  return a * b + c;",
  };
}

/* On a CPU, Graft's own conversions can be vectorised, and these calls cannot. */
static void choose_conversions(ocl_device *device) {
  if (device->target.lanes == 1) return;
  device->dialect.from_float16 = "ushort h = bits; return vload_half(0, (const half *)&h);";
  device->dialect.to_float16 = "ushort h; vstore_half_rte(real, 0, (half *)&h); return h;";
}

/* Asked for a binary, PoCL generates code that suits any launch. Unless it is told otherwise, it
 * then generates other code for the launch itself, and keeps that in a cache of its own. */
static bool uses_its_binaries(const char *platform_version) {
  const char *specializes = getenv("POCL_WORK_GROUP_SPECIALIZATION");
  return !strcasestr(platform_version, "pocl") || (specializes && *specializes != '1');
}

/* The platform's version names the compiler where the driver's does not, as on PoCL. */
static graft_status identify(ocl_device *device) {
  char version[256] = "", driver[256] = "", platform_version[512] = "";
  cl_platform_id platforms[1] = {NULL};
  OCL_INFO(device->id, VERSION, version);
  OCL_INFO(device->id, PLATFORM, platforms);
  cl.GetDeviceInfo(device->id, CL_DRIVER_VERSION, sizeof driver, driver, NULL);
  cl.GetPlatformInfo(platforms[0], CL_PLATFORM_VERSION, sizeof platform_version, platform_version,
                     NULL);
  device->saves_kernels = uses_its_binaries(platform_version);
  size_t size_bytes;
  FILE *text = open_memstream(&device->identity, &size_bytes);
  if (!text) return OCL_FAIL(FAILED, "out of host memory");
  fprintf(text, "%s; %s; %s; %s; %s; %u lanes", device->name, version, driver, platform_version,
          device->flags, device->target.lanes);
  /* Drivers add these to the flags of each build. */
  identity_write_variable(text, "POCL_EXTRA_BUILD_FLAGS");
  identity_write_variable(text, "AMD_OCL_BUILD_OPTIONS");
  identity_write_variable(text, "AMD_OCL_BUILD_OPTIONS_APPEND");
  identity_write_variable(text, "CLOVER_EXTRA_BUILD_OPTIONS");
  identity_write_variable(text, "OCLGRIND_BUILD_OPTIONS");
  if (fclose(text)) return OCL_FAIL(FAILED, "out of host memory");
  device->target.identity = device->identity;
  return NULL;
}

graft_status ocl_target_prepare(ocl_device *device, graft_device_info *info) {
  graft_status status = choose_lanes(device);
  if (status) return status;
  describe_vectors(device);
  char extensions[OCL_MAX_EXTENSION_BYTES] = "";
  cl_device_fp_config float32 = 0;
  size_t argument_bytes = 0;
  OCL_INFO(device->id, EXTENSIONS, extensions);
  OCL_INFO(device->id, SINGLE_FP_CONFIG, float32);
  OCL_INFO(device->id, MAX_PARAMETER_SIZE, argument_bytes);

  const bool has_float64 = ocl_settings.float64 && strstr(extensions, "cl_khr_fp64");
  write_dialect(device, has_float64, strstr(extensions, "cl_khr_int64_base_atomics"));
  choose_conversions(device);
  if (!has_float64) info->missing_dtypes |= GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT64);
  if (!has_float64) info->missing_dtypes |= GRAFT_DTYPE_BIT(GRAFT_DTYPE_COMPLEX128);
  if (device->target.lanes == 1 && float32 & CL_FP_FMA) device->dialect.multiply_add = "fma";
  const bool is_exact = float32 & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
  if (!is_exact) device->dialect.flags |= GRAFT_DIALECT_APPROXIMATE_DIVISION;
  snprintf(device->flags, sizeof device->flags, "-cl-std=CL1.2 -w%s",
           is_exact ? " -cl-fp32-correctly-rounded-divide-sqrt" : "");
  device->target.struct_size = sizeof device->target;
  device->target.dialect = &device->dialect;
  device->target.argument_bytes = argument_bytes < 4096 ? (uint32_t)argument_bytes : 4096;
  return identify(device);
}
