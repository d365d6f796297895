/* Real or complex numbers in kernel IR, which has no complex type, so that one template serves
 * both. Operands may mix the two. A result is complex if an operand is. */
#ifndef GRAFT_TEMPLATES_MATRIX_ELEMENT_H
#define GRAFT_TEMPLATES_MATRIX_ELEMENT_H

#include "compiler/templates/template.h"

/* `im` is NULL for a real number. The parts may be vectors, for sums and products. */
typedef struct graft_element {
  graft_kir_value re, im;
} graft_element;

typedef struct graft_element_variable {
  const graft_kir_variable *re, *im;
} graft_element_variable;

static inline graft_element graft_element_of_real(graft_kir_value real) {
  return (graft_element){.re = real};
}

/* Of a dtype that may be complex: that of its parts. */
graft_dtype graft_element_part_dtype(graft_dtype dtype);

/* A whole number of that dtype, which may be complex. */
graft_element graft_element_constant(graft_kir_builder *kir, graft_dtype dtype, int64_t integer);

graft_element graft_element_let(graft_kir_builder *kir, const char *name, graft_element value);
graft_element_variable graft_element_mutable(graft_kir_builder *kir, const char *name,
                                             graft_element initial);
graft_element graft_element_read(graft_kir_builder *kir, graft_element_variable variable);

/* The value may depend on the variable. */
void graft_element_assign(graft_kir_builder *kir, graft_element_variable variable,
                          graft_element value);

/* These are expressions that may repeat their operands, so name costly ones with a `let`. */
graft_element graft_element_add(graft_kir_builder *kir, graft_element a, graft_element b);
graft_element graft_element_sub(graft_kir_builder *kir, graft_element a, graft_element b);
graft_element graft_element_mul(graft_kir_builder *kir, graft_element a, graft_element b);
graft_element graft_element_neg(graft_kir_builder *kir, graft_element a);
graft_element graft_element_conj(graft_kir_builder *kir, graft_element a);
graft_element graft_element_splat(graft_kir_builder *kir, graft_element a, int32_t width);
graft_element graft_element_select(graft_kir_builder *kir, graft_kir_value condition,
                                   graft_element then, graft_element otherwise);

/* a * b + c, fused or not. `c` is complex if a factor is. */
graft_element graft_element_multiply_add(graft_kir_builder *kir, graft_element a, graft_element b,
                                         graft_element c);

/* Overflows only if the quotient does, and x / x is 1. It adds statements. */
graft_element graft_element_divide(graft_template *state, graft_element a, graft_element b);

graft_kir_value graft_element_is_zero(graft_kir_builder *kir, graft_element a);
graft_kir_value graft_element_abs(graft_kir_builder *kir, graft_element a);
graft_kir_value graft_element_abs_squared(graft_kir_builder *kir, graft_element a);

/* |re| + |im|, by which LAPACK chooses pivots. */
graft_kir_value graft_element_abs1(graft_kir_builder *kir, graft_element a);

/* The float32 or float64 that is nearest to a number. */
graft_kir_value graft_real_constant(graft_template *state, graft_dtype dtype, double number);

/* These two round correctly, even where the device's own do not. */
graft_kir_value graft_real_divide(graft_template *state, graft_kir_value a, graft_kir_value b);
graft_kir_value graft_real_sqrt(graft_template *state, graft_kir_value a);

#endif
