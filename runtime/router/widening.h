/* CUDA has kernels for narrow dtypes that the CPU's lack, and autocast leads programs to them. The
 * fallback computes such a call in the wider dtype that CUDA's kernel uses inside. */
#ifndef GRAFT_WIDENING_H
#define GRAFT_WIDENING_H

#include "runtime/memory/uses.h"

/* For a call whose CPU kernel lacks its dtype: whether a wider one would do, and which. */
GRAFT_API bool graft_widening_find(const graft_op *op, const graft_uses *args,
                                   graft_dtype *out_narrow, graft_dtype *out_wide);

#endif
