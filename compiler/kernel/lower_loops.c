/* Lowering: groups of one lane, as on a CPU. schedule.h explains lines, columns and tiles. */
#include <assert.h>

#include "compiler/kernel/lowerer.h"

/* The numbers from `first` up to `end`. */
typedef struct range {
  graft_kir_value first, end;
} range;

typedef struct loop_nest {
  graft_lowerer *lowerer;
  graft_kir_builder *kir;
  int32_t column_loop, last_loop;
  range tile;  /* The tile's columns. */
  range strip; /* Those of them that a line goes through at a time. */

  /* ALONG: a row is `pieces` runs of the last loop, each of `length`. ACROSS: a row's length. */
  graft_kir_value length, pieces;
} loop_nest;

/* ------------------------------------------------------------------------ Loops */

/* The lesser of `first + length` and `end`, in a form that cannot overflow. */
static graft_kir_value end_of_chunk(graft_kir_builder *kir, graft_kir_value first,
                                    graft_kir_value length, graft_kir_value end) {
  graft_kir_value is_last = graft_kir_less(kir, graft_kir_sub(kir, end, first), length);
  return graft_kir_select(kir, is_last, end, graft_kir_add(kir, first, length));
}

/* Opens a loop over chunks of the range, and returns the chunk. */
static range open_chunks(graft_kir_builder *kir, const char *name, range whole, int32_t length) {
  graft_kir_value first = graft_kir_open_range(kir, name, whole.first, whole.end, length);
  graft_kir_value end = end_of_chunk(kir, first, graft_kir_number(kir, length), whole.end);
  return (range){first, graft_kir_let(kir, "stop", end)};
}

/* Opens a loop over `count` numbers from the range's first, or up to its end if that is sooner. */
static graft_kir_value open_at_most(graft_kir_builder *kir, const char *name, range whole,
                                    graft_kir_value count) {
  graft_kir_value counter = graft_kir_counter(kir, name, whole.first->type.dtype);
  graft_kir_value is_inside = graft_kir_less(kir, counter, whole.end);
  graft_kir_value is_counted = graft_kir_less(kir, counter, graft_kir_add(kir, whole.first, count));
  graft_kir_open_for(kir, counter, whole.first, graft_kir_and(kir, is_inside, is_counted),
                     graft_kir_add(kir, counter, graft_kir_number(kir, 1)));
  return counter;
}

/* Opens the innermost loop, which goes through one loop of the domain. */
static graft_kir_statement *open_inner_loop(const loop_nest *nest, int32_t loop, range span) {
  const graft_schedule *schedule = nest->lowerer->schedule;
  graft_kir_builder *kir = nest->kir;
  graft_kir_value counter = graft_kir_counter(kir, "c", schedule->index_dtype);
  graft_kir_statement *opened =
      graft_kir_open_for(kir, counter, span.first, graft_kir_less(kir, counter, span.end),
                         graft_kir_add(kir, counter, graft_kir_number(kir, 1)));
  opened->vectorization = schedule->tile.is_vectorized ? GRAFT_KIR_VECTOR : GRAFT_KIR_SCALAR;
  nest->lowerer->coordinates[loop] = counter;
  return opened;
}

