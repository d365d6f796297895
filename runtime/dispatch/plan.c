#include "runtime/dispatch/plan.h"

#include "runtime/device/state.h"
#include "runtime/dispatch/layout.h"
#include "runtime/dispatch/op_record.h"
#include "runtime/dispatch/signature_cache.h"

static bool holds_opaque(const graft_value *values, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (values[i].kind == GRAFT_KIND_OPAQUE ||
        (values[i].kind == GRAFT_KIND_LIST && holds_opaque(values[i].items, values[i].count)))
      return true;
  return false;
}

/* The values of the 0-dimensional CPU tensors, which a shape function gets as they are. */
static void put_cpu_scalars(graft_signature *key, const graft_value *values, size_t count,
                            bool is_exact) {
  for (const graft_value *value = values; value < values + count; value++) {
    if (value->kind == GRAFT_KIND_LIST) put_cpu_scalars(key, value->items, value->count, is_exact);
    if (value->kind == GRAFT_KIND_TENSOR && graft_view_of(value)->number)
      graft_signature_put_value(key, graft_view_of(value)->number, is_exact);
  }
}

/* Reads results, which are only tensors, lists of them and NONE. The views point into `*words`. */
static graft_status read_values(const int64_t **words, graft_arena *arena, graft_value *values,
                                size_t count) {
  for (graft_value *value = values; value < values + count; value++) {
    *value = (graft_value){.kind = (graft_kind) * (*words)++};
    if (value->kind == GRAFT_KIND_LIST) {
      value->count = (size_t) * (*words)++;
      graft_value *items = GRAFT_ARENA_NEW(arena, graft_value, value->count);
      if (!items) return graft_status_no_memory();
      value->items = items;
      GRAFT_TRY(read_values(words, arena, items, value->count));
    } else if (value->kind == GRAFT_KIND_TENSOR) {
      graft_view *view = GRAFT_ARENA_NEW(arena, graft_view, 1);
      if (!view) return graft_status_no_memory();
      const int64_t *at = *words;
      graft_dtype dtype = (graft_dtype)at[0];
      int32_t rank = (int32_t)(at[1] >> GRAFT_SIGNATURE_FLAG_BITS);
      uint64_t elements = 1;
      for (int32_t d = 0; d < rank; d++) elements *= (uint64_t)at[2 + d];
      *view = (graft_view){.tensor = {.dtype = dtype,
                                      .element_size_bytes = graft_dtype_size_bytes(dtype),
                                      .element_count = (int64_t)elements,
                                      .rank = rank,
                                      .sizes = at + 2,
                                      .strides = at + 2 + rank}};
      value->tensor = &view->tensor;
      *words = at + 2 + 2 * (size_t)rank;
    }
  }
  return NULL;
}

/* Copies the plan out, since another thread may evict it. Declines on a miss. */
static graft_status look_up(graft_signature_cache *cache, const graft_signature *key,
                            graft_arena *arena, const int64_t **out_plan) {
  const graft_cached_value *found = graft_signature_cache_find(cache, key);
  if (!found) return GRAFT_DECLINED;
  int64_t *plan = GRAFT_ARENA_NEW(arena, int64_t, found->size_bytes / sizeof *plan);
  if (plan) memcpy(plan, found->bytes, found->size_bytes);
  graft_signature_cache_unlock(cache);
  *out_plan = plan;
  return plan ? NULL : graft_status_no_memory();
}

static graft_status apply_layout_spec(const graft_layout_spec *spec,
                                      const graft_invocation *invocation,
                                      const graft_binding *binding, size_t index,
                                      graft_view *result) {
  const graft_layout_query query = {.args = invocation->args,
                                    .arg_count = binding->input_count,
                                    .result_index = index,
                                    .result_count = binding->entry->schema.result_count};
  return graft_layout_apply(spec, &query, invocation->arena, &result->tensor);
}

static graft_status infer(graft_invocation *invocation, const graft_binding *binding,
                          graft_value *results) {
  const graft_schema *schema = &binding->entry->schema;
  GRAFT_TRY(invocation->op->backend->frontend->infer(invocation, schema->full_name, results));
  const graft_layout_spec *spec = graft_layout_spec_find(schema->full_name);
  for (size_t i = 0; spec && i < schema->result_count; i++)
    if (results[i].kind == GRAFT_KIND_TENSOR)
      GRAFT_TRY(apply_layout_spec(spec, invocation, binding, i, (graft_view *)results[i].tensor));
  return NULL;
}

