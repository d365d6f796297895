/* Shapes and layouts. */
#include "compiler/ir/program.h"

int64_t graft_shape_count(const graft_shape *shape) {
  int64_t count = 1;
  for (int32_t d = 0; d < shape->rank; d++)
    if (shape->sizes[d] < 0 || __builtin_mul_overflow(count, shape->sizes[d], &count)) return -1;
  return count;
}

bool graft_shape_equal(const graft_shape *a, const graft_shape *b) {
  if (a->rank != b->rank) return false;
  for (int32_t d = 0; d < a->rank; d++)
    if (a->sizes[d] != b->sizes[d]) return false;
  return true;
}

graft_shape graft_shape_reduced(const graft_shape *shape, graft_dims mask) {
  graft_shape reduced = *shape;
  for (int32_t d = 0; d < shape->rank; d++)
    if (mask >> d & 1) reduced.sizes[d] = 1;
  return reduced;
}

bool graft_shape_broadcast(graft_shape *shape, const graft_shape *other) {
  if (shape->rank != other->rank) return false;
  for (int32_t d = 0; d < shape->rank; d++) {
    if (shape->sizes[d] == 1) shape->sizes[d] = other->sizes[d];
    if (other->sizes[d] != 1 && other->sizes[d] != shape->sizes[d]) return false;
  }
  return true;
}

graft_layout graft_layout_row_major(const graft_shape *shape) {
  graft_layout layout = {0};
  int64_t stride = 1;
  for (int32_t d = shape->rank - 1; d >= 0; d--) {
    layout.strides[d] = stride;
    stride *= shape->sizes[d];
  }
  return layout;
}

graft_layout graft_layout_of_part(const graft_layout *layout, int32_t part) {
  graft_layout halved = {.offset = 2 * layout->offset + part};
  for (int32_t d = 0; d < GRAFT_MAX_RANK; d++) halved.strides[d] = 2 * layout->strides[d];
  return halved;
}

bool graft_layout_is_row_major(const graft_layout *layout, const graft_shape *shape) {
  graft_layout packed = graft_layout_row_major(shape);
  for (int32_t d = 0; d < shape->rank; d++)
    if (shape->sizes[d] > 1 && layout->strides[d] != packed.strides[d]) return false;
  return true;
}

/* Goes through both shapes from the innermost dimension. Each run of evenly spaced elements in
 * `from` is split into dimensions of `to`. Fails if a dimension of `to` would span two runs. */
bool graft_layout_reshape(graft_layout *layout, const graft_shape *from, const graft_shape *to) {
  graft_layout reshaped = {.offset = layout->offset};
  int32_t source = from->rank;
  int64_t left = 1, stride = 0; /* What remains of the run, and the spacing of that. */
  for (int32_t d = to->rank - 1; d >= 0 && graft_shape_count(to); d--) {
    while (left % to->sizes[d]) {
      if (from->sizes[--source] == 1) continue;
      if (left == 1) stride = layout->strides[source];
      if (layout->strides[source] != stride * left) return false;
      left *= from->sizes[source];
    }
    reshaped.strides[d] = stride;
    stride *= to->sizes[d];
    left /= to->sizes[d];
  }
  *layout = reshaped;
  return true;
}

bool graft_node_same_geometry(const graft_node *a, const graft_node *b) {
  if (!graft_shape_equal(&a->shape, &b->shape) || a->layout.offset != b->layout.offset)
    return false;
  for (int32_t d = 0; d < a->shape.rank; d++)
    if (a->shape.sizes[d] > 1 && a->layout.strides[d] != b->layout.strides[d]) return false;
  return true;
}

bool graft_node_only_reshapes(const graft_node *node) {
  return node->primitive == GRAFT_PRIMITIVE_view && node->dtype == node->operands[0]->dtype &&
         graft_layout_is_row_major(&node->layout, &node->shape) &&
         graft_shape_count(&node->shape) == graft_shape_count(&node->operands[0]->shape);
}
