#include "compiler/lang/term.h"

#include <math.h>
#include <string.h>

#include "compiler/lang/formula.h"

graft_term graft_term_fail(graft_formula *formula, const char *failure) {
  graft_program_fail(formula->program, failure);
  return (graft_term){0};
}

graft_term graft_term_of_literal(double real) {
  return (graft_term){GRAFT_TERM_NUMBER, true, .number = {.kind = GRAFT_KIND_FLOAT, .real = real}};
}

graft_term graft_term_of_integer(int64_t integer) {
  return (graft_term){GRAFT_TERM_NUMBER, .number = {.kind = GRAFT_KIND_INT, .integer = integer}};
}

graft_term graft_term_of_bool(bool truth) {
  return (graft_term){GRAFT_TERM_NUMBER, .number = {.kind = GRAFT_KIND_BOOL, .boolean = truth}};
}

static graft_term of_real(double real) {
  return (graft_term){GRAFT_TERM_NUMBER, .number = {.kind = GRAFT_KIND_FLOAT, .real = real}};
}

graft_term graft_term_of_tensor(graft_expr tensor) {
  return tensor ? (graft_term){GRAFT_TERM_TENSOR, .tensor = tensor} : (graft_term){0};
}

graft_term graft_term_list(graft_formula *formula, int32_t count, graft_term **out_items) {
  *out_items = graft_program_take(formula->program, (size_t)count, sizeof **out_items);
  return *out_items ? (graft_term){GRAFT_TERM_LIST, .count = count, .items = *out_items}
                    : (graft_term){0};
}

graft_expr graft_term_as_tensor(graft_formula *formula, graft_term term, graft_dtype dtype) {
  if (term.kind == GRAFT_TERM_NUMBER)
    return graft_build_number(formula->program, dtype, term.number, term.is_literal);
  if (term.kind == GRAFT_TERM_TENSOR)
    return graft_build_convert(formula->program, term.tensor, dtype);
  return graft_program_fail(formula->program, "a tensor or a number was expected");
}

static graft_dtype dtype_of_number(const graft_formula *formula, const graft_value *number) {
  if (number->kind == GRAFT_KIND_COMPLEX) return graft_dtype_complex(formula->dtype);
  if (number->kind != GRAFT_KIND_FLOAT)
    return number->kind == GRAFT_KIND_INT ? GRAFT_DTYPE_INT64 : GRAFT_DTYPE_BOOL;
  const graft_dtype real = graft_dtype_real(formula->dtype);
  return graft_dtype_is_floating(real) ? real : GRAFT_DTYPE_FLOAT32;
}

graft_dtype graft_term_common_dtype(const graft_formula *formula, graft_term a, graft_term b) {
  if (a.kind != GRAFT_TERM_TENSOR && b.kind == GRAFT_TERM_TENSOR)
    return graft_term_common_dtype(formula, b, a);
  graft_dtype first =
      a.kind == GRAFT_TERM_TENSOR ? a.tensor->dtype : dtype_of_number(formula, &a.number);
  if (b.kind == GRAFT_TERM_TENSOR) return graft_dtype_promote(first, b.tensor->dtype);
  return graft_dtype_promote_weak(first, dtype_of_number(formula, &b.number));
}

static int64_t integer_of(const graft_value *number) {
  return number->kind == GRAFT_KIND_BOOL ? number->boolean : number->integer;
}

static double real_of(const graft_value *number) { return graft_number_part(number, 0); }

static bool are_equal_numbers(const graft_value *a, const graft_value *b) {
  return real_of(a) == real_of(b) && graft_number_part(a, 1) == graft_number_part(b, 1);
}

bool graft_term_is_true(graft_formula *formula, graft_term term) {
  if (term.kind == GRAFT_TERM_TENSOR)
    graft_term_fail(formula, "a tensor has no truth while lowering");
  if (term.kind == GRAFT_TERM_NUMBER)
    return real_of(&term.number) != 0 || graft_number_part(&term.number, 1) != 0;
  return term.kind == GRAFT_TERM_LIST ? term.count : term.kind != GRAFT_TERM_NONE;
}

/* Constant-folds a primitive. Returns NONE for one that is left to the device. */
static graft_term fold_reals(graft_primitive primitive, double a, double b) {
  switch (primitive) {
    case GRAFT_PRIMITIVE_add: return of_real(a + b);
    case GRAFT_PRIMITIVE_sub: return of_real(a - b);
    case GRAFT_PRIMITIVE_mul: return of_real(a * b);
    case GRAFT_PRIMITIVE_div: return of_real(a / b);
    case GRAFT_PRIMITIVE_neg: return of_real(-a);
    case GRAFT_PRIMITIVE_abs: return of_real(fabs(a));
    case GRAFT_PRIMITIVE_pow: return of_real(pow(a, b));
    case GRAFT_PRIMITIVE_sqrt: return of_real(sqrt(a));
    case GRAFT_PRIMITIVE_exp: return of_real(exp(a));
    case GRAFT_PRIMITIVE_log: return of_real(log(a));
    case GRAFT_PRIMITIVE_log1p: return of_real(log1p(a));
    case GRAFT_PRIMITIVE_max: return of_real(a > b || isnan(a) ? a : b);
    case GRAFT_PRIMITIVE_min: return of_real(a < b || isnan(a) ? a : b);
    case GRAFT_PRIMITIVE_eq: return graft_term_of_bool(a == b);
    case GRAFT_PRIMITIVE_ne: return graft_term_of_bool(a != b);
    case GRAFT_PRIMITIVE_lt: return graft_term_of_bool(a < b);
    case GRAFT_PRIMITIVE_le: return graft_term_of_bool(a <= b);
    default: return (graft_term){0};
  }
}

