/* What PyTorch's schemas leave unsaid about ops and their arguments. */
#include "runtime/dispatch/op_facts.h"

#include "runtime/base/heap.h"
#include "runtime/device/device.h"
#include "runtime/dispatch/op_record.h"
#include "runtime/memory/segment.h"

typedef enum fact {
  OVERWRITTEN,
  ADDED_TO,
  WRITTEN_UNANNOUNCED,
  FROM_HOST,
  NUMBER,
  MAY_BE_OUT
} fact;

/* Each row holds for all overloads of its op. */
static const struct {
  const char *op, *arg;
  fact fact;
} known_facts[] = {
    {"aten::bernoulli_", "self", OVERWRITTEN},
    {"aten::cauchy_", "self", OVERWRITTEN},
    {"aten::copy_", "self", OVERWRITTEN},
    {"aten::exponential_", "self", OVERWRITTEN},
    {"aten::fill_", "self", OVERWRITTEN},
    {"aten::geometric_", "self", OVERWRITTEN},
    {"aten::log_normal_", "self", OVERWRITTEN},
    {"aten::normal_", "self", OVERWRITTEN},
    {"aten::random_", "self", OVERWRITTEN},
    {"aten::uniform_", "self", OVERWRITTEN},
    {"aten::zero_", "self", OVERWRITTEN},

    {"aten::_compute_linear_combination", "out", ADDED_TO},

    {"aten::_saturate_weight_to_fp16", "weight", WRITTEN_UNANNOUNCED},
    {"aten::batch_norm_update_stats", "running_mean", WRITTEN_UNANNOUNCED},
    {"aten::batch_norm_update_stats", "running_var", WRITTEN_UNANNOUNCED},
    {"aten::batch_norm_gather_stats", "running_mean", WRITTEN_UNANNOUNCED},
    {"aten::batch_norm_gather_stats", "running_var", WRITTEN_UNANNOUNCED},
    {"aten::batch_norm_gather_stats_with_counts", "running_mean", WRITTEN_UNANNOUNCED},
    {"aten::batch_norm_gather_stats_with_counts", "running_var", WRITTEN_UNANNOUNCED},
    {"aten::native_batch_norm", "running_mean", WRITTEN_UNANNOUNCED},
    {"aten::native_batch_norm", "running_var", WRITTEN_UNANNOUNCED},

    {"aten::_ctc_loss", "input_lengths", FROM_HOST},
    {"aten::_ctc_loss", "target_lengths", FROM_HOST},
    {"aten::_ctc_loss_backward", "input_lengths", FROM_HOST},
    {"aten::_ctc_loss_backward", "target_lengths", FROM_HOST},
    {"aten::_fused_adagrad_", "lr", FROM_HOST},
    {"aten::_fused_adam_", "lr", FROM_HOST},
    {"aten::_fused_adamw_", "lr", FROM_HOST},
    {"aten::_fused_sgd_", "lr", FROM_HOST},
    {"aten::_index_put_impl_", "indices", FROM_HOST},
    {"aten::_scaled_dot_product_fused_attention_overrideable_backward", "philox_offset", FROM_HOST},
    {"aten::_scaled_dot_product_fused_attention_overrideable_backward", "philox_seed", FROM_HOST},
    {"aten::bernoulli_", "p", FROM_HOST},
    {"aten::index", "indices", FROM_HOST},
    {"aten::index_put", "indices", FROM_HOST},
    {"aten::index_put_", "indices", FROM_HOST},

    {"aten::addbmm", "self", MAY_BE_OUT},
    {"aten::addmm", "self", MAY_BE_OUT},
    {"aten::addmv", "self", MAY_BE_OUT},
    {"aten::baddbmm", "self", MAY_BE_OUT},

    {"aten::fill_", "value", NUMBER},
    {"aten::index_fill_", "value", NUMBER},
    {"aten::masked_fill_", "value", NUMBER},
};

/* Prefixes of names. One that ends in a dot matches only the op with no overload name. */
static const char *const host_only_ops[] = {
    "aten::_convolution.",
    "aten::_grid_sampler_2d_cpu_fallback.",
    "aten::_grid_sampler_2d_cpu_fallback_backward.",
    "aten::_nnpack_spatial_convolution.",
    "aten::_reshape_from_tensor.",
    "aten::_rowwise_prune.",
    "aten::_saturate_weight_to_fp16.",
    "aten::_sobol_engine_",
    "aten::choose_qparams_optimized.",
    "aten::conj_physical_.",
    "aten::convolution.",
    "aten::convolution_backward.",
    "aten::fbgemm_",
    "aten::kaiser_window",
    "aten::mkldnn_convolution.",
    "aten::mode.values",
    "aten::range.out_",
};

