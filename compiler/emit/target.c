#include "compiler/emit/target.h"

#include "runtime/base/heap.h"
#include "runtime/base/status.h"

enum { MIN_ARGUMENT_BYTES = 1024, MIN_PRIVATE_BYTES = 65536 };

void graft_dialect_fill_in(graft_dialect *dialect) {
  if (!dialect->function) dialect->function = "static inline";
  if (!dialect->int64) dialect->int64 = "long long";
  if (!dialect->float_suffix) dialect->float_suffix = "f";
  if (!dialect->fast_multiply_add) dialect->fast_multiply_add = "return a * b + c;";
  const char **texts[] = {&dialect->prelude,
                          &dialect->kernel,
                          &dialect->global,
                          &dialect->group_index,
                          &dialect->lane_index,
                          &dialect->shared,
                          &dialect->barrier,
                          &dialect->global_barrier,
                          &dialect->vector_loop,
                          &dialect->vector_total,
                          &dialect->multiply_add,
                          &dialect->compare_and_swap32,
                          &dialect->compare_and_swap64,
                          &dialect->from_float16,
                          &dialect->to_float16,
                          &dialect->to_bfloat16,
                          &dialect->atomic_add,
                          &dialect->subgroup_exchange,
                          &dialect->multiply_float16_fragments,
                          &dialect->multiply_bfloat16_fragments,
                          &dialect->load_fragments,
                          &dialect->load_transposed_fragments};
  for (size_t i = 0; i < GRAFT_COUNT_OF(texts); i++)
    if (!*texts[i]) *texts[i] = "";
}

bool graft_dialect_lacks_int64(const graft_plugin *plugin, graft_dtype_set missing_dtypes) {
  return plugin->abi_minor >= 1 && missing_dtypes & GRAFT_DTYPE_BIT(GRAFT_DTYPE_INT64);
}

static graft_status check_fragments(const graft_target *target) {
  const graft_dialect *dialect = target->dialect;
  graft_dtype_set spelt = 0;
  if (*dialect->multiply_float16_fragments) spelt |= GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT16);
  if (*dialect->multiply_bfloat16_fragments) spelt |= GRAFT_DTYPE_BIT(GRAFT_DTYPE_BFLOAT16);
  if (target->fragment_dtypes & ~spelt || !*dialect->load_fragments ||
      !*dialect->load_transposed_fragments)
    return graft_status_make(GRAFT_CODE_INVALID,
                             "its dialect cannot load and multiply all of its fragment_dtypes");
  if (target->lanes < 64 || target->lanes > 256 || target->subgroup_lanes < 32 ||
      target->access_bytes != 16)
    return graft_status_make(GRAFT_CODE_INVALID,
                             "it has fragment_dtypes, so it needs 64 to 256 lanes, 32 "
                             "subgroup_lanes or more and 16 access_bytes");
  return NULL;
}

static graft_status check_lane_features(const graft_target *target) {
  const uint32_t subgroup_lanes = target->subgroup_lanes, access_bytes = target->access_bytes;
  if (subgroup_lanes & (subgroup_lanes - 1) || subgroup_lanes > target->lanes)
    return graft_status_make(GRAFT_CODE_INVALID,
                             "its subgroup_lanes, %u, are no power of two up to its lanes",
                             subgroup_lanes);
  if (subgroup_lanes && !*target->dialect->subgroup_exchange)
    return graft_status_make(GRAFT_CODE_INVALID,
                             "it has subgroup_lanes, so its dialect needs subgroup_exchange");
  if (access_bytes && access_bytes != 8 && access_bytes != 16)
    return graft_status_make(GRAFT_CODE_INVALID, "its access_bytes, %u, are not 8 or 16",
                             access_bytes);
  return target->fragment_dtypes ? check_fragments(target) : NULL;
}

graft_status graft_target_complete(graft_target *target, const graft_program_ops *ops) {
  const graft_dialect *dialect = target->dialect;
  if (!target->lanes) target->lanes = 1;
  if (target->lanes & (target->lanes - 1))
    return graft_status_make(GRAFT_CODE_INVALID, "its lanes, %u, are no power of two",
                             target->lanes);
  if (target->lanes > 1 &&
      !(*dialect->group_index && *dialect->lane_index && *dialect->shared && *dialect->barrier))
    return graft_status_make(
        GRAFT_CODE_INVALID,
        "it has several lanes, so its dialect needs group_index, lane_index, shared and barrier");
  if (target->matmul_dtypes && !ops->matmul)
    return graft_status_make(GRAFT_CODE_INVALID, "it has matmul_dtypes but no matmul");
  if (target->narrow_matmul_dtypes &
      ~(GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT16) | GRAFT_DTYPE_BIT(GRAFT_DTYPE_BFLOAT16)))
    return graft_status_make(GRAFT_CODE_INVALID,
                             "its narrow_matmul_dtypes has more than float16 and bfloat16");
  if (target->narrow_matmul_dtypes && !ops->matmul)
    return graft_status_make(GRAFT_CODE_INVALID, "it has narrow_matmul_dtypes but no matmul");
  const uint32_t vector_bytes = target->vector_bytes;
  if (vector_bytes && vector_bytes != 16 && vector_bytes != 32 && vector_bytes != 64)
    return graft_status_make(GRAFT_CODE_INVALID, "its vector_bytes, %u, are not 16, 32 or 64",
                             vector_bytes);
  if (target->lanes > 1) target->vector_bytes = 0;
  if (target->private_bytes < MIN_PRIVATE_BYTES) target->private_bytes = MIN_PRIVATE_BYTES;
  if (!target->busy_groups) target->busy_groups = 1;
  if (!target->argument_bytes) target->argument_bytes = MIN_ARGUMENT_BYTES;
  return check_lane_features(target);
}
