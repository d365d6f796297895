/* A lane goes through a row in order, or on a GPU a whole group does, a tile at a time.
 *
 * Rows that are too few to keep the device busy are cut into chunks, which takes two launches: one
 * reduces each chunk, and the other scans each from the combined totals of the chunks before it.
 *
 * A sum of floats whose accumulator is no wider than its result is compensated. With one lane its
 * rows stay whole, so that no partial sum overflows unless a result does. */
#include "compiler/templates/scan.h"

#include <stdlib.h>

#include "compiler/templates/row.h"
#include "runtime/base/status.h"

enum {
  LANE_ITEMS = 4,    /* How many neighbouring elements of a tile each lane takes. */
  MAX_CHUNKS = 256,  /* Each chunk combines the totals before it by itself. */
  BLOCK_LENGTH = 64, /* A lane moves its error into its sum after so many terms. */
  MIN_CHUNK_TILES = 4,
  MIN_LANE_CHUNK = 64,
  MIN_THREAD_CHUNK = 1 << 16,
  MIN_THREAD_CHUNKS = 4, /* Two chunks on two threads would gain nothing, as each is read twice. */
};

/* Some terms, combined. If they are compensated, the second part is what rounding has lost. */
typedef struct total {
  graft_kir_value parts[2];
} total;

/* A variable that holds a total. */
typedef struct accumulator {
  const graft_kir_variable *parts[2];
} accumulator;

typedef struct scanner {
  graft_template *context;
  graft_kir_builder *kir;
  bool is_by_group;
  int32_t part_count;
  int64_t chunk_count, chunk_length;
  graft_place totals;

  /* Of the kernel that is being built. */
  bool only_reduces;
  graft_row input, output;
  accumulator carry; /* All that comes before the next element. */
  graft_kir_value identity;
} scanner;

static void plan(scanner *state) {
  const graft_template *context = state->context;
  const graft_node *op = context->op;
  const int64_t lanes = context->target->lanes, rows = graft_row_count(op);
  const int64_t length = graft_row_length(op, op);
  const int64_t stride = context->operands[0].layout.strides[__builtin_ctz(op->mask)];
  /* Where rows are columns, a lane for each reads memory in order. */
  state->is_by_group = lanes > 1 && length >= lanes && (llabs(stride) <= 1 || rows < lanes);

  const int64_t tile = state->is_by_group ? lanes * LANE_ITEMS : 1;
  const int64_t busy = context->target->busy_groups * (state->is_by_group ? 1 : lanes);
  const int64_t shortest = state->is_by_group ? tile * MIN_CHUNK_TILES
                           : lanes > 1        ? MIN_LANE_CHUNK
                                              : MIN_THREAD_CHUNK;
  int64_t count = busy / rows < length / shortest ? busy / rows : length / shortest;
  if (lanes == 1 && (count < MIN_THREAD_CHUNKS || state->part_count == 2)) count = 1;
  count = graft_template_clamp(count, 1, MAX_CHUNKS);
  state->chunk_length = graft_template_divide_up(length, count * tile) * tile;
  state->chunk_count = graft_template_divide_up(length, state->chunk_length);
}

/* ------------------------------------------------------------------------ Totals */

#define APPLY(primitive, left, right) graft_kir_apply(kir, GRAFT_PRIMITIVE_##primitive, left, right)

/* The identity of a compensated scan is 0. */
static total total_of(const scanner *state, graft_kir_value term) {
  return (total){{term, state->identity}};
}

/* log(exp(a) + exp(b)). The difference of two equal infinities would be NaN. */
static graft_kir_value add_logarithms(graft_kir_builder *kir, graft_kir_value a,
                                      graft_kir_value b) {
  graft_kir_value gap =
      graft_kir_select(kir, APPLY(eq, a, b), graft_kir_constant(kir, a->type.dtype, 0),
                       APPLY(neg, APPLY(abs, APPLY(sub, a, b), NULL), NULL));
  gap = graft_kir_let(kir, "gap", gap);
  return APPLY(add, APPLY(max, a, b), APPLY(log1p, APPLY(exp, gap, NULL), NULL));
}

