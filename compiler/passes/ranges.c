/* Interval arithmetic. Integers wrap, so a result that may overflow may be anything. */
#include "compiler/passes/ranges.h"

static const graft_range anything = {INT64_MIN, INT64_MAX}, zero = {0, 0};

static int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }

static graft_range either(graft_range a, graft_range b) {
  return (graft_range){lesser(a.min, b.min), greater(a.max, b.max)};
}

static graft_range exactly(int64_t number) { return (graft_range){number, number}; }

/* ------------------------------------------------------------------------ Arithmetic */

static graft_range sum(graft_range a, graft_range b) {
  graft_range made;
  const bool overflows = __builtin_add_overflow(a.min, b.min, &made.min) ||
                         __builtin_add_overflow(a.max, b.max, &made.max);
  return overflows ? anything : made;
}

static graft_range product(graft_range a, graft_range b) {
  graft_range made = {INT64_MAX, INT64_MIN};
  for (int32_t corner = 0; corner < 4; corner++) {
    int64_t value;
    if (__builtin_mul_overflow(corner & 1 ? a.min : a.max, corner & 2 ? b.min : b.max, &value))
      return anything;
    made = either(made, exactly(value));
  }
  return made;
}

static graft_range negated(graft_range a) { return product(a, exactly(-1)); }
static graft_range with_either_sign(graft_range a) { return either(a, negated(a)); }

static graft_range quotient(graft_range a, graft_range b) {
  if (a.min < 0 || b.min < 0) return with_either_sign(a);
  return (graft_range){0, a.max / greater(b.min, 1)};
}

static graft_range remainder_of(graft_range a, graft_range b) {
  const int64_t most = lesser(with_either_sign(a).max, with_either_sign(b).max);
  return (graft_range){a.min < 0 ? -most : 0, most};
}

/* Of any bitwise operation: it sets no bit above the operands' highest. */
static graft_range same_width(graft_range a, graft_range b) {
  const graft_range both = either(a, b);
  int64_t ones = 0;
  while (ones < both.max || ones < ~both.min) ones = 2 * ones + 1;
  return (graft_range){both.min < 0 ? ~ones : 0, ones};
}

static graft_range masked(graft_range a, graft_range b) {
  if (a.min < 0 && b.min < 0) return same_width(a, b);
  return (graft_range){0, lesser(a.min < 0 ? b.max : a.max, b.min < 0 ? a.max : b.max)};
}

/* A negative count shifts out every bit. */
static graft_range shifted_left(graft_range a, graft_range count) {
  if (count.max > 62) return anything;
  return product(a, (graft_range){0, INT64_C(1) << greater(count.max, 0)});
}

static graft_range shifted_right(graft_range a, graft_range count, bool is_signed) {
  const int64_t least = lesser(greater(count.min, 0), 63);
  if (is_signed || a.min >= 0) return either(zero, (graft_range){a.min >> least, a.max >> least});
  return least ? (graft_range){0, (int64_t)(UINT64_MAX >> least)} : anything;
}

static graft_range of_arithmetic(const graft_node *node, graft_range a, graft_range b) {
  const bool is_signed = node->dtype == GRAFT_DTYPE_INT64;
  const bool is_as_signed = is_signed || (a.min >= 0 && b.min >= 0);
  switch (node->primitive) {
    case GRAFT_PRIMITIVE_add: return sum(a, b);
    case GRAFT_PRIMITIVE_sub: return sum(a, negated(b));
    case GRAFT_PRIMITIVE_mul: return product(a, b);
    case GRAFT_PRIMITIVE_neg: return negated(a);
    case GRAFT_PRIMITIVE_abs: return with_either_sign(a);
    case GRAFT_PRIMITIVE_div: return is_as_signed ? quotient(a, b) : anything;
    case GRAFT_PRIMITIVE_rem:
      return is_as_signed ? remainder_of(a, b) : b.min >= 0 ? either(zero, b) : anything;
    case GRAFT_PRIMITIVE_max:
      return is_as_signed ? (graft_range){greater(a.min, b.min), greater(a.max, b.max)}
                          : either(a, b);
    case GRAFT_PRIMITIVE_min:
      return is_as_signed ? (graft_range){lesser(a.min, b.min), lesser(a.max, b.max)}
                          : either(a, b);
    case GRAFT_PRIMITIVE_bit_not: return (graft_range){~a.max, ~a.min};
    case GRAFT_PRIMITIVE_bit_and: return masked(a, b);
    case GRAFT_PRIMITIVE_bit_or:
    case GRAFT_PRIMITIVE_bit_xor: return same_width(a, b);
    case GRAFT_PRIMITIVE_shift_left: return shifted_left(a, b);
    case GRAFT_PRIMITIVE_shift_right: return shifted_right(a, b, is_signed);
    case GRAFT_PRIMITIVE_floor:
    case GRAFT_PRIMITIVE_ceil:
    case GRAFT_PRIMITIVE_trunc:
    case GRAFT_PRIMITIVE_rint: return a;
    default: return anything;
  }
}

