/* Building: scans and sorts, as passes over memory that are all one kernel with other arguments. */
#include "compiler/ir/build.h"

#define APPLY(primitive, left, right) \
  graft_build_apply(program, GRAFT_PRIMITIVE_##primitive, left, right)

/* Each pass doubles the stretch that an element has taken in, so sums are pairwise. */
graft_expr graft_build_scan(graft_program *program, graft_primitive combiner, graft_expr value,
                            int32_t dim) {
  if (program->failure || !graft_shape_count(&value->shape)) return program->failure ? NULL : value;
  const graft_shape shape = value->shape;
  for (int64_t reach = 1; reach < shape.sizes[dim]; reach *= 2) {
    value = graft_build_in_memory(program, value);
    graft_expr back =
        graft_build_expand(program, graft_build_iota(program, &shape, dim, -reach, 1), &shape);
    graft_expr earlier = graft_build_take_along(program, value, dim, back);
    value = graft_build_select(program, APPLY(lt, back, graft_build_size(program, 0)), value,
                               graft_build_apply(program, combiner, earlier, value));
  }
  return value;
}

static graft_expr is_less(graft_program *program, graft_expr a, graft_expr b) {
  return APPLY(bit_or, APPLY(lt, a, b), APPLY(bit_and, APPLY(ne, b, b), APPLY(eq, a, a)));
}

/* Each place is compared with `place ^ partner_bits`, and the lower of the two gets the earlier. */
static graft_expr exchange(graft_program *program, graft_expr keys, graft_expr order, int32_t dim,
                           int64_t partner_bits, bool descending) {
  const graft_shape *shape = &keys->shape;
  graft_expr place =
      graft_build_expand(program, graft_build_iota(program, shape, dim, 0, 1), shape);
  graft_expr partner = APPLY(bit_xor, place, graft_build_size(program, partner_bits));
  graft_expr ours = graft_build_in_memory(program, order);
  graft_expr theirs = graft_build_take_along(program, ours, dim, partner);
  graft_expr a = graft_build_take_along(program, keys, dim, descending ? theirs : ours);
  graft_expr b = graft_build_take_along(program, keys, dim, descending ? ours : theirs);
  graft_expr ties_for_us =
      APPLY(bit_and, APPLY(bit_not, is_less(program, b, a), NULL), APPLY(lt, ours, theirs));
  graft_expr ours_is_earlier = APPLY(bit_or, is_less(program, a, b), ties_for_us);
  graft_expr is_alone = APPLY(le, graft_build_size(program, shape->sizes[dim]), partner);
  graft_expr stays = APPLY(bit_or, is_alone, APPLY(eq, ours_is_earlier, APPLY(lt, place, partner)));
  return graft_build_select(program, stays, ours, theirs);
}

/* A bitonic network in which every comparison points the same way, so any length will do. */
static graft_expr sorting_network(graft_program *program, graft_expr value, int32_t dim,
                                  bool descending) {
  graft_expr keys = graft_build_in_memory(program, value);
  if (!keys) return NULL;
  const graft_shape *shape = &keys->shape;
  graft_expr order =
      graft_build_expand(program, graft_build_iota(program, shape, dim, 0, 1), shape);
  for (int64_t half = 1; graft_shape_count(shape) && half < shape->sizes[dim]; half *= 2) {
    order = exchange(program, keys, order, dim, 2 * half - 1, descending);
    for (int64_t gap = half / 2; gap; gap /= 2)
      order = exchange(program, keys, order, dim, gap, descending);
  }
  return order;
}

graft_expr graft_build_argsort(graft_program *program, graft_expr value, int32_t dim,
                               bool descending) {
  if (program->failure) return NULL;
  if (!program->capabilities.translates || !graft_shape_count(&value->shape) ||
      value->shape.sizes[dim] < 2)
    return sorting_network(program, value, dim, descending);
  /* A graph compiler would take seconds over the network's passes, and has a sort of its own. */
  return graft_program_add(
      program, &(graft_node){.primitive = GRAFT_PRIMITIVE_argsort,
                             .dtype = GRAFT_DTYPE_INT64,
                             .shape = value->shape,
                             .operand_count = 1,
                             .operands = &value,
                             .mask = 1U << dim,
                             .combiner = descending ? GRAFT_PRIMITIVE_max : GRAFT_PRIMITIVE_min});
}
