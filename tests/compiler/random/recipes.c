#include "tests/compiler/random/recipes.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "runtime/base/heap.h"
#include "runtime/base/testing.h"

enum { MAX_ELEMENTS = 20000 };

/* A node of `*x`'s dtype and shape, of which `*x` is the operand. */
static graft_node plain_node(graft_primitive primitive, const graft_expr *x) {
  return (graft_node){.primitive = primitive,
                      .dtype = (*x)->dtype,
                      .shape = (*x)->shape,
                      .operand_count = 1,
                      .operands = x};
}

/* ------------------------------------------------------------------------ Elementwise */

static graft_expr arithmetic(generator *g, graft_expr x) {
  graft_primitive primitive;
  do {
    primitive = GRAFT_PRIMITIVE_add +
                (graft_primitive)draw(g, GRAFT_PRIMITIVE_rint - GRAFT_PRIMITIVE_add + 1);
    if (one_in(g, 3)) primitive = GRAFT_PRIMITIVE_add + (graft_primitive)draw(g, 3);
  } while (!graft_primitive_pattern(primitive, x->dtype));
  if (graft_primitive_arity(primitive) == 1)
    return graft_build_apply(&g->program, primitive, x, NULL);

  /* A quotient would show the sign of a zero, and a remainder by 0 is NaN. */
  if (is_float(x) && (primitive == GRAFT_PRIMITIVE_div || primitive == GRAFT_PRIMITIVE_rem)) {
    graft_expr divisor = whole_input(g, x->dtype, &x->shape, g->has_specials ? 0 : 1, 50);
    return graft_build_apply(&g->program, primitive, x, divisor);
  }
  g->has_open_zeros |= primitive == GRAFT_PRIMITIVE_max || primitive == GRAFT_PRIMITIVE_min;
  graft_expr other = operand(g, x->dtype, &x->shape);
  const bool swaps = one_in(g, 2);
  return graft_build_apply(&g->program, primitive, swaps ? other : x, swaps ? x : other);
}

static graft_expr choice(generator *g, graft_expr x) {
  const graft_primitive comparison = GRAFT_PRIMITIVE_eq + (graft_primitive)draw(g, 4);
  graft_expr holds = graft_build_apply(&g->program, comparison, x, operand(g, x->dtype, &x->shape));
  return graft_build_select(&g->program, holds, x, operand(g, x->dtype, &x->shape));
}

static graft_expr conversion(generator *g, graft_expr x) {
  if (one_in(g, 3))
    x = graft_build_convert(&g->program, x,
                            one_in(g, 2) ? GRAFT_DTYPE_FLOAT16 : GRAFT_DTYPE_BFLOAT16);
  return graft_build_convert(&g->program, x, draw_dtype(g));
}

/* Functions of math.h that are exact, and that a kernel takes for costly. */
static graft_expr exact_maths(generator *g, graft_expr x) {
  if (!is_float(x)) x = graft_build_convert(&g->program, x, GRAFT_DTYPE_FLOAT32);
  if (one_in(g, 3)) return APPLY(sqrt, APPLY(abs, x, NULL), NULL);
  if (one_in(g, 3)) return APPLY(copysign, x, whole_input(g, x->dtype, &x->shape, -2, 3));
  return APPLY(exp2, APPLY(abs, small_whole(g, x, 3), NULL), NULL);
}

static graft_expr random_bits(generator *g, graft_expr x) {
  graft_program *program = &g->program;
  graft_expr bits = graft_build_random(program, graft_build_positions(program, &x->shape));
  graft_expr keeps = APPLY(lt, bits, number(g, GRAFT_DTYPE_UINT64, -0x1p62));
  return graft_build_select(program, keeps, x, number(g, x->dtype, 0));
}

/* It fails for one element, or for none. */
static graft_expr check(generator *g, graft_expr x) {
  graft_program *program = &g->program;
  const int64_t failing = one_in(g, 3) ? draw(g, count_of(x)) : count_of(x);
  graft_expr holds =
      APPLY(ne, graft_build_positions(program, &x->shape), graft_build_size(program, failing));
  return graft_build_check(program, x, holds, "a random check");
}

