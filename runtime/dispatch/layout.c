/* A layout is worked out as an order of the dimensions, innermost first. */
#include "runtime/dispatch/layout.h"

#include <assert.h>
#include <string.h>

#include "runtime/base/heap.h"
#include "runtime/dispatch/op_record.h"

enum { MAX_OPERANDS = 3 };

const graft_layout_spec *graft_op_layout_spec(const graft_op *op) { return op->layout_spec; }

bool graft_strides_are_row_major(const graft_tensor *tensor) {
  int64_t expected = 1;
  for (int32_t d = tensor->rank - 1; tensor->element_count && d >= 0; d--) {
    if (tensor->strides[d] != expected) return false;
    expected *= tensor->sizes[d];
  }
  return true;
}

bool graft_values_are_row_major(const graft_value *values, size_t count) {
  for (const graft_value *value = values; value < values + count; value++) {
    if (value->kind == GRAFT_KIND_TENSOR && !graft_strides_are_row_major(value->tensor))
      return false;
    if (value->kind == GRAFT_KIND_LIST && !graft_values_are_row_major(value->items, value->count))
      return false;
  }
  return true;
}

/* The state while one result's strides are worked out. */
typedef struct layout {
  const graft_tensor *result;
  const graft_view *operands[MAX_OPERANDS];
  size_t operand_count;
  int32_t *order;            /* Starts as row-major. */
  const graft_tensor *model; /* If set, the result takes its strides, and `order` is unused. */
} layout;

static void swap(int32_t *order, int32_t a, int32_t b) {
  int32_t dim = order[a];
  order[a] = order[b];
  order[b] = dim;
}

/* Shifts the dimensions that lay further in by one place. */
static void make_innermost(int32_t *order, int32_t dim) {
  int32_t place = 0;
  while (order[place] != dim) place++;
  for (; place > 0; place--) swap(order, place, place - 1);
}

/* ------------------------------------------------------------------------ Channels-last */

/* The dimension at a place of the channels-last order. */
static int32_t channels_last_dim(int32_t rank, int32_t place) {
  if (place == 0) return 1;
  return place == rank - 1 ? 0 : rank - place;
}

static bool is_dense_channels_last(const graft_tensor *tensor) {
  int64_t expected = 1;
  for (int32_t place = 0; place < tensor->rank; place++) {
    int32_t d = channels_last_dim(tensor->rank, place);
    if (tensor->sizes[d] != 1 && tensor->strides[d] != expected) return false;
    expected *= tensor->sizes[d];
  }
  return true;
}

/* As Tensor::suggest_memory_format, which allows gaps. */
static bool suggests_channels_last(const graft_tensor *tensor) {
  if ((tensor->rank != 4 && tensor->rank != 5) || !tensor->strides[1]) return false;
  int64_t covered = 0;
  for (int32_t place = 0; place < tensor->rank; place++) {
    int32_t d = channels_last_dim(tensor->rank, place);
    /* If an image has one element, both formats fit, and PyTorch takes it as row-major. */
    bool is_ambiguous = d == 0 && covered == tensor->strides[1];
    if (tensor->strides[d] < covered || is_ambiguous) return false;
    covered = tensor->strides[d] * tensor->sizes[d];
  }
  return true;
}

static void order_as_suggested(layout *wanted) {
  for (size_t i = 0; i < wanted->operand_count; i++) {
    const graft_tensor *operand = &wanted->operands[i]->tensor;
    if (operand->rank == wanted->result->rank && suggests_channels_last(operand))
      make_innermost(wanted->order, 1);
  }
}

/* ------------------------------------------------------------------------ Elementwise */

static int64_t broadcast_stride(const graft_tensor *operand, const graft_tensor *result,
                                int32_t dim) {
  int32_t own_dim = dim - (result->rank - operand->rank);
  return own_dim >= 0 && operand->sizes[own_dim] == result->sizes[dim] ? operand->strides[own_dim]
                                                                       : 0;
}

/* Positive if `inner` belongs outside of `outer`. The first operand that tells them apart decides,
 * and the result is 0 if none does. */
static int compare_dims(const layout *wanted, int32_t inner, int32_t outer) {
  const graft_tensor *result = wanted->result;
  for (size_t i = 0; i < wanted->operand_count; i++) {
    int64_t inner_stride = broadcast_stride(&wanted->operands[i]->tensor, result, inner);
    int64_t outer_stride = broadcast_stride(&wanted->operands[i]->tensor, result, outer);
    if (!inner_stride || !outer_stride) continue;
    if (inner_stride != outer_stride) return inner_stride > outer_stride ? 1 : -1;
    if (result->sizes[inner] > result->sizes[outer]) return 1;
  }
  return 0;
}

/* The comparison is not a total order, so only this exact insertion sort gives PyTorch's answer. */
static void order_by_strides(layout *wanted) {
  for (int32_t next = 1; next < wanted->result->rank; next++) {
    int32_t moving = next;
    for (int32_t place = next - 1; place >= 0; place--) {
      int comparison = compare_dims(wanted, wanted->order[place], wanted->order[moving]);
      if (comparison < 0) break;
      if (comparison == 0) continue;
      swap(wanted->order, place, moving);
      moving = place;
    }
  }
}

static bool have_equal(const int64_t *a, const int64_t *b, int32_t rank) {
  return !memcmp(a, b, (size_t)rank * sizeof *a);
}

static bool has_sizes_of(const graft_tensor *operand, const graft_tensor *result) {
  return operand->rank == result->rank && have_equal(operand->sizes, result->sizes, result->rank);
}

