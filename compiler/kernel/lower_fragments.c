/* Lowering: a contraction of 16-bit floats, for groups of lanes that have matrix fragments.
 *
 * Each 32 lanes keep one part of the block's sums in registers. Workgroup memory has two stages of
 * each factor: while one is multiplied, the next block of the depth travels through registers into
 * the other, so a step needs one barrier. At the end the sums pass through workgroup memory too, so
 * that lanes side by side store elements side by side.
 *
 * A matrix is moved in chunks if it is aligned for that, and otherwise one element at a time. Only
 * the launch knows where a tensor starts, so the kernel has both ways. */
#include "compiler/kernel/fragments.h"
#include "compiler/kernel/tiler.h"

#define ROW GRAFT_AXIS_ROW
#define COLUMN GRAFT_AXIS_COLUMN
#define DEPTH GRAFT_AXIS_DEPTH

typedef struct factor {
  const graft_matrix *matrix;
  graft_tile tile;
  graft_kir_value is_chunked;
  graft_kir_value first;            /* The first row or column of the 32 lanes' part. */
  const graft_kir_variable *chunks; /* The lane's share of the next block, on its way. */
} factor;

typedef struct fragment_nest {
  graft_tiler tiler;
  graft_kir_builder *kir;
  const graft_contraction *plan;
  int32_t lanes;
  graft_kir_value lane;
  factor left, right;
  graft_kir_value stage; /* 0 or 1: the one that this step fills. */
  const graft_kir_variable *sums;
} fragment_nest;

static graft_kir_value lower_is_chunked(const fragment_nest *nest, const graft_matrix *matrix) {
  graft_kir_builder *kir = nest->kir;
  graft_lowerer *lowerer = nest->tiler.lowerer;
  if (!matrix->chunked_accesses) return graft_kir_constant(kir, GRAFT_DTYPE_BOOL, 0);
  graft_kir_value is_aligned = graft_lower_size(lowerer, "is_aligned", matrix->is_aligned);
  graft_kir_value all = graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_ne, is_aligned);
  for (int32_t i = 0; i < nest->tiler.domain->access_count; i++) {
    if (!(matrix->chunked_accesses >> i & 1)) continue;
    const graft_kir_variable *memory = lowerer->accesses[i].memory;
    const int32_t bytes =
        matrix->chunk_length * (int32_t)graft_dtype_size_bytes(memory->type.dtype);
    all =
        graft_kir_and(kir, all, graft_kir_is_aligned(kir, memory, graft_kir_number(kir, 0), bytes));
  }
  return graft_kir_let(kir, "is_chunked", all);
}

/* An element of the block at hand, or the first of a chunk. */
typedef struct piece {
  graft_kir_value share; /* Counts the lane's own pieces. */
  graft_kir_value line, position;
} piece;

/* Opens a loop in which the lanes share out the pieces of so many lines. A loop over single
 * elements ends at an argument. Unrolled, its addresses would take registers from the usual way, by
 * chunks. */
static piece open_pieces(const fragment_nest *nest, int32_t line_count, int32_t line_length,
                         int32_t piece_length) {
  graft_kir_builder *kir = nest->kir;
  const int32_t line_pieces = line_length / piece_length;
  const int32_t shares = line_count * line_pieces / nest->lanes;
  graft_kir_value end =
      piece_length > 1 ? NULL : graft_lower_size(nest->tiler.lowerer, "shares", shares);
  piece own = {.share = end ? graft_kir_open_range(kir, "share", graft_kir_number(kir, 0), end, 1)
                            : graft_kir_open_unrolled(kir, "share", shares)};
  graft_kir_value line = graft_kir_add(kir, graft_kir_over(kir, nest->lane, line_pieces),
                                       graft_kir_times(kir, own.share, nest->lanes / line_pieces));
  own.line = graft_kir_let(kir, "line", line);
  graft_kir_value position = graft_kir_modulo(kir, nest->lane, line_pieces);
  own.position = graft_kir_let(kir, "at", graft_kir_times(kir, position, piece_length));
  return own;
}