static graft_expr materialize(generator *g, graft_expr x) {
  return graft_build_materialize(&g->program, x);
}

/* ------------------------------------------------------------------------ Views */

static graft_node plain_view(const graft_expr *x) {
  graft_node view = plain_node(GRAFT_PRIMITIVE_view, x);
  view.layout = graft_layout_row_major(&view.shape);
  return view;
}

static graft_expr permute(generator *g, graft_expr x) {
  int32_t order[GRAFT_MAX_RANK] = {0};
  draw_order(g, x->shape.rank, order);
  const graft_node before = plain_view(&x);
  graft_node view = before;
  for (int32_t d = 0; d < x->shape.rank; d++) {
    view.shape.sizes[d] = before.shape.sizes[order[d]];
    view.layout.strides[d] = before.layout.strides[order[d]];
  }
  return expect_meaning(g, graft_build_permute(&g->program, x, order), view);
}

static graft_expr slice(generator *g, graft_expr x) {
  const int32_t dim = draw(g, x->shape.rank);
  const int64_t size = x->shape.sizes[dim], step = DRAW_FROM(g, int64_t, 1, 1, 2, 3, -1, -2);
  const int64_t skipped = draw(g, (size + 3) / 4), first = step > 0 ? skipped : size - 1 - skipped;
  const int64_t most = (size - 1 - skipped) / llabs(step) + 1,
                count = most - draw(g, (most + 3) / 4);
  graft_node view = plain_view(&x);
  view.shape.sizes[dim] = count;
  view.layout.offset = first * view.layout.strides[dim];
  view.layout.strides[dim] *= step;
  return expect_meaning(g, graft_build_slice(&g->program, x, dim, first, count, step), view);
}

/* Deals the prime factors of the number of elements to new dimensions. */
static graft_expr reshape(generator *g, graft_expr x) {
  graft_node view = plain_view(&x);
  view.shape = (graft_shape){1 + draw(g, 4), {1, 1, 1, 1}};
  for (int64_t left = count_of(x), factor = 2; left > 1; factor++)
    for (; left % factor == 0; left /= factor) view.shape.sizes[draw(g, view.shape.rank)] *= factor;
  view.layout = graft_layout_row_major(&view.shape);
  return expect_meaning(g, graft_build_reshape(&g->program, x, &view.shape), view);
}

static graft_expr expand(generator *g, graft_expr x) {
  graft_node view = plain_view(&x);
  for (int32_t d = 0; d < x->shape.rank; d++) {
    if (x->shape.sizes[d] > 1) continue;
    view.shape.sizes[d] = draw_size(g, 1 + MAX_ELEMENTS / 8 / graft_shape_count(&view.shape));
    view.layout.strides[d] = 0;
  }
  return expect_meaning(g, graft_build_expand(&g->program, x, &view.shape), view);
}

/* Windows that may overlap, as Tensor.unfold makes. */
static graft_expr unfold(generator *g, graft_expr x) {
  if (x->shape.rank > 3) return x;
  const int32_t dim = draw(g, x->shape.rank);
  const int64_t size = x->shape.sizes[dim], length = draw_size(g, size < 4 ? size : 4);
  const int64_t step = 1 + draw(g, 3);
  graft_node view = plain_view(&x);
  view.shape.sizes[view.shape.rank] = length;
  view.layout.strides[view.shape.rank++] = view.layout.strides[dim];
  view.shape.sizes[dim] = (size - length) / step + 1;
  view.layout.strides[dim] *= step;
  return expect_meaning(g, graft_build_restride(&g->program, x, &view.shape, &view.layout), view);
}

