#include "compiler/templates/matrix/factor.h"

#include "compiler/ir/matrices.h"

enum { TILE_COLUMNS = 4, TILE_VECTORS = 2 };

bool graft_template_accepts_matrix(const graft_target *target, const graft_node *op) {
  const int64_t block = graft_matrix_op_block(op->primitive, op->dtype, target->vector_bytes);
  const bool fits =
      op->primitive == GRAFT_PRIMITIVE_ldl || op->operands[0]->shape.sizes[2] <= block;
  return fits && (op->primitive == GRAFT_PRIMITIVE_triangular_solve || graft_team_exists(target));
}

graft_factoring graft_factoring_begin(graft_template *state, const char *name) {
  graft_kir_builder *kir = state->kir;
  const int64_t *sizes = state->op->operands[0]->shape.sizes;
  graft_factoring work = {.team = graft_team_begin(state, name, sizes[0], 4 * sizes[1] * sizes[2])};
  work.rows = graft_template_size(state, "rows", sizes[1]);
  work.columns = graft_template_size(state, "columns", sizes[2]);
  work.a = graft_dense_of_result(state, 0, work.team.number);
  work.info = graft_kir_mutable(kir, "info", graft_kir_number(kir, 0));

  const graft_dense given = graft_dense_of_operand(state, 0, work.team.number);
  graft_kir_value zero = graft_kir_number(kir, 0);
  graft_kir_value column = graft_kir_open_range(kir, "column", zero, work.columns, 1);
  graft_kir_value row = graft_team_open_each(&work.team, "row", zero, work.rows);
  graft_dense_store(kir, &work.a, row, column, graft_dense_load(kir, &given, row, column));
  graft_kir_close(kir);
  graft_kir_close(kir);
  graft_team_sync(&work.team);
  return work;
}

void graft_factoring_note_failure(graft_factoring *work, graft_kir_value fails,
                                  graft_kir_value step) {
  graft_kir_builder *kir = work->team.kir;
  graft_kir_value info = graft_kir_read(kir, work->info);
  graft_kir_value is_first =
      graft_kir_and(kir, fails, graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_eq, info));
  graft_kir_assign(kir, work->info,
                   graft_kir_select(kir, is_first, graft_kir_plus(kir, step, 1), info));
}

graft_status graft_factoring_end(graft_factoring *work) {
  graft_template *state = work->team.state;
  graft_kir_builder *kir = state->kir;
  const graft_dense info =
      graft_dense_of_result(state, state->op->result_count - 1, work->team.number);
  graft_team_open_leader(&work->team);
  graft_kir_store(kir, info.memory, info.start,
                  graft_kir_convert(kir, graft_kir_read(kir, work->info), GRAFT_DTYPE_INT32));
  return graft_template_launch(state);
}

graft_range graft_factoring_open_strips(graft_factoring *work, graft_kir_value end) {
  graft_kir_builder *kir = work->team.kir;
  graft_kir_value first =
      graft_kir_open_range(kir, "strip", graft_kir_number(kir, 0), end, GRAFT_FACTOR_STRIP);
  graft_kir_value next = graft_kir_least(kir, graft_kir_plus(kir, first, GRAFT_FACTOR_STRIP), end);
  return (graft_range){first, graft_kir_let(kir, "strip_end", next)};
}

void graft_factoring_divide(graft_factoring *work, graft_range rows, graft_kir_value column,
                            graft_element divisor) {
  graft_kir_builder *kir = work->team.kir;
  graft_kir_value row = graft_team_open_each(&work->team, "row", rows.first, rows.end);
  const graft_element x = graft_dense_load(kir, &work->a, row, column);
  graft_dense_store(kir, &work->a, row, column, graft_element_divide(work->team.state, x, divisor));
  graft_kir_close(kir);
}

void graft_factoring_clear_above(graft_factoring *work, graft_kir_value column) {
  graft_kir_builder *kir = work->team.kir;
  graft_kir_value row = graft_team_open_each(&work->team, "row", graft_kir_number(kir, 0), column);
  graft_dense_store(kir, &work->a, row, column,
                    graft_element_constant(kir, work->team.state->op->dtype, 0));
  graft_kir_close(kir);
}

/* ------------------------------------------------------------------------ Updates */

/* A part of an update that stays in registers. Only real numbers come in vectors. */
typedef struct tile {
  graft_kir_value row, column;
  int32_t width, vectors, columns;
} tile;

