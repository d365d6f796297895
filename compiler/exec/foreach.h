/* Kernel entries for the ops that take lists of tensors: the foreach ops and the fused optimizers.
 *
 * Each item of the lists is lowered by the formula of the op for one tensor, and the items whose
 * kernels are the same share launches. As with CUDA's own kernels, a list that needs type
 * promotion, broadcasting or an order among its items is declined, and then runs item by item. */
#ifndef GRAFT_EXEC_FOREACH_H
#define GRAFT_EXEC_FOREACH_H

#include "runtime/base/types.h"

enum { GRAFT_MAX_FOREACH_ENTRIES = 160 };

/* Fills in the entries for those ops that the running PyTorch has, and counts them. They last as
 * long as the backend's programs. */
graft_status graft_foreach_list_entries(graft_backend *backend, graft_dtype_set dtypes,
                                        graft_kernel *out_entries, size_t *out_count);

#endif