/* Finds the group's tile, and opens the loop over its lines. */
static void open_tile(loop_nest *nest) {
  graft_lowerer *lowerer = nest->lowerer;
  graft_kir_builder *kir = nest->kir;
  const graft_schedule *schedule = lowerer->schedule;
  const int64_t column_count = schedule->domain.loops.sizes[nest->column_loop];
  const int64_t line_count = schedule->domain.row_count / column_count;
  graft_kir_value lines = graft_lower_size(lowerer, "lines", line_count);
  graft_kir_value columns = graft_lower_size(lowerer, "columns", column_count);
  graft_kir_value tile_lines = graft_lower_size(lowerer, "tile_lines", schedule->tile.lines);
  graft_kir_value tile_columns = graft_lower_size(lowerer, "tile_columns", schedule->tile.columns);
  graft_lower_loop_sizes(lowerer, 0, nest->column_loop);

  graft_kir_value padded = graft_kir_add(kir, columns, tile_columns);
  padded = graft_kir_sub(kir, padded, graft_kir_number(kir, 1));
  graft_kir_value tiles = graft_kir_let(kir, "tiles", graft_kir_div(kir, padded, tile_columns));
  graft_kir_value down = graft_kir_div(kir, lowerer->group, tiles);
  graft_kir_value across = graft_kir_rem(kir, lowerer->group, tiles);
  graft_kir_value top = graft_kir_let(kir, "top", graft_kir_mul(kir, down, tile_lines));
  graft_kir_value from = graft_kir_let(kir, "from", graft_kir_mul(kir, across, tile_columns));
  graft_kir_value to = graft_kir_let(kir, "to", end_of_chunk(kir, from, tile_columns, columns));
  nest->tile = (range){from, to};

  const int32_t strip_columns = schedule->tile.strip_columns;
  nest->strip = strip_columns ? open_chunks(kir, "left", nest->tile, strip_columns) : nest->tile;
  graft_kir_value line = open_at_most(kir, "line", (range){top, lines}, tile_lines);
  graft_lower_coordinates(lowerer, line, 0, nest->column_loop);
}

/* ------------------------------------------------------------------------ Along the rows */

/* A max or min of floats is done on integers with the same order ("ranks"), which compilers can
 * vectorise. */
static bool is_ranked(const graft_node *reduction) {
  return graft_dtype_is_floating(reduction->dtype) &&
         (reduction->combiner == GRAFT_PRIMITIVE_max || reduction->combiner == GRAFT_PRIMITIVE_min);
}

static graft_kir_value rank_of(graft_kir_builder *kir, graft_kir_value real, bool is_nan_lowest) {
  const bool is_narrow = real->type.dtype == GRAFT_DTYPE_FLOAT32;
  const graft_kir_value operands[] = {real,
                                      graft_kir_constant(kir, GRAFT_DTYPE_BOOL, is_nan_lowest)};
  return graft_kir_call(kir, is_narrow ? GRAFT_KIR_RANK32 : GRAFT_KIR_RANK64, operands);
}

static void start_reduction_along(const loop_nest *nest, const graft_node *reduction) {
  graft_kir_builder *kir = nest->kir;
  graft_lowered_node *state = graft_lower_node(nest->lowerer, reduction);
  graft_kir_value identity = graft_lower_identity(nest->lowerer, reduction);
  state->accumulator = graft_kir_mutable(kir, "accumulator", identity);
  graft_kir_value initial = graft_kir_read(kir, state->accumulator);
  if (is_ranked(reduction)) initial = rank_of(kir, initial, false);
  state->partial = graft_kir_mutable(kir, "partial", initial);
}

static void add_term_along(const loop_nest *nest, graft_kir_statement *loop,
                           const graft_node *reduction) {
  graft_kir_builder *kir = nest->kir;
  const graft_kir_variable *partial = graft_lower_node(nest->lowerer, reduction)->partial;
  if (loop->vectorization == GRAFT_KIR_VECTOR)
    graft_kir_add_reduction(kir, loop, partial, reduction->combiner);
  graft_kir_value term = graft_lower_value(nest->lowerer, reduction->operands[0]);
  if (is_ranked(reduction)) {
    const bool is_min = reduction->combiner == GRAFT_PRIMITIVE_min;
    term = graft_kir_let(kir, "rank", rank_of(kir, term, is_min));
  }
  graft_lower_combine(nest->lowerer, reduction->combiner, partial, term);
}

static void finish_reduction_along(const loop_nest *nest, const graft_node *reduction) {
  graft_kir_builder *kir = nest->kir;
  graft_lowered_node *state = graft_lower_node(nest->lowerer, reduction);
  state->saved = state->accumulator;
  if (graft_lower_is_compensated(reduction)) return;
  graft_kir_value result = graft_kir_read(kir, state->partial);
  if (is_ranked(reduction)) {
    const bool is_narrow = reduction->dtype == GRAFT_DTYPE_FLOAT32;
    result = graft_kir_call(kir, is_narrow ? GRAFT_KIR_UNRANK32 : GRAFT_KIR_UNRANK64, &result);
  }
  graft_kir_assign(kir, state->accumulator, result);
}

