#include "compiler/passes/limbs.h"

static graft_expr constant_of(graft_limbs *limbs, graft_dtype dtype, graft_expr like,
                              int64_t number) {
  if (limbs->program->failure) return NULL;
  const int32_t rank = like->shape.rank;
  const uint64_t bits = (uint64_t)(int64_t)(int32_t)number;
  const uint64_t hash =
      (bits * (GRAFT_MAX_RANK + 1) + (uint64_t)rank) * 2 + (dtype == GRAFT_DTYPE_BOOL);
  graft_expr *cached = &limbs->constants[hash % GRAFT_LIMB_CACHED_CONSTANTS];
  if (*cached && (*cached)->bits == bits && (*cached)->dtype == dtype &&
      (*cached)->shape.rank == rank)
    return *cached;
  const graft_node node = {.primitive = GRAFT_PRIMITIVE_constant,
                           .dtype = dtype,
                           .shape = graft_shape_reduced(&like->shape, ~0U),
                           .bits = bits};
  return *cached = graft_program_add(limbs->program, &node);
}

graft_expr graft_limb_constant(graft_limbs *limbs, graft_expr like, int64_t bits) {
  return constant_of(limbs, GRAFT_DTYPE_INT32, like, bits);
}

graft_expr graft_limb_iota(graft_limbs *limbs, const graft_shape *shape, int32_t dim) {
  graft_node node = {.primitive = GRAFT_PRIMITIVE_iota,
                     .dtype = GRAFT_DTYPE_INT32,
                     .shape = graft_shape_reduced(shape, ~(1U << dim))};
  node.layout.strides[dim] = 1;
  return graft_program_add(limbs->program, &node);
}

/* ------------------------------------------------------------------------ Folding */

static bool is_constant(graft_expr value) { return value->primitive == GRAFT_PRIMITIVE_constant; }

static bool is_equal_to(graft_expr value, int32_t number) {
  return is_constant(value) && (int32_t)value->bits == number;
}

/* False for a primitive that is not folded. */
static bool evaluate(graft_primitive primitive, int64_t a, int64_t b, int64_t *out) {
  const bool shifts_all_out = b < 0 || b >= GRAFT_LIMB_BITS;
  switch (primitive) {
    case GRAFT_PRIMITIVE_add: *out = a + b; break;
    case GRAFT_PRIMITIVE_sub: *out = a - b; break;
    case GRAFT_PRIMITIVE_mul: *out = a * b; break;
    case GRAFT_PRIMITIVE_bit_and: *out = a & b; break;
    case GRAFT_PRIMITIVE_bit_or: *out = a | b; break;
    case GRAFT_PRIMITIVE_bit_xor: *out = a ^ b; break;
    case GRAFT_PRIMITIVE_shift_left: *out = shifts_all_out ? 0 : a * (INT64_C(1) << b); break;
    case GRAFT_PRIMITIVE_shift_right: *out = a >> (shifts_all_out ? GRAFT_LIMB_BITS : b); break;
    case GRAFT_PRIMITIVE_eq: *out = a == b; break;
    case GRAFT_PRIMITIVE_lt: *out = a < b; break;
    default: return false;
  }
  return true;
}

/* The operand that is the result, if the right one is an identity or absorbs. Otherwise NULL. */
static graft_expr simplify(graft_primitive primitive, graft_expr left, graft_expr right) {
  const int32_t all_ones = left->dtype == GRAFT_DTYPE_BOOL ? 1 : -1;
  switch (primitive) {
    case GRAFT_PRIMITIVE_mul:
      return is_equal_to(right, 0) ? right : is_equal_to(right, 1) ? left : NULL;
    case GRAFT_PRIMITIVE_bit_and:
      return is_equal_to(right, 0) ? right : is_equal_to(right, all_ones) ? left : NULL;
    case GRAFT_PRIMITIVE_shift_left:
    case GRAFT_PRIMITIVE_shift_right:
      return is_equal_to(left, 0) || is_equal_to(right, 0) ? left : NULL;
    case GRAFT_PRIMITIVE_add:
    case GRAFT_PRIMITIVE_sub:
    case GRAFT_PRIMITIVE_bit_or:
    case GRAFT_PRIMITIVE_bit_xor: return is_equal_to(right, 0) ? left : NULL;
    default: return NULL;
  }
}