/* TensorIterator's short cuts differ from its sort in the strides of dimensions of size 1. */
static void order_elementwise(layout *wanted) {
  const graft_tensor *first = &wanted->operands[0]->tensor;
  bool are_contiguous = true, are_channels_last = wanted->result->rank == 4, are_alike = true;
  for (size_t i = 0; i < wanted->operand_count; i++) {
    const graft_view *operand = wanted->operands[i];
    bool fits = has_sizes_of(&operand->tensor, wanted->result);
    are_contiguous = are_contiguous && fits && graft_view_is_contiguous(operand);
    are_channels_last = are_channels_last && fits && is_dense_channels_last(&operand->tensor);
    are_alike = are_alike && fits && graft_view_is_dense(operand) &&
                have_equal(operand->tensor.strides, first->strides, first->rank);
  }
  if (are_contiguous) return;
  if (are_channels_last)
    make_innermost(wanted->order, 1);
  else if (are_alike)
    wanted->model = first;
  else
    order_by_strides(wanted);
}

/* Returns whether the result is like its operand at all. */
static bool order_as_preserved(layout *wanted, const graft_layout_query *query) {
  for (const graft_value *arg = query->args; arg < query->args + query->arg_count; arg++)
    if (arg->kind == GRAFT_KIND_MEMORY_FORMAT && arg->integer != GRAFT_FORMAT_PRESERVE)
      return false;
  if (query->result_index >= wanted->operand_count) return false;
  const graft_view *operand = wanted->operands[query->result_index];
  if (operand->tensor.rank != wanted->result->rank) return false;
  wanted->operands[0] = operand;
  wanted->operand_count = 1;
  /* Attention's output may have another width than its query. */
  if (has_sizes_of(&operand->tensor, wanted->result) && graft_view_is_dense(operand))
    wanted->model = &operand->tensor;
  else
    order_by_strides(wanted);
  return true;
}

/* ------------------------------------------------------------------------ Fourier transforms */

static bool lists_dim(const graft_value *dims, int32_t dim) {
  for (size_t i = 0; i < dims->count; i++)
    if (dims->items[i].integer == dim) return true;
  return false;
}

static void order_for_fourier(layout *wanted, const graft_value *dims, bool is_real) {
  const int64_t *strides = wanted->operands[0]->tensor.strides;
  int32_t *order = wanted->order;
  for (int32_t next = 1; next < wanted->result->rank; next++)
    for (int32_t place = next; place > 0; place--) {
      int32_t inner = order[place - 1], outer = order[place];
      bool is_misplaced = lists_dim(dims, inner) == lists_dim(dims, outer)
                              ? strides[inner] > strides[outer]
                              : lists_dim(dims, outer);
      if (!is_misplaced) break;
      swap(order, place - 1, place);
    }
  int64_t halved = is_real && dims->count ? dims->items[dims->count - 1].integer : -1;
  if (halved >= 0 && halved < wanted->result->rank) make_innermost(order, (int32_t)halved);
}

/* ------------------------------------------------------------------------ Applying */

/* Returns whether the spec covers the result. */
static bool find_order(const graft_layout_spec *spec, const graft_layout_query *query,
                       layout *wanted) {
  static const graft_view number = {.tensor = {.element_count = 1}};
  const graft_value *last_operand = NULL;
  for (const char *digit = spec->operands; *digit; digit++) {
    size_t position = (size_t)(*digit - '0');
    if (position >= query->arg_count) return false;
    last_operand = &query->args[position];
    assert(wanted->operand_count < MAX_OPERANDS);
    wanted->operands[wanted->operand_count++] =
        last_operand->kind == GRAFT_KIND_TENSOR ? graft_view_of(last_operand) : &number;
  }
  switch (spec->kind) {
    case GRAFT_LAYOUT_ROW_MAJOR: return true;
    case GRAFT_LAYOUT_COLUMN_MAJOR:
      if (query->result_index + 1 == query->result_count && wanted->result->rank >= 2)
        swap(wanted->order, 0, 1);
      return true;
    case GRAFT_LAYOUT_FIRST_COLUMN_MAJOR:
      if (!query->result_index && wanted->result->rank >= 2) swap(wanted->order, 0, 1);
      return true;
    case GRAFT_LAYOUT_ELEMENTWISE: order_elementwise(wanted); return true;
    case GRAFT_LAYOUT_PRESERVED: return order_as_preserved(wanted, query);
    case GRAFT_LAYOUT_SUGGESTED: order_as_suggested(wanted); return true;
    case GRAFT_LAYOUT_FOURIER:
    case GRAFT_LAYOUT_REAL_FOURIER:
      if (!last_operand || wanted->operands[0]->tensor.rank != wanted->result->rank) return false;
      order_for_fourier(wanted, last_operand, spec->kind == GRAFT_LAYOUT_REAL_FOURIER);
      return true;
  }
  return false;
}

graft_status graft_layout_apply(const graft_layout_spec *spec, const graft_layout_query *query,
                                graft_arena *arena, graft_tensor *result) {
  int32_t rank = result->rank;
  /* PyTorch checks the stride of the sparse indices that it takes from nonzero, even if empty. */
  if (!rank || (!result->element_count && spec->kind != GRAFT_LAYOUT_COLUMN_MAJOR)) return NULL;
  int32_t *order = GRAFT_ARENA_NEW(arena, int32_t, rank);
  int64_t *strides = GRAFT_ARENA_NEW(arena, int64_t, rank);
  if (!order || !strides) return graft_status_no_memory();
  for (int32_t place = 0; place < rank; place++) order[place] = rank - 1 - place;
  layout wanted = {.result = result, .order = order};
  if (!find_order(spec, query, &wanted)) return NULL;

  int64_t covered = 1;
  for (int32_t place = 0; place < rank; place++) {
    int32_t d = order[place];
    strides[d] = wanted.model ? wanted.model->strides[d] : covered;
    covered *= result->sizes[d];
  }
  result->strides = strides;
  return NULL;
}
