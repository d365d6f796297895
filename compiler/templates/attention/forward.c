/* Flash attention's forward pass. A group owns some queries. The keys stream past, and an online
 * softmax rescales the sums whenever a row's maximum grows. */
#include "compiler/templates/attention/kernel.h"

const graft_panel_counts graft_attention_forward_counts = {
    .resident = 2, .streamed = 1, .scores = 1};

/* By query. `top` is the highest score so far, and `total` the sum of exp(score - top). */
typedef struct softmax {
  const graft_kir_variable *top, *total;
  const graft_kir_variable *next_top, *block_total, *rescale;
  row_keys keys;
} softmax;

static softmax begin_softmax(kernel *k) {
  softmax sums = {.keys = graft_attention_row_keys(k)};
  sums.top = by_column(k, "tops");
  sums.total = by_column(k, "totals");
  sums.next_top = by_column(k, "next_tops");
  sums.block_total = by_column(k, "block_totals");
  sums.rescale = by_column(k, "rescales");
  graft_kir_value column = graft_panel_open_columns(&k->panels);
  set(k, sums.top, column, real(k, -INFINITY));
  set(k, sums.next_top, column, real(k, -INFINITY));
  set(k, sums.total, column, real(k, 0));
  graft_panel_close(&k->panels);
  return sums;
}

/* Turns a block of products into weights. The maximum ignores NaN, which reaches the total anyway.
 */
static void update_softmax(kernel *k, const softmax *sums, graft_panel scores,
                           const graft_head *bias, block keys) {
  graft_panels *panels = &k->panels;
  score_place at = open_scores(k, keys);
  graft_kir_value score = score_at(k, scores, bias, at);
  graft_panel_set(panels, scores, at.row, at.column, score);
  graft_kir_value top = let(k, "top", get(k, sums->next_top, at.column));
  set(k, sums->next_top, at.column, graft_kir_select(k->kir, lt(k, top, score), score, top));
  graft_panel_close(panels);
  graft_panel_combine(panels, sums->next_top, GRAFT_PRIMITIVE_max);

  /* Until the last pass, `top` holds the shift. */
  graft_kir_value column = graft_panel_open_columns(panels);
  graft_kir_value shift = let(k, "shift", shift_for(k, get(k, sums->next_top, column)));
  set(k, sums->rescale, column, exponential(k, sub(k, get(k, sums->top, column), shift)));
  set(k, sums->top, column, shift);
  set(k, sums->block_total, column, real(k, 0));
  graft_panel_close(panels);

  at = open_scores(k, keys);
  score = graft_panel_get(panels, scores, at.row, at.column);
  graft_kir_value weight =
      let(k, "weight", exponential(k, sub(k, score, get(k, sums->top, at.column))));
  set(k, sums->block_total, at.column, add(k, get(k, sums->block_total, at.column), weight));
  graft_kir_value dropped =
      graft_attention_is_dropped(k, row_key_at(k, sums->keys, at.column), at.key);
  graft_panel_set(panels, scores, at.row, at.column, zero_if(k, dropped, weight));
  graft_panel_close(panels);

  column = graft_panel_open_columns(panels);
  graft_kir_value earlier = mul(k, get(k, sums->total, column), get(k, sums->rescale, column));
  set(k, sums->total, column, add(k, earlier, get(k, sums->block_total, column)));
  set(k, sums->top, column, get(k, sums->next_top, column));
  graft_panel_close(panels);
}

/* For the group's own queries. `to` has rank 3 and is row-major. */
static void store_by_query(const kernel *k, const graft_head *to, graft_kir_value column,
                           graft_kir_value value) {
  graft_kir_value query = graft_kir_add(k->kir, k->first, column);
  graft_kir_open_if(k->kir, lt(k, query, k->query_count));
  graft_kir_store(k->kir, to->memory, graft_kir_add(k->kir, to->start, query), value);
  graft_kir_close(k->kir);
}

/* Stores the logsumexp, and leaves in `rescale` what the outputs are to be multiplied by. */
static void end_softmax(kernel *k, const softmax *sums) {
  graft_panel_combine(&k->panels, sums->total, GRAFT_PRIMITIVE_add);
  const graft_head logsumexp = graft_attention_result(k, 1, k->own_head);
  graft_kir_value column = graft_panel_open_columns(&k->panels);
  graft_kir_value total = divisor_for(k, get(k, sums->total, column));
  set(k, sums->rescale, column, apply(k, GRAFT_PRIMITIVE_div, k->gain, total));
  graft_kir_value shift = shift_for(k, get(k, sums->top, column));
  store_by_query(k, &logsumexp, column, add(k, shift, apply(k, GRAFT_PRIMITIVE_log, total, NULL)));
  graft_panel_close(&k->panels);
}

graft_status graft_attention_forward(graft_template *state) {
  kernel k = graft_attention_begin(state, "attention", graft_attention_forward_counts, false);
  graft_panels *panels = &k.panels;
  const inputs in = graft_attention_inputs(&k, k.own_head);
  const graft_panel queries = graft_panel_resident(panels, "queries");
  const graft_panel outputs = graft_panel_resident(panels, "outputs");
  const graft_panel streamed = graft_panel_streamed(panels, "streamed");
  const graft_panel scores = graft_panel_scores(panels, "scores");
  graft_panel_load_resident(panels, queries, streamed, &in.query, k.first);
  graft_panel_clear(panels, outputs, in.value.width);
  const softmax sums = begin_softmax(&k);

  const block keys = graft_attention_open_key_blocks(&k);
  graft_panel_load_streamed(panels, streamed, &in.key, keys.first, keys.count);
  graft_panel_multiply(panels, scores, streamed, queries, keys.count, in.key.width);
  update_softmax(&k, &sums, scores, &in.bias, keys);
  graft_panel_load_streamed(panels, streamed, &in.value, keys.first, keys.count);
  graft_panel_accumulate(panels, outputs, sums.rescale, streamed, scores, keys.count,
                         in.value.width);
  graft_kir_close(k.kir);

  end_softmax(&k, &sums);
  const graft_head output = graft_attention_result(&k, 0, k.own_head);
  graft_panel_store_resident(panels, outputs, streamed, sums.rescale, &output, k.first);
  return graft_template_launch(state);
}
