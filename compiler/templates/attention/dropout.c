/* The hash of graft/attention.h, which says which weights dropout keeps. */
#include "compiler/templates/attention/kernel.h"

static graft_kir_value integer(const kernel *k, graft_dtype dtype, uint64_t bits) {
  return graft_lower_bits(k->state->lowerer, dtype, bits);
}

/* (bits ^ bits >> shift) * factor */
static graft_kir_value mixed(const kernel *k, graft_kir_value bits, int shift, uint64_t factor) {
  const graft_dtype dtype = bits->type.dtype;
  bits = let(k, "bits", bits);
  graft_kir_value high =
      apply(k, GRAFT_PRIMITIVE_shift_right, bits, integer(k, dtype, (uint64_t)shift));
  bits = apply(k, GRAFT_PRIMITIVE_bit_xor, bits, high);
  return factor == 1 ? bits : mul(k, bits, integer(k, dtype, factor));
}

static graft_kir_value as_uint64(const kernel *k, graft_kir_value value) {
  return graft_kir_convert(k->kir, value, GRAFT_DTYPE_UINT64);
}

static graft_kir_value scaled_state(const kernel *k, graft_expr operand, uint64_t factor) {
  const graft_kir_variable *memory =
      graft_lower_memory(k->state->lowerer, place_of(k, operand), GRAFT_DTYPE_INT64);
  graft_kir_value value = graft_kir_load(k->kir, memory, graft_kir_number(k->kir, 0));
  return mul(k, as_uint64(k, value), integer(k, GRAFT_DTYPE_UINT64, factor));
}

void graft_attention_prepare_dropout(kernel *k) {
  const double chance = k->attributes->dropout_p;
  k->gain = real(k, 1);
  if (chance == 0) return;
  k->gain = graft_attention_real_argument(k, "gain", chance == 1 ? 0 : 1 / (1 - chance));
  k->threshold = bits_argument(k, "threshold", (uint32_t)(chance * UINT32_MAX));
  graft_kir_value seed = scaled_state(k, k->in.seed, 0xdaba0b6eb09322e3);
  graft_kir_value offset = scaled_state(k, k->in.offset, 0xa7ae0bd2b36a80d3);
  k->dropout_start = let(k, "dropout_start", add(k, seed, offset));
}

static row_key row_key_of(const kernel *k, graft_kir_value head, graft_kir_value query) {
  graft_kir_builder *kir = k->kir;
  graft_kir_value row = graft_kir_add(kir, graft_kir_mul(kir, k->batch, k->head_count), head);
  row = graft_kir_add(kir, graft_kir_mul(kir, row, k->query_count), query);
  row = as_uint64(k, graft_kir_add(kir, row, graft_kir_number(kir, 1)));
  graft_kir_value key =
      add(k, k->dropout_start, mul(k, row, integer(k, GRAFT_DTYPE_UINT64, 0x9e3779b97f4a7c15)));
  key = mixed(k, mixed(k, key, 30, 0xbf58476d1ce4e5b9), 27, 0x94d049bb133111eb);
  key = let(k, "row_key", mixed(k, key, 31, 1));
  graft_kir_value high =
      apply(k, GRAFT_PRIMITIVE_shift_right, key, integer(k, GRAFT_DTYPE_UINT64, 32));
  row_key halves = {.low = let(k, "low", graft_kir_convert(kir, key, GRAFT_DTYPE_UINT32))};
  halves.high = let(k, "high", graft_kir_convert(kir, high, GRAFT_DTYPE_UINT32));
  return halves;
}

graft_kir_value graft_attention_is_dropped(const kernel *k, row_key row, graft_kir_value key) {
  if (!row.low) return NULL;
  graft_kir_value bits = add(k, graft_kir_convert(k->kir, key, GRAFT_DTYPE_UINT32), row.low);
  bits = apply(k, GRAFT_PRIMITIVE_bit_xor, mixed(k, bits, 16, 0x7feb352d), row.high);
  bits = mixed(k, mixed(k, bits, 15, 0x846ca68b), 16, 1);
  return let(k, "is_dropped", lt(k, bits, k->threshold));
}

row_keys graft_attention_row_keys(kernel *k) {
  if (!k->threshold) return (row_keys){NULL, NULL};
  row_keys keys = {.low = graft_panel_by_column(&k->panels, "lows", GRAFT_DTYPE_UINT32)};
  keys.high = graft_panel_by_column(&k->panels, "highs", GRAFT_DTYPE_UINT32);
  graft_kir_value column = graft_panel_open_columns(&k->panels);
  const row_key key = row_key_of(k, k->own_head, own_position(k, column, k->query_count));
  set(k, keys.low, column, key.low);
  set(k, keys.high, column, key.high);
  graft_panel_close(&k->panels);
  return keys;
}