static graft_kir_value is_inside(const fragment_nest *nest, graft_axis axis, graft_kir_value at) {
  return graft_kir_less(nest->kir, at, nest->tiler.axes[axis].count);
}

/* ------------------------------------------------------------------------ The factors */

static factor declare_factor(const fragment_nest *nest, const char *name,
                             const graft_matrix *matrix, graft_kir_value first) {
  const int64_t *block = nest->plan->block;
  return (factor){
      .matrix = matrix,
      .tile = graft_tile_declare(nest->kir, name, nest->plan->fragment_dtype,
                                 2 * (int32_t)block[matrix->across], (int32_t)block[matrix->along]),
      .is_chunked = lower_is_chunked(nest, matrix),
      .first = graft_kir_let(nest->kir, "first", first),
  };
}

static int32_t count_lines(const fragment_nest *nest, const factor *own) {
  return (int32_t)nest->plan->block[own->matrix->across];
}

static piece open_factor(const fragment_nest *nest, const factor *own, int32_t piece_length) {
  return open_pieces(nest, count_lines(nest, own), own->tile.line_length, piece_length);
}

/* The depth's tables have two stages too. */
static graft_kir_value staged_depth(const fragment_nest *nest, graft_kir_value stage) {
  return graft_kir_times(nest->kir, stage, nest->plan->block[DEPTH]);
}

static void locate_piece(const fragment_nest *nest, const factor *own, piece at) {
  graft_kir_value *k = own->matrix->along == DEPTH ? &at.position : &at.line;
  *k = graft_kir_add(nest->kir, *k, staged_depth(nest, nest->stage));
  graft_tiler_locate(&nest->tiler, own->matrix, at.position, at.line);
}

static graft_kir_value index_in_tile(const fragment_nest *nest, const factor *own, piece at) {
  graft_kir_builder *kir = nest->kir;
  const int64_t stage_length = (int64_t)count_lines(nest, own) * own->tile.line_length;
  return graft_kir_add(kir, graft_kir_times(kir, nest->stage, stage_length),
                       graft_tile_index(kir, own->tile, at.line, at.position));
}

/* Nothing waits for these loads until store_factor. */
static void fetch_chunks(const fragment_nest *nest, factor *own) {
  const graft_matrix *matrix = own->matrix;
  if (!matrix->chunked_accesses) return;
  graft_kir_builder *kir = nest->kir;
  const int32_t elements = count_lines(nest, own) * own->tile.line_length;
  own->chunks = graft_chunks_of_zeros(kir, elements / GRAFT_CHUNK_LENGTH / nest->lanes);

  const piece at = open_factor(nest, own, GRAFT_CHUNK_LENGTH);
  graft_kir_value exists = graft_kir_and(kir, is_inside(nest, matrix->along, at.position),
                                         is_inside(nest, matrix->across, at.line));
  locate_piece(nest, own, at);
  graft_kir_open_if(kir, graft_kir_and(kir, own->is_chunked, exists));
  const graft_lowered_access *from =
      &nest->tiler.lowerer->accesses[__builtin_ctz(matrix->chunked_accesses)];
  graft_kir_copy(kir, own->chunks, graft_kir_times(kir, at.share, GRAFT_CHUNK_WORDS), from->memory,
                 from->offset, GRAFT_CHUNK_WORDS);
  graft_kir_close(kir);
  graft_kir_close(kir);
}

static void store_factor(const fragment_nest *nest, const factor *own) {
  graft_kir_builder *kir = nest->kir;
  if (own->chunks) {
    graft_kir_open_if(kir, own->is_chunked);
    const piece at = open_factor(nest, own, GRAFT_CHUNK_LENGTH);
    graft_kir_copy(kir, own->tile.memory, index_in_tile(nest, own, at), own->chunks,
                   graft_kir_times(kir, at.share, GRAFT_CHUNK_WORDS), GRAFT_CHUNK_LENGTH);
    graft_kir_close(kir);
    graft_kir_close(kir);
  }

  graft_kir_open_unless(kir, own->is_chunked);
  const piece at = open_factor(nest, own, 1);
  locate_piece(nest, own, at);
  graft_kir_value value = graft_lower_value(nest->tiler.lowerer, own->matrix->value->operands[0]);
  graft_kir_value k = own->matrix->along == DEPTH ? at.position : at.line;
  graft_kir_value zero = graft_kir_constant(kir, nest->plan->fragment_dtype, 0);
  graft_kir_store(kir, own->tile.memory, index_in_tile(nest, own, at),
                  graft_kir_select(kir, is_inside(nest, DEPTH, k), value, zero));
  graft_kir_close(kir);
  graft_kir_close(kir);
}

