/* Panels in registers, multiplied in float32 by scalars.
 *
 * A lane has a quarter of the width of its two columns, in runs of four. One wide load of workgroup
 * memory gives it a run of a streamed row, and serves eight multiplications. The lanes of a quad
 * are at different rows at any time: at turn `u`, each is at a row of the lane whose number differs
 * from its own by the exclusive or with `u`. So one exchange passes a score to or from its owner.
 */
#include "compiler/templates/attention/panel_registers.h"

enum {
  QUAD = 4,
  RUN = 4,
  COLUMN_SLOTS = 2,
  WIDTH = 64, /* The kernel for the keys' gradients has no registers for more. */
  ROWS = 32,
};

static graft_kir_value zero(const graft_panels *panels) {
  return graft_kir_constant(panels->kir, GRAFT_DTYPE_FLOAT32, 0);
}

/* ------------------------------------------------------------------------ Loading and storing */

static graft_panel declare_streamed(graft_panels *panels, const char *name) {
  return (graft_panel){
      .memory = graft_kir_aligned_group_array(panels->kir, name, GRAFT_DTYPE_FLOAT32, ROWS * WIDTH),
      .row_stride = WIDTH};
}

/* 0 past the matrix's width, and unless `has_row`. */
static graft_kir_value element_of(const graft_panels *panels, const graft_head *matrix,
                                  graft_kir_value has_row, graft_kir_value row,
                                  graft_kir_value place) {
  graft_kir_builder *kir = panels->kir;
  graft_kir_value exists = graft_kir_and(kir, has_row, graft_kir_less(kir, place, matrix->width));
  return graft_kir_select(kir, exists, graft_head_get(kir, matrix, row, place), zero(panels));
}

/* The loads start before the barrier, so that they travel while other lanes still multiply. */
static void load_streamed(graft_panels *panels, graft_panel streamed, const graft_head *from,
                          graft_kir_value first, graft_kir_value count) {
  graft_kir_builder *kir = panels->kir;
  const int32_t shares = ROWS * WIDTH / panels->lanes;
  graft_kir_value lane = graft_panel_lane(panels);
  const graft_kir_variable *own = graft_kir_array(kir, "loaded", GRAFT_DTYPE_FLOAT32, shares);
  graft_kir_value share = graft_kir_open_unrolled(kir, "share", shares);
  graft_kir_value row = graft_kir_add(kir, graft_kir_over(kir, lane, WIDTH),
                                      graft_kir_times(kir, share, panels->lanes / WIDTH));
  row = graft_kir_let(kir, "row", row);
  graft_kir_store(kir, own, share,
                  element_of(panels, from, graft_kir_less(kir, row, count),
                             graft_kir_add(kir, first, row), graft_kir_modulo(kir, lane, WIDTH)));
  graft_kir_close(kir);

  graft_kir_barrier(kir);
  share = graft_kir_open_unrolled(kir, "share", shares);
  graft_kir_store(kir, streamed.memory,
                  graft_kir_add(kir, graft_kir_times(kir, share, panels->lanes), lane),
                  graft_kir_load(kir, own, share));
  graft_kir_close(kir);
  graft_kir_barrier(kir);
}

/* Opens two loops over the lane's elements of a resident panel. Returns the position of the column.
 */
static graft_kir_value open_resident(graft_panels *panels, graft_kir_value first,
                                     graft_kir_value *out_place) {
  graft_kir_value column = graft_register_panel_open_columns(panels);
  graft_kir_value position =
      graft_kir_let(panels->kir, "position", graft_kir_add(panels->kir, first, column));
  *out_place = graft_register_panel_open_rows(panels, WIDTH, NULL);
  return position;
}

static void load_resident(graft_panels *panels, graft_panel resident, graft_panel spare,
                          const graft_head *from, graft_kir_value first) {
  graft_kir_builder *kir = panels->kir;
  const int32_t depth = kir->depth;
  graft_kir_value place, position = open_resident(panels, first, &place);
  graft_kir_value has_row = graft_kir_less(kir, position, from->row_count);
  graft_kir_store(kir, resident.memory, graft_register_panel_index(panels),
                  element_of(panels, from, has_row, position, place));
  graft_panel_close_to(kir, depth);
}

