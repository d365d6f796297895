#include "runtime/router/fused_ops.h"

#include <string.h>

#include "runtime/device/state.h"
#include "runtime/dispatch/op_record.h"
#include "runtime/dispatch/routes.h"

/* Whether an entry other than the op's formula may be offered such a call. */
static bool has_kernel(const graft_op *op, bool is_plain) {
  const graft_binding_list *bindings = op->bindings;
  for (size_t i = 0; i < bindings->count; i++) {
    const graft_binding *binding = bindings->items[i];
    if (binding->entry->source.route != GRAFT_ROUTE_PROGRAM &&
        (is_plain || !binding->takes_only_plain_attention))
      return true;
  }
  return false;
}

graft_attention_op graft_attention_choose(const graft_op *overrideable, const graft_op *for_cpu,
                                          graft_attention_call call) {
  if (!call.is_transformed && has_kernel(overrideable, call.is_plain))
    return GRAFT_ATTENTION_OVERRIDEABLE;
  const graft_backend *backend = overrideable->backend;
  const bool has_programs = backend->tables.programs.version;
  if (call.is_plain && (!has_programs || has_kernel(for_cpu, true))) return GRAFT_ATTENTION_FOR_CPU;

  /* The overrideable op's logsumexp is float32 when it is traced. And where single ops fall back,
   * only a plain call is as fast whole as it is unfused. */
  const bool suits_formula = has_programs && !call.is_transformed &&
                             call.dtype != GRAFT_DTYPE_FLOAT64 &&
                             (call.is_plain || !graft_routes_prefer_fallback(backend));
  return suits_formula ? GRAFT_ATTENTION_OVERRIDEABLE : GRAFT_ATTENTION_UNFUSED;
}

bool graft_op_is_recurrent_layer(const char *full_name) {
  static const char *const names[] = {"aten::gru.input", "aten::lstm.input", "aten::rnn_relu.input",
                                      "aten::rnn_tanh.input"};
  for (size_t i = 0; i < GRAFT_COUNT_OF(names); i++)
    if (!strcmp(full_name, names[i])) return true;
  return false;
}

bool graft_op_may_stay_whole(const char *full_name) {
  return !strcmp(full_name, "aten::_fused_rms_norm") || graft_op_is_recurrent_layer(full_name);
}
