#include "compiler/templates/attention/kernel.h"

kernel graft_attention_kernel(graft_template *state) {
  graft_kir_builder *kir = state->kir;
  return (kernel){.state = state,
                  .kir = kir,
                  .panels = {.kir = kir, .lanes = (int32_t)state->target->lanes},
                  .attributes = state->op->attributes,
                  .in = graft_attention_operands_of(state->op)};
}

graft_kir_value graft_attention_real_argument(const kernel *k, const char *name, double value) {
  graft_kir_value bits = bits_argument(k, name, bits_of((float)value));
  return let(k, name, graft_kir_bitcast(k->kir, bits, GRAFT_DTYPE_FLOAT32));
}

/* ------------------------------------------------------------------------ Tensors */

/* A stride of 0 or 1 in the last two dimensions is a constant, since loops run along those. */
static graft_kir_value stride_of(const kernel *k, const graft_shape *shape,
                                 const graft_layout *layout, int32_t dim) {
  if (dim >= shape->rank) return NULL;
  const int64_t stride = shape->sizes[dim] == 1 ? 0 : layout->strides[dim];
  if (dim >= POSITION && stride == 0) return NULL;
  if (dim >= POSITION && stride == 1) return graft_kir_number(k->kir, 1);
  return graft_template_size(k->state, "stride", stride);
}

static graft_head head_at(const kernel *k, const graft_place *place, const graft_shape *shape,
                          graft_dtype dtype, graft_kir_value head) {
  graft_kir_builder *kir = k->kir;
  graft_head matrix = {.memory = graft_lower_memory(k->state->lowerer, place, dtype)};
  graft_kir_value strides[4];
  for (int32_t d = 0; d < 4; d++) strides[d] = stride_of(k, shape, &place->layout, d);
  matrix.start = let(k, "start",
                     graft_kir_add(kir, graft_kir_mul(kir, k->batch, strides[BATCH]),
                                   graft_kir_mul(kir, head, strides[HEAD])));
  matrix.row_stride = strides[POSITION];
  matrix.column_stride = strides[WIDTH];
  matrix.row_count = graft_template_size(k->state, "row_count", shape->sizes[POSITION]);
  if (shape->rank == 4) matrix.width = graft_template_size(k->state, "width", shape->sizes[WIDTH]);
  return matrix;
}

graft_head graft_attention_operand(const kernel *k, graft_expr operand, graft_kir_value head) {
  if (!operand) return (graft_head){.memory = NULL};
  return head_at(k, place_of(k, operand), &operand->shape, operand->dtype, head);
}

graft_head graft_attention_result(const kernel *k, int32_t index, graft_kir_value head) {
  const graft_node *result = graft_node_result(k->state->op, index);
  graft_place place = k->state->results[index];
  graft_shape shape;
  graft_node_logical_result(result, &shape, &place.layout);
  place.layout.offset = k->state->results[index].layout.offset;
  return head_at(k, &place, &shape, result->dtype, head);
}

inputs graft_attention_inputs(const kernel *k, graft_kir_value head) {
  graft_kir_value key_head = let(k, "key_head", graft_kir_div(k->kir, head, k->repeats));
  inputs found = {.query = graft_attention_operand(k, k->in.query, head)};
  found.key = graft_attention_operand(k, k->in.key, key_head);
  found.value = graft_attention_operand(k, k->in.value, key_head);
  found.bias = graft_attention_operand(k, k->in.bias, head);
  return found;
}

graft_kir_value graft_attention_score(const kernel *k, graft_kir_value product,
                                      const graft_head *bias, graft_kir_value query,
                                      graft_kir_value key) {
  graft_kir_value score = mul(k, product, k->scale);
  if (bias->memory) score = add(k, score, graft_head_get(k->kir, bias, query, key));
  score = let(k, "score", score);
  if (!k->attributes->is_causal) return score;
  return let(k, "score", graft_kir_select(k->kir, lt(k, query, key), real(k, -INFINITY), score));
}

/* ------------------------------------------------------------------------ Groups and blocks */

/* Under a causal mask the last queries and the first keys have the most work. They go first, so
 * that no long group is left to run alone at the end. */
kernel graft_attention_begin(graft_template *state, const char *name, graft_panel_counts counts,
                             bool owns_keys) {
  graft_kir_builder *kir = state->kir;
  kernel k = graft_attention_kernel(state);
  graft_panel_choose_sizes(state->target, state->op->dtype, widest_head(&k.in), counts,
                           &k.panels.sizes);
  const int64_t *query = k.in.query->shape.sizes, *key = k.in.key->shape.sizes;
  const int64_t *own = owns_keys ? key : query;
  const int64_t part_count = graft_template_divide_up(own[POSITION], k.panels.sizes.columns);
  graft_kir_value group =
      graft_template_begin_groups(state, name, own[BATCH] * own[HEAD] * part_count);

  k.head_count = graft_template_size(state, "head_count", query[HEAD]);
  k.repeats = graft_template_size(state, "repeats", query[HEAD] / key[HEAD]);
  k.query_count = graft_template_size(state, "query_count", query[POSITION]);
  k.key_count = graft_template_size(state, "key_count", key[POSITION]);
  graft_kir_value parts = graft_template_size(state, "part_count", part_count);
  graft_kir_value heads = graft_template_size(state, "own_head_count", own[HEAD]);
  graft_kir_value part = graft_kir_rem(kir, group, parts);
  if (!owns_keys)
    part = graft_kir_sub(kir, graft_kir_sub(kir, parts, graft_kir_number(kir, 1)), part);
  k.first =
      let(&k, "first", graft_kir_mul(kir, part, graft_kir_number(kir, k.panels.sizes.columns)));
  graft_kir_value matrix = let(&k, "matrix", graft_kir_div(kir, group, parts));
  k.own_head = let(&k, "head", graft_kir_rem(kir, matrix, heads));
  k.batch = let(&k, "batch", graft_kir_div(kir, matrix, heads));
  k.scale = graft_attention_real_argument(&k, "scale", k.attributes->scale);
  graft_attention_prepare_dropout(&k);
  return k;
}

block graft_attention_open_blocks(const kernel *k, graft_kir_value first, graft_kir_value end) {
  graft_kir_builder *kir = k->kir;
  const int32_t rows = k->panels.sizes.rows;
  end = let(k, "end", end);
  graft_kir_value start = graft_kir_open_range(kir, "block", first, end, rows);
  graft_kir_value count = min(k, graft_kir_sub(kir, end, start), graft_kir_number(kir, rows));
  return (block){start, let(k, "count", count)};
}

block graft_attention_open_key_blocks(const kernel *k) {
  graft_kir_builder *kir = k->kir;
  graft_kir_value end = k->key_count;
  if (k->attributes->is_causal) {
    graft_kir_value columns = graft_kir_number(kir, k->panels.sizes.columns);
    end = min(k, end, min(k, graft_kir_add(kir, k->first, columns), k->query_count));
  }
  return graft_attention_open_blocks(k, graft_kir_number(kir, 0), end);
}