static void store_resident(graft_panels *panels, graft_panel resident, graft_panel spare,
                           const graft_kir_variable *factors, const graft_head *to,
                           graft_kir_value first) {
  graft_kir_builder *kir = panels->kir;
  const int32_t depth = kir->depth;
  graft_register_panel_scale(panels, resident, factors);
  graft_kir_value place, position = open_resident(panels, first, &place);
  graft_kir_open_if(kir, graft_kir_and(kir, graft_kir_less(kir, position, to->row_count),
                                       graft_kir_less(kir, place, to->width)));
  graft_kir_value value = graft_kir_load(kir, resident.memory, graft_register_panel_index(panels));
  graft_kir_store(kir, to->memory, graft_head_index(kir, to, position, place),
                  graft_kir_convert(kir, value, to->memory->type.dtype));
  graft_panel_close_to(kir, depth);
}

/* ------------------------------------------------------------------------ Products */

static graft_kir_value index_of(graft_panels *panels, graft_kir_value row_slot,
                                int32_t column_slot) {
  panels->row_slot = row_slot;
  panels->column_slot = graft_kir_number(panels->kir, column_slot);
  return graft_register_panel_index(panels);
}

/* Opens two loops over the lane's quarter of the streamed row that another lane of the quad has in
 * `row_slot`. Returns the element, and gives its slot in a resident panel. */
static graft_kir_value open_quarter(graft_panels *panels, graft_panel streamed,
                                    graft_kir_value row_slot, int32_t turn,
                                    graft_kir_value *out_slot) {
  graft_kir_builder *kir = panels->kir;
  graft_kir_value own = graft_kir_modulo(kir, graft_panel_lane(panels), QUAD);
  graft_kir_value owner =
      graft_kir_apply(kir, GRAFT_PRIMITIVE_bit_xor, own, graft_kir_number(kir, turn));
  graft_kir_value start =
      graft_kir_times(kir, graft_kir_add(kir, graft_kir_times(kir, owner, WIDTH), own), RUN);
  graft_kir_value row =
      graft_kir_add(kir, graft_kir_modulo(kir, row_slot, RUN),
                    graft_kir_times(kir, graft_kir_over(kir, row_slot, RUN), (int64_t)QUAD * RUN));
  start = graft_kir_add(kir, start, graft_kir_times(kir, row, WIDTH));

  graft_kir_value run = graft_kir_open_unrolled(kir, "run", WIDTH / QUAD / RUN);
  const graft_kir_variable *elements =
      graft_kir_vector_array(kir, "elements", GRAFT_DTYPE_FLOAT32, RUN, RUN);
  graft_kir_copy(kir, elements, graft_kir_number(kir, 0), streamed.memory,
                 graft_kir_add(kir, start, graft_kir_times(kir, run, (int64_t)QUAD * RUN)), RUN);
  graft_kir_value i = graft_kir_open_unrolled(kir, "i", RUN);
  *out_slot = graft_kir_add(kir, graft_kir_times(kir, run, RUN), i);
  return graft_kir_load(kir, elements, i);
}

static graft_kir_value exchange(const graft_panels *panels, graft_kir_value value, int32_t turn) {
  graft_kir_builder *kir = panels->kir;
  return turn ? graft_kir_exchange(kir, value, graft_kir_number(kir, turn)) : value;
}

