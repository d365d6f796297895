/* Builds exact 64-bit integer arithmetic from pairs of limbs. Each function means what the
 * primitive does for `dtype`, which is INT64 or UINT64. */
#ifndef GRAFT_PASSES_PAIRS_H
#define GRAFT_PASSES_PAIRS_H

#include "compiler/passes/limbs.h"

/* The two may differ in shape, as far as they broadcast. */
typedef struct graft_pair {
  graft_expr low, high;
} graft_pair;

/* ------------------------------------------------------------------------ pairs.c */

graft_pair graft_pair_constant(graft_limbs *limbs, graft_expr like, int64_t number);
graft_pair graft_pair_of_signed(graft_limbs *limbs, graft_expr limb);
graft_pair graft_pair_of_unsigned(graft_limbs *limbs, graft_expr limb);

graft_pair graft_pair_select(graft_limbs *limbs, graft_expr condition, graft_pair then,
                             graft_pair otherwise);

/* `right` is unused if the primitive is unary. */
graft_pair graft_pair_apply(graft_limbs *limbs, graft_primitive primitive, graft_dtype dtype,
                            graft_pair left, graft_pair right);
graft_expr graft_pair_compare(graft_limbs *limbs, graft_primitive comparison, graft_dtype dtype,
                              graft_pair left, graft_pair right);

/* `real` is FLOAT32 or FLOAT64. */
graft_expr graft_pair_to_float(graft_limbs *limbs, graft_pair value, graft_dtype dtype,
                               graft_dtype real);
graft_pair graft_pair_of_float(graft_limbs *limbs, graft_expr value, graft_dtype dtype);

/* ------------------------------------------------------------------------ pair_reductions.c */

/* Which terms are combined into each element of a result: as by `reduce` over `mask`, or if there
 * are indices, as by `scatter`. */
typedef struct graft_grouping {
  graft_shape terms, result;
  graft_dims mask;
  const graft_expr *indices; /* A limb for each dimension of the result. */
} graft_grouping;

/* By add, mul, max or min. An element with no terms gets the identity. */
graft_pair graft_pair_combine(graft_limbs *limbs, graft_primitive combiner, graft_dtype dtype,
                              const graft_grouping *grouping, graft_pair terms);

/* The limbs of `keys` have one shape. */
graft_expr graft_pair_argsort(graft_limbs *limbs, graft_primitive combiner, graft_dtype dtype,
                              graft_pair keys, int32_t dim);

/* A gather with `index` for `dim`, and each element's own index for the other dimensions. */
graft_expr graft_limb_take_along(graft_limbs *limbs, graft_expr source, int32_t dim,
                                 graft_expr index);

#endif
