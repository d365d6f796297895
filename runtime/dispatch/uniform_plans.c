#include "runtime/dispatch/uniform_plans.h"

#include "runtime/base/heap.h"
#include "runtime/dispatch/signature.h"

/* From its high bits down, a word holds the arguments, the rank, the default dtype and the result's
 * dtype. */
enum { MAX_ARGS = 4, KIND_BITS = 4, DETAIL_BITS = 8, RANK_BITS = 4, DTYPE_BITS = 6 };
_Static_assert((KIND_BITS + DETAIL_BITS) * MAX_ARGS + RANK_BITS + 2 * DTYPE_BITS <= 64, "a word");

/* Stricter than being contiguous: dimensions of size 1 count too, and it has elements. */
static bool is_row_major(const graft_tensor *tensor) {
  if (!tensor->element_count) return false;
  int64_t expected = 1;
  for (int32_t d = tensor->rank - 1; d >= 0; d--) {
    if (tensor->strides[d] != expected) return false;
    expected *= tensor->sizes[d];
  }
  return true;
}

static bool have_same_layout(const graft_tensor *a, const graft_tensor *b) {
  if (a->rank != b->rank) return false;
  for (int32_t d = 0; d < a->rank; d++)
    if (a->sizes[d] != b->sizes[d] || a->strides[d] != b->strides[d]) return false;
  return true;
}

/* Packs what a shape function could ask about an argument, other than its kind, into DETAIL_BITS.
 * Returns -1 if the argument makes the call non-uniform. */
static int64_t detail_of(const graft_value *arg, const graft_tensor **shape) {
  if (arg->kind == GRAFT_KIND_TENSOR) {
    const graft_view *view = graft_view_of(arg);
    if (!view->number) {
      if (!view->stream) return -1;
      if (!(*shape ? have_same_layout(*shape, arg->tensor) : is_row_major(arg->tensor))) return -1;
      *shape = arg->tensor;
    }
    return view->tensor.dtype << 2 | !view->number << 1 | view->is_weak;
  }
  switch (arg->kind) {
    case GRAFT_KIND_NONE: return 0;
    case GRAFT_KIND_BOOL: return arg->boolean;
    case GRAFT_KIND_INT: return arg->integer == (int8_t)arg->integer ? (uint8_t)arg->integer : -1;
    case GRAFT_KIND_FLOAT: return (uint8_t)graft_signature_range_of(arg->real);
    default: return -1;
  }
}

graft_uniform_call graft_uniform_call_of(const graft_invocation *invocation, size_t input_count) {
  const graft_uniform_call none = {0};
  if (input_count > MAX_ARGS) return none;
  const graft_tensor *shape = NULL;
  uint64_t key = 0;
  for (const graft_value *arg = invocation->args; arg < invocation->args + input_count; arg++) {
    const int64_t detail = detail_of(arg, &shape);
    if (detail < 0) return none;
    key = (key << KIND_BITS | (uint64_t)arg->kind) << DETAIL_BITS | (uint64_t)detail;
  }
  if (!shape || shape->rank >> RANK_BITS) return none;
  key = key << RANK_BITS | (uint64_t)shape->rank;
  key = key << DTYPE_BITS | (uint64_t)invocation->default_dtype;
  return (graft_uniform_call){.shape = shape, .key = key};
}

static atomic_uint_fast64_t *word_for(graft_uniform_plans *plans, uint64_t key) {
  const uint64_t hash = key * UINT64_C(0x9E3779B97F4A7C15) >> 56;
  return &plans->words[hash % GRAFT_COUNT_OF(plans->words)];
}

graft_dtype graft_uniform_plans_find(graft_uniform_plans *plans, graft_uniform_call call) {
  const uint64_t word = atomic_load_explicit(word_for(plans, call.key), memory_order_relaxed);
  if (word >> DTYPE_BITS != call.key) return GRAFT_DTYPE_UNKNOWN;
  return (graft_dtype)(word % (1U << DTYPE_BITS));
}

void graft_uniform_plans_add(graft_uniform_plans *plans, graft_uniform_call call,
                             const graft_value *result) {
  if (result->kind != GRAFT_KIND_TENSOR || !have_same_layout(result->tensor, call.shape)) return;
  const uint64_t word = call.key << DTYPE_BITS | (uint64_t)result->tensor->dtype;
  atomic_store_explicit(word_for(plans, call.key), word, memory_order_relaxed);
}
