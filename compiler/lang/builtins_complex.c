/* Builtins for complex numbers. A real number or tensor is its own real part and conjugate. */
#include "compiler/lang/builtin.h"

static bool is_complex_number(graft_term term) {
  return term.kind == GRAFT_TERM_NUMBER && term.number.kind == GRAFT_KIND_COMPLEX;
}

static graft_term part_of_number(graft_term term, int32_t part) {
  const double real = is_complex_number(term) ? term.number.parts[part] : 0;
  if (part || is_complex_number(term))
    term.number = (graft_value){.kind = GRAFT_KIND_FLOAT, .real = real};
  return term;
}

static graft_term of_tensor(graft_formula *formula, graft_term term,
                            graft_expr (*build)(graft_program *program, graft_expr value)) {
  if (term.kind != GRAFT_TERM_TENSOR)
    return graft_term_fail(formula, "a tensor or a number was expected");
  graft_term made = graft_term_of_tensor(build(formula->program, term.tensor));
  made.had_no_rank = term.had_no_rank;
  return made;
}

GRAFT_BUILTIN(real) {
  return in[0].term.kind == GRAFT_TERM_NUMBER ? part_of_number(in[0].term, 0)
                                              : of_tensor(formula, in[0].term, graft_build_real);
}

GRAFT_BUILTIN(imag) {
  return in[0].term.kind == GRAFT_TERM_NUMBER ? part_of_number(in[0].term, 1)
                                              : of_tensor(formula, in[0].term, graft_build_imag);
}

GRAFT_BUILTIN(conj) {
  graft_term term = in[0].term;
  if (term.kind != GRAFT_TERM_NUMBER) return of_tensor(formula, term, graft_build_conj);
  if (is_complex_number(term)) term.number.parts[1] = -term.number.parts[1];
  return term;
}

/* (real part, imaginary part). Two numbers give a number. */
GRAFT_BUILTIN(complex) {
  const graft_term real = in[0].term, imag = in[1].term;
  if (is_complex_number(real) || is_complex_number(imag))
    return graft_term_fail(formula, "a part is complex");
  if (real.kind == GRAFT_TERM_NUMBER && imag.kind == GRAFT_TERM_NUMBER) {
    const graft_value both = {
        .kind = GRAFT_KIND_COMPLEX,
        .parts = {graft_number_part(&real.number, 0), graft_number_part(&imag.number, 0)}};
    return (graft_term){GRAFT_TERM_NUMBER, real.is_literal && imag.is_literal, .number = both};
  }
  const graft_dtype dtype = graft_term_common_dtype(formula, real, imag);
  graft_expr first = graft_term_as_tensor(formula, real, dtype);
  graft_expr second = graft_term_as_tensor(formula, imag, dtype);
  return graft_term_of_tensor(graft_build_complex(formula->program, first, second));
}

GRAFT_BUILTIN(is_complex) { return graft_term_of_bool(graft_dtype_is_complex(in[0].dtype)); }

GRAFT_BUILTIN(real_dtype) {
  return (graft_term){GRAFT_TERM_DTYPE, .dtype = graft_dtype_real(in[0].dtype)};
}

GRAFT_BUILTIN(complex_dtype) {
  return (graft_term){GRAFT_TERM_DTYPE, .dtype = graft_dtype_complex(in[0].dtype)};
}

/* As torch.view_as_real and torch.view_as_complex. */
GRAFT_BUILTIN(as_real) {
  return graft_term_of_tensor(graft_build_as_real(formula->program, in[0].tensor));
}

GRAFT_BUILTIN(as_complex) {
  return graft_term_of_tensor(graft_build_as_complex(formula->program, in[0].tensor));
}