/* Knuth's two-sum finds the rounding error exactly. It is NaN once the sum is not finite. */
static total combine(const scanner *state, total earlier, total later) {
  graft_kir_builder *kir = state->kir;
  graft_kir_value a = earlier.parts[0], b = later.parts[0];
  const graft_primitive combiner = state->context->op->combiner;
  graft_kir_value sum =
      graft_kir_let(kir, "total",
                    combiner == GRAFT_PRIMITIVE_log ? add_logarithms(kir, a, b)
                                                    : graft_kir_apply(kir, combiner, a, b));
  if (state->part_count == 1) return total_of(state, sum);
  graft_kir_value taken = graft_kir_let(kir, "taken", APPLY(sub, sum, a));
  graft_kir_value error = APPLY(add, APPLY(sub, a, APPLY(sub, sum, taken)), APPLY(sub, b, taken));
  if (later.parts[1] != state->identity) error = APPLY(add, later.parts[1], error);
  return (total){{sum, graft_kir_let(kir, "error", APPLY(add, earlier.parts[1], error))}};
}

/* The second part, or 0 if it means nothing. */
static graft_kir_value error_of(const scanner *state, total sum) {
  graft_kir_builder *kir = state->kir;
  graft_kir_value is_number = APPLY(eq, sum.parts[1], sum.parts[1]);
  return graft_kir_let(kir, "error",
                       graft_kir_select(kir, is_number, sum.parts[1], state->identity));
}

static void store_result(const scanner *state, graft_kir_value at, total sum) {
  graft_kir_builder *kir = state->kir;
  graft_kir_value value = sum.parts[0];
  if (state->part_count == 2) value = APPLY(add, value, error_of(state, sum));
  graft_row_store(kir, &state->output, at, value);
}

static accumulator declare_accumulator(const scanner *state, const char *name, total initial) {
  accumulator made = {{NULL}};
  for (int32_t i = 0; i < state->part_count; i++)
    made.parts[i] = graft_kir_mutable(state->kir, name, initial.parts[i]);
  return made;
}

static total read_total(const scanner *state, const accumulator *variable) {
  total value = total_of(state, state->identity);
  for (int32_t i = 0; i < state->part_count; i++)
    value.parts[i] = graft_kir_read(state->kir, variable->parts[i]);
  return value;
}

static void assign_total(const scanner *state, const accumulator *variable, total value) {
  for (int32_t i = 0; i < state->part_count; i++)
    graft_kir_assign(state->kir, variable->parts[i], value.parts[i]);
}

/* In memory, a total's parts are neighbours. */
static graft_kir_value index_of_part(const scanner *state, graft_kir_value index, int32_t part) {
  graft_kir_builder *kir = state->kir;
  if (state->part_count == 1) return index;
  return graft_kir_add(kir, graft_kir_add(kir, index, index), graft_kir_number(kir, part));
}

/* With `is_missing`, which may be NULL, it is the identity. */
static total load_total(const scanner *state, const graft_kir_variable *memory,
                        graft_kir_value index, graft_kir_value is_missing) {
  graft_kir_builder *kir = state->kir;
  total value = total_of(state, state->identity);
  for (int32_t i = 0; i < state->part_count; i++) {
    graft_kir_value part = graft_kir_load(kir, memory, index_of_part(state, index, i));
    if (is_missing) part = graft_kir_select(kir, is_missing, state->identity, part);
    value.parts[i] = graft_kir_let(kir, "loaded", part);
  }
  return value;
}

static void store_total(const scanner *state, const graft_kir_variable *memory,
                        graft_kir_value index, total value) {
  for (int32_t i = 0; i < state->part_count; i++)
    graft_kir_store(state->kir, memory, index_of_part(state, index, i), value.parts[i]);
}

static void add_to_carry(const scanner *state, total later) {
  assign_total(state, &state->carry, combine(state, read_total(state, &state->carry), later));
}

/* Or else the error would grow into a long sum of its own, with errors of its own. */
static void fold_error_into_carry(const scanner *state) {
  if (state->part_count == 1) return;
  const total carry = read_total(state, &state->carry);
  const total error = total_of(state, error_of(state, carry));
  assign_total(state, &state->carry, combine(state, total_of(state, carry.parts[0]), error));
}

/* ------------------------------------------------------------------------ Kernels */

static graft_kir_value load_term(const scanner *state, graft_kir_value at) {
  return graft_row_load(state->kir, &state->input, at, state->context->op->accumulator);
}

