/* Panels in registers, multiplied by matrix fragments. Runs of two rows are the layout of a
 * fragment's sums, and of a left factor too. Streamed panels hold 16-bit floats. */
#include "compiler/kernel/fragments.h"
#include "compiler/templates/attention/panel_registers.h"

static graft_panel declare_streamed(graft_panels *panels, const char *name) {
  const graft_panel_sizes *sizes = &panels->sizes;
  const graft_tile tile =
      graft_tile_declare(panels->kir, name, sizes->fragment_dtype, sizes->rows, sizes->width);
  return (graft_panel){.memory = tile.memory, .row_stride = tile.line_length};
}

static graft_tile tile_of(graft_panel streamed) {
  return (graft_tile){streamed.memory, streamed.row_stride};
}

/* Rounds the panel into its pairs. Rows from `count` on become zeros, unless that is NULL. */
static void pack(const graft_panels *panels, graft_panel panel, graft_kir_value count) {
  graft_kir_builder *kir = panels->kir;
  graft_kir_value i = graft_kir_open_unrolled(kir, "i", panel.pairs->length), halves[2];
  for (int32_t half = 0; half < 2; half++) {
    graft_kir_value index = graft_kir_plus(kir, graft_kir_times(kir, i, 2), half);
    graft_kir_value value = graft_kir_load(kir, panel.memory, index);
    if (count) {
      graft_kir_value slot = graft_kir_times(kir, graft_kir_over(kir, i, 2), 2);
      graft_kir_value row = graft_register_panel_row(panels, graft_kir_plus(kir, slot, half));
      graft_kir_value zero = graft_kir_constant(kir, GRAFT_DTYPE_FLOAT32, 0);
      value = graft_kir_select(kir, graft_kir_less(kir, row, count), value, zero);
    }
    value = graft_kir_convert(kir, value, panels->sizes.fragment_dtype);
    value = graft_kir_bitcast(kir, value, GRAFT_DTYPE_UINT16);
    halves[half] = graft_kir_convert(kir, value, GRAFT_DTYPE_UINT32);
  }
  graft_kir_value shift = graft_kir_constant(kir, GRAFT_DTYPE_UINT32, 16);
  graft_kir_value high = graft_kir_apply(kir, GRAFT_PRIMITIVE_shift_left, halves[1], shift);
  graft_kir_store(kir, panel.pairs, i,
                  graft_kir_apply(kir, GRAFT_PRIMITIVE_bit_or, halves[0], high));
  graft_kir_close(kir);
}

/* ------------------------------------------------------------------------ Loading and storing */

/* Up to `count` rows of a head from `first`, and the tile that they go to or come from. */
typedef struct transfer {
  graft_tile tile;
  const graft_head *head;
  graft_kir_value first, count;
} transfer;

/* Whether each row is a whole number of aligned chunks. */
static graft_kir_value lower_is_chunked(graft_kir_builder *kir, const graft_head *head) {
  if (!head->row_stride || !graft_kir_is_constant(head->column_stride, 1))
    return graft_kir_constant(kir, GRAFT_DTYPE_BOOL, 0);
  graft_kir_value lengths =
      graft_kir_apply(kir, GRAFT_PRIMITIVE_bit_or, head->row_stride, head->width);
  graft_kir_value spare = graft_kir_index(kir, GRAFT_PRIMITIVE_bit_and, lengths,
                                          graft_kir_number(kir, GRAFT_CHUNK_LENGTH - 1));
  return graft_kir_let(kir, "is_chunked",
                       graft_kir_and(kir, graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_eq, spare),
                                     graft_kir_is_aligned(kir, head->memory, head->start, 16)));
}

/* An element, or the first of a chunk. */
typedef struct piece {
  graft_kir_value in_tile, in_head, exists;
} piece;

/* Opens a loop in which the lanes share out the tile. One over single elements is not unrolled,
 * since its addresses would take registers from the usual way, by chunks. */
static piece open_pieces(const graft_panels *panels, const transfer *rows, int32_t length) {
  graft_kir_builder *kir = panels->kir;
  const int32_t line_pieces = rows->tile.line_length / length;
  const int32_t count = panels->sizes.rows * line_pieces;
  graft_kir_value i = graft_panel_lane(panels), end = graft_kir_number(kir, count);
  if (length == 1 || count < panels->lanes) {
    i = graft_kir_open_range(kir, "i", i, end, panels->lanes);
  } else {
    graft_kir_value share = graft_kir_open_unrolled(kir, "share", count / panels->lanes);
    i = graft_kir_let(kir, "i", graft_kir_add(kir, graft_kir_times(kir, share, panels->lanes), i));
  }
  graft_kir_value row = graft_kir_let(kir, "row", graft_kir_over(kir, i, line_pieces));
  graft_kir_value place = graft_kir_let(
      kir, "place", graft_kir_times(kir, graft_kir_modulo(kir, i, line_pieces), length));
  return (piece){
      .in_tile = graft_tile_index(kir, rows->tile, row, place),
      .in_head = graft_head_index(kir, rows->head, graft_kir_add(kir, rows->first, row), place),
      .exists = graft_kir_and(kir, graft_kir_less(kir, row, rows->count),
                              graft_kir_less(kir, place, rows->head->width)),
  };
}

