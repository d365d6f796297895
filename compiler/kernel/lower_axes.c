/* Lowering: where the elements of a contraction's matrices are. */
#include "compiler/kernel/tiler.h"

/* Every access gets strides for the batch, so that a batch of one needs no kernel of its own. */
static void declare_axis(graft_tiler *tiler, graft_axis axis) {
  const graft_axis_loops *loops = &tiler->plan->axes[axis];
  graft_tiled_axis *lowered = &tiler->axes[axis];
  if (axis != GRAFT_AXIS_BATCH)
    lowered->size = graft_lower_size(tiler->lowerer, "size", loops->size);
  for (int32_t loop = 1; loop < loops->rank; loop++) {
    const int64_t size = graft_axis_loop_size(loops, tiler->domain, loop);
    lowered->loop_sizes[loop] = graft_lower_size(tiler->lowerer, "size", size);
    lowered->reciprocals[loop] = graft_lower_reciprocal(tiler->lowerer, size);
  }
  for (int32_t i = 0; i < tiler->domain->access_count; i++) {
    if (axis != GRAFT_AXIS_BATCH && !graft_axis_moves(loops, tiler->domain, i)) continue;
    for (int32_t loop = 0; loop < loops->rank; loop++) {
      const int64_t stride = graft_axis_stride(loops, tiler->domain, i, loop);
      lowered->strides[i][loop] = graft_lower_size(tiler->lowerer, "stride", stride);
    }
  }
}

void graft_tiler_begin(graft_lowerer *lowerer, graft_tiler *out_tiler) {
  const graft_contraction *plan = &lowerer->schedule->contraction;
  *out_tiler = (graft_tiler){
      .lowerer = lowerer,
      .kir = &lowerer->builder,
      .plan = plan,
      .domain = &lowerer->schedule->domain,
      .dtype = plan->result.value->dtype,
  };
  for (graft_axis axis = 0; axis < GRAFT_AXIS_COUNT; axis++) declare_axis(out_tiler, axis);
}

void graft_tiler_offsets(const graft_tiler *tiler, graft_axis axis, graft_kir_value position,
                         graft_kir_value *out_offsets) {
  graft_kir_builder *kir = tiler->kir;
  const graft_tiled_axis *lowered = &tiler->axes[axis];
  const int32_t rank = tiler->plan->axes[axis].rank;
  graft_kir_value coordinates[GRAFT_MAX_RANK];
  position = graft_kir_let(kir, "c", position);
  for (int32_t loop = rank - 1; loop > 0; loop--)
    position = graft_lower_divide(tiler->lowerer, position, lowered->loop_sizes[loop],
                                  lowered->reciprocals[loop], &coordinates[loop]);
  for (int32_t i = 0; i < tiler->domain->access_count; i++) {
    const graft_kir_value *strides = lowered->strides[i];
    out_offsets[i] = NULL;
    if (!strides[0]) continue;
    graft_kir_value sum = graft_kir_mul(kir, position, strides[0]);
    for (int32_t loop = 1; loop < rank; loop++)
      sum = graft_kir_add(kir, sum, graft_kir_mul(kir, coordinates[loop], strides[loop]));
    out_offsets[i] = graft_kir_let(kir, "offset", sum);
  }
}

void graft_tiler_set_block(graft_tiler *tiler, graft_axis axis, graft_kir_value first,
                           graft_kir_value length) {
  graft_kir_builder *kir = tiler->kir;
  graft_tiled_axis *lowered = &tiler->axes[axis];
  lowered->first = graft_kir_let(kir, "first", first);
  graft_kir_value left = graft_kir_sub(kir, lowered->size, lowered->first);
  lowered->count = graft_kir_let(kir, "count", graft_kir_least(kir, left, length));
}

/* Takes the block's place along the axis from its number, and returns what is left of that. */
static graft_kir_value place_block(graft_tiler *tiler, graft_axis axis, graft_kir_value number,
                                   graft_kir_value length) {
  graft_kir_builder *kir = tiler->kir;
  const graft_contraction *plan = tiler->plan;
  const int64_t count = (plan->axes[axis].size + plan->block[axis] - 1) / plan->block[axis];
  graft_kir_value blocks = graft_lower_size(tiler->lowerer, "blocks", count);
  graft_kir_value reciprocal = graft_lower_reciprocal(tiler->lowerer, count), place;
  graft_kir_value rest = graft_lower_divide(tiler->lowerer, number, blocks, reciprocal, &place);
  graft_tiler_set_block(tiler, axis, graft_kir_mul(kir, place, length), length);
  return rest;
}

void graft_tiler_find_block(graft_tiler *tiler, graft_kir_value number, graft_kir_value rows,
                            graft_kir_value columns) {
  number = place_block(tiler, GRAFT_AXIS_COLUMN, number, columns);
  number = place_block(tiler, GRAFT_AXIS_ROW, number, rows);
  graft_tiler_offsets(tiler, GRAFT_AXIS_BATCH, number, tiler->batch_offsets);
}

