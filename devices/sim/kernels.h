/* The simulator's kernels. Together they use most kinds of entry that the ABI has. Each checks
 * shapes when it is called, and queues a job on the stream for the data. */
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