/* The rest of the tile becomes zeros. */
static void load_tile(const graft_panels *panels, const transfer *rows) {
  graft_kir_builder *kir = panels->kir;
  const graft_kir_variable *tile = rows->tile.memory, *memory = rows->head->memory;
  const int32_t depth = kir->depth;
  graft_kir_value is_chunked = lower_is_chunked(kir, rows->head), zero = graft_kir_number(kir, 0);
  graft_kir_barrier(kir);
  graft_kir_open_if(kir, is_chunked);
  piece at = open_pieces(panels, rows, GRAFT_CHUNK_LENGTH);
  const graft_kir_variable *chunk = graft_chunks_of_zeros(kir, 1);
  graft_kir_open_if(kir, at.exists);
  graft_kir_copy(kir, chunk, zero, memory, at.in_head, GRAFT_CHUNK_WORDS);
  graft_kir_close(kir);
  graft_kir_copy(kir, tile, at.in_tile, chunk, zero, GRAFT_CHUNK_LENGTH);
  graft_panel_close_to(kir, depth);

  graft_kir_open_unless(kir, is_chunked);
  at = open_pieces(panels, rows, 1);
  graft_kir_store(kir, tile, at.in_tile,
                  graft_kir_select(kir, at.exists, graft_kir_load(kir, memory, at.in_head),
                                   graft_kir_constant(kir, tile->type.dtype, 0)));
  graft_panel_close_to(kir, depth);
  graft_kir_barrier(kir);
}

static void store_tile(const graft_panels *panels, const transfer *rows) {
  graft_kir_builder *kir = panels->kir;
  const graft_kir_variable *tile = rows->tile.memory, *memory = rows->head->memory;
  const int32_t depth = kir->depth;
  graft_kir_value is_chunked = lower_is_chunked(kir, rows->head);
  graft_kir_barrier(kir);
  graft_kir_open_if(kir, is_chunked);
  piece at = open_pieces(panels, rows, GRAFT_CHUNK_LENGTH);
  graft_kir_open_if(kir, at.exists);
  graft_kir_copy(kir, memory, at.in_head, tile, at.in_tile, GRAFT_CHUNK_LENGTH);
  graft_panel_close_to(kir, depth);

  graft_kir_open_unless(kir, is_chunked);
  at = open_pieces(panels, rows, 1);
  graft_kir_open_if(kir, at.exists);
  graft_kir_store(kir, memory, at.in_head, graft_kir_load(kir, tile, at.in_tile));
  graft_panel_close_to(kir, depth);
}

static void load_streamed(graft_panels *panels, graft_panel streamed, const graft_head *from,
                          graft_kir_value first, graft_kir_value count) {
  load_tile(panels, &(transfer){tile_of(streamed), from, first, count});
}

/* A resident panel passes through the spare tile in strips of columns. Opens the loop over them. */
static transfer open_strips(const graft_panels *panels, graft_panel spare, const graft_head *head,
                            graft_kir_value first, graft_kir_value *out_strip) {
  graft_kir_builder *kir = panels->kir;
  const graft_panel_sizes *sizes = &panels->sizes;
  *out_strip = graft_kir_open_range(kir, "strip", graft_kir_number(kir, 0),
                                    graft_kir_number(kir, sizes->columns), sizes->rows);
  first = graft_kir_let(kir, "first", graft_kir_add(kir, first, *out_strip));
  graft_kir_value count = graft_kir_sub(kir, head->row_count, first);
  return (transfer){tile_of(spare), head, first, graft_kir_let(kir, "count", count)};
}

/* Opens blocks for the lane's elements in that strip, and returns their index in the tile. */
static graft_kir_value open_strip(graft_panels *panels, graft_tile tile, graft_kir_value strip) {
  graft_kir_builder *kir = panels->kir;
  const int32_t rows = panels->sizes.rows;
  graft_kir_value own =
      graft_kir_over(kir, graft_panel_lane(panels), rows / 16 * GRAFT_FRAGMENT_LANES);
  graft_kir_open_if(
      kir, graft_kir_apply(kir, GRAFT_PRIMITIVE_eq, graft_kir_times(kir, own, rows), strip));
  graft_register_panel_open_rows(panels, panels->sizes.width, NULL);
  graft_register_panel_open_columns(panels);
  graft_kir_value lane = graft_panel_lane(panels), slot = panels->row_slot;
  graft_kir_value phase = graft_kir_modulo(kir, graft_kir_over(kir, lane, 4), 8);
  graft_kir_value band =
      graft_kir_modulo(kir, graft_kir_over(kir, lane, GRAFT_FRAGMENT_LANES), rows / 16);
  graft_kir_value line = graft_kir_add(kir, graft_kir_times(kir, band, 16), phase);
  graft_kir_value pair = graft_tile_index_after(
      kir, tile, line, phase, graft_kir_times(kir, graft_kir_modulo(kir, lane, 4), 2),
      graft_kir_times(kir, graft_kir_over(kir, slot, 2), 8));
  graft_kir_value below = graft_kir_times(kir, panels->column_slot, (int64_t)8 * tile.line_length);
  return graft_kir_add(kir, pair, graft_kir_add(kir, below, graft_kir_modulo(kir, slot, 2)));
}

