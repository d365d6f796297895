/* Corrects the layout of results that the CPU's kernel, a decomposition or a rule has made. A
 * kernel entry's results are allocated with the right layout. */
#include "runtime/device/state.h"
#include "runtime/dispatch/layout.h"
#include "runtime/router/call.h"

static const graft_view *tensor_at(const graft_value *values, size_t index) {
  return values[index].kind == GRAFT_KIND_TENSOR ? graft_view_of(&values[index]) : NULL;
}

static bool are_row_major(const graft_described *described) {
  GRAFT_EACH_USE(use, &described->tensors) {
    if (!graft_strides_are_row_major(&use->view.tensor)) return false;
  }
  return true;
}

static bool has_strided_operand(const graft_routed_call *call) {
  GRAFT_EACH_USE(use, &call->args.tensors) {
    if (!graft_view_is_dense(&use->view)) return true;
  }
  return false;
}

/* Whether the operands and the result, unless that holds bools, have several dtypes. */
static bool mixes_dtypes(const graft_routed_call *call, const graft_view *result) {
  const graft_view *previous = result->tensor.dtype == GRAFT_DTYPE_BOOL ? NULL : result;
  GRAFT_EACH_USE(use, &call->args.tensors) {
    if (!use->view.tensor.rank) continue;
    if (previous && previous->tensor.dtype != use->view.tensor.dtype) return true;
    previous = &use->view;
  }
  return false;
}

static graft_status give_strides(graft_routed_call *call, size_t index, const graft_view *result,
                                 const int64_t *strides) {
  const graft_tensor *tensor = &result->tensor;
  bool differs = false, needs_copy = false;
  for (int32_t d = 0; d < tensor->rank; d++) {
    differs |= tensor->strides[d] != strides[d];
    needs_copy |= tensor->strides[d] != strides[d] && tensor->sizes[d] != 1;
  }
  if (!differs || (!result->buffer && tensor->element_count)) return NULL;
  return call->frontend->restride(call->invocation.frontend_data, index, strides,
                                  needs_copy && tensor->element_count);
}

static graft_status follow_spec(graft_routed_call *call) {
  const graft_op *op = call->invocation.op;
  for (size_t i = 0; !call->args.is_unfaithful && i < op->schema.result_count; i++) {
    const graft_view *result = tensor_at(call->results.values, i);
    if (!result) continue;
    const graft_layout_query query = {.args = call->args.values,
                                      .arg_count = op->schema.arg_count,
                                      .result_index = i,
                                      .result_count = op->schema.result_count};
    graft_tensor wanted = result->tensor;
    GRAFT_TRY(graft_layout_apply(op->layout_spec, &query, call->invocation.arena, &wanted));
    GRAFT_TRY(give_strides(call, i, result, wanted.strides));
  }
  return NULL;
}

static graft_status follow_shape_function(graft_routed_call *call) {
  const graft_op *op = call->invocation.op;
  graft_value *models =
      GRAFT_ARENA_NEW(call->invocation.arena, graft_value, op->schema.result_count);
  if (!models) return graft_status_no_memory();
  graft_status status = op->backend->frontend->infer(&call->invocation, graft_op_name(op), models);
  if (status) { /* The call has succeeded, so a shape function's error is ignored. */
    graft_status_free(status);
    return NULL;
  }
  for (size_t i = 0; i < op->schema.result_count; i++) {
    const graft_view *result = tensor_at(call->results.values, i), *model = tensor_at(models, i);
    if (result && result->buffer && model && graft_view_same_sizes(model, result) &&
        graft_view_is_dense(model))
      GRAFT_TRY(give_strides(call, i, result, model->tensor.strides));
  }
  return NULL;
}

static graft_status correct(graft_routed_call *call, bool are_from_rule) {
  const graft_op *op = call->invocation.op;
  if (op->layout_spec) return follow_spec(call);
  const graft_view *first = tensor_at(call->results.values, 0);
  if (first && (are_from_rule || (first->tensor.rank >= 2 && mixes_dtypes(call, first))))
    return follow_shape_function(call);
  return NULL;
}

graft_status graft_call_correct_layouts(graft_routed_call *call, bool are_from_rule) {
  const graft_op *op = call->invocation.op;
  if (!op->is_pytorchs_own || !op->facts.makes_tensors) return NULL;
  if (!op->layout_spec && !are_from_rule) {
    /* PyTorch's kernels then agree with the shape function, with one exception. The CPU's converts
     * an operand's dtype before it lays out the result, and so loses sight of gaps and repeats. */
    const uint32_t traits = GRAFT_OP_ELEMENTWISE | GRAFT_OP_STRUCTURED;
    if ((op->traits & traits) != traits || !graft_call_try_args(call) || !has_strided_operand(call))
      return NULL;
  }
  if (!graft_call_try_args(call) || !call->args.stream || !graft_call_try_results(call))
    return NULL;
  /* The common case: row-major operands give row-major results. */
  if (op->keeps_row_major && are_row_major(&call->results) && are_row_major(&call->args))
    return NULL;
  graft_status status = correct(call, are_from_rule);
  call->results = (graft_described){0};
  return status;
}
