/* Builds views. A view is pushed down through elementwise nodes to the strided nodes at the leaves,
 * where it only changes strides: transpose(a + b) becomes transpose(a) + transpose(b). A value is
 * materialized first only if strides cannot express the view, or if too many nodes would be
 * copied. */
#include "compiler/ir/build.h"

enum { MAX_NODES_REPEATED = 96 };

typedef struct view {
  enum { RESHAPE, EXPAND, PERMUTE, SLICE, SLIDE, RESTRIDE } kind;
  graft_shape from, to;
  const int32_t *order;
  const graft_layout *picked;
  int32_t dim;
  int64_t first, step, dilation;

  /* The nodes under the value, each once, and what they become. */
  int32_t count;
  graft_expr before[MAX_NODES_REPEATED], after[MAX_NODES_REPEATED];
} view;

/* Composes an as_strided view with `layout`. Each row-major position that the view picks is read as
 * a mixed-radix number, with a digit for each run of evenly spaced elements in `layout`. The result
 * is strided as long as no digit ever carries. Returns false if one does. */
static bool compose(const view *change, graft_layout *layout) {
  const graft_shape *from = &change->from, *to = &change->to;
  graft_layout composed = {.offset = layout->offset};
  int64_t unit = 1;
  for (int32_t d = from->rank - 1; d >= 0;) {
    int64_t stride = layout->strides[d], length = 1;
    for (; d >= 0 && (from->sizes[d] == 1 || layout->strides[d] == stride * length); d--)
      length *= from->sizes[d];
    int64_t highest = change->picked->offset / unit % length;
    composed.offset += highest * stride;
    for (int32_t i = 0; i < to->rank; i++) {
      int64_t digit = change->picked->strides[i] / unit % length;
      composed.strides[i] += digit * stride;
      highest += digit * (to->sizes[i] - 1);
    }
    if (highest >= length) return false;
    unit *= length;
  }
  *layout = composed;
  return true;
}

/* `shape` broadcasts to the view's `from`. */
static bool restride(const view *change, const graft_shape *shape, graft_layout *layout) {
  for (int32_t d = 0; d < shape->rank; d++)
    if (shape->sizes[d] == 1) layout->strides[d] = 0;
  const graft_layout before = *layout;
  switch (change->kind) {
    case RESHAPE: return graft_layout_reshape(layout, &change->from, &change->to);
    case RESTRIDE: return compose(change, layout);
    case EXPAND: break;
    case PERMUTE:
      for (int32_t d = 0; d < shape->rank; d++)
        layout->strides[d] = before.strides[change->order[d]];
      break;
    case SLIDE:
      layout->strides[shape->rank] = change->dilation * before.strides[change->dim];
      layout->strides[change->dim] *= change->step;
      break;
    case SLICE:
      layout->offset += change->first * before.strides[change->dim];
      layout->strides[change->dim] *= change->step;
      break;
  }
  return true;
}

static int32_t index_of(const view *change, graft_expr value) {
  int32_t index = 0;
  while (index < change->count && change->before[index] != value) index++;
  return index;
}

static bool can_sink(view *change, graft_expr value) {
  if (index_of(change, value) < change->count) return true;
  if (change->count == MAX_NODES_REPEATED || value->primitive == GRAFT_PRIMITIVE_reduce)
    return false;
  change->before[change->count++] = value;
  if (graft_primitive_is_strided(value->primitive) || graft_node_is_always_materialized(value)) {
    graft_layout layout = graft_node_is_always_materialized(value)
                              ? graft_layout_row_major(&value->shape)
                              : value->layout;
    return restride(change, &value->shape, &layout);
  }
  for (int32_t i = graft_node_first_aligned(value); i < value->operand_count; i++)
    if (!can_sink(change, value->operands[i])) return false;
  return true;
}

graft_expr graft_build_packed(graft_program *program, graft_expr value) {
  if (program->failure) return NULL;
  return graft_program_add(program, &(graft_node){.primitive = GRAFT_PRIMITIVE_view,
                                                  .dtype = value->dtype,
                                                  .shape = value->shape,
                                                  .operand_count = 1,
                                                  .operands = &value,
                                                  .layout = graft_layout_row_major(&value->shape)});
}

static graft_expr sink_into_strides(graft_program *program, const view *change, graft_expr value) {
  if (!value) return NULL;
  graft_node node = *value;
  node.shape = change->to;
  restride(change, &value->shape, &node.layout);
  /* If two views cancel out, return the original value, which can then fuse with its producer. */
  graft_expr whole = node.primitive == GRAFT_PRIMITIVE_view ? node.operands[0] : NULL;
  if (whole && whole->primitive == GRAFT_PRIMITIVE_materialize && whole->dtype == node.dtype &&
      graft_shape_equal(&whole->shape, &node.shape) &&
      graft_layout_is_row_major(&node.layout, &node.shape))
    return whole;
  return graft_program_add(program, &node);
}

/* Whether the view includes every element. It may wrongly return false for overlapping windows. */
static bool keeps_all(const view *change) {
  if (change->kind == SLICE)
    return change->to.sizes[change->dim] == change->from.sizes[change->dim];
  if (change->kind != RESTRIDE) return change->kind != SLIDE;
  int64_t covered = 1;
  for (int32_t round = 0; round < change->to.rank; round++)
    for (int32_t d = 0; d < change->to.rank; d++)
      if (change->picked->strides[d] == covered) covered *= change->to.sizes[d];
  return covered == graft_shape_count(&change->from);
}

