/* The "host" device: ordinary memory, no streams, kernels for small, frequent ops, and programs. */
#ifndef GRAFT_DEVICES_HOST_H
#define GRAFT_DEVICES_HOST_H

#include <graft/program.h>

extern const graft_host *host_services;
extern const graft_kernel_ops host_kernels;
extern const graft_program_ops host_programs;
extern graft_program_use host_program_use; /* Constant from `probe` on. */

/* Lets compiled graphs generate their matrix products. Call it before the table is read. */
void host_kernels_fuse_products(void);

#endif
