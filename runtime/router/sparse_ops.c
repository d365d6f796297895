#include "runtime/router/sparse_ops.h"

#include <stdio.h>
#include <string.h>

#include "runtime/base/heap.h"
#include "runtime/dispatch/op.h"

/* Each name stands for all overloads of its op, and for the in-place form. */
static const char portable_ops[] =
    /* Making, copying and taking apart. */
    " _coalesced _dimI _dimV _indices _nnz _pin_memory _sparse_coo_tensor_with_dims"
    " _sparse_coo_tensor_with_dims_and_tensors _values ccol_indices clone col_indices copy"
    " copy_sparse_to_sparse crow_indices dense_dim empty empty_like fill indices is_coalesced"
    " is_pinned normal resize resize_as_sparse row_indices sparse_dim sparse_resize"
    " sparse_resize_and_clear values zero zeros"
    /* Rearranging. */
    " _sparse_broadcast_to _to_sparse_csc _to_sparse_csr cat narrow_copy permute select select_copy"
    " unsqueeze view_as_complex view_as_real"
    /* Functions of each stored value. */
    " _conj_physical abs angle asin asinh atan atanh ceil conj_physical deg2rad div erf erfinv"
    " expm1 floor floor_divide frac isinf isnan isneginf isposinf log1p nan_to_num neg pow rad2deg"
    " relu round sgn sign signbit sin sinh sqrt tan tanh threshold_backward trunc"
    /* These lead to the ops that python/torch_graft/_sparse computes. */
    " add any linalg_vector_norm mm mul mv native_norm norm sub sum ";

static const char *const exceptions[] = {"aten::add.out", "aten::mul.out"};

bool graft_op_has_portable_sparse_kernel(const char *full_name) {
  static const char prefix[] = "aten::";
  if (strncmp(full_name, prefix, strlen(prefix)) != 0) return false;
  for (size_t i = 0; i < GRAFT_COUNT_OF(exceptions); i++)
    if (!strcmp(full_name, exceptions[i])) return false;

  const char *name = full_name + strlen(prefix);
  size_t length = strcspn(name, ".");
  if (length && name[length - 1] == '_') length--;
  for (const char *space = portable_ops; space[1]; space = strchr(space + 1, ' '))
    if (!strncmp(space + 1, name, length) && space[1 + length] == ' ') return true;
  return false;
}

graft_status graft_sparse_note_fallback(graft_backend *backend, const char *name) {
  char schema[256];
  if (snprintf(schema, sizeof schema, "%s() -> ()", name) >= (int)sizeof schema)
    return graft_status_make(GRAFT_CODE_INVALID, "the name of the op %s is too long", name);
  graft_op *op = NULL;
  GRAFT_TRY(graft_op_get(backend, schema, 0, &op));
  GRAFT_TRY(graft_op_admit_fallback(op));
  graft_op_count(op, GRAFT_ROUTE_FALLBACK);
  return NULL;
}