static void lower_sweep_along(const loop_nest *nest, const graft_sweep *sweep) {
  graft_lowerer *lowerer = nest->lowerer;
  graft_kir_builder *kir = nest->kir;
  bool has_blocks = false;
  for (int32_t i = 0; i < sweep->reduction_count; i++) {
    start_reduction_along(nest, sweep->reductions[i]);
    has_blocks |= graft_lower_is_compensated(sweep->reductions[i]);
  }

  graft_kir_value zero = graft_kir_number(kir, 0);
  graft_kir_value piece = graft_kir_open_range(kir, "piece", zero, nest->pieces, 1);
  graft_lower_coordinates(lowerer, piece, nest->column_loop + 1, nest->last_loop);
  range block = {zero, nest->length};
  if (has_blocks) block = open_chunks(kir, "start", block, lowerer->schedule->block_length);
  graft_lower_hoist(lowerer, sweep);

  graft_kir_statement *loop = open_inner_loop(nest, nest->last_loop, block);
  if (lowerer->analysis->sweep_count > 1) {
    graft_kir_value before = graft_kir_mul(kir, piece, nest->length);
    graft_kir_value at = graft_kir_add(kir, before, lowerer->coordinates[nest->last_loop]);
    lowerer->position = graft_kir_let(kir, "at", at);
  }
  for (int32_t i = 0; i < sweep->reduction_count; i++)
    add_term_along(nest, loop, sweep->reductions[i]);
  graft_lower_stores(lowerer, sweep->stores);
  graft_kir_close(kir);

  for (int32_t i = 0; i < sweep->reduction_count; i++)
    if (graft_lower_is_compensated(sweep->reductions[i]))
      graft_lower_compensate(lowerer, sweep->reductions[i]);
  if (has_blocks) graft_kir_close(kir);
  graft_kir_close(kir);
  for (int32_t i = 0; i < sweep->reduction_count; i++)
    finish_reduction_along(nest, sweep->reductions[i]);
}

static void lower_rows_along(loop_nest *nest) {
  graft_lowerer *lowerer = nest->lowerer;
  const graft_schedule *schedule = lowerer->schedule;
  const graft_analysis *analysis = lowerer->analysis;
  assert(!schedule->along.cache_count ||
         schedule->domain.row_length <= schedule->along.cache_length);
  const int64_t length = schedule->domain.loops.sizes[nest->last_loop];
  nest->length = graft_lower_size(lowerer, "length", length);
  nest->pieces = graft_lower_size(lowerer, "pieces", schedule->domain.row_length / length);
  graft_lower_loop_sizes(lowerer, nest->column_loop + 1, nest->last_loop);

  lowerer->coordinates[nest->column_loop] =
      graft_kir_open_range(nest->kir, "c", nest->strip.first, nest->strip.end, 1);
  lowerer->free_cache_count = schedule->along.cache_count;
  for (int32_t i = 0; i < analysis->sweep_count; i++) {
    if (i == analysis->sweep_count - 1) lowerer->free_cache_count = 0;
    lower_sweep_along(nest, &analysis->sweeps[i]);
  }
  lowerer->free_cache_count = 0;
  graft_lower_stores(lowerer, analysis->row_stores);
}

/* ------------------------------------------------------------------------ Across the columns */

/* Opens a loop over the elements of the tile's arrays. */
static void open_array_loop(const loop_nest *nest) {
  graft_kir_builder *kir = nest->kir;
  graft_kir_value count = graft_kir_sub(kir, nest->tile.end, nest->tile.first);
  nest->lowerer->position = graft_kir_open_range(kir, "at", graft_kir_number(kir, 0), count, 1);
}