static graft_expr concatenate(generator *g, graft_expr x) {
  const int32_t dim = draw(g, x->shape.rank), count = 2 + draw(g, 2), own = draw(g, count);
  graft_expr parts[3];
  for (int32_t i = 0; i < count; i++) {
    graft_shape shape = x->shape;
    shape.sizes[dim] = draw_size(g, shape.sizes[dim]);
    parts[i] = i == own ? x : operand(g, x->dtype, &shape);
  }
  return graft_build_concatenate(&g->program, parts, count, dim);
}

/* ------------------------------------------------------------------------ Reductions */

/* Mostly sums, since only those show a term that is taken twice. */
graft_primitive draw_combiner(generator *g) {
  g->has_open_zeros = true;
  if (one_in(g, 2)) return GRAFT_PRIMITIVE_add;
  return DRAW_FROM(g, graft_primitive, GRAFT_PRIMITIVE_max, GRAFT_PRIMITIVE_min,
                   GRAFT_PRIMITIVE_mul);
}

graft_expr exact_terms(generator *g, graft_primitive combiner, graft_expr x, int64_t count) {
  if (combiner == GRAFT_PRIMITIVE_add) return small_whole(g, x, 0x1p23 / (double)count);
  if (combiner != GRAFT_PRIMITIVE_mul || x->dtype == GRAFT_DTYPE_BOOL) return x;
  graft_expr one = number(g, x->dtype, 1);
  if (!is_float(x)) return APPLY(bit_or, x, one); /* Even factors would soon give 0. */
  return graft_build_select(&g->program, APPLY(lt, x, one), APPLY(neg, one, NULL), one);
}

static graft_expr reduce_over(generator *g, graft_expr x, graft_dims mask) {
  const graft_primitive combiner = draw_combiner(g);
  x = exact_terms(g, combiner, x, count_of(x));
  graft_node plain = plain_node(GRAFT_PRIMITIVE_reduce, &x);
  plain.shape = graft_shape_reduced(&x->shape, mask);
  plain.mask = mask;
  plain.combiner = combiner;
  return expect_meaning(g, graft_build_reduce(&g->program, combiner, x, mask), plain);
}

static graft_dims draw_dims(generator *g, graft_expr x) {
  if (one_in(g, 2)) return 1U << draw(g, x->shape.rank);
  return 1 + (graft_dims)draw(g, (1 << x->shape.rank) - 1);
}

static graft_expr reduce(generator *g, graft_expr x) { return reduce_over(g, x, draw_dims(g, x)); }

/* Each reduction of the rows needs the one before it, as in a layer norm. */
static graft_expr normalize(generator *g, graft_expr x) {
  const graft_dims mask = draw_dims(g, x);
  if (one_in(g, 3)) x = exact_maths(g, x);
  for (int32_t left = 1 + draw(g, 2); left > 0; left--) {
    graft_expr reduced = reduce_over(g, x, mask);
    if (one_in(g, 4)) add_output(g, reduced, exact);
    x = x->dtype == GRAFT_DTYPE_BOOL ? APPLY(bit_xor, x, reduced) : APPLY(sub, x, reduced);
  }
  return x;
}

/* Each dimension is of the batch, the rows, the columns or the depth, in any order. Some sizes span
 * several blocks. */
