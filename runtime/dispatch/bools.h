/* ABI 1.0 promised kernels that a bool is 0 or 1, while PyTorch takes any other byte for true too.
 * This keeps the promise to the kernels that were built on it. Internal. */
#ifndef GRAFT_BOOLS_H
#define GRAFT_BOOLS_H

#include "runtime/dispatch/operand.h"

/* Downloads each prepared operand of bools that the kernel reads, and so waits for the stream. One
 * that has other bytes is replaced by a copy in scratch memory that has only 0 and 1. */
graft_status graft_bools_normalize(graft_operands *operands);

#endif
