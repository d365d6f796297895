#include "compiler/templates/matrix/dense.h"

/* `unit` is the dimension whose stride is known to be 1, or 0. */
static graft_dense open_matrix(graft_template *state, graft_place place, graft_dtype dtype,
                               int32_t rank, int32_t unit, graft_kir_value number) {
  graft_kir_builder *kir = state->kir;
  const graft_dtype part = graft_element_part_dtype(dtype);
  const int64_t parts = part == dtype ? 1 : 2;
  graft_kir_value strides[3] = {NULL};
  for (int32_t d = 0; d < 3; d++) {
    if (d >= rank)
      strides[d] = graft_kir_number(kir, 0);
    else if (d && d == unit)
      strides[d] = graft_kir_number(kir, parts);
    else
      strides[d] = graft_template_size(state, "stride", place.layout.strides[d] * parts);
  }
  place.layout.offset *= parts;
  graft_dense matrix = {
      .row_stride = strides[1], .column_stride = strides[2], .is_complex = parts == 2};
  matrix.start = graft_kir_let(kir, "start", graft_kir_mul(kir, number, strides[0]));
  matrix.memory = graft_lower_memory(state->lowerer, &place, part);
  return matrix;
}

graft_dense graft_dense_of_operand(graft_template *state, int32_t operand, graft_kir_value number) {
  const graft_node *node = state->op->operands[operand];
  return open_matrix(state, state->operands[operand], node->dtype, node->shape.rank, 0, number);
}

graft_dense graft_dense_of_result(graft_template *state, int32_t result, graft_kir_value number) {
  const graft_node *node = graft_node_result(state->op, result);
  const int32_t rank = node->shape.rank;
  const graft_dense stored =
      open_matrix(state, state->results[result], node->dtype, rank, rank - 1, number);
  return node->is_channels_last ? graft_dense_transposed(stored) : stored;
}

graft_dense graft_dense_of_scratch(graft_template *state, const graft_place *place,
                                   graft_dtype dtype, int64_t rows, int64_t columns,
                                   graft_kir_value number) {
  const graft_place laid_out = {place->buffer_index, {.strides = {rows * columns, 1, rows}}};
  return open_matrix(state, laid_out, dtype, 3, 1, number);
}

graft_dense graft_dense_transposed(graft_dense matrix) {
  graft_kir_value row_stride = matrix.row_stride;
  matrix.row_stride = matrix.column_stride;
  matrix.column_stride = row_stride;
  return matrix;
}

static graft_kir_value advanced(graft_kir_builder *kir, graft_kir_value offset,
                                graft_kir_value count, graft_kir_value stride) {
  if (!count || graft_kir_is_constant(stride, 0)) return offset;
  if (graft_kir_is_constant(stride, 1)) return graft_kir_add(kir, offset, count);
  return graft_kir_add(kir, offset, graft_kir_mul(kir, count, stride));
}

graft_kir_value graft_dense_offset(graft_kir_builder *kir, const graft_dense *matrix,
                                   graft_kir_value row, graft_kir_value column) {
  graft_kir_value column_start = advanced(kir, matrix->start, column, matrix->column_stride);
  return advanced(kir, column_start, row, matrix->row_stride);
}

graft_element graft_dense_load(graft_kir_builder *kir, const graft_dense *matrix,
                               graft_kir_value row, graft_kir_value column) {
  graft_kir_value offset = graft_dense_offset(kir, matrix, row, column);
  graft_element loaded = {.re = graft_kir_load(kir, matrix->memory, offset)};
  if (matrix->is_complex)
    loaded.im = graft_kir_load(kir, matrix->memory, graft_kir_plus(kir, offset, 1));
  return graft_element_let(kir, "x", loaded);
}

void graft_dense_store(graft_kir_builder *kir, const graft_dense *matrix, graft_kir_value row,
                       graft_kir_value column, graft_element value) {
  graft_kir_value offset = graft_dense_offset(kir, matrix, row, column);
  graft_kir_store(kir, matrix->memory, offset, value.re);
  if (!matrix->is_complex) return;
  graft_kir_value im = value.im ? value.im : graft_kir_constant(kir, value.re->type.dtype, 0);
  graft_kir_store(kir, matrix->memory, graft_kir_plus(kir, offset, 1), im);
}