static void set_position_from_column(const loop_nest *nest) {
  graft_kir_value column = nest->lowerer->coordinates[nest->column_loop];
  graft_kir_value at = graft_kir_sub(nest->kir, column, nest->tile.first);
  nest->lowerer->position = graft_kir_let(nest->kir, "at", at);
}

static const graft_kir_variable *declare_array(const loop_nest *nest, const char *name,
                                               graft_dtype dtype) {
  const graft_schedule *schedule = nest->lowerer->schedule;
  assert(schedule->tile.columns <= schedule->across.array_length);
  return graft_kir_array(nest->kir, name, dtype, schedule->across.array_length);
}

/* What follows from a row's reductions alone, such as a reciprocal deviation, goes into an array
 * too. Otherwise each step along the rows would compute it again. */
static void save_row_values(graft_lowerer *lowerer, const graft_node *node, const void *context) {
  const loop_nest *nest = context;
  graft_lowered_node *state = graft_lower_node(lowerer, node);
  if (lowerer->analysis->facts[node->id].level == 0 || state->saved) return;
  if (!graft_lower_is_first_visit(lowerer, node)) return;
  if (node->primitive == GRAFT_PRIMITIVE_scatter ||
      !graft_analysis_is_per_row(lowerer->analysis, node)) {
    for (int32_t i = graft_node_first_aligned(node); i < node->operand_count; i++)
      save_row_values(lowerer, node->operands[i], nest);
    return;
  }
  const graft_kir_variable *array = declare_array(nest, "saved", node->dtype);
  open_array_loop(nest);
  graft_kir_value column = graft_kir_add(nest->kir, nest->tile.first, lowerer->position);
  lowerer->coordinates[nest->column_loop] = graft_kir_let(nest->kir, "c", column);
  graft_lower_set(lowerer, array, graft_lower_value(lowerer, node));
  graft_kir_close(nest->kir);
  state->saved = array;
}

static void start_reduction_across(const loop_nest *nest, const graft_node *reduction) {
  graft_lowerer *lowerer = nest->lowerer;
  graft_lowered_node *state = graft_lower_node(lowerer, reduction);
  state->accumulator = declare_array(nest, "accumulator", reduction->dtype);
  state->partial = declare_array(nest, "partial", reduction->dtype);
  graft_kir_value identity = graft_lower_identity(lowerer, reduction);
  open_array_loop(nest);
  graft_lower_set(lowerer, state->partial, identity);
  graft_lower_set(lowerer, state->accumulator, identity);
  graft_kir_close(nest->kir);
}

/* Takes several steps in each iteration of the innermost loop, for as long as so many are left
 * before `end`. Leaves `cursor` at the first step that it has not taken. */
static void lower_unrolled_steps(const loop_nest *nest, const graft_sweep *sweep,
                                 const graft_kir_variable *cursor, graft_kir_value end) {
  graft_lowerer *lowerer = nest->lowerer;
  graft_kir_builder *kir = nest->kir;
  const int32_t step_count = lowerer->schedule->across.unrolled_steps;
  graft_kir_value count = graft_kir_number(kir, step_count);
  graft_kir_value first = graft_kir_read(kir, cursor);
  graft_kir_value left = graft_kir_sub(kir, end, first);
  graft_kir_open_while(kir, graft_kir_apply(kir, GRAFT_PRIMITIVE_le, count, left));
  open_inner_loop(nest, nest->column_loop, nest->strip);
  for (int32_t i = 0; i < step_count; i++) {
    graft_kir_open_block(kir);
    graft_kir_value step =
        graft_kir_let(kir, "step", graft_kir_add(kir, first, graft_kir_number(kir, i)));
    graft_lower_coordinates(lowerer, step, nest->column_loop + 1, nest->last_loop + 1);
    set_position_from_column(nest);
    graft_lower_terms(lowerer, sweep);
    graft_kir_close(kir);
  }
  graft_kir_close(kir);
  graft_kir_assign(kir, cursor, graft_kir_add(kir, first, count));
  graft_kir_close(kir);
}

/* Interleaves a few positions along the rows over a few columns, so that the prefetcher follows
 * several streams. */