/* Not inlined, so that a uniform call does not pay for its large frame. */
__attribute__((noinline)) static graft_status get_by_signature(graft_invocation *invocation,
                                                               const graft_binding *binding,
                                                               graft_value *results) {
  const graft_op *op = invocation->op;
  const graft_schema *schema = &binding->entry->schema;
  graft_signature_cache *cache = op->backend->plans;
  graft_signature words;
  words.length = 0;
  graft_signature_put(&words, (int64_t)(uintptr_t)binding);
  graft_signature_put(&words, invocation->shape_context);
  /* A learning rate changes at each step and cannot change the shape of an elementwise op, so only
   * its range is in the key. For other ops a float may well decide a size. */
  const bool is_exact = !(op->traits & GRAFT_OP_ELEMENTWISE);
  for (size_t i = 0; i < binding->input_count; i++)
    graft_signature_put_value(&words, &invocation->args[i], is_exact);
  /* ATen's shape functions take no size from these, and attention's seed changes at each call. */
  if (!op->is_pytorchs_own)
    put_cpu_scalars(&words, invocation->args, binding->input_count, is_exact);

  const bool is_cacheable = !op->facts.is_data_dependent;
  if (is_cacheable) {
    const int64_t *plan = NULL;
    graft_status status = look_up(cache, &words, invocation->arena, &plan);
    if (!status) return read_values(&plan, invocation->arena, results, schema->result_count);
    if (status != GRAFT_DECLINED) return status;
  }

  GRAFT_TRY(infer(invocation, binding, results));
  const size_t key_length = words.length; /* The plan is written after the key. */
  for (size_t i = 0; i < schema->result_count; i++)
    graft_signature_put_value(&words, &results[i], false);
  if (!is_cacheable || words.length > GRAFT_MAX_SIGNATURE_WORDS ||
      holds_opaque(invocation->args, binding->input_count))
    return NULL;
  const graft_cached_value plan = {.bytes = words.words + key_length,
                                   .size_bytes = (words.length - key_length) * sizeof *words.words};
  words.length = key_length;
  return graft_signature_cache_add(cache, &words, plan);
}

/* Another library's shape function for an elementwise op may do anything, so only ATen's
 * qualify. */
static bool may_be_uniform(const graft_op *op) {
  return (op->traits & GRAFT_OP_ELEMENTWISE) && !op->facts.is_data_dependent &&
         op->is_pytorchs_own && !op->layout_spec && op->schema.result_count == 1;
}

graft_status graft_plan_get(graft_invocation *invocation, const graft_binding *binding,
                            graft_value *results) {
  graft_uniform_call call = {0};
  if (may_be_uniform(invocation->op))
    call = graft_uniform_call_of(invocation, binding->input_count);
  if (!call.shape) return get_by_signature(invocation, binding, results);

  const graft_dtype dtype = graft_uniform_plans_find(binding->uniform_plans, call);
  if (dtype == GRAFT_DTYPE_UNKNOWN) {
    GRAFT_TRY(get_by_signature(invocation, binding, results));
    graft_uniform_plans_add(binding->uniform_plans, call, results);
    return NULL;
  }
  graft_view *view = GRAFT_ARENA_NEW(invocation->arena, graft_view, 1);
  if (!view) return graft_status_no_memory();
  *view = (graft_view){.tensor = {.dtype = dtype,
                                  .element_size_bytes = graft_dtype_size_bytes(dtype),
                                  .element_count = call.shape->element_count,
                                  .rank = call.shape->rank,
                                  .sizes = call.shape->sizes,
                                  .strides = call.shape->strides}};
  *results = (graft_value){.kind = GRAFT_KIND_TENSOR, .tensor = &view->tensor};
  return NULL;
}

graft_status graft_plan_restride(graft_invocation *invocation, const graft_binding *binding,
                                 size_t index, graft_view *result) {
  const graft_op *op = invocation->op;
  if (!op->is_pytorchs_own || binding->form != GRAFT_FORM_SAME || result->tensor.rank < 2)
    return NULL;
  if (op->keeps_row_major && graft_values_are_row_major(invocation->args, binding->input_count))
    return NULL;
  if (op->layout_spec)
    return apply_layout_spec(op->layout_spec, invocation, binding, index, result);

  size_t count = binding->entry->schema.result_count;
  graft_value *planned = GRAFT_ARENA_NEW(invocation->arena, graft_value, count);
  if (!planned) return graft_status_no_memory();
  graft_status status = graft_plan_get(invocation, binding, planned);
  if (status) return status == GRAFT_DECLINED ? NULL : status;
  const graft_view *model =
      planned[index].kind == GRAFT_KIND_TENSOR ? graft_view_of(&planned[index]) : NULL;
  if (model && graft_view_same_sizes(model, result) && graft_view_is_dense(model))
    result->tensor.strides = model->tensor.strides;
  return NULL;
}