static graft_tile_part part_of(const fragment_nest *nest, const factor *own,
                               graft_kir_value stage) {
  graft_kir_builder *kir = nest->kir;
  graft_kir_value line = graft_kir_times(kir, stage, count_lines(nest, own));
  if (own->matrix->along != DEPTH) return (graft_tile_part){own->tile, false, line, own->first};
  line = graft_kir_add(kir, line, own->first);
  return (graft_tile_part){own->tile, true, line, graft_kir_number(kir, 0)};
}

static void multiply_stage(const fragment_nest *nest, graft_kir_value stage) {
  graft_kir_builder *kir = nest->kir;
  const graft_contraction *plan = nest->plan;
  for (int32_t k = 0; k < plan->block[DEPTH]; k += 16) {
    const graft_kir_variable *left =
        graft_fragments_load_left(kir, part_of(nest, &nest->left, stage), plan->part_rows, k);
    const graft_kir_variable *right =
        graft_fragments_load_right(kir, part_of(nest, &nest->right, stage), plan->part_columns, k);
    graft_fragments_multiply(kir, plan->fragment_dtype, nest->sums, left, right);
  }
}

/* Each step loads one block of the depth, and multiplies the block before it. */
static void lower_steps(fragment_nest *nest) {
  graft_kir_builder *kir = nest->kir;
  graft_tiler *tiler = &nest->tiler;
  const int32_t depth = (int32_t)nest->plan->block[DEPTH];
  graft_kir_value end = graft_kir_plus(kir, tiler->axes[DEPTH].size, depth);
  graft_kir_value first = graft_kir_open_range(kir, "depth", graft_kir_number(kir, 0), end, depth);
  graft_tiler_set_block(tiler, DEPTH, first, graft_kir_number(kir, depth));
  nest->stage =
      graft_kir_let(kir, "stage", graft_kir_modulo(kir, graft_kir_over(kir, first, depth), 2));
  graft_kir_value other = graft_kir_sub(kir, graft_kir_number(kir, 1), nest->stage);
  graft_kir_barrier(kir);
  fetch_chunks(nest, &nest->left);
  fetch_chunks(nest, &nest->right);
  graft_tiler_share_tables(tiler, DEPTH, graft_kir_plus(kir, first, depth),
                           staged_depth(nest, other));

  graft_kir_open_if(kir, graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_ne, first));
  multiply_stage(nest, other);
  graft_kir_close(kir);

  graft_kir_open_if(kir, graft_kir_less(kir, first, tiler->axes[DEPTH].size));
  store_factor(nest, &nest->left);
  store_factor(nest, &nest->right);
  graft_kir_close(kir);
  graft_kir_close(kir);
}

/* ------------------------------------------------------------------------ The result */

/* A round passes 8 rows of each part through this memory. */
typedef struct sums_round {
  graft_kir_value number;
  const graft_kir_variable *memory;
  int32_t line_count, pitch;
} sums_round;

