/* Finds the devices that the options choose, GPUs first. Finding none is an error that says why. */
#ifndef GRAFT_DEVICES_OCL_CENSUS_H
#define GRAFT_DEVICES_OCL_CENSUS_H

#include "ocl/ocl.h"

/* Leaves the drivers unloaded, since they start threads that a fork would lose. */
graft_status ocl_census_count(int32_t *out_count);

/* Loads the drivers into this process. */
graft_status ocl_census_find(int32_t index, cl_device_id *out_id);

#endif
