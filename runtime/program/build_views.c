/* Building: views. Each changes the layout of the strided nodes at the bottom of a value. Only a
 * value that has none, or is costly to repeat, is put in memory first. */
#include "build.h"

enum { MOST_NODES_REPEATED = 48 };

typedef struct view {
  enum { RESHAPE, EXPAND, PERMUTE, SLICE } kind;
  graft_shape from, to;
  const int32_t *order;
  int32_t dim;
  int64_t first, step;
} view;

/* `shape` broadcasts to the view's `from`. */
static bool restride(const view *change, const graft_shape *shape, graft_layout *layout) {
  for (int32_t d = 0; d < shape->rank; d++)
    if (shape->sizes[d] == 1) layout->strides[d] = 0;
  const graft_layout before = *layout;
  switch (change->kind) {
    case RESHAPE: return graft_layout_reshape(layout, &change->from, &change->to);
    case EXPAND: break;
    case PERMUTE:
      for (int32_t d = 0; d < shape->rank; d++)
        layout->strides[d] = before.strides[change->order[d]];
      break;
    case SLICE:
      layout->offset += change->first * before.strides[change->dim];
      layout->strides[change->dim] *= change->step;
      break;
  }
  return true;
}

static int32_t first_viewed_operand(graft_expr value) {
  return value->primitive == GRAFT_PRIMITIVE_gather; /* Its source is not laid out like it. */
}

static bool can_sink(const view *change, graft_expr value, int32_t *budget) {
  if (graft_primitive_is_strided(value->primitive)) {
    graft_layout layout = value->layout;
    return restride(change, &value->shape, &layout);
  }
  if (!value->operand_count) return true;
  if (--*budget < 0 || !(graft_primitive_is_elementwise(value->primitive) ||
                         value->primitive == GRAFT_PRIMITIVE_gather))
    return false;
  for (int32_t i = first_viewed_operand(value); i < value->operand_count; i++)
    if (!can_sink(change, value->operands[i], budget)) return false;
  return true;
}

static graft_expr sink(graft_program *program, const view *change, graft_expr value) {
  graft_node node = *value;
  graft_expr operands[1 + GRAFT_MAX_RANK];
  node.shape = change->to;
  if (graft_primitive_is_strided(value->primitive)) {
    restride(change, &value->shape, &node.layout);
  } else {
    for (int32_t i = 0; i < value->operand_count; i++)
      operands[i] = i < first_viewed_operand(value) ? value->operands[i]
                                                    : sink(program, change, value->operands[i]);
    node.operands = operands;
  }
  return graft_program_add(program, &node);
}

static graft_expr stored(graft_program *program, graft_expr value) {
  return graft_program_add(program, &(graft_node){.primitive = GRAFT_PRIMITIVE_view,
                                                  .dtype = value->dtype,
                                                  .shape = value->shape,
                                                  .operand_count = 1,
                                                  .operands = &value,
                                                  .layout = graft_layout_row_major(&value->shape)});
}

static graft_expr apply(graft_program *program, view change, graft_expr value) {
  int32_t budget = MOST_NODES_REPEATED;
  change.from = value->shape;
  if (!can_sink(&change, value, &budget)) value = stored(program, value);
  return value ? sink(program, &change, value) : NULL;
}

graft_expr graft_build_in_memory(graft_program *program, graft_expr value) {
  if (program->failure) return NULL;
  bool is_there =
      value->primitive == GRAFT_PRIMITIVE_input || value->primitive == GRAFT_PRIMITIVE_view;
  return is_there ? value : stored(program, value);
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
  graft_shape joined = value->shape;
  if (!graft_shape_join(&joined, shape) || !graft_shape_equal(&joined, shape))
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
