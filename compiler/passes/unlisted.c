/* Rewrites each low-level primitive that a plugin which translates does not list, by those that it
 * does. There is a rule only where the result is exact, or a few units in the last place off for a
 * maths function. Any other such primitive fails the program, and its op falls back. */
#include "compiler/ir/listing.h"
#include "compiler/passes/pass.h"
#include "runtime/base/dtype.h"

#define UNARY(primitive, x) apply(to, GRAFT_PRIMITIVE_##primitive, x, NULL)
#define BINARY(primitive, x, y) apply(to, GRAFT_PRIMITIVE_##primitive, x, y)

static graft_expr apply(graft_program *to, graft_primitive primitive, graft_expr x, graft_expr y);

static graft_expr refuse(graft_program *to, graft_primitive primitive, graft_dtype dtype) {
  enum { SIZE_BYTES = 80 };
  char *reason = graft_program_take(to, SIZE_BYTES, 1);
  if (!reason) return NULL;
  snprintf(reason, SIZE_BYTES, "the plugin does not list %s for %s",
           graft_primitive_name(primitive), graft_dtype_name(dtype));
  return graft_program_fail(to, reason);
}

static bool is_listed(const graft_program *to, graft_primitive primitive, graft_dtype dtype) {
  return graft_capabilities_list(&to->capabilities, primitive, dtype);
}

static graft_expr number_like(graft_program *to, graft_expr like, double number) {
  if (to->failure) return NULL;
  const graft_value value = graft_dtype_is_floating(like->dtype)
                                ? (graft_value){.kind = GRAFT_KIND_FLOAT, .real = number}
                                : (graft_value){.kind = GRAFT_KIND_INT, .integer = (int64_t)number};
  return graft_build_number(to, like->dtype, value, true);
}

/* ------------------------------------------------------------------------ Rules
 * No rule leads back to its own primitive. */

static graft_expr for_bools(graft_program *to, graft_primitive primitive, graft_expr x,
                            graft_expr y) {
  switch (primitive) {
    case GRAFT_PRIMITIVE_add:
    case GRAFT_PRIMITIVE_max: return BINARY(bit_or, x, y);
    case GRAFT_PRIMITIVE_mul:
    case GRAFT_PRIMITIVE_min: return BINARY(bit_and, x, y);
    case GRAFT_PRIMITIVE_ne: return BINARY(bit_xor, x, y);
    case GRAFT_PRIMITIVE_eq: return UNARY(bit_not, BINARY(bit_xor, x, y));
    case GRAFT_PRIMITIVE_lt: return BINARY(bit_and, UNARY(bit_not, x), y);
    case GRAFT_PRIMITIVE_le: return BINARY(bit_or, UNARY(bit_not, x), y);
    default: return refuse(to, primitive, x->dtype);
  }
}

static graft_expr either(graft_program *to, graft_expr takes_first, graft_expr x, graft_expr y) {
  if (graft_dtype_is_floating(x->dtype))
    takes_first = BINARY(bit_or, takes_first, BINARY(ne, x, x));
  return graft_build_select(to, takes_first, x, y);
}

/* The square of exp(|x| / 2), since exp(|x|) overflows before the result does. */
static graft_expr hyperbolic_cosine(graft_program *to, graft_expr x) {
  graft_expr half = number_like(to, x, 0.5);
  graft_expr root = UNARY(exp, BINARY(mul, UNARY(abs, x), half));
  graft_expr rising = BINARY(mul, BINARY(mul, root, half), root);
  return BINARY(add, rising, BINARY(div, number_like(to, x, 0.25), rising));
}

/* f(x) - f(-x), in which nothing cancels for a rising f with f(0) = 0. */
static graft_expr odd_part(graft_program *to, graft_primitive function, graft_expr x) {
  graft_expr at_x = apply(to, function, x, NULL);
  return BINARY(sub, at_x, apply(to, function, UNARY(neg, x), NULL));
}

/* sqrt(1 - x * x) */
static graft_expr other_leg(graft_program *to, graft_expr x) {
  graft_expr one = number_like(to, x, 1);
  graft_expr below = BINARY(sub, one, x);
  return UNARY(sqrt, BINARY(mul, below, BINARY(add, one, x)));
}

