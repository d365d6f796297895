#include "compiler/templates/template.h"

#include <assert.h>
#include <stdlib.h>

#include "compiler/templates/attention.h"
#include "compiler/templates/fft/fft.h"
#include "compiler/templates/matrix/factor.h"
#include "compiler/templates/scan.h"
#include "compiler/templates/sort.h"
#include "compiler/templates/spectral/spectral.h"
#include "runtime/base/status.h"

enum {
  GROUPS_PER_BUSY_GROUP = 4,    /* So that one slow thread does not hold up a launch. */
  MIN_GROUP_ELEMENTS = 1 << 13, /* Less is not worth waking a thread for. */
};

static bool is_real(const graft_target *target, const graft_node *op) {
  (void)target;
  return !graft_dtype_is_complex(op->dtype);
}

static const struct {
  graft_status (*generate)(graft_template *state);
  bool (*accepts)(const graft_target *target, const graft_node *op); /* Default: every op. */
} templates[GRAFT_PRIMITIVE_COUNT] = {
    [GRAFT_PRIMITIVE_attention] = {.generate = graft_template_attention,
                                   .accepts = graft_template_accepts_attention},
    [GRAFT_PRIMITIVE_attention_backward] = {.generate = graft_template_attention_backward,
                                            .accepts = graft_template_accepts_attention},
    [GRAFT_PRIMITIVE_fft] = {.generate = graft_template_fft, .accepts = graft_template_accepts_fft},
    [GRAFT_PRIMITIVE_eigh] = {.generate = graft_template_eigh,
                              .accepts = graft_template_accepts_spectral},
    [GRAFT_PRIMITIVE_svd] = {.generate = graft_template_svd,
                             .accepts = graft_template_accepts_spectral},
    [GRAFT_PRIMITIVE_schur] = {.generate = graft_template_schur,
                               .accepts = graft_template_accepts_spectral},
    [GRAFT_PRIMITIVE_scan] = {.generate = graft_template_scan, .accepts = is_real},
    [GRAFT_PRIMITIVE_argsort] = {.generate = graft_template_sort},
    [GRAFT_PRIMITIVE_sort] = {.generate = graft_template_sort},
    [GRAFT_PRIMITIVE_topk] = {.generate = graft_template_sort},
    [GRAFT_PRIMITIVE_triangular_solve] = {.generate = graft_template_triangular_solve,
                                          .accepts = graft_template_accepts_matrix},
    [GRAFT_PRIMITIVE_cholesky] = {.generate = graft_template_cholesky,
                                  .accepts = graft_template_accepts_matrix},
    [GRAFT_PRIMITIVE_lu] = {.generate = graft_template_lu,
                            .accepts = graft_template_accepts_matrix},
    [GRAFT_PRIMITIVE_geqrf] = {.generate = graft_template_geqrf,
                               .accepts = graft_template_accepts_matrix},
    [GRAFT_PRIMITIVE_ldl] = {.generate = graft_template_ldl,
                             .accepts = graft_template_accepts_matrix},
    [GRAFT_PRIMITIVE_permutation] = {.generate = graft_template_permutation},
};

bool graft_template_exists(const graft_target *target, const graft_node *op) {
  return templates[op->primitive].generate &&
         (!templates[op->primitive].accepts || templates[op->primitive].accepts(target, op));
}

static bool needs_wide_indices(const graft_node *node, const graft_place *place) {
  double reach = 0;
  for (int32_t d = 0; d < node->shape.rank; d++)
    reach += (double)(node->shape.sizes[d] - 1) * (double)llabs(place->layout.strides[d]);
  return reach > INT32_MAX / 8 || graft_shape_count(&node->shape) > INT32_MAX / 8;
}