/* Lanes that take chunks read every fourth or eighth entry, which would share banks. */
graft_kir_value graft_tiler_entry(const graft_tiler *tiler, graft_axis axis,
                                  graft_kir_value position) {
  enum { BANK_COUNT = 32 };
  if (!tiler->plan->has_fragments || axis == GRAFT_AXIS_DEPTH) return position;
  graft_kir_value turn = graft_kir_over(tiler->kir, position, BANK_COUNT);
  return graft_kir_apply(tiler->kir, GRAFT_PRIMITIVE_bit_xor, position, turn);
}

void graft_tiler_locate(const graft_tiler *tiler, const graft_matrix *matrix, graft_kir_value along,
                        graft_kir_value across) {
  graft_kir_builder *kir = tiler->kir;
  along = graft_tiler_entry(tiler, matrix->along, along);
  across = graft_tiler_entry(tiler, matrix->across, across);
  for (int32_t i = 0; i < tiler->domain->access_count; i++) {
    if (!(matrix->accesses >> i & 1)) continue;
    const graft_kir_variable *outer = tiler->axes[matrix->across].tables[i];
    const graft_kir_variable *inner = tiler->axes[matrix->along].tables[i];
    graft_kir_value sum = tiler->batch_offsets[i];
    if (outer) sum = graft_kir_add(kir, sum, graft_kir_load(kir, outer, across));
    if (inner) sum = graft_kir_add(kir, sum, graft_kir_load(kir, inner, along));
    tiler->lowerer->accesses[i].offset = graft_kir_let(kir, "element", sum);
  }
}

static void locate_term(const graft_tiler *tiler, graft_kir_value row, graft_kir_value column,
                        graft_kir_value k) {
  graft_kir_builder *kir = tiler->kir;
  const uint32_t accesses = tiler->plan->left.accesses | tiler->plan->right.accesses;
  const graft_matrix factors = {
      .accesses = accesses, .along = GRAFT_AXIS_COLUMN, .across = GRAFT_AXIS_ROW};
  graft_tiler_locate(tiler, &factors, column, row);
  graft_kir_value offsets[GRAFT_MAX_CONTRACTION_ACCESSES];
  graft_tiler_offsets(tiler, GRAFT_AXIS_DEPTH, k, offsets);
  for (int32_t i = 0; i < tiler->domain->access_count; i++) {
    graft_lowered_access *access = &tiler->lowerer->accesses[i];
    if (accesses >> i & 1 && offsets[i])
      access->offset = graft_kir_add(kir, access->offset, offsets[i]);
  }
}

/* The loop ends at the first real NaN, so a step whose gradients all overflowed stays quick. */
graft_kir_value graft_tiler_mend(const graft_tiler *tiler, graft_kir_value row,
                                 graft_kir_value column, graft_kir_value sum) {
  if (!graft_tiler_has_padding(tiler)) return sum;
  graft_kir_builder *kir = tiler->kir;
  const graft_kir_variable *mended = graft_kir_mutable(kir, "mended", sum);
  sum = graft_kir_read(kir, mended);
  graft_kir_open_if(kir, graft_kir_apply(kir, GRAFT_PRIMITIVE_ne, sum, sum));
  graft_kir_assign(kir, mended, graft_kir_constant(kir, tiler->dtype, 0));
  graft_kir_value k = graft_kir_counter(kir, "k", tiler->lowerer->schedule->index_dtype);
  graft_kir_value goes_on =
      graft_kir_and(kir, graft_kir_less(kir, k, tiler->axes[GRAFT_AXIS_DEPTH].size),
                    graft_kir_apply(kir, GRAFT_PRIMITIVE_eq, sum, sum));
  graft_kir_open_for(kir, k, graft_kir_number(kir, 0), goes_on, graft_kir_plus(kir, k, 1));
  locate_term(tiler, row, column, k);
  graft_kir_value term = graft_lower_value(tiler->lowerer, tiler->plan->result.value->operands[0]);
  graft_lower_combine(tiler->lowerer, GRAFT_PRIMITIVE_add, mended, term);
  graft_kir_close(kir);
  graft_kir_close(kir);
  return sum;
}

void graft_tiler_finish(const graft_tiler *tiler, graft_kir_value sum) {
  graft_lowerer *lowerer = tiler->lowerer;
  graft_lowered_node *state = graft_lower_node(lowerer, tiler->plan->result.value);
  state->value = graft_kir_let(tiler->kir, "sum", sum);
  state->scope = graft_kir_current_scope(tiler->kir);
  graft_lower_stores(lowerer, lowerer->analysis->row_stores);
}