static graft_expr contraction(generator *g, graft_expr x) {
  enum { BATCH, ROW, COLUMN, DEPTH, AXIS_COUNT, MAX_PRODUCTS = 200000 };
  const graft_dtype dtype = DRAW_FROM(g, graft_dtype, GRAFT_DTYPE_FLOAT32, GRAFT_DTYPE_FLOAT32,
                                      GRAFT_DTYPE_FLOAT64, GRAFT_DTYPE_INT32);
  const int32_t rank = 3 + draw(g, 4);
  int32_t order[GRAFT_MAX_RANK];
  draw_order(g, rank, order);
  graft_shape left = {.rank = rank}, right = left;
  graft_dims mask = 0;
  int64_t products = 1;
  for (int32_t i = 0; i < rank; i++) {
    const int32_t d = order[i];
    const int32_t axis = i < 3 ? ROW + (i + order[0]) % 3 : draw(g, AXIS_COUNT);
    const int64_t room = MAX_PRODUCTS / products, most = i == 0 ? 300 : i < 3 ? 25 : 5;
    const int64_t size = room < 3 ? 1 : 2 + draw(g, (room < most ? room : most) - 1);
    products *= size;
    left.sizes[d] = axis == COLUMN ? 1 : size;
    right.sizes[d] = axis == ROW ? 1 : size;
    mask |= (graft_dims)(axis == DEPTH) << d;
  }
  graft_expr factors[2];
  for (int32_t i = 0; i < 2; i++) {
    const graft_shape *shape = i ? &right : &left;
    factors[i] = one_in(g, 3) ? small_whole(g, operand(g, dtype, shape), 20)
                              : whole_input(g, dtype, shape, -20, 20);
  }
  g->has_open_zeros = true;
  return graft_build_reduce(&g->program, GRAFT_PRIMITIVE_add, APPLY(mul, factors[0], factors[1]),
                            mask);
}

/* Rows that are few and long are reduced in stages. */
static graft_expr long_rows(generator *g, graft_expr x) {
  graft_shape shape = {2, {1, 1}};
  const int32_t dim = draw(g, 2);
  shape.sizes[dim] = 65536 + draw(g, 3000);
  shape.sizes[1 - dim] = 1 + one_in(g, 3);
  return reduce_over(g, whole_input(g, x->dtype, &shape, -3, 4), 1U << dim);
}

/* Enough round rows for a GPU's lanes to take them in chunks, from tensors of any alignment. */
static graft_expr wide_rows(generator *g, graft_expr x) {
  graft_shape shape = {2, {1, DRAW_FROM(g, int64_t, 64, 201, 1023, 4104)}};
  shape.sizes[0] = 4096 / shape.sizes[1] + 1;
  x = any_input(g, x->dtype, &shape);
  x = APPLY(add, x, any_input(g, x->dtype, &shape));
  if (one_in(g, 3)) { /* Its steps are so long that the kernel needs 64-bit indices. */
    graft_expr far = graft_build_iota(&g->program, &shape, 0, 0, INT64_C(1) << 33);
    graft_expr row = APPLY(shift_right, far, number(g, GRAFT_DTYPE_INT64, 33));
    x = APPLY(add, x, graft_build_convert(&g->program, row, x->dtype));
  }
  return one_in(g, 2) ? x : APPLY(add, x, reduce_over(g, x, 2));
}

/* ------------------------------------------------------------------------ Indexing */

/* A few are out of range. */
static graft_expr draw_index(generator *g, const graft_shape *shape, int64_t size) {
  const graft_shape own = graft_shape_reduced(shape, one_in(g, 2) ? (graft_dims)draw(g, 32) : 0);
  const int64_t margin = one_in(g, 3);
  return whole_input(g, GRAFT_DTYPE_INT64, &own, -margin, size + margin);
}

/* Indices along one dimension of `x` or more, and iotas for the others. */
static void draw_indices(generator *g, graft_expr x, const graft_shape *shape, int32_t dim,
                         graft_expr *out_indices) {
  for (int32_t d = 0; d < x->shape.rank; d++)
    out_indices[d] = d == dim || one_in(g, 5) ? draw_index(g, shape, x->shape.sizes[d])
                                              : graft_build_iota(&g->program, shape, d, 0, 1);
}

static graft_expr gather(generator *g, graft_expr x) {
  const int32_t dim = draw(g, x->shape.rank);
  graft_expr operands[1 + GRAFT_MAX_RANK] = {x};
  graft_node plain = plain_node(GRAFT_PRIMITIVE_gather, operands);
  plain.operand_count += x->shape.rank;
  plain.shape.sizes[dim] = draw_size(g, 2 * x->shape.sizes[dim]);
  draw_indices(g, x, &plain.shape, dim, operands + 1);
  graft_expr gathered = graft_build_gather(&g->program, x, operands + 1);
  return expect_meaning(g, graft_build_expand(&g->program, gathered, &plain.shape), plain);
}

