/* Removes 64-bit integers, for a translating device that has none. Each becomes a pair of int32
 * limbs, which in memory lie side by side, the low one first.
 *
 * Where the range analysis shows that a value fits 32 bits, one op on the low limbs computes it,
 * and its high limb is only its sign. That is dead code unless a wider value needs it. */
#include <inttypes.h>

#include "compiler/passes/pairs.h"
#include "compiler/passes/ranges.h"
#include "runtime/base/status.h"

typedef struct narrower {
  graft_rewrite *rewrite;
  graft_limbs *limbs;
  const graft_range *ranges; /* By node id. */
  graft_pair *pairs;         /* Likewise, for a 64-bit node. */
} narrower;

static bool is_wide(const graft_node *node) { return graft_node_is_64_bit_integer(node); }

/* Whether the low limb, as an int32, is the number itself. */
static bool is_one_limb(const narrower *state, const graft_node *node) {
  const graft_range range = state->ranges[node->id];
  return graft_range_fits_int32(range) && (node->dtype == GRAFT_DTYPE_INT64 || range.min >= 0);
}

static graft_pair pair_of(const narrower *state, const graft_node *node) {
  return state->pairs[node->id];
}

/* The node's value with all its shape, or if it has 64 bits, its low or high limb. */
static graft_expr expanded(const narrower *state, const graft_node *node, bool is_high) {
  if (!is_wide(node)) return state->rewrite->values[node->id];
  const graft_pair pair = pair_of(state, node);
  return graft_limb_expand(state->limbs, is_high ? pair.high : pair.low, &node->shape);
}

static bool has_constant_high(graft_range range) {
  return range.min >> GRAFT_LIMB_BITS == range.max >> GRAFT_LIMB_BITS;
}

static bool needs_high(const narrower *state, const graft_node *node) {
  const graft_range range = state->ranges[node->id];
  return is_wide(node) && !has_constant_high(range) && !graft_range_fits_int32(range);
}

/* Sets the node's replacement. `made.high` counts only if the node needs it. */
static void define(narrower *state, const graft_node *node, graft_pair made) {
  graft_limbs *limbs = state->limbs;
  const graft_range range = state->ranges[node->id];
  if (!is_wide(node)) {
    state->rewrite->values[node->id] = graft_limb_expand(limbs, made.low, &node->shape);
    return;
  }
  if (!range.min && !range.max) made.low = graft_limb_constant(limbs, node, 0);
  if (has_constant_high(range))
    made.high = graft_pair_constant(limbs, node, range.min).high;
  else if (graft_range_fits_int32(range))
    made = graft_pair_of_signed(limbs, made.low);
  state->pairs[node->id] = made;
}

static void define_low(narrower *state, const graft_node *node, graft_expr low) {
  define(state, node, (graft_pair){.low = low});
}

/* ------------------------------------------------------------------------ Leaves */

static graft_node as_limb(const graft_node *node) {
  graft_node copy = *node;
  if (is_wide(node)) copy.dtype = GRAFT_DTYPE_INT32;
  return copy;
}

/* Each limb of a parameter is a parameter, so that the source is the same whether or not it fits.
 */
static graft_pair split_leaf(graft_program *to, const graft_node *node) {
  graft_expr made[2];
  for (int32_t i = 0; i < 2; i++) {
    graft_node copy = as_limb(node);
    if (node->primitive == GRAFT_PRIMITIVE_input) {
      copy.layout = graft_layout_of_part(&node->layout, i);
    } else {
      copy.shape = graft_shape_reduced(&node->shape, ~0U);
      copy.bits = (uint64_t)(int64_t)(int32_t)(node->bits >> i * GRAFT_LIMB_BITS);
    }
    made[i] = graft_program_add(to, &copy);
  }
  return (graft_pair){made[0], made[1]};
}

