/* What source for a device must look like: its limits, and its dialect of OpenCL C. */
#ifndef GRAFT_DEVICES_OCL_TARGET_H
#define GRAFT_DEVICES_OCL_TARGET_H

#include "ocl/ocl.h"

/* Fills the device's target and build flags, and the dtypes that it lacks. */
graft_status ocl_target_prepare(ocl_device *device, graft_dtype_set *out_missing_dtypes);

#endif