static bool starts_with(const char *text, const char *start) {
  return !strncmp(text, start, strlen(start));
}

static bool is_listed(const char *full_name, const char *const *list, size_t count) {
  for (size_t i = 0; i < count; i++) {
    size_t length = strlen(list[i]);
    bool is_whole = list[i][length - 1] == '.';
    if (!strncmp(full_name, list[i], length - is_whole) && !(is_whole && full_name[length - 1]))
      return true;
  }
  return false;
}

bool graft_op_is_host_only(const char *full_name) {
  return is_listed(full_name, host_only_ops, GRAFT_COUNT_OF(host_only_ops));
}

bool graft_op_has_hidden_cpu_kernel(const char *full_name) {
  return starts_with(full_name, "aten::ldexp");
}

bool graft_op_is_untagged_elementwise(const char *full_name) {
  return !strcmp(full_name, "aten::where.self_out");
}

bool graft_op_has_portable_cpu_kernel(const char *full_name) {
  return !strcmp(full_name, "aten::native_dropout");
}

static bool writes_partly(const char *full_name) {
  static const char *const starts[] = {"aten::_index_put_impl",
                                       "aten::embedding_renorm_",
                                       "aten::index_add",
                                       "aten::index_copy",
                                       "aten::index_fill",
                                       "aten::index_put",
                                       "aten::index_reduce",
                                       "aten::masked_fill",
                                       "aten::masked_scatter",
                                       "aten::put",
                                       "aten::scatter",
                                       "aten::tril",
                                       "aten::triu",
                                       "aten::where"};
  return !starts_with(full_name, "aten::") || is_listed(full_name, starts, GRAFT_COUNT_OF(starts));
}

static bool splits_lists(const char *full_name) {
  static const char *const starts[] = {"aten::_fused_adagrad_", "aten::_fused_adam_",
                                       "aten::_fused_adamw_", "aten::_fused_sgd_"};
  return is_listed(full_name, starts, GRAFT_COUNT_OF(starts));
}

int graft_op_probabilities_index(const char *full_name) {
  if (!strcmp(full_name, "aten::bernoulli.out")) return 0;
  return strcmp(full_name, "aten::bernoulli_.Tensor") ? -1 : 1;
}

static bool is_known(const graft_schema *schema, const graft_parameter *arg, fact wanted) {
  for (size_t i = 0; i < GRAFT_COUNT_OF(known_facts); i++)
    if (known_facts[i].fact == wanted && !strcmp(known_facts[i].arg, arg->name) &&
        strlen(known_facts[i].op) == schema->name_length &&
        !strncmp(known_facts[i].op, schema->full_name, schema->name_length))
      return true;
  return false;
}

static bool is_number_type(const char *type) {
  static const char *const names[] = {"Scalar", "bool", "complex", "float", "int"};
  return is_listed(type, names, GRAFT_COUNT_OF(names)) && !strchr(type, '[');
}

/* PyTorch tags these as data-dependent, but not their out= forms. */
static bool has_sizes_from_values(const char *name) {
  static const char *const prefixes[] = {"aten::bincount", "aten::_unique", "aten::unique_",
                                         "aten::repeat_interleave.Tensor", "aten::_ctc_loss."};
  return is_listed(name, prefixes, GRAFT_COUNT_OF(prefixes));
}