static graft_expr scatter(generator *g, graft_expr x) {
  graft_program *program = &g->program;
  const int32_t dim = draw(g, x->shape.rank);
  graft_shape shape = x->shape;
  shape.sizes[dim] = draw_size(g, 2 * shape.sizes[dim]);
  graft_expr base = operand(g, x->dtype, &shape), indices[GRAFT_MAX_RANK];
  const bool replaces = graft_dtype_size_bytes(x->dtype) < 4 || one_in(g, 3);
  const graft_primitive combiner = replaces ? GRAFT_PRIMITIVE_select : draw_combiner(g);

  if (replaces && !program->is_deterministic) {
    /* No two updates may meet. */
    for (int32_t d = 0; d < shape.rank; d++)
      indices[d] = graft_build_iota(program, &x->shape, d, 0, 1);
    indices[dim] =
        APPLY(bit_xor, indices[dim], graft_build_size(program, draw(g, shape.sizes[dim])));
  } else {
    draw_indices(g, base, &x->shape, dim, indices);
  }
  /* In a deterministic program even sums that round have one right result. */
  if (!replaces && !program->is_deterministic) {
    base = exact_terms(g, combiner, base, count_of(x));
    x = exact_terms(g, combiner, x, count_of(x));
  }
  return graft_build_scatter(program, combiner, base, indices, x);
}

/* ------------------------------------------------------------------------ Inexact results
 * These add an output of their own, and return what they were given. */

graft_expr as_float(generator *g, graft_expr x) {
  return is_float(x) ? x : graft_build_convert(&g->program, x, GRAFT_DTYPE_FLOAT32);
}

static tolerance units_in_last_place(graft_expr x, double count) {
  if (x->dtype == GRAFT_DTYPE_FLOAT32) return (tolerance){count * FLT_EPSILON, FLT_MIN};
  return (tolerance){count * DBL_EPSILON, DBL_MIN};
}

static graft_expr maths(generator *g, graft_expr x) {
  graft_primitive primitive =
      GRAFT_PRIMITIVE_sqrt +
      (graft_primitive)draw(g, GRAFT_PRIMITIVE_nextafter - GRAFT_PRIMITIVE_sqrt + 1);
  if (one_in(g, 2)) /* Graft has its own versions of these. */
    primitive = DRAW_FROM(g, graft_primitive, GRAFT_PRIMITIVE_exp, GRAFT_PRIMITIVE_log,
                          GRAFT_PRIMITIVE_tanh, GRAFT_PRIMITIVE_erf);
  graft_expr left = as_float(g, x), right = NULL;
  if (graft_primitive_arity(primitive) == 2) {
    left = APPLY(add, left, number(g, left->dtype, 0)); /* So that no zero is negative. */
    right = any_input(g, left->dtype, &x->shape);
  }
  add_output(g, graft_build_apply(&g->program, primitive, left, right),
             units_in_last_place(left, 4));
  return x;
}

static graft_expr softmax(generator *g, graft_expr x) {
  graft_program *program = &g->program;
  const graft_dims mask = draw_dims(g, x);
  graft_expr real = as_float(g, x);
  graft_expr highest = graft_build_reduce(program, GRAFT_PRIMITIVE_max, real, mask);
  graft_expr terms = APPLY(exp, APPLY(sub, real, highest), NULL);
  graft_expr sum = graft_build_reduce(program, GRAFT_PRIMITIVE_add, terms, mask);
  add_output(g, APPLY(div, terms, sum), units_in_last_place(real, 256));
  return x;
}

/* ------------------------------------------------------------------------ Programs */