static graft_pair split_iota(narrower *state, const graft_node *node) {
  graft_limbs *limbs = state->limbs;
  const graft_range range = state->ranges[node->id];
  if (graft_range_fits_int32(range) && range.max - range.min <= INT32_MAX) {
    graft_node copy = as_limb(node);
    for (int32_t d = 0; d < copy.shape.rank; d++)
      if (copy.shape.sizes[d] == 1) copy.layout.strides[d] = 0;
    return (graft_pair){.low = graft_program_add(limbs->program, &copy)};
  }
  graft_pair sum = graft_pair_constant(limbs, node, node->layout.offset);
  for (int32_t d = 0; d < node->shape.rank; d++) {
    const graft_pair steps = graft_pair_of_unsigned(limbs, graft_limb_iota(limbs, &node->shape, d));
    const graft_pair stride = graft_pair_constant(limbs, node, node->layout.strides[d]);
    sum =
        graft_pair_apply(limbs, GRAFT_PRIMITIVE_add, node->dtype, sum,
                         graft_pair_apply(limbs, GRAFT_PRIMITIVE_mul, node->dtype, steps, stride));
  }
  return sum;
}

/* ------------------------------------------------------------------------ Elementwise nodes */

/* A float gets to any unsigned integer by way of an int64. */
static bool converts_through_64_bits(const graft_node *node) {
  return node->primitive == GRAFT_PRIMITIVE_convert &&
         graft_dtype_is_floating(node->operands[0]->dtype) &&
         graft_dtype_family(node->dtype) == GRAFT_FAMILY_UNSIGNED;
}

static graft_pair convert(narrower *state, const graft_node *node) {
  graft_limbs *limbs = state->limbs;
  const graft_node *from = node->operands[0];
  graft_pair value = {.low = state->rewrite->values[from->id]};
  if (graft_dtype_is_floating(from->dtype))
    value = graft_pair_of_float(limbs, value.low, is_wide(node) ? node->dtype : GRAFT_DTYPE_INT64);
  else if (is_wide(from))
    value = pair_of(state, from);

  const bool reads_high = is_wide(from) && !is_one_limb(state, from);
  if (reads_high && graft_dtype_is_floating(node->dtype))
    value.low = graft_pair_to_float(limbs, value, from->dtype, node->dtype);
  if (reads_high && node->dtype == GRAFT_DTYPE_BOOL)
    value.low = LIMB(bit_or, value.low, value.high);
  value.low = graft_build_convert(limbs->program, value.low, as_limb(node).dtype);
  return value;
}

static graft_pair arithmetic(narrower *state, const graft_node *node) {
  graft_limbs *limbs = state->limbs;
  const graft_node *left = node->operands[0], *right = node->operands[node->operand_count - 1];
  const graft_pair a = pair_of(state, left), b = pair_of(state, right);
  if (is_one_limb(state, left) && is_one_limb(state, right) &&
      graft_range_fits_int32(state->ranges[node->id]))
    return (graft_pair){.low = graft_limb_apply(limbs, node->primitive, a.low, b.low)};
  if (graft_primitive_compares(node->primitive))
    return (graft_pair){.low = graft_pair_compare(limbs, node->primitive, left->dtype, a, b)};
  return graft_pair_apply(limbs, node->primitive, left->dtype, a, b);
}

/* ------------------------------------------------------------------------ Whole tensors */

/* An index that does not fit is out of every range, and becomes -1. */
static graft_expr index_of(narrower *state, const graft_node *index) {
  graft_limbs *limbs = state->limbs;
  const graft_pair pair = pair_of(state, index);
  if (is_one_limb(state, index)) return pair.low;
  graft_expr fits = LIMB_WITH(eq, pair.high, 0);
  return graft_limb_select(limbs, fits, pair.low, graft_limb_constant(limbs, index, -1));
}

/* How many operands come before the indices. */
static int32_t count_values(const graft_node *node) {
  if (node->primitive == GRAFT_PRIMITIVE_gather) return 1;
  return node->primitive == GRAFT_PRIMITIVE_scatter ? 2 : node->operand_count;
}