static graft_op_facts facts_of(const graft_op *op) {
  const graft_schema *schema = &op->schema;
  const char *name = schema->full_name;
  graft_op_facts facts = {
      .writes_partly = writes_partly(name),
      .hides_views =
          starts_with(name, "aten::unsafe_split") || starts_with(name, "aten::_unsafe_view"),
      .returns_number = schema->result_count && is_number_type(schema->results[0].type),
      .takes_masks = starts_with(name, "aten::index."),
      .splits_lists = splits_lists(name),
      .is_foreach = starts_with(name, "aten::_foreach_"),
      .convolves = strstr(name, "convolution"),
      .device_index = -1,
      .dropout_index = op->is_pytorchs_own ? graft_schema_find_arg(schema, "dropout_p") : -1,
      .size_index = starts_with(name, "aten::repeat_interleave.")
                        ? graft_schema_find_arg(schema, "output_size")
                        : -1,
      .nondeterminism = graft_nondeterminism_find(schema),
  };
  for (size_t i = 0; i < schema->arg_count; i++) {
    const graft_parameter *arg = &schema->args[i];
    facts.writes_args |= arg->is_mutable || op->args[i].writes_unannounced;
    facts.takes_generator |= starts_with(arg->type, "Generator") && !strchr(arg->type, '[');
    facts.reads_number = arg->holds_tensors && is_known(schema, arg, NUMBER);
    if (facts.device_index < 0 && starts_with(arg->type, "Device")) facts.device_index = (int32_t)i;
  }
  for (size_t i = 0; i < schema->result_count; i++)
    facts.makes_tensors |= schema->results[i].holds_tensors && !schema->results[i].is_mutable;
  facts.is_data_dependent =
      (op->traits & GRAFT_OP_DATA_DEPENDENT) || facts.takes_masks || has_sizes_from_values(name);
  facts.may_change_args = facts.writes_args || !op->is_pytorchs_own;
  facts.is_random = facts.takes_generator || (op->traits & GRAFT_OP_SEEDED);
  return facts;
}

graft_status graft_op_learn_facts(graft_op *op) {
  const graft_schema *schema = &op->schema;
  op->is_pytorchs_own = starts_with(schema->full_name, "aten::");
  op->args = GRAFT_ARENA_NEW(&op->arena, graft_arg_facts, schema->arg_count);
  if (!op->args) return graft_status_no_memory();
  for (size_t i = 0; i < schema->arg_count; i++) {
    const graft_parameter *arg = &schema->args[i];
    const bool is_out = op->is_pytorchs_own && graft_parameter_is_out(arg);
    const bool is_overwritten =
        is_out ? !is_known(schema, arg, ADDED_TO) : is_known(schema, arg, OVERWRITTEN);
    op->args[i] = (graft_arg_facts){
        .access =
            (is_overwritten ? 0U : GRAFT_ACCESS_READ) | (arg->is_mutable ? GRAFT_ACCESS_WRITE : 0U),
        .writes_unannounced = is_known(schema, arg, WRITTEN_UNANNOUNCED),
        .takes_from_host = is_known(schema, arg, FROM_HOST),
        .may_be_out = is_known(schema, arg, MAY_BE_OUT),
    };
  }
  op->facts = facts_of(op);
  return NULL;
}

graft_access graft_op_access(const graft_op *op, size_t arg_index) {
  return op->args[arg_index].access;
}

bool graft_op_may_write(const graft_op *op, size_t arg_index) {
  const graft_arg_facts *arg = &op->args[arg_index];
  return !(arg->access & GRAFT_ACCESS_WRITE) && (arg->writes_unannounced || !op->is_pytorchs_own);
}

bool graft_op_must_write_exactly(const graft_op *op, const graft_buffer *buffer) {
  return op->facts.writes_partly && op->is_pytorchs_own && buffer && buffer->is_lent;
}

bool graft_op_may_change(const graft_op *op, size_t arg_index) {
  return (graft_op_access(op, arg_index) & GRAFT_ACCESS_WRITE) || graft_op_may_write(op, arg_index);
}

bool graft_op_draws(const graft_op *op, const graft_value *args) {
  if (!op->facts.is_random || op->facts.dropout_index < 0) return op->facts.is_random;
  const graft_value *dropout = &args[op->facts.dropout_index];
  return dropout->kind != GRAFT_KIND_FLOAT || dropout->real != 0;
}

bool graft_op_names_other_device(const graft_op *op, const graft_value *args,
                                 const graft_device *device) {
  if (op->facts.device_index < 0) return false;
  for (size_t i = (size_t)op->facts.device_index; i < op->schema.arg_count; i++)
    if (args[i].kind == GRAFT_KIND_DEVICE && args[i].integer != graft_device_index(device))
      return true;
  return false;
}

bool graft_op_is_foreach_in_place(const graft_op *op) {
  return op->facts.is_foreach && op->schema.arg_count && op->schema.args[0].is_mutable;
}
