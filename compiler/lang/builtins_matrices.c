/* Builtins for linear algebra, on [batch, rows, columns]. See ir/matrices.h. */
#include "compiler/ir/matrices.h"
#include "compiler/lang/builtin.h"

/* A list, unless the op has one result. */
static graft_term build(graft_formula *formula, graft_primitive primitive, graft_expr a,
                        graft_expr b, const void *attributes) {
  graft_expr results[GRAFT_MAX_RESULTS];
  const int32_t count =
      graft_build_matrix_op(formula->program, primitive, a, b, attributes, results);
  if (count == 1) return graft_term_of_tensor(results[0]);
  graft_term *items, list = graft_term_list(formula, count, &items);
  for (int32_t i = 0; items && i < count; i++) items[i] = graft_term_of_tensor(results[i]);
  return list;
}

/* (a, b, is_upper, is_unit): x, for which a x = b. */
GRAFT_BUILTIN(solve_triangular) {
  const graft_triangular settings = {
      .struct_size = sizeof settings, .is_upper = in[2].integer, .is_unit = in[3].integer};
  return build(formula, GRAFT_PRIMITIVE_triangular_solve, in[0].tensor, in[1].tensor, &settings);
}

/* The lower factor, and info. */
GRAFT_BUILTIN(cholesky) {
  return build(formula, GRAFT_PRIMITIVE_cholesky, in[0].tensor, NULL, NULL);
}

/* Both factors in one matrix, the pivots and info. */
GRAFT_BUILTIN(lu) { return build(formula, GRAFT_PRIMITIVE_lu, in[0].tensor, NULL, NULL); }

/* R and the reflectors in one matrix, and tau. */
GRAFT_BUILTIN(geqrf) { return build(formula, GRAFT_PRIMITIVE_geqrf, in[0].tensor, NULL, NULL); }

/* (a, is_hermitian): L and D in one matrix, the pivots and info. */
GRAFT_BUILTIN(ldl) {
  const graft_ldl settings = {
      .struct_size = sizeof settings,
      .is_hermitian = in[1].integer && graft_dtype_is_complex(in[0].tensor->dtype)};
  return build(formula, GRAFT_PRIMITIVE_ldl, in[0].tensor, NULL, &settings);
}

/* (pivots, how many rows there are) */
GRAFT_BUILTIN(permutation) {
  return graft_term_of_tensor(
      graft_build_permutation(formula->program, in[0].tensor, in[1].integer));
}

/* (dtype, whether it is for geqrf): how many columns a kernel factors. */
GRAFT_BUILTIN(matrix_block) {
  const graft_primitive primitive = in[1].integer ? GRAFT_PRIMITIVE_geqrf : GRAFT_PRIMITIVE_lu;
  const bool has_vectors = formula->program->capabilities.has_vectors;
  return graft_term_of_integer(graft_matrix_op_block(primitive, in[0].dtype, has_vectors));
}

GRAFT_BUILTIN(solve_saves_transpose) {
  return graft_term_of_bool(formula->program->capabilities.solve_saves_transpose);
}

/* (left, right): a `dot` whose factors no library may round, whatever PyTorch's settings allow. */
GRAFT_BUILTIN(exact_dot) {
  formula->program->has_exact_products = true;
  return graft_term_of_tensor(
      graft_build_dot(formula->program, in[0].tensor, in[1].tensor, NULL, in[0].tensor->dtype));
}