static graft_expr sink(graft_program *program, view *change, graft_expr value) {
  graft_expr *made = &change->after[index_of(change, value)];
  if (*made || program->failure) return *made;
  if (graft_node_is_always_materialized(value)) value = graft_build_packed(program, value);
  if (!value || graft_primitive_is_strided(value->primitive))
    return *made = sink_into_strides(program, change, value);
  graft_node node = *value;
  graft_expr operands[1 + GRAFT_MAX_RANK];
  for (int32_t i = 0; i < value->operand_count; i++)
    operands[i] = i < graft_node_first_aligned(value) ? value->operands[i]
                                                      : sink(program, change, value->operands[i]);
  node.shape = change->to;
  node.operands = operands;
  if (node.primitive == GRAFT_PRIMITIVE_check && !keeps_all(change)) node.first_check = -1;
  return *made = graft_program_add(program, &node);
}

static graft_expr apply(graft_program *program, view change, graft_expr value) {
  change.from = value->shape;
  return can_sink(&change, value)
             ? sink(program, &change, value)
             : sink_into_strides(program, &change, graft_build_packed(program, value));
}

graft_expr graft_build_in_memory(graft_program *program, graft_expr value) {
  if (program->failure) return NULL;
  return graft_node_is_in_memory(value) ? value : graft_build_packed(program, value);
}

graft_expr graft_build_restride(graft_program *program, graft_expr value, const graft_shape *shape,
                                const graft_layout *layout) {
  if (program->failure) return NULL;
  if (graft_shape_equal(&value->shape, shape) && graft_layout_is_row_major(layout, shape) &&
      !layout->offset)
    return value;
  int64_t last = layout->offset;
  for (int32_t d = 0; d < shape->rank; d++) last += (shape->sizes[d] - 1) * layout->strides[d];
  if (!graft_shape_count(shape) || layout->offset < 0 || last >= graft_shape_count(&value->shape))
    return graft_program_fail(program, "a view reaches outside its operand");
  return apply(program, (view){RESTRIDE, .to = *shape, .picked = layout}, value);
}

graft_expr graft_build_reshape(graft_program *program, graft_expr value, const graft_shape *shape) {
  if (program->failure) return NULL;
  if (graft_shape_equal(&value->shape, shape)) return value;
  if (graft_shape_count(shape) != graft_shape_count(&value->shape))
    return graft_program_fail(program, "a reshape changes the number of elements");
  return apply(program, (view){RESHAPE, .to = *shape}, value);
}

graft_expr graft_build_raise_rank(graft_program *program, graft_expr value, int32_t rank) {
  if (program->failure) return NULL;
  if (rank < value->shape.rank || rank > GRAFT_MAX_RANK)
    return graft_program_fail(program, "a rank is out of range");
  graft_shape shape = {.rank = rank};
  int32_t added = rank - value->shape.rank;
  for (int32_t d = 0; d < rank; d++) shape.sizes[d] = d < added ? 1 : value->shape.sizes[d - added];
  return graft_build_reshape(program, value, &shape);
}

graft_expr graft_build_expand(graft_program *program, graft_expr value, const graft_shape *shape) {
  value = graft_build_raise_rank(program, value, shape->rank);
  if (!value || graft_shape_equal(&value->shape, shape)) return value;
  graft_shape broadcast = value->shape;
  if (!graft_shape_broadcast(&broadcast, shape) || !graft_shape_equal(&broadcast, shape))
    return graft_program_fail(program, "it does not broadcast to that shape");
  return apply(program, (view){EXPAND, .to = *shape}, value);
}

graft_expr graft_build_permute(graft_program *program, graft_expr value, const int32_t *order) {
  if (program->failure) return NULL;
  view change = {PERMUTE, .to.rank = value->shape.rank, .order = order};
  graft_dims seen = 0;
  bool moves = false;
  for (int32_t d = 0; d < value->shape.rank; d++) {
    change.to.sizes[d] = value->shape.sizes[order[d]];
    seen |= 1U << order[d];
    moves |= order[d] != d;
  }
  if (seen + 1 != 1U << value->shape.rank) return graft_program_fail(program, "not a permutation");
  return moves ? apply(program, change, value) : value;
}

graft_expr graft_build_slice(graft_program *program, graft_expr value, int32_t dim, int64_t first,
                             int64_t count, int64_t step) {
  if (program->failure) return NULL;
  int64_t size = value->shape.sizes[dim], last;
  bool overflows =
      __builtin_mul_overflow(count - 1, step, &last) || __builtin_add_overflow(first, last, &last);
  if (count && (overflows || first < 0 || first >= size || last < 0 || last >= size))
    return graft_program_fail(program, "a slice is out of range");
  if (count == size && step == 1) return value;
  view change = {SLICE, .to = value->shape, .dim = dim, .first = count ? first : 0, .step = step};
  change.to.sizes[dim] = count;
  return apply(program, change, value);
}

graft_expr graft_build_slide(graft_program *program, graft_expr value, int32_t dim, int64_t count,
                             int64_t step, int64_t taps, int64_t dilation) {
  if (program->failure) return NULL;
  const int64_t size = value->shape.sizes[dim];
  const double last = (double)(count - 1) * (double)step + (double)(taps - 1) * (double)dilation;
  if (value->shape.rank == GRAFT_MAX_RANK || count < 1 || taps < 1 || step < 1 || dilation < 1 ||
      last >= (double)size)
    return graft_program_fail(program, "a window is out of range");
  view change = {SLIDE, .to = value->shape, .dim = dim, .step = count > 1 ? step : 0,
                 .dilation = taps > 1 ? dilation : 0};
  change.to.sizes[dim] = count;
  change.to.sizes[change.to.rank++] = taps;
  return apply(program, change, value);
}
