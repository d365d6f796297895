/* Ops on sparse tensors: which of PyTorch's kernels serve any device, and the count of fallbacks.
 */
#ifndef GRAFT_SPARSE_OPS_H
#define GRAFT_SPARSE_OPS_H

#include <stdbool.h>

#include "runtime/base/export.h"
#include "runtime/base/status.h"
#include "runtime/base/types.h"

/* Whether the CPU's kernel of an op such as "aten::neg.out" reaches a sparse tensor's indices and
 * values only through other ops. An op that is not known here is taken to read their memory. */
GRAFT_API bool graft_op_has_portable_sparse_kernel(const char *full_name);

/* Applies the fallback policy to a call that is about to run on the CPU, and counts it. `name`,
 * such as "sparse::hspmm", keeps it apart from the op's dense calls. */
GRAFT_API graft_status graft_sparse_note_fallback(graft_backend *backend, const char *name);

#endif