/* Registers cannot be indexed, so each round has its own stores. */
static void stage_sums(const fragment_nest *nest, const sums_round *own) {
  graft_kir_builder *kir = nest->kir;
  const graft_contraction *plan = nest->plan;
  graft_kir_value line =
      graft_kir_add(kir, graft_kir_over(kir, nest->left.first, plan->part_rows / 8),
                    graft_kir_modulo(kir, graft_kir_over(kir, nest->lane, 4), 8));
  graft_kir_value pair = graft_kir_times(kir, graft_kir_modulo(kir, nest->lane, 4), 2);
  graft_kir_value column = graft_kir_add(kir, nest->right.first, pair);
  graft_kir_value start = graft_kir_let(
      kir, "start", graft_kir_add(kir, graft_kir_times(kir, line, own->pitch), column));
  const int32_t fragments = plan->part_columns / 8;
  for (int32_t r = 0; r < plan->part_rows / 8; r++) {
    graft_kir_value number = graft_kir_number(kir, r);
    graft_kir_open_if(kir, graft_kir_apply(kir, GRAFT_PRIMITIVE_eq, own->number, number));
    graft_kir_value j = graft_kir_open_unrolled(kir, "j", fragments);
    graft_kir_value from =
        graft_kir_plus(kir, graft_kir_times(kir, j, 4), r / 2 * 4 * fragments + r % 2 * 2);
    graft_kir_copy(kir, own->memory, graft_kir_add(kir, start, graft_kir_times(kir, j, 8)),
                   nest->sums, from, 2);
    graft_kir_close(kir);
    graft_kir_close(kir);
  }
}

static void mend_piece(const fragment_nest *nest, const sums_round *own, graft_kir_value index,
                       graft_kir_value row, graft_kir_value column, int32_t length) {
  graft_kir_builder *kir = nest->kir;
  graft_kir_value i =
      graft_kir_open_range(kir, "i", graft_kir_number(kir, 0), graft_kir_number(kir, length), 1);
  index = graft_kir_add(kir, index, i);
  graft_kir_store(kir, own->memory, index,
                  graft_tiler_mend(&nest->tiler, row, graft_kir_add(kir, column, i),
                                   graft_kir_load(kir, own->memory, index)));
  graft_kir_close(kir);
}

/* Opens two blocks, and points the result at a piece. Returns the index of its first sum. */
static graft_kir_value open_result(const fragment_nest *nest, const sums_round *own,
                                   int32_t length) {
  graft_kir_builder *kir = nest->kir;
  const piece at = open_pieces(nest, own->line_count, (int32_t)nest->plan->block[COLUMN], length);
  graft_kir_value part =
      graft_kir_times(kir, graft_kir_over(kir, at.line, 8), nest->plan->part_rows);
  graft_kir_value row =
      graft_kir_add(kir, graft_kir_times(kir, own->number, 8), graft_kir_modulo(kir, at.line, 8));
  row = graft_kir_let(kir, "row", graft_kir_add(kir, part, row));
  graft_kir_open_if(
      kir, graft_kir_and(kir, is_inside(nest, ROW, row), is_inside(nest, COLUMN, at.position)));
  graft_kir_value index =
      graft_kir_add(kir, graft_kir_times(kir, at.line, own->pitch), at.position);
  if (graft_tiler_has_padding(&nest->tiler)) mend_piece(nest, own, index, row, at.position, length);
  graft_tiler_locate(&nest->tiler, &nest->plan->result, at.position, row);
  return index;
}

static void finish_elements(const fragment_nest *nest, const sums_round *own) {
  graft_kir_value index = open_result(nest, own, 1);
  graft_tiler_finish(&nest->tiler, graft_kir_load(nest->kir, own->memory, index));
  graft_kir_close(nest->kir);
  graft_kir_close(nest->kir);
}

/* The epilogue works on private arrays in place of the chunked accesses. The result's other
 * accesses do not move along a chunk. */
