/* The builtins that build the ops of ir/spectral.h. Each takes (matrices, how many vectors or 0),
 * and gives a list of its op's results. */
#include "compiler/ir/spectral.h"
#include "compiler/lang/builtin.h"

static graft_term build(graft_formula *formula, graft_primitive primitive,
                        const graft_argument *in) {
  const graft_shape *shape = &in[0].tensor->shape;
  const int64_t vector_count = in[1].integer;
  if (vector_count && vector_count != shape->sizes[1] && vector_count != shape->sizes[2])
    return graft_term_fail(formula, "a matrix does not have so many vectors");
  graft_expr results[GRAFT_MAX_RESULTS];
  const int32_t count =
      graft_build_spectral(formula->program, primitive, in[0].tensor, vector_count, results);
  graft_term *items, list = graft_term_list(formula, count, &items);
  for (int32_t i = 0; items && i < count; i++) items[i] = graft_term_of_tensor(results[i]);
  return list;
}

GRAFT_BUILTIN(eigh) { return build(formula, GRAFT_PRIMITIVE_eigh, in); }

GRAFT_BUILTIN(svd) { return build(formula, GRAFT_PRIMITIVE_svd, in); }

GRAFT_BUILTIN(schur) { return build(formula, GRAFT_PRIMITIVE_schur, in); }
