/* Step 4: compiling, launching and saving kernels. */
#ifndef GRAFT_DEVICES_OCL_PROGRAM_H
#define GRAFT_DEVICES_OCL_PROGRAM_H

#include "ocl/ocl.h"

/* `probe` fills in its matmul, which depends on the options and on what is installed. */
extern graft_program_ops ocl_program_ops;

#endif
