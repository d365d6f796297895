/* The arithmetic of the host's kernels, one table a dtype. */
#ifndef GRAFT_DEVICES_HOST_LOOPS_H
#define GRAFT_DEVICES_HOST_LOOPS_H

#include "common/strided.h"

typedef struct host_loops {
  strided_inner_loop *add, *sub, *mul, *div, *neg, *relu;
  strided_inner_loop *add_scaled,
      *sub_scaled; /* Their context points at alpha, in the operands' dtype. */
} host_loops;

extern const host_loops host_loops_float32, host_loops_float64;
extern const host_loops host_loops_int64; /* Has no `div`: PyTorch's gives a float. */

#endif