static bool commutes(graft_primitive primitive) {
  return primitive == GRAFT_PRIMITIVE_add || primitive == GRAFT_PRIMITIVE_mul ||
         primitive == GRAFT_PRIMITIVE_bit_and || primitive == GRAFT_PRIMITIVE_bit_or ||
         primitive == GRAFT_PRIMITIVE_bit_xor;
}

graft_expr graft_limb_apply(graft_limbs *limbs, graft_primitive primitive, graft_expr left,
                            graft_expr right) {
  if (limbs->program->failure) return NULL;
  int64_t number;
  if (is_constant(left) && is_constant(right) &&
      evaluate(primitive, (int32_t)left->bits, (int32_t)right->bits, &number))
    return constant_of(limbs, graft_primitive_result(primitive, left->dtype), left, number);
  if (primitive == GRAFT_PRIMITIVE_shift_left && is_equal_to(right, GRAFT_LIMB_BITS))
    return graft_limb_constant(limbs, left, 0);
  graft_expr simpler = simplify(primitive, left, right);
  if (!simpler && commutes(primitive)) simpler = simplify(primitive, right, left);
  return simpler ? simpler : graft_build_apply(limbs->program, primitive, left, right);
}

graft_expr graft_limb_select(graft_limbs *limbs, graft_expr condition, graft_expr then,
                             graft_expr otherwise) {
  if (limbs->program->failure) return NULL;
  if (is_constant(condition)) return condition->bits ? then : otherwise;
  return then == otherwise ? then : graft_build_select(limbs->program, condition, then, otherwise);
}

/* ------------------------------------------------------------------------ Unsigned numbers */

graft_expr graft_limb_biased(graft_limbs *limbs, graft_expr value) {
  return LIMB_WITH(bit_xor, value, INT32_MIN);
}

graft_expr graft_limb_is_below(graft_limbs *limbs, graft_expr left, graft_expr right) {
  if (limbs->program->failure) return NULL;
  if (left == right || is_equal_to(right, 0)) return constant_of(limbs, GRAFT_DTYPE_BOOL, left, 0);
  left = graft_limb_biased(limbs, left);
  return LIMB(lt, left, graft_limb_biased(limbs, right));
}

graft_expr graft_limb_shift_logical(graft_limbs *limbs, graft_expr value, graft_expr count) {
  graft_expr kept = LIMB(sub, graft_limb_constant(limbs, count, GRAFT_LIMB_BITS), count);
  graft_expr signs = LIMB(shift_left, graft_limb_constant(limbs, count, -1), kept);
  graft_expr mask = LIMB_WITH(bit_xor, signs, -1);
  return LIMB(bit_and, LIMB(shift_right, value, count), mask);
}

graft_expr graft_limb_field(graft_limbs *limbs, graft_expr value, int32_t first, int32_t width) {
  if (width > GRAFT_LIMB_BITS - first) width = GRAFT_LIMB_BITS - first;
  return LIMB_WITH(bit_and, LIMB_WITH(shift_right, value, first), (INT64_C(1) << width) - 1);
}

/* Long multiplication in digits of 16 bits. No partial sum reaches 2^32. */
graft_expr graft_limb_multiply_high(graft_limbs *limbs, graft_expr left, graft_expr right) {
  graft_expr a[2], b[2];
  for (int32_t i = 0; i < 2; i++) {
    a[i] = graft_limb_field(limbs, left, 16 * i, 16);
    b[i] = graft_limb_field(limbs, right, 16 * i, 16);
  }
  graft_expr carry = graft_limb_field(limbs, LIMB(mul, a[0], b[0]), 16, 16);
  graft_expr first = LIMB(add, LIMB(mul, a[1], b[0]), carry);
  carry = graft_limb_field(limbs, first, 0, 16);
  graft_expr second = LIMB(add, LIMB(mul, a[0], b[1]), carry);
  graft_expr high = LIMB(mul, a[1], b[1]);
  high = LIMB(add, high, graft_limb_field(limbs, first, 16, 16));
  return LIMB(add, high, graft_limb_field(limbs, second, 16, 16));
}

graft_expr graft_limb_expand(graft_limbs *limbs, graft_expr value, const graft_shape *shape) {
  graft_program *program = limbs->program;
  if (program->failure) return NULL;
  if (graft_shape_equal(&value->shape, shape)) return value;
  return graft_build_expand(
      program, value->operand_count ? graft_build_in_memory(program, value) : value, shape);
}