static void scan_range(const scanner *state, graft_kir_value first, graft_kir_value end) {
  graft_kir_builder *kir = state->kir;
  graft_kir_value at = graft_kir_open_range(kir, "at", first, end, 1);
  add_to_carry(state, total_of(state, graft_kir_let(kir, "term", load_term(state, at))));
  if (!state->only_reduces) store_result(state, at, read_total(state, &state->carry));
  graft_kir_close(kir);
}

static void scan_in_blocks(const scanner *state, graft_kir_value first, graft_kir_value end) {
  graft_kir_builder *kir = state->kir;
  graft_kir_value block = graft_kir_open_range(kir, "block", first, end, BLOCK_LENGTH);
  graft_kir_value next = graft_kir_add(kir, block, graft_kir_number(kir, BLOCK_LENGTH));
  scan_range(state, block, graft_kir_let(kir, "block_end", APPLY(min, next, end)));
  fold_error_into_carry(state);
  graft_kir_close(kir);
}

static total load_from_earlier_lane(const scanner *state, const graft_kir_variable *shared,
                                    graft_kir_value lane, graft_kir_value gap) {
  graft_kir_builder *kir = state->kir;
  return load_total(state, shared, graft_kir_sub(kir, lane, gap), graft_kir_less(kir, lane, gap));
}

/* Returns all that comes before the lane's own total, and moves the carry past the tile. */
static total scan_across_lanes(const scanner *state, graft_kir_value lane, total own) {
  graft_kir_builder *kir = state->kir;
  graft_kir_value one = graft_kir_number(kir, 1);
  graft_kir_value lanes = graft_kir_builtin(kir, GRAFT_KIR_LANE_COUNT);
  const graft_kir_variable *shared = graft_kir_kernel_array(
      kir, GRAFT_KIR_WORKGROUP, "totals", state->context->op->accumulator, state->part_count);
  const accumulator so_far = declare_accumulator(state, "so_far", own);
  store_total(state, shared, lane, own);

  graft_kir_value gap = graft_kir_counter(kir, "gap", lane->type.dtype);
  graft_kir_open_for(kir, gap, one, graft_kir_less(kir, gap, lanes), graft_kir_add(kir, gap, gap));
  graft_kir_barrier(kir);
  total earlier = load_from_earlier_lane(state, shared, lane, gap);
  assign_total(state, &so_far, combine(state, earlier, read_total(state, &so_far)));
  graft_kir_barrier(kir);
  store_total(state, shared, lane, read_total(state, &so_far));
  graft_kir_close(kir);

  graft_kir_barrier(kir);
  earlier = load_from_earlier_lane(state, shared, lane, one);
  const total before = combine(state, read_total(state, &state->carry), earlier);
  add_to_carry(state, load_total(state, shared, graft_kir_sub(kir, lanes, one), NULL));
  fold_error_into_carry(state);
  graft_kir_barrier(kir); /* Before the next tile overwrites the totals. */
  return before;
}

static void scan_by_group(const scanner *state, graft_kir_value first, graft_kir_value end) {
  graft_kir_builder *kir = state->kir;
  graft_kir_value items = graft_kir_number(kir, LANE_ITEMS);
  graft_kir_value lane = graft_kir_let(kir, "lane", graft_kir_builtin(kir, GRAFT_KIR_LANE_INDEX));
  graft_kir_value step = graft_kir_mul(kir, graft_kir_builtin(kir, GRAFT_KIR_LANE_COUNT), items);
  graft_kir_value tile = graft_kir_counter(kir, "tile", lane->type.dtype);
  graft_kir_open_for(kir, tile, first, graft_kir_less(kir, tile, end),
                     graft_kir_add(kir, tile, step));

  graft_kir_value own = graft_kir_add(kir, tile, graft_kir_mul(kir, lane, items));
  graft_kir_value at[LANE_ITEMS];
  total partial[LANE_ITEMS];
  for (int32_t i = 0; i < LANE_ITEMS; i++) {
    at[i] = graft_kir_let(kir, "at", graft_kir_add(kir, own, graft_kir_number(kir, i)));
    graft_kir_value is_inside = graft_kir_less(kir, at[i], end);
    graft_kir_value term =
        graft_kir_select(kir, is_inside, load_term(state, at[i]), state->identity);
    partial[i] = total_of(state, graft_kir_let(kir, "term", term));
    if (i) partial[i] = combine(state, partial[i - 1], partial[i]);
  }
  const total before = scan_across_lanes(state, lane, partial[LANE_ITEMS - 1]);
  for (int32_t i = 0; i < LANE_ITEMS && !state->only_reduces; i++) {
    graft_kir_open_if(kir, graft_kir_less(kir, at[i], end));
    store_result(state, at[i], combine(state, before, partial[i]));
    graft_kir_close(kir);
  }
  graft_kir_close(kir);
}

