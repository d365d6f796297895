/* The steps of random programs. To cover a new primitive or kernel, write a recipe and add a row to
 * the table in recipes.c.
 *
 * C leaves the order of a call's arguments open, so a call has at most one that draws. */
#ifndef GRAFT_TESTS_RECIPES_H
#define GRAFT_TESTS_RECIPES_H

#include "tests/compiler/random/generator.h"

#define APPLY(primitive, left, right) \
  graft_build_apply(&g->program, GRAFT_PRIMITIVE_##primitive, left, right)

/* Takes the latest value and returns the next. Both have a rank of 1 or more, are exact, and are
 * not 16-bit floats. */
typedef graft_expr recipe(generator *g, graft_expr x);

recipe fft;
recipe complex_numbers;
recipe long_integers;
recipe attention, dot, half_dot, conv, reduce_window, pad, scan, sort, long_scan_or_sort, loop,
    matrices;

static const tolerance exact = {0, 0};

static inline bool is_float(graft_expr x) { return graft_dtype_is_floating(x->dtype); }
static inline int64_t count_of(graft_expr x) { return graft_shape_count(&x->shape); }

graft_dtype draw_float(generator *g); /* It may have 16 bits. */
graft_expr as_float(generator *g, graft_expr x);
graft_primitive draw_combiner(generator *g);

/* Terms made from `x`, any `count` of which give the same result in any order. */
graft_expr exact_terms(generator *g, graft_primitive combiner, graft_expr x, int64_t count);

#endif