static void finish_chunks(const fragment_nest *nest, const sums_round *own) {
  graft_kir_builder *kir = nest->kir;
  const graft_matrix *result = &nest->plan->result;
  graft_lowered_access *accesses = nest->tiler.lowerer->accesses;
  const int32_t length = result->chunk_length,
                store_count = nest->tiler.lowerer->region->store_count;
  graft_kir_value zero = graft_kir_number(kir, 0);
  graft_kir_value index = open_result(nest, own, length);
  const graft_kir_variable *sums =
      graft_kir_vector_array(kir, "sums", GRAFT_DTYPE_FLOAT32, length, length);
  graft_kir_copy(kir, sums, zero, own->memory, index, length);

  graft_lowered_access in_memory[GRAFT_MAX_CONTRACTION_ACCESSES];
  for (uint32_t rest = result->chunked_accesses; rest; rest &= rest - 1) {
    const int32_t i = __builtin_ctz(rest);
    in_memory[i] = accesses[i];
    accesses[i].memory =
        graft_kir_vector_array(kir, "chunk", in_memory[i].memory->type.dtype, length, length);
    if (i >= store_count)
      graft_kir_copy(kir, accesses[i].memory, zero, in_memory[i].memory, in_memory[i].offset,
                     length);
  }
  graft_kir_value element = graft_kir_open_unrolled(kir, "i", length);
  for (uint32_t rest = result->chunked_accesses; rest; rest &= rest - 1)
    accesses[__builtin_ctz(rest)].offset = element;
  graft_tiler_finish(&nest->tiler, graft_kir_load(kir, sums, element));
  graft_kir_close(kir);
  for (uint32_t rest = result->chunked_accesses; rest; rest &= rest - 1) {
    const int32_t i = __builtin_ctz(rest);
    if (i < store_count)
      graft_kir_copy(kir, in_memory[i].memory, in_memory[i].offset, accesses[i].memory, zero,
                     length);
    accesses[i] = in_memory[i];
  }
  graft_kir_close(kir);
  graft_kir_close(kir);
}

static void lower_rounds(const fragment_nest *nest) {
  graft_kir_builder *kir = nest->kir;
  const graft_contraction *plan = nest->plan;
  const int32_t round_count = plan->part_rows / 8;
  sums_round own = {.line_count = (int32_t)plan->block[ROW] / round_count,
                    .pitch = (int32_t)plan->pitch};
  own.memory =
      graft_kir_aligned_group_array(kir, "staged", GRAFT_DTYPE_FLOAT32, own.line_count * own.pitch);
  graft_kir_value is_chunked = lower_is_chunked(nest, &plan->result);
  own.number = graft_kir_open_range(kir, "round", graft_kir_number(kir, 0),
                                    graft_kir_number(kir, round_count), 1);
  graft_kir_barrier(kir);
  stage_sums(nest, &own);
  graft_kir_barrier(kir);
  if (plan->result.chunked_accesses) {
    graft_kir_open_if(kir, is_chunked);
    finish_chunks(nest, &own);
    graft_kir_close(kir);
  }
  graft_kir_open_unless(kir, is_chunked);
  finish_elements(nest, &own);
}

void graft_lower_fragments(graft_lowerer *lowerer) {
  graft_kir_builder *kir = &lowerer->builder;
  const graft_contraction *plan = &lowerer->schedule->contraction;
  fragment_nest nest = {.kir = kir, .plan = plan, .lanes = (int32_t)lowerer->schedule->lanes};
  graft_tiler *tiler = &nest.tiler;
  graft_tiler_begin(lowerer, tiler);
  graft_tiler_declare_shared_tables(tiler, 2);
  graft_tiler_find_block(tiler, lowerer->group, graft_kir_number(kir, plan->block[ROW]),
                         graft_kir_number(kir, plan->block[COLUMN]));
  graft_tiler_share_tables(tiler, ROW, tiler->axes[ROW].first, NULL);
  graft_tiler_share_tables(tiler, COLUMN, tiler->axes[COLUMN].first, NULL);
  graft_tiler_share_tables(tiler, DEPTH, graft_kir_number(kir, 0), NULL);

  nest.lane = graft_kir_let(kir, "lane", graft_kir_builtin(kir, GRAFT_KIR_LANE_INDEX));
  graft_kir_value part = graft_kir_over(kir, nest.lane, GRAFT_FRAGMENT_LANES);
  const int32_t parts_across = (int32_t)plan->block[COLUMN] / plan->part_columns;
  graft_kir_value row =
      graft_kir_times(kir, graft_kir_over(kir, part, parts_across), plan->part_rows);
  graft_kir_value column =
      graft_kir_times(kir, graft_kir_modulo(kir, part, parts_across), plan->part_columns);
  nest.left = declare_factor(&nest, "left", &plan->left, row);
  nest.right = declare_factor(&nest, "right", &plan->right, column);
  nest.sums = graft_fragments_sums(kir, "sums", plan->part_rows, plan->part_columns);
  lower_steps(&nest);
  lower_rounds(&nest);
}