static graft_status add_kernel(scanner *state, bool only_reduces) {
  graft_template *context = state->context;
  graft_kir_builder *kir = state->kir;
  const graft_node *op = context->op;
  const char *name = only_reduces ? "chunk totals" : "scan";
  const int64_t count = graft_row_count(op) * state->chunk_count;
  graft_kir_value task =
      state->is_by_group ? graft_template_begin_groups(context, name, count)
                         : graft_template_begin_tasks(context, name, count, state->chunk_length);
  state->only_reduces = only_reduces;
  const graft_primitive like =
      op->combiner == GRAFT_PRIMITIVE_log ? GRAFT_PRIMITIVE_max : op->combiner;
  state->identity = graft_lower_identity(context->lowerer,
                                         &(graft_node){.dtype = op->accumulator, .combiner = like});
  state->carry = declare_accumulator(state, "carry", total_of(state, state->identity));

  graft_kir_value row = task, first = graft_kir_number(kir, 0);
  graft_kir_value end = graft_template_size(context, "length", graft_row_length(op, op));
  const graft_kir_variable *totals = NULL;
  if (state->chunk_count > 1) {
    graft_kir_value length = graft_template_size(context, "chunk_length", state->chunk_length);
    /* A row's chunks are far apart, so that neighbouring lanes have neighbouring rows. */
    graft_kir_value rows = graft_template_size(context, "row_count", graft_row_count(op));
    row = graft_kir_let(kir, "row", graft_kir_rem(kir, task, rows));
    first = graft_kir_let(kir, "first", graft_kir_mul(kir, graft_kir_div(kir, task, rows), length));
    graft_kir_value next = graft_kir_add(kir, first, length);
    end = graft_kir_let(kir, "end", graft_kir_apply(kir, GRAFT_PRIMITIVE_min, next, end));
    totals = graft_lower_memory(context->lowerer, &state->totals, op->accumulator);
    if (!only_reduces) {
      graft_kir_value other = graft_kir_counter(kir, "other", task->type.dtype);
      graft_kir_open_for(kir, other, row, graft_kir_less(kir, other, task),
                         graft_kir_add(kir, other, rows));
      add_to_carry(state, load_total(state, totals, other, NULL));
      graft_kir_close(kir);
    }
  }

  state->input = graft_row_of_operand(context, row);
  if (!only_reduces) state->output = graft_row_of_result(context, 0, row);
  if (state->is_by_group)
    scan_by_group(state, first, end);
  else if (state->part_count == 2)
    scan_in_blocks(state, first, end);
  else
    scan_range(state, first, end);
  if (only_reduces) {
    graft_kir_value lane = graft_kir_builtin(kir, GRAFT_KIR_LANE_INDEX);
    if (state->is_by_group)
      graft_kir_open_if(kir, graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_eq, lane));
    store_total(state, totals, task, read_total(state, &state->carry));
  }
  return graft_template_launch(context);
}

graft_status graft_template_scan(graft_template *context) {
  const graft_node *op = context->op;
  const bool is_compensated = op->combiner == GRAFT_PRIMITIVE_add &&
                              graft_dtype_is_floating(op->accumulator) &&
                              graft_dtype_widen(op->dtype) == op->accumulator;
  scanner state = {.context = context, .kir = context->kir, .part_count = 1 + is_compensated};
  plan(&state);
  if (state.chunk_count > 1) {
    const int64_t count = graft_row_count(op) * state.chunk_count * state.part_count;
    state.totals = graft_template_scratch(context, op->accumulator, count);
    GRAFT_TRY(add_kernel(&state, true));
  }
  return add_kernel(&state, false);
}