static graft_term fold_integers(graft_formula *formula, graft_primitive primitive, int64_t a,
                                int64_t b) {
  int64_t result = 0;
  bool overflows = false;
  switch (primitive) {
    case GRAFT_PRIMITIVE_add: overflows = __builtin_add_overflow(a, b, &result); break;
    case GRAFT_PRIMITIVE_sub: overflows = __builtin_sub_overflow(a, b, &result); break;
    case GRAFT_PRIMITIVE_mul: overflows = __builtin_mul_overflow(a, b, &result); break;
    case GRAFT_PRIMITIVE_neg: overflows = __builtin_sub_overflow(0, a, &result); break;
    case GRAFT_PRIMITIVE_abs: overflows = __builtin_mul_overflow(a, a < 0 ? -1 : 1, &result); break;
    case GRAFT_PRIMITIVE_div:
    case GRAFT_PRIMITIVE_rem:
      overflows = !b || (a == INT64_MIN && b == -1);
      if (!overflows) result = primitive == GRAFT_PRIMITIVE_div ? a / b : a % b;
      break;
    case GRAFT_PRIMITIVE_max: result = a > b ? a : b; break;
    case GRAFT_PRIMITIVE_min: result = a < b ? a : b; break;
    case GRAFT_PRIMITIVE_bit_and: result = a & b; break;
    case GRAFT_PRIMITIVE_bit_or: result = a | b; break;
    case GRAFT_PRIMITIVE_pow: return fold_reals(primitive, (double)a, (double)b);
    default: /* As doubles, large integers could compare wrongly. */
      return graft_primitive_compares(primitive) ? fold_reals(primitive, a > b, a < b)
                                                 : (graft_term){0};
  }
  return overflows ? graft_term_fail(formula, "an integer overflows")
                   : graft_term_of_integer(result);
}

static graft_term fold(graft_formula *formula, graft_primitive primitive, graft_term left,
                       graft_term right) {
  const graft_value *a = &left.number, *b = &right.number;
  if (a->kind == GRAFT_KIND_COMPLEX || b->kind == GRAFT_KIND_COMPLEX) {
    const bool is_eq = primitive == GRAFT_PRIMITIVE_eq;
    if (!is_eq && primitive != GRAFT_PRIMITIVE_ne) return (graft_term){0};
    return graft_term_of_bool(are_equal_numbers(a, b) == is_eq);
  }
  graft_term result = a->kind == GRAFT_KIND_FLOAT || b->kind == GRAFT_KIND_FLOAT
                          ? fold_reals(primitive, real_of(a), real_of(b))
                          : fold_integers(formula, primitive, integer_of(a), integer_of(b));
  bool is_logic = primitive == GRAFT_PRIMITIVE_bit_and || primitive == GRAFT_PRIMITIVE_bit_or;
  if (is_logic && a->kind == GRAFT_KIND_BOOL && b->kind == GRAFT_KIND_BOOL)
    result = graft_term_of_bool(result.number.integer);
  result.is_literal = left.is_literal && right.is_literal;
  return result;
}

static graft_term join_lists(graft_formula *formula, graft_term left, graft_term right) {
  graft_term *items, joined = graft_term_list(formula, left.count + right.count, &items);
  for (int32_t i = 0; items && i < joined.count; i++)
    items[i] = i < left.count ? left.items[i] : right.items[i - left.count];
  return joined;
}

static bool are_same(graft_term a, graft_term b) {
  if (a.kind != b.kind) return false;
  if (a.kind == GRAFT_TERM_TEXT) return !strcmp(a.text, b.text);
  if (a.kind == GRAFT_TERM_DTYPE) return a.dtype == b.dtype;
  if (a.kind == GRAFT_TERM_COMBINER) return a.combiner == b.combiner;
  if (a.kind == GRAFT_TERM_NUMBER) return are_equal_numbers(&a.number, &b.number);
  bool is_same = a.kind != GRAFT_TERM_TENSOR && a.count == b.count;
  for (int32_t i = 0; is_same && i < a.count; i++) is_same = are_same(a.items[i], b.items[i]);
  return is_same;
}

graft_term graft_term_apply(graft_formula *formula, graft_primitive primitive, graft_term left,
                            graft_term right) {
  if (graft_primitive_arity(primitive) == 1) right = left;
  if (left.kind == GRAFT_TERM_NUMBER && right.kind == GRAFT_TERM_NUMBER) {
    graft_term folded = fold(formula, primitive, left, right);
    if (folded.kind) return folded;
    const graft_dtype dtype = left.number.kind == GRAFT_KIND_COMPLEX
                                  ? graft_dtype_complex(formula->dtype)
                                  : graft_dtype_real(formula->dtype);
    left = graft_term_of_tensor(graft_term_as_tensor(formula, left, dtype));
  }
  if (left.kind != GRAFT_TERM_TENSOR && right.kind != GRAFT_TERM_TENSOR) {
    if (primitive == GRAFT_PRIMITIVE_add && left.kind == GRAFT_TERM_LIST &&
        right.kind == GRAFT_TERM_LIST)
      return join_lists(formula, left, right);
    if (primitive == GRAFT_PRIMITIVE_eq || primitive == GRAFT_PRIMITIVE_ne)
      return graft_term_of_bool(are_same(left, right) == (primitive == GRAFT_PRIMITIVE_eq));
    return graft_term_fail(formula, "an operator does not take those values");
  }
  graft_dtype dtype = graft_term_common_dtype(formula, left, right);
  graft_expr a = graft_term_as_tensor(formula, left, dtype),
             b = graft_term_as_tensor(formula, right, dtype);
  return graft_term_of_tensor(graft_build_apply(formula->program, primitive, a, b));
}
