#include "compiler/templates/sort.h"

graft_status graft_template_sort(graft_template *state) {
  return state->target->lanes == 1 ? graft_sort_by_radix(state) : graft_sort_by_merging(state);
}

graft_dtype graft_sort_key_dtype(const graft_node *op) {
  return graft_kir_bits_dtype(op->operands[0]->dtype);
}

int32_t graft_sort_constant_bits(const graft_node *op) {
  const graft_dtype dtype = op->operands[0]->dtype;
  return dtype == GRAFT_DTYPE_BFLOAT16 ? 16 : dtype == GRAFT_DTYPE_FLOAT16 ? 13 : 0;
}

graft_sort_source graft_sort_open_source(graft_template *state, graft_kir_value row_number) {
  const graft_dtype dtype = graft_sort_key_dtype(state->op);
  const uint64_t ones = dtype == GRAFT_DTYPE_UINT64 ? UINT64_MAX : UINT32_MAX;
  const graft_scalar_arg flip = {.value = state->op->combiner == GRAFT_PRIMITIVE_max ? ones : 0};
  graft_sort_source source = {.row = graft_row_of_operand(state, row_number)};
  source.flip = graft_lower_argument(state->lowerer, "flip", dtype, flip);
  return source;
}

/* The magnitude is added to the middle of the range, or taken from it, so both zeros have one key.
 * Every NaN becomes the positive quiet one. No float is compared, as a device may flush subnormals.
 */
static graft_kir_value key_of_float(graft_kir_builder *kir, graft_kir_value real,
                                    graft_kir_value middle) {
  const graft_dtype dtype = middle->type.dtype;
  const bool is_double = dtype == GRAFT_DTYPE_UINT64;
  graft_kir_value infinity =
      graft_kir_constant(kir, dtype, is_double ? 0x7ff0000000000000 : 0x7f800000);
  graft_kir_value quiet_nan =
      graft_kir_constant(kir, dtype, is_double ? 0x7ff8000000000000 : 0x7fc00000);
  graft_kir_value all_but_sign = graft_kir_constant(kir, dtype, is_double ? INT64_MAX : INT32_MAX);

  graft_kir_value bits = graft_kir_let(kir, "bits", graft_kir_bitcast(kir, real, dtype));
  graft_kir_value magnitude = graft_kir_let(
      kir, "magnitude", graft_kir_apply(kir, GRAFT_PRIMITIVE_bit_and, bits, all_but_sign));
  graft_kir_value negated = graft_kir_apply(kir, GRAFT_PRIMITIVE_neg, magnitude, NULL);
  graft_kir_value distance =
      graft_kir_let(kir, "distance",
                    graft_kir_select(kir, graft_kir_less(kir, bits, middle), magnitude, negated));
  distance = graft_kir_select(kir, graft_kir_less(kir, infinity, magnitude), quiet_nan, distance);
  return graft_kir_apply(kir, GRAFT_PRIMITIVE_add, middle, distance);
}

graft_kir_value graft_sort_load_key(graft_template *state, const graft_sort_source *source,
                                    graft_kir_value at) {
  graft_kir_builder *kir = state->kir;
  const graft_dtype own = state->op->operands[0]->dtype, dtype = graft_sort_key_dtype(state->op);
  graft_kir_value middle =
      graft_kir_constant(kir, dtype, dtype == GRAFT_DTYPE_UINT64 ? INT64_MIN : INT64_C(1) << 31);
  const bool is_floating = graft_dtype_is_floating(own);
  graft_kir_value key =
      graft_row_load(kir, &source->row, at, is_floating ? graft_dtype_widen(own) : dtype);
  if (is_floating)
    key = key_of_float(kir, key, middle);
  else if (graft_dtype_family(own) == GRAFT_FAMILY_SIGNED)
    key = graft_kir_apply(kir, GRAFT_PRIMITIVE_add, key, middle);
  return graft_kir_let(kir, "key",
                       graft_kir_apply(kir, GRAFT_PRIMITIVE_bit_xor, key, source->flip));
}

graft_sort_sink graft_sort_open_sink(graft_template *state, graft_kir_value row_number) {
  const int32_t count = state->op->result_count;
  graft_sort_sink sink = {.indices = graft_row_of_result(state, count - 1, row_number)};
  if (count == 1) return sink;
  sink.source = graft_row_of_operand(state, row_number);
  sink.values = graft_row_of_result(state, 0, row_number);
  return sink;
}

void graft_sort_store(graft_template *state, const graft_sort_sink *sink, graft_kir_value place,
                      graft_kir_value index) {
  graft_kir_builder *kir = state->kir;
  index = graft_kir_let(kir, "index", index);
  graft_row_store(kir, &sink->indices, place, index);
  if (!sink->values.memory) return;
  graft_kir_value value = graft_row_load(kir, &sink->source, index, state->op->dtype);
  graft_row_store(kir, &sink->values, place, value);
}