static graft_element load_vector(graft_factoring *work, const tile *part, int32_t vector,
                                 graft_kir_value column) {
  graft_kir_builder *kir = work->team.kir;
  graft_kir_value row = graft_kir_plus(kir, part->row, (int64_t)vector * part->width);
  if (part->width == 1) return graft_dense_load(kir, &work->a, row, column);
  graft_kir_value offset = graft_dense_offset(kir, &work->a, row, column);
  return graft_element_of_real(
      graft_kir_let(kir, "x", graft_kir_load_vector(kir, work->a.memory, offset, part->width)));
}

static void update_tile(graft_factoring *work, const graft_update *update, const tile *part) {
  graft_kir_builder *kir = work->team.kir;
  graft_element_variable sums[TILE_COLUMNS][TILE_VECTORS];
  for (int32_t j = 0; j < part->columns; j++)
    for (int32_t i = 0; i < part->vectors; i++)
      sums[j][i] = graft_element_mutable(
          kir, "sum", load_vector(work, part, i, graft_kir_plus(kir, part->column, j)));

  graft_kir_value k = graft_kir_open_range(kir, "k", update->depth.first, update->depth.end, 1);
  graft_element left[TILE_VECTORS];
  for (int32_t i = 0; i < part->vectors; i++) left[i] = load_vector(work, part, i, k);
  for (int32_t j = 0; j < part->columns; j++) {
    graft_element right =
        graft_dense_load(kir, &update->right, k, graft_kir_plus(kir, part->column, j));
    if (update->conjugates) right = graft_element_conj(kir, right);
    right = graft_element_splat(kir, graft_element_neg(kir, right), part->width);
    for (int32_t i = 0; i < part->vectors; i++)
      graft_element_assign(
          kir, sums[j][i],
          graft_element_multiply_add(kir, left[i], right, graft_element_read(kir, sums[j][i])));
  }
  graft_kir_close(kir);

  for (int32_t j = 0; j < part->columns; j++)
    for (int32_t i = 0; i < part->vectors; i++)
      graft_dense_store(kir, &work->a, graft_kir_plus(kir, part->row, (int64_t)i * part->width),
                        graft_kir_plus(kir, part->column, j), graft_element_read(kir, sums[j][i]));
}

/* Opens a loop over as many whole steps as the range has, and leaves the rest in it. */
static graft_kir_value open_whole_steps(graft_kir_builder *kir, const char *name,
                                        graft_range *range, int64_t step) {
  graft_kir_value first = range->first, end = range->end;
  if (step > 1) {
    graft_kir_value rest = graft_kir_modulo(kir, graft_kir_sub(kir, end, first), step);
    end = graft_kir_let(kir, "whole_end", graft_kir_sub(kir, end, rest));
  }
  range->first = end;
  return graft_kir_open_range(kir, name, first, end, step);
}

static void update_columns(graft_factoring *work, const graft_update *update, graft_range *columns,
                           int32_t count) {
  graft_template *state = work->team.state;
  graft_kir_builder *kir = state->kir;
  tile part = {.column = open_whole_steps(kir, "column", columns, count), .columns = count};
  graft_range rows = {update->is_lower ? part.column : update->rows.first, update->rows.end};
  const int32_t width =
      work->a.is_complex ? 1 : graft_factoring_width(state->target, state->op->dtype);
  const struct { int32_t width, vectors; } shapes[] = {{width, TILE_VECTORS}, {width, 1}, {1, 1}};
  for (int32_t i = width == 1 ? 2 : 0; i < 3; i++) {
    part.width = shapes[i].width;
    part.vectors = shapes[i].vectors;
    part.row = open_whole_steps(kir, "row", &rows, (int64_t)part.width * part.vectors);
    update_tile(work, update, &part);
    graft_kir_close(kir);
  }
  graft_kir_close(kir);
}

void graft_factoring_update(graft_factoring *work, const graft_update *update) {
  graft_kir_builder *kir = work->team.kir;
  if (!work->team.lane) {
    graft_range columns = update->columns;
    update_columns(work, update, &columns, TILE_COLUMNS);
    update_columns(work, update, &columns, 1);
    return;
  }
  graft_kir_value height =
      graft_kir_let(kir, "height", graft_kir_sub(kir, update->rows.end, update->rows.first));
  graft_kir_value count =
      graft_kir_mul(kir, height, graft_kir_sub(kir, update->columns.end, update->columns.first));
  graft_kir_value at = graft_team_open_outer(&work->team, "at", graft_kir_number(kir, 0), count);
  tile part = {.width = 1, .vectors = 1, .columns = 1};
  part.row = graft_kir_let(kir, "row",
                           graft_kir_add(kir, update->rows.first, graft_kir_rem(kir, at, height)));
  part.column = graft_kir_let(
      kir, "column", graft_kir_add(kir, update->columns.first, graft_kir_div(kir, at, height)));
  update_tile(work, update, &part);
  graft_kir_close(kir);
  graft_team_sync(&work->team);
}