graft_status graft_template_run(graft_template *state, const graft_region *region) {
  const graft_node *op = state->op = region->op;
  bool is_wide = false;
  for (int32_t i = 0; i < op->operand_count; i++) {
    graft_partition_locate(state->partition, region, op->operands[i], &state->operands[i]);
    is_wide |= needs_wide_indices(op->operands[i], &state->operands[i]);
  }
  for (int32_t i = 0; i < op->result_count; i++) {
    state->results[i] = region->stores[i].place;
    is_wide |= needs_wide_indices(region->stores[i].value, &state->results[i]);
  }
  state->index_dtype = is_wide ? GRAFT_DTYPE_INT64 : GRAFT_DTYPE_INT32;
  state->next_scratch = region->first_scratch;
  state->end_scratch = region->first_scratch + GRAFT_MAX_SCRATCH;
  state->kir = &state->lowerer->builder;
  return templates[op->primitive].generate(state);
}

graft_place graft_template_scratch(graft_template *state, graft_dtype dtype, int64_t count) {
  assert(state->next_scratch < state->end_scratch);
  const int32_t index = state->next_scratch++;
  state->partition->temporary_bytes[index] = (uint64_t)count * graft_dtype_size_bytes(dtype);
  return (graft_place){.buffer_index = index};
}

static graft_kir_value begin(graft_template *state, const char *name, int64_t group_count) {
  const graft_target *target = state->target;
  state->name = name;
  state->schedule.lanes = target->lanes;
  state->schedule.index_dtype = state->index_dtype;
  state->schedule.group_count = (uint64_t)group_count;
  state->schedule.launch_groups = target->max_groups ? target->max_groups : UINT64_MAX;
  graft_arena_init(&state->arena);
  graft_lower_begin(state->lowerer, &state->schedule, &state->arena, state->lowered);
  return state->lowerer->group;
}

graft_kir_value graft_template_begin_groups(graft_template *state, const char *name,
                                            int64_t group_count) {
  graft_kir_value group = begin(state, name, group_count);
  /* A plugin that lowers the lanes launches more groups, which have nothing to do. */
  graft_kir_value count = graft_template_size(state, "group_count", group_count);
  graft_kir_open_if(state->kir, graft_kir_less(state->kir, group, count));
  return group;
}

int64_t graft_template_count_groups(const graft_template *state, int64_t task_count,
                                    int64_t task_elements) {
  const graft_target *target = state->target;
  if (target->lanes > 1) return graft_template_divide_up(task_count, target->lanes);
  const int64_t most = GROUPS_PER_BUSY_GROUP * (int64_t)target->busy_groups;
  const int64_t wanted =
      graft_template_clamp(task_count * task_elements / MIN_GROUP_ELEMENTS, 1, most);
  return graft_template_divide_up(task_count, graft_template_divide_up(task_count, wanted));
}

graft_kir_value graft_template_begin_tasks(graft_template *state, const char *name,
                                           int64_t task_count, int64_t task_elements) {
  graft_kir_builder *kir = state->kir;
  const int64_t group_count = graft_template_count_groups(state, task_count, task_elements);
  graft_kir_value group = begin(state, name, group_count);
  graft_kir_value count = graft_template_size(state, "task_count", task_count);
  if (state->target->lanes > 1) {
    graft_kir_value first = graft_kir_mul(kir, group, graft_kir_builtin(kir, GRAFT_KIR_LANE_COUNT));
    graft_kir_value lane = graft_kir_builtin(kir, GRAFT_KIR_LANE_INDEX);
    graft_kir_value task = graft_kir_let(kir, "task", graft_kir_add(kir, first, lane));
    graft_kir_open_if(kir, graft_kir_less(kir, task, count));
    return task;
  }
  graft_kir_value share =
      graft_template_size(state, "group_tasks", graft_template_divide_up(task_count, group_count));
  graft_kir_value first = graft_kir_let(kir, "first_task", graft_kir_mul(kir, group, share));
  graft_kir_value end =
      graft_kir_apply(kir, GRAFT_PRIMITIVE_min, graft_kir_add(kir, first, share), count);
  return graft_kir_open_range(kir, "task", first, graft_kir_let(kir, "end_task", end), 1);
}

graft_status graft_template_launch(graft_template *state) {
  graft_status status = graft_lower_end(state->lowerer);
  if (!status) status = state->emit(state->context, state);
  graft_arena_release(&state->arena);
  return status;
}
