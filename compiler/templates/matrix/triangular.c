/* Forward substitution. Right-hand sides are independent, so a task takes one, or on a CPU a few
 * vectors of them, and solves it in a private array. An upper triangle is a lower one that is read
 * from its end, so one kernel serves both. */
#include "compiler/ir/matrices.h"
#include "compiler/templates/matrix/factor.h"

enum { MAX_VECTORS = 4, MIN_VECTOR_SIDES = 4 };

typedef struct solver {
  graft_template *state;
  graft_kir_builder *kir;
  int32_t width, vectors, sides;     /* A task has `sides` right-hand sides: width * vectors. */
  const graft_kir_variable *re, *im; /* [row, side] */
  graft_kir_value size, first_side, side_count;
} solver;

static graft_kir_value place_of(const solver *work, graft_kir_value row, graft_kir_value side) {
  return graft_kir_add(work->kir, graft_kir_times(work->kir, row, work->sides), side);
}

static graft_element get(const solver *work, graft_kir_value place, int32_t width) {
  return (graft_element){
      graft_kir_load_vector(work->kir, work->re, place, width),
      work->im ? graft_kir_load_vector(work->kir, work->im, place, width) : NULL};
}

static void put(const solver *work, graft_kir_value place, graft_element value) {
  graft_kir_store(work->kir, work->re, place, value.re);
  if (work->im) graft_kir_store(work->kir, work->im, place, value.im);
}

/* With `direction` -1, row 0 becomes the last. */
static graft_dense directed(const solver *work, graft_dense matrix, graft_kir_value origin,
                            graft_kir_value direction) {
  graft_kir_builder *kir = work->kir;
  matrix.start = graft_kir_let(kir, "start", graft_dense_offset(kir, &matrix, origin, NULL));
  matrix.row_stride = graft_kir_let(kir, "step", graft_kir_mul(kir, matrix.row_stride, direction));
  return matrix;
}

/* Sides past the last repeat it. */
static void load_sides(const solver *work, const graft_dense *b) {
  graft_kir_builder *kir = work->kir;
  graft_kir_value zero = graft_kir_number(kir, 0);
  graft_kir_value side =
      graft_kir_open_range(kir, "side", zero, graft_kir_number(kir, work->sides), 1);
  graft_kir_value column =
      graft_kir_let(kir, "column",
                    graft_kir_least(kir, graft_kir_add(kir, work->first_side, side),
                                    graft_kir_plus(kir, work->side_count, -1)));
  graft_kir_value row = graft_kir_open_range(kir, "row", zero, work->size, 1);
  put(work, place_of(work, row, side), graft_dense_load(kir, b, row, column));
  graft_kir_close(kir);
  graft_kir_close(kir);
}

static void store_sides(const solver *work, const graft_dense *x) {
  graft_kir_builder *kir = work->kir;
  graft_kir_value zero = graft_kir_number(kir, 0);
  graft_kir_value count = graft_kir_least(kir, graft_kir_number(kir, work->sides),
                                          graft_kir_sub(kir, work->side_count, work->first_side));
  graft_kir_value side = graft_kir_open_range(kir, "side", zero, count, 1);
  graft_kir_value row = graft_kir_open_range(kir, "row", zero, work->size, 1);
  graft_dense_store(kir, x, row, graft_kir_add(kir, work->first_side, side),
                    get(work, place_of(work, row, side), 1));
  graft_kir_close(kir);
  graft_kir_close(kir);
}

static graft_kir_value place_of_vector(const solver *work, graft_kir_value row, int32_t vector) {
  return place_of(work, row, graft_kir_number(work->kir, (int64_t)vector * work->width));
}

