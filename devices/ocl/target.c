/* What source for a device must look like: its limits, and its dialect of OpenCL C. */
#include <stdio.h>
#include <string.h>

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

static void write_dialect(ocl_device *device, bool has_float64, bool has_atomics64) {
  /* Some compilers would quietly make a float of a double that the device lacks. */
  snprintf(device->prelude, sizeof device->prelude,
           "#pragma OPENCL FP_CONTRACT OFF\n%s%s#define nearbyint rint\n#define scalbn ldexp\n",
           has_float64 ? "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n"
                       : "#define double this_device_has_no_float64\n",
           has_atomics64 ? "#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable\n" : "");
  /* Told the size of a group, a compiler rations registers so that one fits. */
  snprintf(device->qualifier, sizeof device->qualifier,
           "__kernel __attribute__((reqd_work_group_size(%u, 1, 1)))", device->target.lanes);
  device->dialect = (graft_dialect){
      .struct_size = sizeof device->dialect,
      .prelude = device->prelude,
      .kernel = device->qualifier,
      .global = "__global",
      .int64 = "long",
      .float_suffix = "",
      .group_index = "get_group_id(0)",
      .lane_index = "get_local_id(0)",
      .shared = "__local",
      .barrier = "barrier(CLK_LOCAL_MEM_FENCE)",
      .vector_loop = "#pragma clang loop vectorize(assume_safety)",
      .compare_and_swap32 = "atomic_cmpxchg",
      .compare_and_swap64 = has_atomics64 ? "atom_cmpxchg" : NULL,
  };
}

graft_status ocl_target_prepare(ocl_device *device, graft_device_info *info) {
  graft_status status = choose_lanes(device);
  if (status) return status;
  char extensions[16384] = "", version[256] = "", driver[256] = "";
  cl_device_fp_config float32 = 0;
  size_t argument_bytes = 0;
  OCL_INFO(device->id, EXTENSIONS, extensions);
  OCL_INFO(device->id, VERSION, version);
  OCL_INFO(device->id, SINGLE_FP_CONFIG, float32);
  OCL_INFO(device->id, MAX_PARAMETER_SIZE, argument_bytes);
  cl.GetDeviceInfo(device->id, CL_DRIVER_VERSION, sizeof driver, driver, NULL);

  const bool has_float64 = ocl_settings.float64 && strstr(extensions, "cl_khr_fp64");
  write_dialect(device, has_float64, strstr(extensions, "cl_khr_int64_base_atomics"));
  if (!has_float64) info->missing_dtypes |= GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT64);
  if (!has_float64) info->missing_dtypes |= GRAFT_DTYPE_BIT(GRAFT_DTYPE_COMPLEX128);
  if (device->target.lanes == 1 && float32 & CL_FP_FMA) device->dialect.multiply_add = "fma";
  const bool is_exact = float32 & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
  snprintf(device->flags, sizeof device->flags, "-cl-std=CL1.2 -w%s",
           is_exact ? " -cl-fp32-correctly-rounded-divide-sqrt" : "");
  snprintf(device->identity, sizeof device->identity, "%s; %s; %s; %s", device->name, version,
           driver, device->flags);
  device->target.dialect = &device->dialect;
  device->target.identity = device->identity;
  device->target.argument_bytes = argument_bytes < 4096 ? (uint32_t)argument_bytes : 4096;
  return NULL;
}