/* Room for the node's operands, with the indices filled in. */
static graft_expr *list_operands(narrower *state, const graft_node *node) {
  graft_expr *operands =
      graft_program_take(state->rewrite->to, (size_t)node->operand_count, sizeof(graft_expr));
  for (int32_t i = count_values(node); operands && i < node->operand_count; i++)
    operands[i] = index_of(state, node->operands[i]);
  return operands;
}

/* The same primitive on each limb that is needed, or on a value that is not 64 bits wide. */
static graft_pair by_limb(narrower *state, const graft_node *node) {
  graft_program *to = state->rewrite->to;
  graft_expr *operands = list_operands(state, node), made[2] = {NULL, NULL};
  const bool has_high = needs_high(state, node);
  for (int32_t limb = 0; operands && limb <= has_high; limb++) {
    for (int32_t i = 0; i < count_values(node); i++)
      operands[i] = expanded(state, node->operands[i], limb);
    graft_node copy = as_limb(node);
    copy.operands = operands;
    /* Of the updates that replace one element, the same has to win in both limbs. */
    copy.is_ordered |= has_high && node->primitive == GRAFT_PRIMITIVE_scatter;
    made[limb] = node->primitive == GRAFT_PRIMITIVE_gather
                     ? graft_build_gather(to, operands[0], operands + 1)
                     : graft_program_add(to, &copy);
  }
  return (graft_pair){made[0], made[1]};
}

/* A reduction or a scatter. Its range covers that of its terms, unless it adds or multiplies, and
 * then its low limb depends on theirs alone. */
static graft_pair combine(narrower *state, const graft_node *node) {
  if (!is_wide(node) || node->combiner == GRAFT_PRIMITIVE_select || is_one_limb(state, node))
    return by_limb(state, node);
  const bool scatters = node->primitive == GRAFT_PRIMITIVE_scatter;
  const graft_node *terms = node->operands[scatters];
  const graft_expr *operands = list_operands(state, node);
  if (!operands) return (graft_pair){NULL, NULL};
  const graft_grouping grouping = {.terms = terms->shape,
                                   .result = node->shape,
                                   .mask = node->mask,
                                   .indices = scatters ? operands + 2 : NULL};
  const graft_pair combined = graft_pair_combine(state->limbs, node->combiner, node->dtype,
                                                 &grouping, pair_of(state, terms));
  if (!scatters) return combined;
  return graft_pair_apply(state->limbs, node->combiner, node->dtype,
                          pair_of(state, node->operands[0]), combined);
}

static void sort_by_one_key(narrower *state, const graft_node *op) {
  graft_program *to = state->rewrite->to;
  graft_expr keys = expanded(state, op->operands[0], false), made[2];
  for (int32_t i = 0; i < op->result_count; i++) {
    graft_node copy = as_limb(graft_node_result(op, i));
    copy.operands = i ? made : &keys;
    made[i] = graft_program_add(to, &copy);
  }
  for (int32_t i = 0; i < op->result_count; i++)
    define_low(state, graft_node_result(op, i), made[i]);
}

static void sort_pairs(narrower *state, const graft_node *op) {
  graft_limbs *limbs = state->limbs;
  const graft_node *given = op->operands[0];
  const int32_t dim = __builtin_ctz(op->mask);
  graft_pair keys = {.low = expanded(state, given, false)}, sorted;
  keys.high = expanded(state, given, true);
  graft_expr order = graft_pair_argsort(limbs, op->combiner, given->dtype, keys, dim);
  order = graft_build_slice(limbs->program, order, dim, 0, op->shape.sizes[dim], 1);
  define_low(state, graft_node_result(op, op->result_count - 1), order);
  if (op->primitive == GRAFT_PRIMITIVE_argsort) return;
  sorted.low = graft_limb_take_along(limbs, keys.low, dim, order);
  sorted.high = graft_limb_take_along(limbs, keys.high, dim, order);
  define(state, op, sorted);
}

