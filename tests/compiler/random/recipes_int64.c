/* 64-bit integers at their edges, and of every length. Other recipes keep to small numbers, which
 * would never carry from one word of a pair into the other. */
#include <math.h>

#include "runtime/base/heap.h"
#include "runtime/base/testing.h"
#include "tests/compiler/random/recipes.h"

enum { SIDE = 96, BIN_COUNT = 5 };

/* With their negations. The last ones lie halfway between two floats, or just past that. */
static const uint64_t edges[] = {
    0,
    1,
    2,
    31,
    32,
    33,
    63,
    64,
    0x7fffffff,
    0x80000000,
    0xffffffff,
    0x100000000,
    0x100000001,
    0x1ffffffff,
    0xffffffffffff,
    INT64_MAX,
    0x8000000000000000,
    0x1000001,
    0x10000010000,
    0x10000010001,
    0x1000001000001,
    0x4000004000000000,
    0x4000004000000001,
    0x400000c000000000,
    0x4000000000000200,
    0x4000000000000201,
    0x8000008000000001,
};

static scalar draw_long(generator *g) {
  scalar magnitude = 0;
  for (int piece = 0; piece < 4; piece++) magnitude = magnitude << 16 | (scalar)draw(g, 1 << 16);
  magnitude >>= draw(g, 64);
  return one_in(g, 2) ? magnitude : 0 - magnitude;
}

/* SIDE of them along that dimension of two. */
static graft_expr longs(generator *g, graft_dtype dtype, int32_t dim) {
  scalar elements[SIDE];
  for (size_t i = 0; i < SIDE; i++)
    elements[i] = i / 2 >= GRAFT_COUNT_OF(edges) ? draw_long(g)
                  : i % 2                        ? 0 - edges[i / 2]
                                                 : edges[i / 2];
  graft_shape shape = {2, {1, 1}};
  shape.sizes[dim] = SIDE;
  return input_of(g, dtype, &shape, elements);
}

static graft_expr far_floats(generator *g, graft_dtype dtype) {
  static const double limits[] = {0.5, 0x1p31, 0x1p32, 0x1p63, 0x1p64, INFINITY, NAN};
  scalar elements[SIDE];
  for (size_t i = 0; i < SIDE; i++) {
    const double real = i / 4 < GRAFT_COUNT_OF(limits) ? limits[i / 4] : (double)draw_long(g) / 3;
    elements[i] = scalar_of_real(dtype, i % 2 ? -real : real) - (i % 4 > 1 && real > 0);
  }
  return input_of(g, dtype, &(graft_shape){1, {SIDE}}, elements);
}

static void add_arithmetic(generator *g, graft_expr left, graft_expr right) {
  for (graft_primitive each = GRAFT_PRIMITIVE_add; each <= GRAFT_PRIMITIVE_le; each++) {
    if (!graft_primitive_pattern(each, left->dtype)) continue;
    graft_expr second = graft_primitive_arity(each) == 2 ? right : NULL;
    add_output(g, graft_build_apply(&g->program, each, left, second), exact);
  }
}

static void add_conversions(generator *g, graft_expr x, graft_expr products) {
  graft_program *program = &g->program;
  for (graft_dtype dtype = GRAFT_DTYPE_BOOL; dtype <= GRAFT_DTYPE_INT32; dtype++) {
    graft_expr narrow = graft_build_materialize(program, graft_build_convert(program, x, dtype));
    add_output(g, graft_build_convert(program, narrow, x->dtype), exact);
  }
  for (graft_dtype real = GRAFT_DTYPE_FLOAT32; real <= GRAFT_DTYPE_FLOAT64; real++) {
    graft_expr floats = far_floats(g, real);
    add_output(g, graft_build_convert(program, products, real), exact);
    add_output(g, graft_build_convert(program, floats, x->dtype), exact);
    add_output(g, graft_build_convert(program, floats, GRAFT_DTYPE_UINT32), exact);
    add_output(g, graft_build_convert(program, floats, GRAFT_DTYPE_INT32), exact);
  }
}

/* Many an index here has a low word that is in range, and a high word that is not. */
static void add_indexing(generator *g, graft_expr x, graft_expr products) {
  graft_program *program = &g->program;
  graft_expr base = whole_input(g, x->dtype, &(graft_shape){1, {BIN_COUNT}}, 1, 9);
  graft_expr far = graft_build_convert(program, x, GRAFT_DTYPE_INT64);
  add_output(g, graft_build_gather(program, base, &far), exact);
  add_output(g, graft_build_scatter(program, GRAFT_PRIMITIVE_add, base, &far, x), exact);

  graft_expr bins = whole_input(g, GRAFT_DTYPE_INT64, &products->shape, 0, BIN_COUNT);
  static const graft_primitive combiners[] = {GRAFT_PRIMITIVE_add, GRAFT_PRIMITIVE_mul,
                                              GRAFT_PRIMITIVE_max, GRAFT_PRIMITIVE_min};
  for (size_t i = 0; i < GRAFT_COUNT_OF(combiners); i++) {
    graft_expr terms = exact_terms(g, combiners[i], products, count_of(products));
    add_output(g, graft_build_scatter(program, combiners[i], base, &bins, terms), exact);
    add_output(g, graft_build_reduce(program, combiners[i], terms, 1 + (graft_dims)draw(g, 3)),
               exact);
  }
}

graft_expr long_integers(generator *g, graft_expr x) {
  graft_program *program = &g->program;
  const graft_dtype dtype = one_in(g, 2) ? GRAFT_DTYPE_INT64 : GRAFT_DTYPE_UINT64;
  graft_expr column = longs(g, dtype, 0), row = longs(g, dtype, 1);
  graft_expr products = APPLY(mul, column, row);
  add_arithmetic(g, column, row);
  add_conversions(g, column, products);
  add_indexing(g, column, products);
  add_output(g, graft_build_scan(program, GRAFT_PRIMITIVE_add, products, draw(g, 2), dtype), exact);
  add_output(g, graft_build_argsort(program, products, 1, one_in(g, 2)), exact);
  add_output(g,
             graft_build_random(program, graft_build_convert(program, column, GRAFT_DTYPE_INT64)),
             exact);
  return NULL;
}
