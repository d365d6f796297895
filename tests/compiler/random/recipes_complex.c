/* A recipe for complex numbers. Their parts are small whole numbers, so all but maths is exact. */
#include <float.h>

#include "tests/compiler/interpreter/points.h"
#include "tests/compiler/random/recipes.h"

enum { MAX_PART = 3 };

static graft_expr complex_input(generator *g, const graft_shape *shape) {
  const graft_dtype dtype = one_in(g, 4) ? GRAFT_DTYPE_COMPLEX32 : GRAFT_DTYPE_COMPLEX64;
  const int64_t count = graft_shape_count(shape);
  scalar *elements = graft_program_take(&g->program, (size_t)count, sizeof *elements);
  for (int64_t i = 0; i < count; i++) {
    scalar parts[2];
    for (int32_t part = 0; part < 2; part++)
      parts[part] = scalar_of_real(graft_dtype_real(dtype), draw(g, 2 * MAX_PART + 1) - MAX_PART);
    elements[i] = scalar_of_parts(dtype, parts[0], parts[1]);
  }
  return graft_build_convert(&g->program, input_of(g, dtype, shape, elements),
                             GRAFT_DTYPE_COMPLEX64);
}

/* Away from the axes, on which the functions have their poles and cuts. */
static void add_maths_output(generator *g, graft_expr z) {
#define NAME(name) GRAFT_PRIMITIVE_##name,
  const graft_primitive primitive = DRAW_FROM(g, graft_primitive, GRAFT_COMPLEX_ARITHMETIC(NAME));
  graft_program *program = &g->program;
  graft_expr shift = number(g, GRAFT_DTYPE_FLOAT32, 0.375);
  graft_expr left = APPLY(add, z, graft_build_complex(program, shift, shift));
  graft_expr right = graft_build_conj(program, left);
  graft_expr value = graft_build_apply(program, primitive, left, right);
  add_output(g, value, (tolerance){64 * FLT_EPSILON, FLT_MIN});
}

/* The builder makes it one real product, which is held to the plain complex one. */
static graft_expr multiply_matrices(generator *g) {
  const int64_t rows = draw_size(g, 40), depth = draw_size(g, 40), columns = draw_size(g, 70);
  const int64_t batch = draw_size(g, 3);
  graft_expr factors[2];
  factors[0] = complex_input(g, &(graft_shape){3, {batch, rows, depth}});
  factors[1] = complex_input(g, &(graft_shape){3, {one_in(g, 2) ? 1 : batch, depth, columns}});
  if (one_in(g, 2)) factors[0] = graft_build_conj(&g->program, factors[0]);
  const graft_node plain = {.primitive = GRAFT_PRIMITIVE_dot,
                            .dtype = GRAFT_DTYPE_COMPLEX64,
                            .shape = {3, {batch, rows, columns}},
                            .operand_count = 2,
                            .operands = factors,
                            .accumulator = GRAFT_DTYPE_COMPLEX64};
  return expect_meaning(g, graft_build_dot(&g->program, factors[0], factors[1], NULL, plain.dtype),
                        plain);
}

/* Of powers of i, so that no product grows. */
static graft_expr multiply_along(generator *g, graft_expr z, int32_t dim) {
  graft_program *program = &g->program;
  graft_expr one = number(g, GRAFT_DTYPE_FLOAT32, 1), zero = number(g, GRAFT_DTYPE_FLOAT32, 0);
  graft_expr turns = APPLY(lt, graft_build_real(program, z), zero);
  z = graft_build_select(program, turns, graft_build_complex(program, zero, one),
                         graft_build_complex(program, APPLY(neg, one, NULL), zero));
  if (one_in(g, 2)) return graft_build_scan(program, GRAFT_PRIMITIVE_mul, z, dim, z->dtype);
  const graft_node plain = {.primitive = GRAFT_PRIMITIVE_reduce,
                            .dtype = z->dtype,
                            .shape = graft_shape_reduced(&z->shape, 1U << dim),
                            .operand_count = 1,
                            .operands = &z,
                            .mask = 1U << dim,
                            .combiner = GRAFT_PRIMITIVE_mul};
  return expect_meaning(g, graft_build_reduce(program, plain.combiner, z, plain.mask), plain);
}

static graft_expr index_along(generator *g, graft_expr z, int32_t dim) {
  graft_program *program = &g->program;
  graft_expr indices[GRAFT_MAX_RANK];
  for (int32_t d = 0; d < z->shape.rank; d++)
    indices[d] = d == dim ? whole_input(g, GRAFT_DTYPE_INT64, &z->shape, -1, z->shape.sizes[d])
                          : graft_build_iota(program, &z->shape, d, 0, 1);
  if (one_in(g, 2)) return graft_build_gather(program, z, indices);
  return graft_build_scatter(program, GRAFT_PRIMITIVE_add, complex_input(g, &z->shape), indices, z);
}

static graft_expr complex_step(generator *g, graft_expr z) {
  graft_program *program = &g->program;
  const int32_t dim = draw(g, z->shape.rank);
  const int64_t size = z->shape.sizes[dim];
  switch (draw(g, 8)) {
    case 0: return graft_build_reduce(program, GRAFT_PRIMITIVE_add, z, 1U << dim);
    case 1: return graft_build_scan(program, GRAFT_PRIMITIVE_add, z, dim, z->dtype);
    case 2: return multiply_along(g, z, dim);
    case 3: return index_along(g, z, dim);
    case 4: return graft_build_as_complex(program, graft_build_as_real(program, z));
    case 5:
      return graft_build_concatenate(program, (graft_expr[]){z, complex_input(g, &z->shape)}, 2,
                                     dim);
    case 6:
      return graft_build_slice(program, graft_build_materialize(program, z), dim, size - 1, size,
                               -1);
    default: return APPLY(sub, graft_build_conj(program, z), complex_input(g, &z->shape));
  }
}

graft_expr complex_numbers(generator *g, graft_expr x) {
  graft_program *program = &g->program;
  g->has_open_zeros = true;
  graft_expr z = complex_input(g, &x->shape);
  add_maths_output(g, z);
  z = one_in(g, 3) ? multiply_matrices(g) : APPLY(mul, z, complex_input(g, &x->shape));
  if (one_in(g, 2)) add_output(g, z, exact);
  z = complex_step(g, z);
  add_output(g, z, exact);
  return one_in(g, 2) ? graft_build_real(program, z) : graft_build_imag(program, z);
}
