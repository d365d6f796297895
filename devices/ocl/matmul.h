/* Matrix products through CLBlast, which is found at run time. */
#ifndef GRAFT_DEVICES_OCL_MATMUL_H
#define GRAFT_DEVICES_OCL_MATMUL_H

#include "ocl/ocl.h"

/* Sets the table's matmul, or clears it if CLBlast is missing or turned off. */
void ocl_matmul_offer(graft_program_ops *programs);

#endif
