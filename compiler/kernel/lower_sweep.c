/* Lowering: what every loop nest does in a sweep, which is to hoist, to accumulate and to store. */
#include "compiler/kernel/lowerer.h"

void graft_lower_visit_roots(graft_lowerer *lowerer, const graft_sweep *sweep,
                             graft_lower_visitor *visit, const void *context) {
  lowerer->visit_count++;
  for (int32_t i = 0; i < sweep->reduction_count; i++)
    visit(lowerer, sweep->reductions[i]->operands[0], context);
  for (int32_t i = 0; i < lowerer->region->store_count; i++)
    if (sweep->stores >> i & 1) visit(lowerer, lowerer->region->stores[i].value, context);
}

bool graft_lower_is_first_visit(graft_lowerer *lowerer, const graft_node *node) {
  graft_lowered_node *state = graft_lower_node(lowerer, node);
  if (state->visit == lowerer->visit_count) return false;
  state->visit = lowerer->visit_count;
  return true;
}

static void hoist(graft_lowerer *lowerer, const graft_node *node, const void *context) {
  if (!graft_lower_is_first_visit(lowerer, node)) return;
  const graft_lowered_node *state = graft_lower_node(lowerer, node);
  const bool is_access = graft_analysis_is_access(lowerer->analysis, node);
  const bool has_value = is_access || node->primitive != GRAFT_PRIMITIVE_scatter;
  if (has_value && !state->varies) {
    graft_lower_value(lowerer, node);
    return;
  }
  if (is_access || state->saved) return;
  for (int32_t i = graft_node_first_aligned(node); i < node->operand_count; i++)
    hoist(lowerer, node->operands[i], context);
}

void graft_lower_hoist(graft_lowerer *lowerer, const graft_sweep *sweep) {
  graft_lower_visit_roots(lowerer, sweep, hoist, NULL);
}

/* All values first, since a store may replace what a later value reads. */
void graft_lower_stores(graft_lowerer *lowerer, uint32_t stores) {
  const graft_region *region = lowerer->region;
  for (int32_t i = 0; i < region->store_count; i++)
    if (stores >> i & 1 && !region->stores[i].scatters)
      graft_lower_value(lowerer, region->stores[i].value);
  for (int32_t i = 0; i < region->store_count; i++)
    if (stores >> i & 1) graft_lower_store(lowerer, i);
}

/* ------------------------------------------------------------------------ Reductions */

graft_kir_value graft_lower_identity(graft_lowerer *lowerer, const graft_node *reduction) {
  graft_kir_builder *kir = &lowerer->builder;
  const graft_dtype dtype = reduction->dtype;
  if (reduction->combiner == GRAFT_PRIMITIVE_add) return graft_kir_constant(kir, dtype, 0);
  if (reduction->combiner == GRAFT_PRIMITIVE_mul) return graft_kir_constant(kir, dtype, 1);

  const bool is_max = reduction->combiner == GRAFT_PRIMITIVE_max;
  if (dtype == GRAFT_DTYPE_FLOAT32)
    return graft_lower_bits(lowerer, dtype, is_max ? 0xff800000 : 0x7f800000);
  if (dtype == GRAFT_DTYPE_FLOAT64)
    return graft_lower_bits(lowerer, dtype, is_max ? 0xfff0000000000000 : 0x7ff0000000000000);
  const graft_value limit = is_max ? graft_dtype_lowest(dtype) : graft_dtype_highest(dtype);
  return graft_kir_constant(kir, dtype, limit.integer);
}

void graft_lower_combine(graft_lowerer *lowerer, graft_primitive combiner,
                         const graft_kir_variable *accumulator, graft_kir_value term) {
  graft_kir_value old = graft_lower_get(lowerer, accumulator);
  graft_lower_set(lowerer, accumulator, graft_kir_apply(&lowerer->builder, combiner, old, term));
}

bool graft_lower_is_compensated(const graft_node *reduction) {
  return reduction->combiner == GRAFT_PRIMITIVE_add && graft_dtype_is_floating(reduction->dtype);
}

void graft_lower_terms(graft_lowerer *lowerer, const graft_sweep *sweep) {
  for (int32_t i = 0; i < sweep->reduction_count; i++) {
    const graft_node *reduction = sweep->reductions[i];
    const graft_lowered_node *state = graft_lower_node(lowerer, reduction);
    const graft_kir_variable *into =
        graft_lower_is_compensated(reduction) ? state->partial : state->accumulator;
    graft_kir_value term = graft_lower_value(lowerer, reduction->operands[0]);
    graft_lower_combine(lowerer, reduction->combiner, into, term);
  }
}

void graft_lower_compensate(graft_lowerer *lowerer, const graft_node *reduction) {
  graft_kir_builder *kir = &lowerer->builder;
  const graft_lowered_node *state = graft_lower_node(lowerer, reduction);
  graft_kir_value old = graft_lower_get(lowerer, state->accumulator);
  graft_kir_value partial = graft_lower_get(lowerer, state->partial);
  graft_kir_value sum =
      graft_kir_let(kir, "sum", graft_kir_apply(kir, GRAFT_PRIMITIVE_add, old, partial));
  graft_kir_value added = graft_kir_apply(kir, GRAFT_PRIMITIVE_sub, sum, old);
  graft_kir_value lost = graft_kir_apply(kir, GRAFT_PRIMITIVE_sub, partial, added);

  /* If the sum is infinite, the correction would be NaN, so use 0. */
  graft_kir_value zero_if_finite = graft_kir_apply(kir, GRAFT_PRIMITIVE_sub, sum, sum);
  graft_kir_value is_finite = graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_eq, zero_if_finite);
  graft_kir_value zero = graft_kir_constant(kir, reduction->dtype, 0);
  graft_lower_set(lowerer, state->partial, graft_kir_select(kir, is_finite, lost, zero));
  graft_lower_set(lowerer, state->accumulator, sum);
}