static const struct row {
  const char *name;
  recipe *follow;
  int32_t first_weight, later_weight; /* Its chances to be the first step, and any other. */
} rows[] = {
#define ROW(name, first_weight, later_weight) \
  { #name, name, first_weight, later_weight }
    ROW(arithmetic, 8, 24),
    ROW(choice, 1, 4),
    ROW(conversion, 2, 5),
    ROW(exact_maths, 1, 2),
    ROW(random_bits, 1, 1),
    ROW(check, 1, 2),
    ROW(materialize, 1, 3),
    ROW(permute, 3, 4),
    ROW(slice, 1, 4),
    ROW(reshape, 1, 4),
    ROW(expand, 1, 2),
    ROW(unfold, 1, 2),
    ROW(concatenate, 1, 2),
    ROW(reduce, 10, 6),
    ROW(normalize, 8, 3),
    ROW(long_rows, 1, 0),
    ROW(gather, 3, 2),
    ROW(scatter, 5, 2),
    ROW(maths, 2, 2),
    ROW(softmax, 2, 1),
    ROW(dot, 8, 0),
    ROW(conv, 8, 0),
    ROW(reduce_window, 2, 1),
    ROW(pad, 1, 1),
    ROW(scan, 3, 1),
    ROW(sort, 3, 1),
    ROW(long_scan_or_sort, 1, 0),
    ROW(contraction, 5, 0),
    ROW(attention, 4, 0),
    ROW(half_dot, 5, 0),
    ROW(loop, 0, 0),
    ROW(matrices, 0, 0),
    ROW(fft, 0, 0),
    ROW(complex_numbers, 0, 0),
#undef ROW
};

static recipe *draw_recipe(generator *g, bool is_first) {
  for (;;) {
    const struct row *row = &rows[draw(g, GRAFT_COUNT_OF(rows))];
    if (draw(g, 24) < (is_first ? row->first_weight : row->later_weight)) return row->follow;
  }
}

static recipe *find_recipe(const char *name) {
  if (!strcmp(name, "wide_rows")) return wide_rows; /* These two are only run by name. */
  if (!strcmp(name, "long_integers")) return long_integers;
  for (size_t i = 0; i < GRAFT_COUNT_OF(rows); i++)
    if (!strcmp(rows[i].name, name)) return rows[i].follow;
  fprintf(stderr, "there is no recipe '%s'\n", name);
  exit(2);
}

/* As a compiled graph does for an op that works in place. */
static void overwrite(generator *g, graft_expr input, graft_expr value) {
  graft_node output = *input;
  output.primitive = GRAFT_PRIMITIVE_output;
  output.overwrites = true;
  value = graft_build_convert(&g->program, value, input->dtype);
  graft_build_output(&g->program, output, graft_build_materialize(&g->program, value));
}

void follow_recipes(generator *g, const char *family) {
  graft_program *program = &g->program;
  /* A CPU's kernels for fewer than 4,096 elements are not those for more. */
  const int64_t most_elements = DRAW_FROM(g, int64_t, 40, 400, 400, 2000, 8200, 8200);
  const graft_shape shape = draw_shape(g, 1 + draw(g, 4), most_elements);
  const graft_dtype dtype = draw_dtype(g);
  graft_expr first = one_in(g, 2) ? any_input(g, dtype, &shape) : operand(g, dtype, &shape);
  graft_expr x = first;
  g->values[g->value_count++] = x;

  for (int32_t step = 0, count = 1 + draw(g, 6); step < count && count_of(x) <= MAX_ELEMENTS;
       step++) {
    recipe *follow = family && !step ? find_recipe(family) : draw_recipe(g, !step);
    x = follow(g, x);
    if (!x) return;
    g->values[g->value_count++] = x;
    if (one_in(g, 8)) add_output(g, x, exact);
  }
  if (x->dtype == GRAFT_DTYPE_FLOAT32 && one_in(g, 4))
    x = graft_build_convert(program, x, one_in(g, 2) ? GRAFT_DTYPE_FLOAT16 : GRAFT_DTYPE_BFLOAT16);
  add_output(g, x, exact);

  const bool is_whole_input = first->primitive == GRAFT_PRIMITIVE_input && first->id == 0;
  if (program->has_own_outputs && is_whole_input && graft_shape_equal(&x->shape, &shape))
    overwrite(g, first, x);
}