static graft_expr for_floats(graft_program *to, graft_primitive primitive, graft_expr x) {
  switch (primitive) {
    case GRAFT_PRIMITIVE_ceil: return UNARY(neg, UNARY(floor, UNARY(neg, x)));
    case GRAFT_PRIMITIVE_trunc: {
      graft_expr up = UNARY(ceil, x), down = UNARY(floor, x);
      return graft_build_select(to, BINARY(lt, x, number_like(to, x, 0)), up, down);
    }
    case GRAFT_PRIMITIVE_exp2: return BINARY(pow, number_like(to, x, 2), x);
    case GRAFT_PRIMITIVE_tan: {
      graft_expr sine = UNARY(sin, x);
      return BINARY(div, sine, UNARY(cos, x));
    }
    case GRAFT_PRIMITIVE_asin: return BINARY(atan2, x, other_leg(to, x));
    case GRAFT_PRIMITIVE_acos: return BINARY(atan2, other_leg(to, x), x);
    case GRAFT_PRIMITIVE_atan: return BINARY(atan2, x, number_like(to, x, 1));
    case GRAFT_PRIMITIVE_cosh: return hyperbolic_cosine(to, x);
    case GRAFT_PRIMITIVE_sinh: {
      graft_expr half = BINARY(mul, x, number_like(to, x, 0.5));
      graft_expr cosine = UNARY(cosh, half);
      return BINARY(mul, odd_part(to, GRAFT_PRIMITIVE_expm1, half), cosine);
    }
    default: return refuse(to, primitive, x->dtype);
  }
}

static graft_expr for_integers(graft_program *to, graft_primitive primitive, graft_expr x) {
  const bool rounds = primitive == GRAFT_PRIMITIVE_floor || primitive == GRAFT_PRIMITIVE_ceil ||
                      primitive == GRAFT_PRIMITIVE_trunc || primitive == GRAFT_PRIMITIVE_rint;
  return rounds ? x : refuse(to, primitive, x->dtype);
}

static graft_expr for_numbers(graft_program *to, graft_primitive primitive, graft_expr x,
                              graft_expr y) {
  switch (primitive) {
    case GRAFT_PRIMITIVE_ne: return UNARY(bit_not, BINARY(eq, x, y));
    case GRAFT_PRIMITIVE_le: {
      graft_expr is_less = BINARY(lt, x, y);
      return BINARY(bit_or, is_less, BINARY(eq, x, y));
    }
    case GRAFT_PRIMITIVE_neg: return BINARY(mul, x, number_like(to, x, -1));
    case GRAFT_PRIMITIVE_sub: return BINARY(add, x, UNARY(neg, y));
    case GRAFT_PRIMITIVE_max: return either(to, BINARY(lt, y, x), x, y);
    case GRAFT_PRIMITIVE_min: return either(to, BINARY(lt, x, y), x, y);
    case GRAFT_PRIMITIVE_abs: { /* Unlike -x, 0 - x is +0 for both zeros. */
      graft_expr zero = number_like(to, x, 0);
      graft_expr opposite = BINARY(sub, zero, x);
      return graft_build_select(to, BINARY(lt, zero, x), x, opposite);
    }
    default:
      return graft_dtype_is_floating(x->dtype) ? for_floats(to, primitive, x)
                                               : for_integers(to, primitive, x);
  }
}

/* Whether to compute it in int32, and cut the result. */
static bool widens(const graft_program *to, graft_primitive primitive, graft_dtype dtype) {
  return graft_dtype_is_integer(dtype) && graft_dtype_size_bytes(dtype) < sizeof(int32_t) &&
         is_listed(to, primitive, GRAFT_DTYPE_INT32) &&
         is_listed(to, GRAFT_PRIMITIVE_convert, dtype) &&
         is_listed(to, GRAFT_PRIMITIVE_convert, GRAFT_DTYPE_INT32);
}

