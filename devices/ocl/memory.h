/* Step 1. A handle is a cl_mem. */
#ifndef GRAFT_DEVICES_OCL_MEMORY_H
#define GRAFT_DEVICES_OCL_MEMORY_H

#include "ocl/ocl.h"

extern const graft_memory_ops ocl_memory_ops;

#endif