static void lower_bundled_steps(const loop_nest *nest, const graft_sweep *sweep, range steps) {
  graft_lowerer *lowerer = nest->lowerer;
  graft_kir_builder *kir = nest->kir;
  const int32_t step_count = lowerer->schedule->across.bundle_steps;
  graft_kir_value bundle = graft_kir_open_range(kir, "bundle", steps.first, steps.end, step_count);
  const range columns =
      open_chunks(kir, "left", nest->tile, lowerer->schedule->across.bundle_columns);
  graft_kir_value step =
      open_at_most(kir, "step", (range){bundle, steps.end}, graft_kir_number(kir, step_count));
  graft_lower_coordinates(lowerer, step, nest->column_loop + 1, nest->last_loop + 1);
  graft_lower_hoist(lowerer, sweep);
  open_inner_loop(nest, nest->column_loop, columns);
  set_position_from_column(nest);
  graft_lower_terms(lowerer, sweep);
  graft_lower_stores(lowerer, sweep->stores);
  for (int level = 0; level < 4; level++) graft_kir_close(kir);
}

static void lower_sweep_across(const loop_nest *nest, const graft_sweep *sweep, bool is_unrolled) {
  graft_lowerer *lowerer = nest->lowerer;
  graft_kir_builder *kir = nest->kir;
  graft_lower_visit_roots(lowerer, sweep, save_row_values, nest);
  for (int32_t i = 0; i < sweep->reduction_count; i++)
    start_reduction_across(nest, sweep->reductions[i]);

  const range row = {graft_kir_number(kir, 0), nest->length};
  range block = open_chunks(kir, "block", row, lowerer->schedule->block_length);
  if (is_unrolled) {
    assert(!sweep->stores);
    const graft_kir_variable *cursor = graft_kir_mutable(kir, "next", block.first);
    lower_unrolled_steps(nest, sweep, cursor, block.end);
    block.first = graft_kir_read(kir, cursor);
  }
  lower_bundled_steps(nest, sweep, block);

  for (int32_t i = 0; i < sweep->reduction_count; i++) {
    graft_lowered_node *state = graft_lower_node(lowerer, sweep->reductions[i]);
    state->saved = state->accumulator;
    if (!graft_lower_is_compensated(sweep->reductions[i])) continue;
    open_array_loop(nest);
    graft_lower_compensate(lowerer, sweep->reductions[i]);
    graft_kir_close(kir);
  }
  graft_kir_close(kir);
}

static void lower_rows_across(loop_nest *nest) {
  graft_lowerer *lowerer = nest->lowerer;
  const graft_schedule *schedule = lowerer->schedule;
  const graft_analysis *analysis = lowerer->analysis;
  if (analysis->sweep_count) {
    nest->length = graft_lower_size(lowerer, "length", schedule->domain.row_length);
    graft_lower_loop_sizes(lowerer, nest->column_loop + 1, nest->last_loop + 1);
  }
  for (int32_t i = 0; i < analysis->sweep_count; i++)
    lower_sweep_across(nest, &analysis->sweeps[i], schedule->across.unrolled_sweeps >> i & 1);
  if (!analysis->row_stores) return;

  graft_lower_hoist(lowerer, &(graft_sweep){.stores = analysis->row_stores});
  open_inner_loop(nest, nest->column_loop, nest->strip);
  if (analysis->sweep_count) set_position_from_column(nest);
  graft_lower_stores(lowerer, analysis->row_stores);
}

void graft_lower_loops(graft_lowerer *lowerer) {
  const graft_domain *domain = &lowerer->schedule->domain;
  assert(domain->outer_rank > 0 && lowerer->schedule->lanes == 1);
  loop_nest nest = {
      .lowerer = lowerer,
      .kir = &lowerer->builder,
      .column_loop = domain->outer_rank - 1,
      .last_loop = domain->loops.rank - 1,
  };
  open_tile(&nest);
  if (lowerer->schedule->kind == GRAFT_SCHEDULE_ACROSS)
    lower_rows_across(&nest);
  else
    lower_rows_along(&nest);
}
