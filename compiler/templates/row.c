#include "compiler/templates/row.h"

/* The dimensions that number the rows, from the innermost, and merged where the strides allow. */
static int32_t find_loops(const graft_shape *shape, const graft_layout *layout, graft_dims along,
                          int64_t *out_sizes, int64_t *out_strides) {
  int32_t count = 0;
  for (int32_t d = shape->rank - 1; d >= 0; d--) {
    if (along >> d & 1 || shape->sizes[d] == 1) continue;
    if (count && layout->strides[d] == out_strides[count - 1] * out_sizes[count - 1]) {
      out_sizes[count - 1] *= shape->sizes[d];
    } else {
      out_sizes[count] = shape->sizes[d];
      out_strides[count++] = layout->strides[d];
    }
  }
  return count;
}

static graft_row open_row(graft_template *state, const graft_node *tensor, const graft_place *place,
                          graft_kir_value number) {
  graft_kir_builder *kir = state->kir;
  const graft_dims along = state->op->mask;
  int64_t sizes[GRAFT_MAX_RANK] = {0}, strides[GRAFT_MAX_RANK] = {0};
  const int32_t count = find_loops(&tensor->shape, &place->layout, along, sizes, strides);

  /* A single row has a loop too, so that it shares the kernel of a matrix. */
  graft_kir_value start = graft_kir_number(kir, 0);
  for (int32_t loop = 0; loop == 0 || loop < count; loop++) {
    graft_kir_value coordinate = number;
    if (loop + 1 < count) {
      graft_kir_value size = graft_template_size(state, "size", sizes[loop]);
      coordinate = graft_kir_rem(kir, number, size);
      number = graft_kir_let(kir, "c", graft_kir_div(kir, number, size));
    }
    graft_kir_value term =
        graft_kir_mul(kir, coordinate, graft_template_size(state, "stride", strides[loop]));
    start = loop ? graft_kir_add(kir, start, term) : term;
  }
  graft_row row = {.start = graft_kir_let(kir, "start", start)};
  row.stride = graft_template_size(state, "stride", place->layout.strides[__builtin_ctz(along)]);
  row.memory = graft_lower_memory(state->lowerer, place, tensor->dtype);
  return row;
}

graft_row graft_row_of_operand(graft_template *state, graft_kir_value number) {
  return open_row(state, state->op->operands[0], &state->operands[0], number);
}

graft_row graft_row_of_result(graft_template *state, int32_t result, graft_kir_value number) {
  return open_row(state, graft_node_result(state->op, result), &state->results[result], number);
}

/* The way to and from 16-bit floats leads through float32. */
static graft_kir_value convert(graft_kir_builder *kir, graft_kir_value value, graft_dtype dtype) {
  const graft_dtype from = value->type.dtype;
  if (from != dtype && (graft_dtype_widen(from) != from || graft_dtype_widen(dtype) != dtype))
    value = graft_kir_convert(kir, value, GRAFT_DTYPE_FLOAT32);
  return graft_kir_convert(kir, value, dtype);
}

static graft_kir_value offset_of(graft_kir_builder *kir, const graft_row *row, graft_kir_value at) {
  return graft_kir_add(kir, row->start, graft_kir_mul(kir, at, row->stride));
}

graft_kir_value graft_row_load(graft_kir_builder *kir, const graft_row *row, graft_kir_value at,
                               graft_dtype dtype) {
  return convert(kir, graft_lower_load(kir, row->memory, offset_of(kir, row, at)), dtype);
}

void graft_row_store(graft_kir_builder *kir, const graft_row *row, graft_kir_value at,
                     graft_kir_value value) {
  graft_kir_value offset = offset_of(kir, row, at);
  graft_kir_store(kir, row->memory, offset, convert(kir, value, row->memory->type.dtype));
}