/* Columns past the head's last row are zeros. */
static void load_resident(graft_panels *panels, graft_panel resident, graft_panel spare,
                          const graft_head *from, graft_kir_value first) {
  graft_kir_builder *kir = panels->kir;
  const int32_t depth = kir->depth;
  graft_kir_value strip;
  const transfer rows = open_strips(panels, spare, from, first, &strip);
  load_tile(panels, &rows);
  graft_kir_value value = graft_kir_load(kir, spare.memory, open_strip(panels, rows.tile, strip));
  graft_kir_store(kir, resident.memory, graft_register_panel_index(panels),
                  graft_kir_convert(kir, value, GRAFT_DTYPE_FLOAT32));
  graft_panel_close_to(kir, depth);
  pack(panels, resident, NULL);
}

static void store_resident(graft_panels *panels, graft_panel resident, graft_panel spare,
                           const graft_kir_variable *factors, const graft_head *to,
                           graft_kir_value first) {
  graft_kir_builder *kir = panels->kir;
  graft_kir_value strip;
  const transfer rows = open_strips(panels, spare, to, first, &strip);
  const int32_t depth = kir->depth;
  graft_kir_barrier(kir);
  graft_kir_value index = open_strip(panels, rows.tile, strip);
  graft_kir_value value =
      graft_kir_apply(kir, GRAFT_PRIMITIVE_mul,
                      graft_kir_load(kir, resident.memory, graft_register_panel_index(panels)),
                      graft_kir_load(kir, factors, panels->column_slot));
  graft_kir_store(kir, spare.memory, index,
                  graft_kir_convert(kir, value, spare.memory->type.dtype));
  graft_panel_close_to(kir, depth);
  store_tile(panels, &rows);
  graft_kir_close(kir);
}

/* ------------------------------------------------------------------------ Products */

/* sums += left @ streamed, whose lines run along the depth or across it. */
static void add_product(const graft_panels *panels, graft_panel sums, graft_panel left,
                        graft_panel streamed, bool is_along_depth) {
  graft_kir_builder *kir = panels->kir;
  graft_kir_value zero = graft_kir_number(kir, 0);
  const graft_tile_part part = {tile_of(streamed), is_along_depth, zero, zero};
  for (int32_t k = 0; k < 2 * left.memory->length; k += 16) {
    const graft_kir_variable *a = graft_kir_array(kir, "a", GRAFT_DTYPE_UINT32, 4);
    graft_kir_value i = graft_kir_open_unrolled(kir, "i", 4);
    graft_kir_store(kir, a, i, graft_kir_load(kir, left.pairs, graft_kir_plus(kir, i, k / 4)));
    graft_kir_close(kir);
    const graft_kir_variable *b = graft_fragments_load_right(kir, part, 2 * sums.memory->length, k);
    graft_fragments_multiply(kir, panels->sizes.fragment_dtype, sums.memory, a, b);
  }
}

static void multiply(graft_panels *panels, graft_panel scores, graft_panel streamed,
                     graft_panel resident) {
  graft_fragments_clear(panels->kir, scores.memory);
  add_product(panels, scores, resident, streamed, true);
}

static void accumulate(graft_panels *panels, graft_panel resident, graft_panel streamed,
                       graft_panel scores, graft_kir_value count) {
  pack(panels, scores, count);
  add_product(panels, resident, scores, streamed, false);
}

bool graft_fragment_panel_choose_sizes(const graft_target *target, graft_dtype dtype, int64_t width,
                                       graft_panel_counts counts, graft_panel_sizes *out_sizes) {
  enum { MIN_WIDTH = 64, MAX_WIDTH = 128, MAX_ROWS = 64, MIN_ROWS = 16, MAX_ELEMENTS = 160 };
  static const graft_register_panel_ops ops = {
      .run_length = 2,
      .streamed = declare_streamed,
      .load_streamed = load_streamed,
      .load_resident = load_resident,
      .store_resident = store_resident,
      .multiply = multiply,
      .accumulate = accumulate,
  };
  if (!(target->fragment_dtypes & GRAFT_DTYPE_BIT(dtype)) || width > MAX_WIDTH) return false;
  graft_panel_sizes sizes = {
      .in_registers = &ops,
      .fragment_dtype = dtype,
      .rows = MAX_ROWS,
      .columns = (int32_t)target->lanes / GRAFT_FRAGMENT_LANES * 16,
      .width = width > MIN_WIDTH ? MAX_WIDTH : MIN_WIDTH,
  };
  /* A lane has one element for every two rows of a panel, and they all have to fit in registers. */
  while (sizes.rows > MIN_ROWS &&
         (counts.resident * sizes.width + counts.scores * sizes.rows) / 2 > MAX_ELEMENTS)
    sizes.rows /= 2;
  *out_sizes = sizes;
  return true;
}
