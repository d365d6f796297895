#include "runtime/router/widening.h"

#include <string.h>

#include "runtime/dispatch/op_record.h"

static bool is_integral(graft_dtype dtype) {
  return dtype >= GRAFT_DTYPE_BOOL && dtype <= GRAFT_DTYPE_INT64;
}

/* The one dtype in which the call computes, or GRAFT_DTYPE_UNKNOWN. */
static graft_dtype find_narrow(const graft_op *op, const graft_uses *args) {
  const char *name = graft_op_name(op);
  if (!op->is_pytorchs_own || strstr(name, "linalg_")) return GRAFT_DTYPE_UNKNOWN;
  /* histc is the only one of these ops that CUDA has for integers too. */
  if (!strncmp(name, "aten::histc", strlen("aten::histc"))) return args->first->view.tensor.dtype;
  const graft_view *found = NULL;
  GRAFT_EACH_USE(use, args) {
    if (!use->view.stream || is_integral(use->view.tensor.dtype)) continue;
    if (found && found->tensor.dtype != use->view.tensor.dtype) return GRAFT_DTYPE_UNKNOWN;
    found = &use->view;
  }
  return found ? found->tensor.dtype : GRAFT_DTYPE_UNKNOWN;
}

bool graft_widening_find(const graft_op *op, const graft_uses *args, graft_dtype *out_narrow,
                         graft_dtype *out_wide) {
  const graft_dtype narrow = *out_narrow = find_narrow(op, args);
  *out_wide = GRAFT_DTYPE_UNKNOWN;
  if (narrow == GRAFT_DTYPE_FLOAT16 || narrow == GRAFT_DTYPE_BFLOAT16)
    *out_wide = GRAFT_DTYPE_FLOAT32;
  else if (narrow == GRAFT_DTYPE_COMPLEX32)
    *out_wide = GRAFT_DTYPE_COMPLEX64;
  else if (is_integral(narrow) && narrow != GRAFT_DTYPE_BOOL)
    *out_wide = GRAFT_DTYPE_FLOAT64;
  return *out_wide != GRAFT_DTYPE_UNKNOWN;
}
