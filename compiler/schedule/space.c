#include "compiler/schedule/space.h"

#include <stdlib.h>

typedef struct collector {
  const graft_schedule *schedule;
  const graft_step *step;
  int32_t *seen_in;
  graft_space *space;
} collector;

static bool add_walk(graft_space *space, const graft_node *node, const graft_shape *shape,
                     graft_place place) {
  if (space->walk_count == GRAFT_MAX_WALKS) return false;
  for (int32_t d = 0; d < GRAFT_MAX_RANK; d++)
    if (d >= shape->rank || shape->sizes[d] == 1) place.layout.strides[d] = 0;
  space->walks[space->walk_count++] = (graft_walk){node, place};
  return true;
}

static bool collect(const collector *from, const graft_node *node);

static bool collect_operands(const collector *from, const graft_node *node) {
  for (int32_t i = graft_node_first_aligned(node); i < node->operand_count; i++)
    if (!collect(from, node->operands[i])) return false;
  return true;
}

static bool collect(const collector *from, const graft_node *node) {
  if (from->seen_in[node->id] == from->step->number + 1) return true;
  from->seen_in[node->id] = from->step->number + 1;
  graft_place place = {-1, node->layout};
  if (node->primitive == GRAFT_PRIMITIVE_iota ||
      graft_schedule_locate(from->schedule, from->step, node, &place))
    return add_walk(from->space, node, &node->shape, place);
  return collect_operands(from, node);
}

/* The first walk through memory that tells the two apart decides which is outside. */
static bool belongs_outside(const graft_space *space, const graft_step *step, int32_t dim,
                            int32_t other) {
  const graft_dims mask = step->mask;
  if ((mask >> dim & 1) != (mask >> other & 1)) return mask >> other & 1;
  if (step->stores[0].is_ordered && mask >> dim & 1) return false;
  for (const graft_walk *walk = space->walks; walk < space->walks + space->walk_count; walk++) {
    int64_t a = llabs(walk->place.layout.strides[dim]),
            b = llabs(walk->place.layout.strides[other]);
    if (walk->place.slot >= 0 && a && b && a != b) return a > b;
  }
  return false;
}

static int32_t order_dims(const graft_space *space, const graft_step *step, int32_t *out_order) {
  int32_t count = 0;
  for (int32_t dim = 0; dim < step->shape.rank; dim++) {
    if (step->shape.sizes[dim] == 1) continue;
    int32_t at = count++;
    for (; at && belongs_outside(space, step, dim, out_order[at - 1]); at--)
      out_order[at] = out_order[at - 1];
    out_order[at] = dim;
  }
  return count;
}

static bool can_merge(const graft_space *space, int32_t outer, int32_t inner, int64_t inner_size) {
  for (const graft_walk *walk = space->walks; walk < space->walks + space->walk_count; walk++)
    if (walk->place.layout.strides[outer] != walk->place.layout.strides[inner] * inner_size)
      return false;
  return true;
}

static void make_loops(graft_space *space, const graft_step *step) {
  int32_t order[GRAFT_MAX_RANK], innermost[GRAFT_MAX_RANK] = {0},
                                 count = order_dims(space, step, order);
  graft_shape *loops = &space->loops;
  for (int32_t i = 0; i < count; i++) {
    int64_t size = step->shape.sizes[order[i]];
    bool is_along_row = step->mask >> order[i] & 1;
    if (!i || is_along_row != (step->mask >> order[i - 1] & 1) ||
        !can_merge(space, order[i - 1], order[i], size))
      loops->sizes[loops->rank++] = 1;
    loops->sizes[loops->rank - 1] *= size;
    innermost[loops->rank - 1] = order[i];
    *(is_along_row ? &space->row_length : &space->row_count) *= size;
    if (!is_along_row) space->outer_rank = loops->rank;
  }
  for (graft_walk *walk = space->walks; walk < space->walks + space->walk_count; walk++) {
    const graft_layout by_dim = walk->place.layout;
    for (int32_t d = 0; d < loops->rank; d++)
      walk->place.layout.strides[d] = by_dim.strides[innermost[d]];
  }
}

static bool is_wide(const graft_space *space) {
  const double limit = INT32_MAX / 2; /* Loops count a little past their ends. */
  bool found = (double)space->row_count > limit || (double)space->row_length > limit;
  for (const graft_walk *walk = space->walks; walk < space->walks + space->walk_count; walk++) {
    double reach = 0;
    for (int32_t d = 0; d < space->loops.rank; d++)
      reach += (double)space->loops.sizes[d] * (double)llabs(walk->place.layout.strides[d]);
    found |= reach > limit;
  }
  return found;
}

bool graft_space_make(const graft_schedule *schedule, const graft_step *step, int32_t *seen_in,
                      graft_space *out_space) {
  out_space->loops.rank = out_space->outer_rank = out_space->walk_count = 0;
  out_space->row_count = out_space->row_length = 1;
  const graft_kernel_store *end = step->stores + step->store_count;
  for (const graft_kernel_store *store = step->stores; store < end; store++)
    add_walk(out_space, NULL, store->scatters ? &(graft_shape){0} : &store->value->shape,
             store->place);
  const collector from = {schedule, step, seen_in, out_space};
  for (const graft_kernel_store *store = step->stores; store < end; store++)
    if (!(store->scatters ? collect_operands : collect)(&from, store->value)) return false;
  make_loops(out_space, step);
  out_space->is_wide = is_wide(out_space);
  return true;
}

void graft_space_move_loop(graft_space *space, int32_t from, int32_t to) {
  for (int32_t list = -1; list < space->walk_count; list++) {
    int64_t *numbers = list < 0 ? space->loops.sizes : space->walks[list].place.layout.strides;
    int64_t moved = numbers[from];
    for (int32_t at = from, step = to > from ? 1 : -1; at != to; at += step)
      numbers[at] = numbers[at + step];
    numbers[to] = moved;
  }
}

bool graft_space_add_loop(graft_space *space, bool is_along_row) {
  int32_t added = space->loops.rank;
  if (added == GRAFT_MAX_RANK) return false;
  space->loops.sizes[space->loops.rank++] = 1;
  for (int32_t i = 0; i < space->walk_count; i++) space->walks[i].place.layout.strides[added] = 1;
  graft_space_move_loop(space, added, is_along_row ? space->outer_rank : 0);
  space->outer_rank += !is_along_row;
  return true;
}