/* ------------------------------------------------------------------------ Outputs */

/* Folding drops operands, and no check may go with them. So all are made on the last output. */
static graft_expr with_checks(narrower *state, graft_expr value) {
  const graft_rewrite *rewrite = state->rewrite;
  graft_program *to = rewrite->to;
  for (const graft_node *node = rewrite->from->first; node && !to->failure; node = node->next) {
    if (!rewrite->is_used[node->id] || node->primitive != GRAFT_PRIMITIVE_check ||
        !graft_shape_count(&node->shape))
      continue;
    to->origin = node->origin;
    graft_expr holds =
        graft_build_reduce(to, GRAFT_PRIMITIVE_min, rewrite->values[node->operands[1]->id],
                           (1U << node->shape.rank) - 1);
    const graft_shape ones = graft_shape_reduced(&value->shape, ~0U);
    holds = graft_build_reshape(to, graft_build_in_memory(to, holds), &ones);
    value = graft_build_check(to, value, holds, node->message);
  }
  return value;
}

static void add_output(narrower *state, graft_node output, graft_expr value, bool is_last) {
  if (is_last) value = with_checks(state, value);
  output.operands = &value;
  graft_program_add(state->rewrite->to, &output);
}

/* A graph compiler writes a whole storage best, so both limbs share an output if the rank allows.
 */
static void store(narrower *state, const graft_node *node, bool is_last) {
  graft_program *to = state->rewrite->to;
  graft_node output = as_limb(node);
  graft_expr low = expanded(state, node->operands[0], false);
  if (!is_wide(node)) {
    add_output(state, output, low, is_last);
    return;
  }
  graft_expr high = expanded(state, node->operands[0], true);
  output.layout = graft_layout_of_part(&node->layout, 0);
  if (node->shape.rank == GRAFT_MAX_RANK) {
    add_output(state, output, low, false);
    output.layout.offset++;
    add_output(state, output, high, is_last);
    return;
  }
  output.layout.strides[output.shape.rank] = 1;
  output.shape.sizes[output.shape.rank++] = 2;
  low = graft_build_in_memory(to, low);
  add_output(state, output, graft_build_interleave(to, low, graft_build_in_memory(to, high)),
             is_last);
}

/* ------------------------------------------------------------------------ The pass */

static bool touches_64_bits(const graft_node *node) {
  for (int32_t i = 0; i < node->operand_count; i++)
    if (is_wide(node->operands[i])) return true;
  for (int32_t i = 1; i < node->result_count; i++)
    if (is_wide(graft_node_result(node, i))) return true;
  return is_wide(node) || converts_through_64_bits(node);
}

/* The highest count of elements that the node numbers by positions. Storages are seen to when they
 * are bound. */
static int64_t count_numbered(const graft_node *node) {
  int64_t most = 0;
  for (int32_t d = 0; node->primitive == GRAFT_PRIMITIVE_iota && d < node->shape.rank; d++)
    if (node->shape.sizes[d] > most) most = node->shape.sizes[d];
  if (graft_primitive_is_elementwise(node->primitive) ||
      node->primitive == GRAFT_PRIMITIVE_reduce || node->primitive == GRAFT_PRIMITIVE_output)
    return most;
  for (int32_t i = 0; i < count_values(node); i++)
    if (graft_shape_count(&node->operands[i]->shape) > most)
      most = graft_shape_count(&node->operands[i]->shape);
  return most;
}

