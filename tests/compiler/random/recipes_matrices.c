/* A recipe for linear algebra. It is not exact, so it ends a program. It is in float64, where
 * rounding is too small to change a pivot. */
#include <stdlib.h>

#include "compiler/ir/matrices.h"
#include "tests/compiler/interpreter/points.h"
#include "tests/compiler/random/recipes.h"

/* Fractions from -1 to 1, with `shift` added to the diagonal. */
static graft_expr draw_matrices(generator *g, const graft_shape *shape, double shift) {
  scalar *elements = interpreter_allocate(graft_shape_count(shape), sizeof *elements);
  FOR_EACH_POINT (p, shape) {
    const double fraction = draw(g, 1 << 30) / (double)(1 << 29) - 1;
    elements[p.position] =
        scalar_of_real(GRAFT_DTYPE_FLOAT64, fraction + (p.at[1] == p.at[2] ? shift : 0));
  }
  graft_expr input = input_of(g, GRAFT_DTYPE_FLOAT64, shape, elements);
  free(elements);
  return input;
}

static void add_matrix_op(generator *g, graft_primitive primitive) {
  const bool solves = primitive == GRAFT_PRIMITIVE_triangular_solve;
  const bool is_dominant = solves || primitive == GRAFT_PRIMITIVE_cholesky;
  const bool is_square = is_dominant || primitive == GRAFT_PRIMITIVE_ldl;
  graft_shape any = {3, {1 + draw(g, 2)}};
  any.sizes[1] = 1 + draw(g, 19);
  any.sizes[2] = 1 + draw(g, 19);
  const graft_shape square = {3, {any.sizes[0], any.sizes[1], any.sizes[1]}};
  graft_triangular triangular = {.struct_size = sizeof triangular, .is_upper = one_in(g, 2)};
  triangular.is_unit = one_in(g, 2);
  const graft_ldl ldl = {.struct_size = sizeof ldl};
  const void *attributes = primitive == GRAFT_PRIMITIVE_ldl ? &ldl : NULL;
  if (solves) attributes = &triangular;

  graft_expr a = draw_matrices(g, is_square ? &square : &any, is_dominant ? 20 : 0);
  graft_expr b = solves ? draw_matrices(g, &any, 0) : NULL;
  graft_expr results[GRAFT_MAX_RESULTS];
  const int32_t count = graft_build_matrix_op(&g->program, primitive, a, b, attributes, results);
  for (int32_t i = 0; i < count; i++)
    add_output(g, results[i], is_float(results[i]) ? (tolerance){1e-9, 1e-9} : exact);
  if (primitive == GRAFT_PRIMITIVE_lu)
    add_output(g, graft_build_permutation(&g->program, results[1], any.sizes[1]), exact);
}

graft_expr matrices(generator *g, graft_expr x) {
  for (graft_primitive op = GRAFT_PRIMITIVE_triangular_solve; op <= GRAFT_PRIMITIVE_ldl; op++)
    add_matrix_op(g, op);
  return NULL;
}
