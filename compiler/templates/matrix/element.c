#include "compiler/templates/matrix/element.h"

#define APPLY(primitive, left, right) graft_kir_apply(kir, GRAFT_PRIMITIVE_##primitive, left, right)

graft_dtype graft_element_part_dtype(graft_dtype dtype) {
  if (dtype == GRAFT_DTYPE_COMPLEX64) return GRAFT_DTYPE_FLOAT32;
  return dtype == GRAFT_DTYPE_COMPLEX128 ? GRAFT_DTYPE_FLOAT64 : dtype;
}

graft_element graft_element_constant(graft_kir_builder *kir, graft_dtype dtype, int64_t integer) {
  const graft_dtype part = graft_element_part_dtype(dtype);
  return (graft_element){graft_kir_constant(kir, part, integer),
                         part == dtype ? NULL : graft_kir_constant(kir, part, 0)};
}

graft_element graft_element_let(graft_kir_builder *kir, const char *name, graft_element value) {
  value.re = graft_kir_let(kir, name, value.re);
  if (value.im) value.im = graft_kir_let(kir, name, value.im);
  return value;
}

graft_element_variable graft_element_mutable(graft_kir_builder *kir, const char *name,
                                             graft_element initial) {
  graft_element_variable variable = {.re = graft_kir_mutable(kir, name, initial.re)};
  if (initial.im) variable.im = graft_kir_mutable(kir, name, initial.im);
  return variable;
}

graft_element graft_element_read(graft_kir_builder *kir, graft_element_variable variable) {
  return (graft_element){graft_kir_read(kir, variable.re),
                         variable.im ? graft_kir_read(kir, variable.im) : NULL};
}

static graft_kir_value imaginary_part(graft_kir_builder *kir, graft_element a) {
  return a.im ? a.im : graft_kir_constant(kir, a.re->type.dtype, 0);
}

void graft_element_assign(graft_kir_builder *kir, graft_element_variable variable,
                          graft_element value) {
  if (value.im) value.im = graft_kir_let(kir, "im", value.im);
  graft_kir_assign(kir, variable.re, value.re);
  if (variable.im) graft_kir_assign(kir, variable.im, imaginary_part(kir, value));
}

graft_element graft_element_add(graft_kir_builder *kir, graft_element a, graft_element b) {
  graft_element sum = {APPLY(add, a.re, b.re), a.im ? a.im : b.im};
  if (a.im && b.im) sum.im = APPLY(add, a.im, b.im);
  return sum;
}

graft_element graft_element_sub(graft_kir_builder *kir, graft_element a, graft_element b) {
  return (graft_element){APPLY(sub, a.re, b.re),
                         b.im ? APPLY(sub, imaginary_part(kir, a), b.im) : a.im};
}

graft_element graft_element_mul(graft_kir_builder *kir, graft_element a, graft_element b) {
  graft_kir_value re = APPLY(mul, a.re, b.re);
  if (!a.im) return (graft_element){re, b.im ? APPLY(mul, a.re, b.im) : NULL};
  if (!b.im) return (graft_element){re, APPLY(mul, a.im, b.re)};
  return (graft_element){APPLY(sub, re, APPLY(mul, a.im, b.im)),
                         APPLY(add, APPLY(mul, a.re, b.im), APPLY(mul, a.im, b.re))};
}

/* Kernel IR has no negation of vectors. */
static graft_kir_value negated(graft_kir_builder *kir, graft_kir_value a) {
  if (!a->type.width) return APPLY(neg, a, NULL);
  graft_kir_value zero = graft_kir_constant(kir, a->type.dtype, 0);
  return APPLY(sub, graft_kir_splat(kir, zero, a->type.width), a);
}

graft_element graft_element_neg(graft_kir_builder *kir, graft_element a) {
  return (graft_element){negated(kir, a.re), a.im ? negated(kir, a.im) : NULL};
}

graft_element graft_element_conj(graft_kir_builder *kir, graft_element a) {
  return (graft_element){a.re, a.im ? negated(kir, a.im) : NULL};
}

graft_element graft_element_splat(graft_kir_builder *kir, graft_element a, int32_t width) {
  return (graft_element){graft_kir_splat(kir, a.re, width),
                         a.im ? graft_kir_splat(kir, a.im, width) : NULL};
}

