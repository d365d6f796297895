/* The OpenCL functions, found at run time so that the plugin loads where there are none. */
#ifndef GRAFT_DEVICES_OCL_API_H
#define GRAFT_DEVICES_OCL_API_H

#include <stdbool.h>

#include "ocl/opencl.h"

// clang-format off
#define OCL_FUNCTIONS(X) \
  X(GetPlatformIDs) X(GetDeviceIDs) X(GetDeviceInfo) X(CreateContext) X(ReleaseContext) \
  X(CreateBuffer) X(GetMemObjectInfo) X(ReleaseMemObject) X(EnqueueWriteBuffer) \
  X(EnqueueReadBuffer) X(EnqueueCopyBuffer) X(CreateCommandQueue) X(ReleaseCommandQueue) \
  X(Flush) X(Finish) X(EnqueueMarkerWithWaitList) X(EnqueueBarrierWithWaitList) X(WaitForEvents) \
  X(GetEventInfo) X(GetEventProfilingInfo) X(ReleaseEvent) X(CreateProgramWithSource) \
  X(CreateProgramWithBinary) X(BuildProgram) X(GetProgramInfo) X(GetProgramBuildInfo) \
  X(ReleaseProgram) X(CreateKernel) X(GetKernelInfo) X(GetKernelWorkGroupInfo) X(ReleaseKernel) \
  X(SetKernelArg) X(EnqueueNDRangeKernel) X(GetPlatformInfo)
// clang-format on

enum { OCL_MAX_EXTENSION_BYTES = 16384 };

#define OCL_DECLARE(name) __typeof__(cl##name) *name;
extern struct ocl_api { OCL_FUNCTIONS(OCL_DECLARE) } cl;

/* Fills `cl`, and loads no driver yet. On failure, dlerror() says why. */
bool ocl_api_load(void);

/* "gpu", "cpu" or "other". */
const char *ocl_api_type(cl_device_id id);

/* Reads a property of a device into a variable or array, which a failure leaves as it was. */
#define OCL_INFO(id, property, variable) \
  cl.GetDeviceInfo(id, CL_DEVICE_##property, sizeof(variable), &(variable), NULL)

#endif
