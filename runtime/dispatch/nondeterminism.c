/* The calls that deterministic mode refuses. They are those that raise on CUDA, so that a program
 * means the same on every accelerator. It leaves out those that torch.nn.functional avoids in
 * deterministic mode. */
#include "runtime/base/heap.h"
#include "runtime/dispatch/op_record.h"

typedef enum condition {
  ALWAYS,
  IS_GIVEN,
  IS_FLOATING,
  IS_NOT_ZERO,
  IS_MAX_MODE,
  IS_PRODUCT,
} condition;

/* Each holds for all overloads of its op, and for the in-place form, that have the argument. */
struct graft_nondeterminism {
  const char *op;
  condition condition;
  const char *arg;
};

static const graft_nondeterminism table[] = {
    {.op = "_adaptive_avg_pool2d_backward"},
    {.op = "_adaptive_avg_pool3d_backward"},
    {"_embedding_bag_backward", IS_MAX_MODE, "mode"},
    {"_embedding_bag_dense_backward", IS_MAX_MODE, "mode"},
    {.op = "_upsample_bicubic2d_aa_backward"},
    {.op = "_upsample_bilinear2d_aa_backward"},
    {.op = "adaptive_avg_pool3d_backward"},
    {.op = "adaptive_max_pool2d_backward"},
    {.op = "avg_pool3d_backward"},
    {"bincount", IS_GIVEN, "weights"},
    {.op = "fractional_max_pool2d_backward"},
    {.op = "fractional_max_pool3d_backward"},
    {.op = "grid_sampler_2d_backward"},
    {.op = "grid_sampler_3d_backward"},
    {"histc", IS_FLOATING, "self"},
    {.op = "index_reduce"},
    {.op = "max_unpool2d"},
    {.op = "max_unpool3d"},
    {"nll_loss2d_forward", IS_NOT_ZERO, "reduction"},
    {.op = "put"},
    {.op = "reflection_pad1d_backward"},
    {.op = "reflection_pad3d_backward"},
    {"scatter", IS_PRODUCT, "reduce"},
    {"scatter_reduce", IS_PRODUCT, "reduce"},
    {.op = "upsample_linear1d_backward"},
};

const graft_nondeterminism *graft_nondeterminism_find(const graft_schema *schema) {
  static const char prefix[] = "aten::";
  if (strncmp(schema->full_name, prefix, strlen(prefix)) != 0) return NULL;
  const char *name = schema->full_name + strlen(prefix);
  size_t length = schema->name_length - strlen(prefix);
  if (name[length - 1] == '_') length--;
  for (size_t i = 0; i < GRAFT_COUNT_OF(table); i++)
    if (strlen(table[i].op) == length && !strncmp(table[i].op, name, length)) return &table[i];
  return NULL;
}

static bool is_real_floating(graft_dtype dtype) {
  return (dtype >= GRAFT_DTYPE_FLOAT16 && dtype <= GRAFT_DTYPE_FLOAT64) ||
         dtype >= GRAFT_DTYPE_FLOAT8_E4M3FN;
}

bool graft_op_is_nondeterministic(const graft_op *op, const graft_value *args) {
  enum { MAX_MODE = 2 };
  const graft_nondeterminism *known = op->facts.nondeterminism;
  if (!known || !known->arg) return known;
  const int32_t index = graft_schema_find_arg(&op->schema, known->arg);
  if (index < 0) return false;
  const graft_value *value = &args[index];
  switch (known->condition) {
    case IS_GIVEN: return value->kind != GRAFT_KIND_NONE;
    case IS_FLOATING:
      return value->kind == GRAFT_KIND_TENSOR && is_real_floating(value->tensor->dtype);
    case IS_NOT_ZERO: return value->integer != 0;
    case IS_MAX_MODE: return value->integer == MAX_MODE;
    case IS_PRODUCT: /* Products of one number come out the same in any order. */
      return graft_schema_find_arg(&op->schema, "src") >= 0 &&
             (!strcmp(value->string, "multiply") || !strcmp(value->string, "prod"));
    default: return true;
  }
}