graft_element graft_element_select(graft_kir_builder *kir, graft_kir_value condition,
                                   graft_element then, graft_element otherwise) {
  graft_element chosen = {.re = graft_kir_select(kir, condition, then.re, otherwise.re)};
  if (then.im || otherwise.im)
    chosen.im =
        graft_kir_select(kir, condition, imaginary_part(kir, then), imaginary_part(kir, otherwise));
  return chosen;
}

graft_element graft_element_multiply_add(graft_kir_builder *kir, graft_element a, graft_element b,
                                         graft_element c) {
  c.re = graft_kir_multiply_add(kir, a.re, b.re, c.re);
  if (a.im && b.im) c.re = graft_kir_multiply_add(kir, a.im, negated(kir, b.im), c.re);
  if (b.im) c.im = graft_kir_multiply_add(kir, a.re, b.im, c.im);
  if (a.im) c.im = graft_kir_multiply_add(kir, a.im, b.re, c.im);
  return c;
}

/* Both are scaled by the divisor's larger part, so that its square is from 1 to 2. */
graft_element graft_element_divide(graft_template *state, graft_element a, graft_element b) {
  graft_kir_builder *kir = state->kir;
  b = graft_element_let(kir, "divisor", b);
  if (b.im) {
    graft_kir_value larger = APPLY(max, APPLY(abs, b.re, NULL), APPLY(abs, b.im, NULL));
    const graft_element scale = graft_element_of_real(larger);
    a = graft_element_divide(state, a, scale);
    b = graft_element_divide(state, b, scale);
    a = graft_element_mul(kir, a, graft_element_conj(kir, b));
    return graft_element_divide(state, a, graft_element_of_real(graft_element_abs_squared(kir, b)));
  }
  const graft_element quotient = {graft_real_divide(state, a.re, b.re),
                                  a.im ? graft_real_divide(state, a.im, b.re) : NULL};
  return graft_element_let(kir, "quotient", quotient);
}

graft_kir_value graft_element_is_zero(graft_kir_builder *kir, graft_element a) {
  graft_kir_value is_zero = graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_eq, a.re);
  if (!a.im) return is_zero;
  return graft_kir_and(kir, is_zero, graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_eq, a.im));
}

graft_kir_value graft_element_abs(graft_kir_builder *kir, graft_element a) {
  return a.im ? APPLY(hypot, a.re, a.im) : APPLY(abs, a.re, NULL);
}

graft_kir_value graft_element_abs_squared(graft_kir_builder *kir, graft_element a) {
  graft_kir_value square = APPLY(mul, a.re, a.re);
  return a.im ? APPLY(add, square, APPLY(mul, a.im, a.im)) : square;
}

graft_kir_value graft_element_abs1(graft_kir_builder *kir, graft_element a) {
  graft_kir_value size = APPLY(abs, a.re, NULL);
  return a.im ? APPLY(add, size, APPLY(abs, a.im, NULL)) : size;
}

graft_kir_value graft_real_constant(graft_template *state, graft_dtype dtype, double number) {
  return graft_lower_bits(state->lowerer, dtype, graft_real_bits(dtype, number));
}

static bool is_approximate(const graft_template *state, graft_kir_value a) {
  return a->type.dtype == GRAFT_DTYPE_FLOAT32 &&
         state->target->dialect->flags & GRAFT_DIALECT_APPROXIMATE_DIVISION;
}

graft_kir_value graft_real_divide(graft_template *state, graft_kir_value a, graft_kir_value b) {
  graft_kir_builder *kir = state->kir;
  if (!is_approximate(state, a)) return APPLY(div, a, b);
  return graft_kir_call(kir, GRAFT_KIR_DIVIDE, (graft_kir_value[]){a, b});
}

graft_kir_value graft_real_sqrt(graft_template *state, graft_kir_value a) {
  graft_kir_builder *kir = state->kir;
  graft_kir_value root = APPLY(sqrt, a, NULL);
  if (!is_approximate(state, a)) return root;
  return graft_kir_call(kir, GRAFT_KIR_CORRECT_SQRT, (graft_kir_value[]){a, root});
}