static graft_expr apply(graft_program *to, graft_primitive primitive, graft_expr x, graft_expr y) {
  if (!x || to->failure) return NULL;
  const graft_dtype dtype = x->dtype;
  if (is_listed(to, primitive, dtype)) return graft_build_apply(to, primitive, x, y);
  if (!widens(to, primitive, dtype))
    return (dtype == GRAFT_DTYPE_BOOL ? for_bools : for_numbers)(to, primitive, x, y);
  x = graft_build_convert(to, x, GRAFT_DTYPE_INT32);
  y = graft_build_convert(to, y, GRAFT_DTYPE_INT32);
  return graft_build_convert(to, graft_build_apply(to, primitive, x, y),
                             graft_primitive_result(primitive, dtype));
}

/* ------------------------------------------------------------------------ The pass */

/* export.c reduces the condition, and writes the assert flag in two halves. */
static bool can_check(const graft_program *program) {
  return is_listed(program, GRAFT_PRIMITIVE_reduce, GRAFT_DTYPE_BOOL) &&
         is_listed(program, GRAFT_PRIMITIVE_concatenate, GRAFT_DTYPE_INT32);
}

static bool is_arithmetic(const graft_node *node) { return node->primitive >= GRAFT_PRIMITIVE_add; }

/* The dtype for which the plugin would have to list the node's primitive, and does not. */
static graft_dtype unlisted_dtype(const graft_program *program, const graft_node *node) {
  graft_dtype dtype = node->dtype;
  switch (node->primitive) {
    case GRAFT_PRIMITIVE_check: return can_check(program) ? GRAFT_DTYPE_UNKNOWN : dtype;
    case GRAFT_PRIMITIVE_convert:
      if (is_listed(program, node->primitive, dtype)) dtype = node->operands[0]->dtype;
      break;
    case GRAFT_PRIMITIVE_argsort: /* The pass `int64` makes these too. */
      dtype = node->operands[0]->dtype;
      break;
    case GRAFT_PRIMITIVE_iota:
    case GRAFT_PRIMITIVE_reduce:
    case GRAFT_PRIMITIVE_concatenate:
    case GRAFT_PRIMITIVE_gather:
    case GRAFT_PRIMITIVE_scatter: break;
    default:
      if (!is_arithmetic(node)) return GRAFT_DTYPE_UNKNOWN;
      dtype = node->operands[0]->dtype;
  }
  const bool is_needed = graft_shape_count(&node->shape) > 0;
  return is_needed && !is_listed(program, node->primitive, dtype) ? dtype : GRAFT_DTYPE_UNKNOWN;
}

static graft_expr replace(graft_rewrite *rewrite, const graft_node *node, graft_dtype dtype) {
  graft_program *to = rewrite->to;
  const graft_expr *in = graft_rewrite_operands(rewrite, node);
  if (!in) return NULL;
  if (node->primitive == GRAFT_PRIMITIVE_check)
    return graft_program_fail(to, "a check needs reduce for bool, and concatenate for int32");
  if (is_arithmetic(node))
    return apply(to, node->primitive, in[0], node->operand_count > 1 ? in[1] : NULL);
  if (node->primitive != GRAFT_PRIMITIVE_reduce || !widens(to, node->primitive, dtype))
    return refuse(to, node->primitive, dtype);
  graft_expr terms = graft_build_convert(to, in[0], GRAFT_DTYPE_INT32);
  graft_node wide = *node;
  wide.dtype = GRAFT_DTYPE_INT32;
  wide.operands = &terms;
  return graft_build_convert(to, graft_program_add(to, &wide), dtype);
}

graft_status graft_pass_unlisted(graft_rewrite *rewrite) {
  const graft_program *from = rewrite->from;
  const graft_node *node = from->capabilities.listing ? from->first : NULL;
  while (node && !(rewrite->is_used[node->id] && unlisted_dtype(from, node))) node = node->next;
  if (!node) return NULL;
  for (node = from->first; node && !rewrite->to->failure; node = node->next) {
    if (!rewrite->is_used[node->id]) continue;
    rewrite->to->origin = node->origin;
    const graft_dtype dtype = unlisted_dtype(from, node);
    if (dtype)
      rewrite->values[node->id] = replace(rewrite, node, dtype);
    else
      graft_rewrite_copy(rewrite, node);
  }
  return NULL;
}