/* ------------------------------------------------------------------------ Other nodes */

static graft_range of_iota(const graft_node *node) {
  graft_range made = exactly(node->layout.offset);
  for (int32_t d = 0; d < node->shape.rank; d++) {
    const graft_range steps = {0, node->shape.sizes[d] - 1};
    made = sum(made, product(steps, exactly(node->layout.strides[d])));
  }
  return made;
}

/* Of `start` combined with up to `count` terms. */
static graft_range combined(graft_primitive combiner, graft_range start, graft_range terms,
                            int64_t count) {
  if (combiner == GRAFT_PRIMITIVE_add) return sum(start, product(terms, (graft_range){0, count}));
  if (combiner != GRAFT_PRIMITIVE_mul) return either(start, terms);
  return terms.min >= -1 && terms.max <= 1 ? with_either_sign(start) : anything;
}

static graft_range of_sort(const graft_range *ranges, const graft_node *op, bool is_indices) {
  const graft_node *keys = op->operands[0];
  if (op->primitive != GRAFT_PRIMITIVE_argsort && op->primitive != GRAFT_PRIMITIVE_sort &&
      op->primitive != GRAFT_PRIMITIVE_topk)
    return anything;
  if (!is_indices) return ranges[keys->id];
  return (graft_range){0, keys->shape.sizes[__builtin_ctz(op->mask)] - 1};
}

static graft_range of_64_bits(const graft_range *ranges, const graft_node *node) {
  const graft_node *const *in = node->operands;
  const int32_t count = node->operand_count;
  const graft_range first = count ? ranges[in[0]->id] : anything;
  const graft_range last = count ? ranges[in[count - 1]->id] : anything;
  switch (node->primitive) {
    case GRAFT_PRIMITIVE_constant: return exactly((int64_t)node->bits);
    case GRAFT_PRIMITIVE_parameter:
      return with_either_sign(exactly(node->bits ? (int64_t)node->bits : 1));
    case GRAFT_PRIMITIVE_iota: return of_iota(node);
    case GRAFT_PRIMITIVE_view:
    case GRAFT_PRIMITIVE_materialize:
    case GRAFT_PRIMITIVE_check:
    case GRAFT_PRIMITIVE_convert: return first;
    case GRAFT_PRIMITIVE_select: return either(ranges[in[1]->id], last);
    case GRAFT_PRIMITIVE_gather: return either(first, zero);
    case GRAFT_PRIMITIVE_concatenate: {
      graft_range all = first;
      for (int32_t i = 1; i < count; i++) all = either(all, ranges[in[i]->id]);
      return all;
    }
    case GRAFT_PRIMITIVE_reduce:
      return combined(node->combiner, first, first,
                      graft_shape_count(&in[0]->shape) / graft_shape_count(&node->shape) - 1);
    case GRAFT_PRIMITIVE_scatter:
      return combined(node->combiner, first, ranges[in[1]->id], graft_shape_count(&in[1]->shape));
    case GRAFT_PRIMITIVE_result: return of_sort(ranges, in[0], true);
    default:
      if (graft_primitive_is_high_level(node->primitive))
        return of_sort(ranges, node, node->primitive == GRAFT_PRIMITIVE_argsort);
      return of_arithmetic(node, first, last);
  }
}

static graft_range of_node(const graft_range *ranges, const graft_node *node) {
  if (!graft_shape_count(&node->shape)) return zero;
  if (graft_node_is_64_bit_integer(node)) return of_64_bits(ranges, node);
  if (node->dtype == GRAFT_DTYPE_BOOL) return (graft_range){0, 1};
  if (!graft_dtype_is_integer(node->dtype)) return anything;
  return (graft_range){graft_dtype_lowest(node->dtype).integer,
                       graft_dtype_highest(node->dtype).integer};
}

const graft_range *graft_ranges_find(graft_rewrite *rewrite) {
  graft_range *ranges =
      graft_program_take(rewrite->to, (size_t)rewrite->from->node_count, sizeof *ranges);
  for (const graft_node *node = rewrite->from->first; ranges && node; node = node->next)
    ranges[node->id] = of_node(ranges, node);
  return ranges;
}