static void split_node(narrower *state, const graft_node *node) {
  graft_limbs *limbs = state->limbs;
  const graft_node *const *in = node->operands;
  const graft_expr *values = state->rewrite->values;
  switch (node->primitive) {
    case GRAFT_PRIMITIVE_input:
    case GRAFT_PRIMITIVE_parameter:
      state->pairs[node->id] = split_leaf(limbs->program, node);
      break;
    case GRAFT_PRIMITIVE_constant:
      state->pairs[node->id] = graft_pair_constant(limbs, node, (int64_t)node->bits);
      break;
    case GRAFT_PRIMITIVE_iota: define(state, node, split_iota(state, node)); break;
    case GRAFT_PRIMITIVE_check:
    case GRAFT_PRIMITIVE_materialize:
      define(state, node,
             is_wide(node) ? pair_of(state, in[0]) : (graft_pair){.low = values[in[0]->id]});
      break;
    case GRAFT_PRIMITIVE_convert: define(state, node, convert(state, node)); break;
    case GRAFT_PRIMITIVE_select:
      define(state, node,
             graft_pair_select(limbs, values[in[0]->id], pair_of(state, in[1]),
                               pair_of(state, in[2])));
      break;
    case GRAFT_PRIMITIVE_view:
    case GRAFT_PRIMITIVE_concatenate:
    case GRAFT_PRIMITIVE_gather: define(state, node, by_limb(state, node)); break;
    case GRAFT_PRIMITIVE_reduce:
    case GRAFT_PRIMITIVE_scatter: define(state, node, combine(state, node)); break;
    case GRAFT_PRIMITIVE_argsort:
    case GRAFT_PRIMITIVE_sort:
    case GRAFT_PRIMITIVE_topk:
      if (is_wide(in[0]) && !is_one_limb(state, in[0]))
        sort_pairs(state, node);
      else
        sort_by_one_key(state, node);
      break;
    default:
      if (graft_primitive_arity(node->primitive))
        define(state, node, arithmetic(state, node));
      else
        graft_program_fail(limbs->program, "an op needs 64-bit integers");
  }
}

static void rewrite_node(narrower *state, const graft_node *node, const graft_node *last_output) {
  graft_program *to = state->rewrite->to;
  to->origin = node->origin;
  if (!graft_shape_count(&node->shape)) {
    define_low(state, node, graft_build_zeros(to, as_limb(node).dtype, &node->shape));
  } else if (node->primitive == GRAFT_PRIMITIVE_output) {
    store(state, node, node == last_output);
  } else if (node->primitive == GRAFT_PRIMITIVE_check || touches_64_bits(node)) {
    split_node(state, node);
  } else {
    graft_rewrite_copy(state->rewrite, node);
  }
}

graft_status graft_pass_int64(graft_rewrite *rewrite) {
  if (!rewrite->from->capabilities.lacks_int64) return NULL;
  graft_program *to = rewrite->to;
  bool has_work = false;
  const graft_node *last_output = NULL;
  for (const graft_node *node = rewrite->from->first; node; node = node->next) {
    if (!rewrite->is_used[node->id]) continue;
    has_work |= touches_64_bits(node);
    if (node->primitive == GRAFT_PRIMITIVE_output && graft_shape_count(&node->shape))
      last_output = node;
    if (count_numbered(node) > INT32_MAX)
      return graft_status_make(GRAFT_CODE_INVALID,
                               "a value has %" PRId64
                               " elements, and a device with no 64-bit "
                               "integers can index fewer than 2^31",
                               count_numbered(node));
  }
  if (!has_work) return NULL;

  /* From here on the verifier refuses any that is left. */
  to->capabilities.missing_dtypes |=
      GRAFT_DTYPE_BIT(GRAFT_DTYPE_INT64) | GRAFT_DTYPE_BIT(GRAFT_DTYPE_UINT64);
  narrower state = {
      .rewrite = rewrite,
      .limbs = &(graft_limbs){.program = to},
      .ranges = graft_ranges_find(rewrite),
      .pairs = graft_program_take(to, (size_t)rewrite->from->node_count, sizeof(graft_pair))};
  for (const graft_node *node = rewrite->from->first; node && !to->failure; node = node->next)
    if (rewrite->is_used[node->id] && node->primitive != GRAFT_PRIMITIVE_result)
      rewrite_node(&state, node, last_output);
  return NULL;
}
