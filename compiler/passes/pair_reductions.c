/* Reductions, scatters and sorts of pairs, from those of single limbs. */
#include "compiler/passes/pairs.h"

#define PAIR(primitive, left, right) \
  graft_pair_apply(limbs, GRAFT_PRIMITIVE_##primitive, GRAFT_DTYPE_UINT64, left, right)

/* A limb whose signed order is that of the pair's high limb. It is its own inverse. */
static graft_expr ordered_high(graft_limbs *limbs, graft_dtype dtype, graft_expr high) {
  return dtype == GRAFT_DTYPE_INT64 ? high : graft_limb_biased(limbs, high);
}

/* ------------------------------------------------------------------------ Sorts */

graft_expr graft_limb_take_along(graft_limbs *limbs, graft_expr source, int32_t dim,
                                 graft_expr index) {
  if (limbs->program->failure) return NULL;
  graft_expr indices[GRAFT_MAX_RANK];
  for (int32_t d = 0; d < source->shape.rank; d++)
    indices[d] = d == dim ? index : graft_limb_iota(limbs, &source->shape, d);
  return graft_build_gather(limbs->program, source, indices);
}

static graft_expr argsort(graft_limbs *limbs, graft_primitive combiner, graft_expr keys,
                          int32_t dim) {
  if (limbs->program->failure) return NULL;
  return graft_program_add(limbs->program,
                           &(graft_node){.primitive = GRAFT_PRIMITIVE_argsort,
                                         .dtype = GRAFT_DTYPE_INT32,
                                         .shape = keys->shape,
                                         .operand_count = 1,
                                         .operands = &keys,
                                         .mask = 1U << dim,
                                         .combiner = combiner,
                                         .implementation = GRAFT_IMPLEMENTATION_INSTRUCTION,
                                         .result_count = 1});
}

/* A radix sort with two digits. */
graft_expr graft_pair_argsort(graft_limbs *limbs, graft_primitive combiner, graft_dtype dtype,
                              graft_pair keys, int32_t dim) {
  if (limbs->program->failure) return NULL;
  const graft_shape *shape = &keys.low->shape;
  graft_expr low = graft_limb_expand(limbs, graft_limb_biased(limbs, keys.low), shape);
  graft_expr by_low = argsort(limbs, combiner, low, dim);
  graft_expr high =
      ordered_high(limbs, dtype, graft_limb_take_along(limbs, keys.high, dim, by_low));
  return graft_limb_take_along(limbs, by_low, dim, argsort(limbs, combiner, high, dim));
}

/* ------------------------------------------------------------------------ Sums and extremes */

static graft_expr combine_limb(graft_limbs *limbs, graft_primitive combiner,
                               const graft_grouping *grouping, graft_expr terms, int32_t identity) {
  terms = graft_limb_expand(limbs, terms, &grouping->terms);
  if (!grouping->indices)
    return graft_build_reduce(limbs->program, combiner, terms, grouping->mask);
  const graft_node base = {.primitive = GRAFT_PRIMITIVE_constant,
                           .dtype = GRAFT_DTYPE_INT32,
                           .shape = grouping->result,
                           .bits = (uint64_t)(int64_t)identity};
  return graft_build_scatter(limbs->program, combiner, graft_program_add(limbs->program, &base),
                             grouping->indices, terms);
}

/* The low limbs are summed in digits so short that no sum wraps, which keeps every carry. */
static graft_pair sum(graft_limbs *limbs, const graft_grouping *grouping, graft_pair terms) {
  int64_t count = graft_shape_count(&grouping->terms);
  if (!grouping->indices) count /= graft_shape_count(&grouping->result);
  int32_t width = GRAFT_LIMB_BITS / 2;
  while (width > 1 && count > INT64_C(1) << (GRAFT_LIMB_BITS - width)) width--;
  if (count > INT32_MAX) graft_program_fail(limbs->program, "a sum has 2^31 terms or more");

  graft_expr high = combine_limb(limbs, GRAFT_PRIMITIVE_add, grouping, terms.high, 0);
  graft_pair total = {graft_limb_constant(limbs, high, 0), high};
  for (int32_t first = 0; first < GRAFT_LIMB_BITS; first += width) {
    graft_expr digits = graft_limb_field(limbs, terms.low, first, width);
    const graft_pair part = graft_pair_of_unsigned(
        limbs, combine_limb(limbs, GRAFT_PRIMITIVE_add, grouping, digits, 0));
    total = PAIR(add, total, PAIR(shift_left, part, graft_pair_constant(limbs, high, first)));
  }
  return total;
}

/* The low limbs decide among the terms whose high limb is the extreme one. */
static graft_pair extreme(graft_limbs *limbs, graft_primitive combiner, graft_dtype dtype,
                          const graft_grouping *grouping, graft_pair terms) {
  const int32_t identity = combiner == GRAFT_PRIMITIVE_max ? INT32_MIN : INT32_MAX;
  graft_expr highs = ordered_high(limbs, dtype, terms.high);
  graft_expr high = combine_limb(limbs, combiner, grouping, highs, identity);
  graft_expr best =
      grouping->indices ? graft_build_gather(limbs->program, high, grouping->indices) : high;
  graft_expr is_best = LIMB(eq, highs, best), lows = graft_limb_biased(limbs, terms.low);
  lows = graft_limb_select(limbs, is_best, lows, graft_limb_constant(limbs, lows, identity));
  graft_expr low =
      graft_limb_biased(limbs, combine_limb(limbs, combiner, grouping, lows, identity));
  return (graft_pair){low, ordered_high(limbs, dtype, high)};
}

/* ------------------------------------------------------------------------ Products */

static graft_expr in_memory(graft_limbs *limbs, graft_expr limb, const graft_shape *shape) {
  return graft_build_in_memory(limbs->program, graft_limb_expand(limbs, limb, shape));
}

static graft_pair slice(graft_limbs *limbs, graft_pair whole, int32_t dim, int64_t first,
                        int64_t count) {
  graft_expr low = graft_build_slice(limbs->program, whole.low, dim, first, count, 1);
  return (graft_pair){low, graft_build_slice(limbs->program, whole.high, dim, first, count, 1)};
}

/* Multiplies the first half of `dim` by the second. An odd middle element is in both. */
static graft_pair multiply_halves(graft_limbs *limbs, graft_pair terms, graft_shape *shape,
                                  int32_t dim) {
  const int64_t size = shape->sizes[dim], half = (size + 1) / 2;
  terms.low = in_memory(limbs, terms.low, shape);
  terms.high = in_memory(limbs, terms.high, shape);
  shape->sizes[dim] = half;
  graft_pair second = slice(limbs, terms, dim, size - half, half);
  if (size % 2) {
    graft_expr is_middle = LIMB_WITH(eq, graft_limb_iota(limbs, shape, dim), 0);
    second = graft_pair_select(limbs, is_middle, graft_pair_constant(limbs, is_middle, 1), second);
  }
  return PAIR(mul, slice(limbs, terms, dim, 0, half), second);
}

static graft_pair reduced_product(graft_limbs *limbs, const graft_grouping *grouping,
                                  graft_pair terms) {
  graft_shape shape = grouping->terms;
  for (int32_t d = 0; d < shape.rank; d++)
    while (shape.sizes[d] > grouping->result.sizes[d])
      terms = multiply_halves(limbs, terms, &shape, d);
  return terms;
}

static graft_expr flat_terms(graft_limbs *limbs, const graft_grouping *grouping, graft_expr limb) {
  const graft_shape flat = {1, {graft_shape_count(&grouping->terms)}};
  return graft_build_reshape(limbs->program, in_memory(limbs, limb, &grouping->terms), &flat);
}

/* Numbers each term's element from 1. A term that is out of range gets 0, as such a gather does. */
static graft_expr number_targets(graft_limbs *limbs, const graft_grouping *grouping) {
  const graft_node numbers = {.primitive = GRAFT_PRIMITIVE_iota,
                              .dtype = GRAFT_DTYPE_INT32,
                              .shape = grouping->result,
                              .layout = graft_layout_row_major(&grouping->result)};
  graft_expr from_one = LIMB_WITH(add, graft_program_add(limbs->program, &numbers), 1);
  return flat_terms(limbs, grouping,
                    graft_build_gather(limbs->program, from_one, grouping->indices));
}

static graft_pair take(graft_limbs *limbs, graft_pair vector, graft_expr index) {
  graft_expr low = graft_limb_take_along(limbs, vector.low, 0, index);
  return (graft_pair){low, graft_limb_take_along(limbs, vector.high, 0, index)};
}

/* Sorts the terms by their element, and scans each element's run. Its last term is the product. */
static graft_pair scattered_product(graft_limbs *limbs, const graft_grouping *grouping,
                                    graft_pair terms) {
  const int64_t count = graft_shape_count(&grouping->terms);
  graft_expr targets = number_targets(limbs, grouping);
  graft_expr order = argsort(limbs, GRAFT_PRIMITIVE_min, targets, 0);
  targets = graft_limb_take_along(limbs, targets, 0, order);
  terms.low = flat_terms(limbs, grouping, terms.low);
  terms.high = flat_terms(limbs, grouping, terms.high);
  terms = take(limbs, terms, order);

  const graft_shape flat = {1, {count}};
  graft_expr places = graft_limb_iota(limbs, &flat, 0);
  for (int64_t reach = 1; reach < count; reach *= 2) {
    graft_expr back = LIMB_WITH(sub, places, reach);
    graft_expr is_in_run = LIMB(eq, graft_limb_take_along(limbs, targets, 0, back), targets);
    terms = graft_pair_select(limbs, is_in_run, PAIR(mul, take(limbs, terms, back), terms), terms);
  }

  graft_expr next = graft_limb_take_along(limbs, targets, 0, LIMB_WITH(add, places, 1));
  graft_expr is_last = LIMB(ne, next, targets);
  targets = graft_limb_select(limbs, is_last, targets, graft_limb_constant(limbs, targets, 0));
  graft_expr index = LIMB_WITH(sub, targets, 1);
  const graft_grouping lasts = {
      .terms = flat, .result = {1, {graft_shape_count(&grouping->result)}}, .indices = &index};
  graft_expr products[] = {terms.low, terms.high};
  for (int32_t i = 0; i < 2; i++) {
    products[i] = combine_limb(limbs, GRAFT_PRIMITIVE_select, &lasts, products[i], i == 0);
    products[i] = graft_build_reshape(limbs->program, products[i], &grouping->result);
  }
  return (graft_pair){products[0], products[1]};
}

graft_pair graft_pair_combine(graft_limbs *limbs, graft_primitive combiner, graft_dtype dtype,
                              const graft_grouping *grouping, graft_pair terms) {
  if (combiner == GRAFT_PRIMITIVE_add) return sum(limbs, grouping, terms);
  if (combiner != GRAFT_PRIMITIVE_mul) return extreme(limbs, combiner, dtype, grouping, terms);
  return grouping->indices ? scattered_product(limbs, grouping, terms)
                           : reduced_product(limbs, grouping, terms);
}