static void subtract_earlier_rows(const solver *work, const graft_dense *a, graft_kir_value row) {
  graft_kir_builder *kir = work->kir;
  graft_element_variable sums[MAX_VECTORS];
  for (int32_t i = 0; i < work->vectors; i++)
    sums[i] =
        graft_element_mutable(kir, "sum", get(work, place_of_vector(work, row, i), work->width));
  graft_kir_value k = graft_kir_open_range(kir, "k", graft_kir_number(kir, 0), row, 1);
  const graft_element negated = graft_element_neg(kir, graft_dense_load(kir, a, row, k));
  const graft_element factor = graft_element_splat(kir, negated, work->width);
  for (int32_t i = 0; i < work->vectors; i++) {
    const graft_element solved = get(work, place_of_vector(work, k, i), work->width);
    graft_element_assign(
        kir, sums[i],
        graft_element_multiply_add(kir, solved, factor, graft_element_read(kir, sums[i])));
  }
  graft_kir_close(kir);
  for (int32_t i = 0; i < work->vectors; i++)
    put(work, place_of_vector(work, row, i), graft_element_read(kir, sums[i]));
}

static void divide_row(const solver *work, const graft_dense *a, graft_kir_value row) {
  graft_kir_builder *kir = work->kir;
  const graft_element diagonal = graft_dense_load(kir, a, row, row);
  graft_team lane = {.state = work->state, .kir = kir};
  graft_kir_value side = graft_team_open_each(&lane, "side", graft_kir_number(kir, 0),
                                              graft_kir_number(kir, work->sides));
  graft_kir_value place = place_of(work, row, side);
  put(work, place, graft_element_divide(work->state, get(work, place, 1), diagonal));
  graft_kir_close(kir);
}

graft_status graft_template_triangular_solve(graft_template *state) {
  graft_kir_builder *kir = state->kir;
  const graft_node *op = state->op;
  const graft_triangular *settings = op->attributes;
  const int64_t *sizes = op->operands[1]->shape.sizes, size = sizes[1];
  solver work = {.state = state, .kir = kir, .width = 1, .vectors = 1};
  if (state->target->lanes == 1 && sizes[2] >= MIN_VECTOR_SIDES) {
    work.width = graft_factoring_width(state->target, op->dtype);
    work.vectors = graft_dtype_is_complex(op->dtype) ? MAX_VECTORS / 2 : MAX_VECTORS;
  }
  work.sides = work.width * work.vectors;

  const int64_t chunk_count = graft_template_divide_up(sizes[2], work.sides);
  graft_kir_value task = graft_template_begin_tasks(
      state, "triangular_solve", sizes[0] * chunk_count, size * (size + work.sides));
  graft_kir_value chunks = graft_template_size(state, "chunks", chunk_count);
  graft_kir_value number = graft_kir_let(kir, "number", graft_kir_div(kir, task, chunks));
  work.first_side = graft_kir_let(
      kir, "first_side", graft_kir_times(kir, graft_kir_rem(kir, task, chunks), work.sides));
  work.size = graft_template_size(state, "size", size);
  work.side_count = graft_template_size(state, "sides", sizes[2]);
  const int64_t block =
      graft_matrix_op_block(op->primitive, op->dtype, state->target->vector_bytes);
  const graft_dtype part = graft_dtype_real(op->dtype);
  work.re = graft_kir_vector_array(kir, "re", part, (int32_t)block * work.sides, work.width);
  if (part != op->dtype)
    work.im = graft_kir_vector_array(kir, "im", part, (int32_t)block * work.sides, work.width);

  graft_kir_value origin = graft_template_size(state, "origin", settings->is_upper ? size - 1 : 0);
  graft_kir_value direction = graft_template_size(state, "direction", settings->is_upper ? -1 : 1);
  graft_dense a = directed(&work, graft_dense_of_operand(state, 0, number), origin, direction);
  a = graft_dense_transposed(directed(&work, graft_dense_transposed(a), origin, direction));
  const graft_dense b =
      directed(&work, graft_dense_of_operand(state, 1, number), origin, direction);
  const graft_dense x = directed(&work, graft_dense_of_result(state, 0, number), origin, direction);

  load_sides(&work, &b);
  graft_kir_value row = graft_kir_open_range(kir, "row", graft_kir_number(kir, 0), work.size, 1);
  subtract_earlier_rows(&work, &a, row);
  graft_kir_open_unless(kir, graft_template_size(state, "is_unit", settings->is_unit));
  divide_row(&work, &a, row);
  graft_kir_close(kir);
  graft_kir_close(kir);
  store_sides(&work, &x);
  return graft_template_launch(state);
}
