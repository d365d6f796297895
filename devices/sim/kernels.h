/* The simulator's kernels. Between them they use most kinds of row that the ABI has. Each looks at
 * shapes when it is called, and leaves the data to a job on the stream. */
#ifndef GRAFT_DEVICES_SIM_KERNELS_H
#define GRAFT_DEVICES_SIM_KERNELS_H

#include <graft/plugin.h>

/* elementwise.c */
graft_status sim_kernel_add(graft_call *call);
graft_status sim_kernel_mul(graft_call *call);
graft_status sim_kernel_fill(graft_call *call);
graft_status sim_kernel_zero(graft_call *call);
graft_status sim_kernel_copy(graft_call *call);

/* matmul.c */
graft_status sim_kernel_mm(graft_call *call);

/* indexing.c */
graft_status sim_kernel_index_select(graft_call *call);
graft_status sim_kernel_nonzero(graft_call *call);

#endif