/* The quarters are added in pairs, so a score has the same bits whichever lane owns it. */
static void multiply(graft_panels *panels, graft_panel scores, graft_panel streamed,
                     graft_panel resident) {
  graft_kir_builder *kir = panels->kir;
  graft_kir_value row_slot = graft_kir_open_unrolled(kir, "row_slot", ROWS / QUAD);
  graft_kir_value quarters[COLUMN_SLOTS][QUAD];
  const int32_t depth = kir->depth;
  for (int32_t turn = 0; turn < QUAD; turn++) {
    const graft_kir_variable *sums[COLUMN_SLOTS];
    for (int32_t c = 0; c < COLUMN_SLOTS; c++)
      sums[c] = graft_kir_mutable(kir, "sum", zero(panels));
    graft_kir_value slot, element = open_quarter(panels, streamed, row_slot, turn, &slot);
    for (int32_t c = 0; c < COLUMN_SLOTS; c++) {
      graft_kir_value own = graft_kir_load(kir, resident.memory, index_of(panels, slot, c));
      graft_kir_assign(kir, sums[c],
                       graft_kir_multiply_add(kir, element, own, graft_kir_read(kir, sums[c])));
    }
    graft_panel_close_to(kir, depth);
    for (int32_t c = 0; c < COLUMN_SLOTS; c++)
      quarters[c][turn] = exchange(panels, graft_kir_read(kir, sums[c]), turn);
  }
  for (int32_t c = 0; c < COLUMN_SLOTS; c++) {
    graft_kir_value near =
        graft_kir_apply(kir, GRAFT_PRIMITIVE_add, quarters[c][0], quarters[c][1]);
    graft_kir_value far = graft_kir_apply(kir, GRAFT_PRIMITIVE_add, quarters[c][2], quarters[c][3]);
    graft_kir_store(kir, scores.memory, index_of(panels, row_slot, c),
                    graft_kir_apply(kir, GRAFT_PRIMITIVE_add, near, far));
  }
  graft_kir_close(kir);
}

static void accumulate(graft_panels *panels, graft_panel resident, graft_panel streamed,
                       graft_panel scores, graft_kir_value count) {
  graft_kir_builder *kir = panels->kir;
  /* Or a compiler would keep all that `multiply` loaded of this panel, and so spill it. */
  graft_kir_barrier(kir);
  graft_kir_value row_slot = graft_kir_open_unrolled(kir, "row_slot", ROWS / QUAD);
  graft_kir_value has_row = graft_kir_less(kir, graft_register_panel_row(panels, row_slot), count);
  graft_kir_value own[COLUMN_SLOTS], weights[COLUMN_SLOTS];
  for (int32_t c = 0; c < COLUMN_SLOTS; c++) {
    graft_kir_value score = graft_kir_load(kir, scores.memory, index_of(panels, row_slot, c));
    own[c] = graft_kir_let(kir, "weight", graft_kir_select(kir, has_row, score, zero(panels)));
  }
  const int32_t depth = kir->depth;
  for (int32_t turn = 0; turn < QUAD; turn++) {
    for (int32_t c = 0; c < COLUMN_SLOTS; c++) weights[c] = exchange(panels, own[c], turn);
    graft_kir_value slot, element = open_quarter(panels, streamed, row_slot, turn, &slot);
    for (int32_t c = 0; c < COLUMN_SLOTS; c++) {
      graft_kir_value index = index_of(panels, slot, c);
      graft_kir_value sum = graft_kir_load(kir, resident.memory, index);
      graft_kir_store(kir, resident.memory, index,
                      graft_kir_multiply_add(kir, element, weights[c], sum));
    }
    graft_panel_close_to(kir, depth);
  }
  graft_kir_close(kir);
}

/* It needs no fragments, but what a target promises along with them: subgroups, wide accesses, and
 * lanes that are never lowered. */
bool graft_scalar_panel_choose_sizes(const graft_target *target, int64_t width,
                                     graft_panel_sizes *out_sizes) {
  static const graft_register_panel_ops ops = {
      .run_length = RUN,
      .streamed = declare_streamed,
      .load_streamed = load_streamed,
      .load_resident = load_resident,
      .store_resident = store_resident,
      .multiply = multiply,
      .accumulate = accumulate,
  };
  if (!target->fragment_dtypes || width > WIDTH) return false;
  *out_sizes = (graft_panel_sizes){.in_registers = &ops,
                                   .rows = ROWS,
                                   .columns = (int32_t)target->lanes / QUAD * COLUMN_SLOTS,
                                   .width = WIDTH};
  return true;
}
