/* Flash attention's backward pass computes the scores again, in two kernels: one whose groups own
 * queries, and one whose groups own keys. That takes seven products where one kernel would take
 * five, but no two groups write to one element. So it needs no atomics, and its results do not vary
 * from run to run. */
#include "compiler/templates/attention.h"
#include "compiler/templates/attention/kernel.h"
#include "runtime/base/status.h"

const graft_panel_counts graft_attention_by_query_counts = {
    .resident = 3, .streamed = 1, .scores = 2};
const graft_panel_counts graft_attention_by_key_counts = {
    .resident = 4, .streamed = 2, .scores = 2};

/* What the first kernel finds out about each query, for the second. These lie side by side in
 * scratch memory, so that the second, which is short of registers, needs one address for them. The
 * last two are there only with dropout. */
enum { LOGSUMEXP, MEAN, CORRECTION, LOW_KEY, HIGH_KEY, MAX_FIELDS };

static int32_t count_fields(const graft_attention_operands *in) {
  return in->seed ? MAX_FIELDS : LOW_KEY;
}

static graft_head handover_at(const kernel *k, const graft_place *handover, graft_kir_value head) {
  graft_kir_builder *kir = k->kir;
  graft_head found = {.memory = graft_lower_memory(k->state->lowerer, handover, GRAFT_DTYPE_UINT32),
                      .row_stride = graft_kir_number(kir, count_fields(&k->in)),
                      .column_stride = graft_kir_number(kir, 1)};
  graft_kir_value matrix = graft_kir_add(kir, graft_kir_mul(kir, k->batch, k->head_count), head);
  graft_kir_value first = graft_kir_mul(kir, matrix, k->query_count);
  found.start = let(k, "start", graft_kir_mul(kir, first, found.row_stride));
  return found;
}

static graft_kir_value get_field(const kernel *k, const graft_head *handover, graft_kir_value query,
                                 int32_t field) {
  graft_kir_builder *kir = k->kir;
  graft_kir_value index = graft_head_index(kir, handover, query, graft_kir_number(kir, field));
  const graft_dtype dtype = field < LOW_KEY ? GRAFT_DTYPE_FLOAT32 : GRAFT_DTYPE_UINT32;
  return let(k, "field",
             graft_kir_bitcast(kir, graft_kir_load(kir, handover->memory, index), dtype));
}

/* From a weight, the gradient of that weight after dropout, and its row's mean of those. */
static graft_kir_value score_gradient(const kernel *k, graft_kir_value weight,
                                      graft_kir_value gradient, graft_kir_value dropped,
                                      graft_kir_value mean) {
  gradient = let(k, "gradient", dropped ? mul(k, gradient, k->gain) : gradient);
  return mul(k, weight, sub(k, zero_if(k, dropped, gradient), mean));
}

/* ------------------------------------------------------------------------ By query */

/* What makes a row's weights sum to 1, if their sum `share` is off only because the logsumexp was
 * rounded. See has_all_keys in attention.formula. */
static graft_kir_value correction_for(const kernel *k, graft_kir_value share,
                                      graft_kir_value logsumexp) {
  graft_kir_value error =
      mul(k, apply(k, GRAFT_PRIMITIVE_abs, logsumexp, NULL), real(k, -0x1p-23F));
  graft_kir_value least = mul(k, real(k, 0.9999F), exponential(k, error));
  return graft_kir_select(k->kir, lt(k, least, share),
                          apply(k, GRAFT_PRIMITIVE_div, real(k, 1), share), real(k, 1));
}

/* By query: its logsumexp, the mean of its weights' gradient, and the sum of its weights so far. */
typedef struct statistics {
  const graft_kir_variable *logsumexp, *mean, *share, *block_share;
} statistics;

/* The mean is the product of the output and its gradient. */
static statistics begin_statistics(kernel *k, graft_panel gradients, graft_panel outputs,
                                   graft_kir_value width) {
  graft_panels *panels = &k->panels;
  const graft_head saved = graft_attention_operand(k, k->in.logsumexp, k->own_head);
  statistics rows = {.logsumexp = by_column(k, "logsumexps")};
  rows.mean = by_column(k, "means");
  rows.share = by_column(k, "shares");
  rows.block_share = by_column(k, "block_shares");
  graft_kir_value place, column = graft_panel_open_columns(panels);
  graft_kir_value query = own_position(k, column, k->query_count);
  set(k, rows.logsumexp, column, graft_head_get(k->kir, &saved, query, NULL));
  set(k, rows.mean, column, real(k, 0));
  set(k, rows.share, column, real(k, 0));
  set(k, rows.block_share, column, real(k, 0));
  graft_panel_close(panels);

  graft_panel_open_sweep(panels, panels->sizes.width, width, &place, &column);
  set(k, rows.mean, column,
      graft_kir_multiply_add(k->kir, graft_panel_get(panels, gradients, place, column),
                             graft_panel_get(panels, outputs, place, column),
                             get(k, rows.mean, column)));
  graft_panel_close(panels);
  graft_panel_combine(panels, rows.mean, GRAFT_PRIMITIVE_add);
  return rows;
}

/* Leaves in `share` what the queries' gradients are to be multiplied by. */
static void end_statistics(kernel *k, const statistics *rows, row_keys dropout,
                           const graft_place *handover) {
  graft_kir_builder *kir = k->kir;
  graft_panel_combine(&k->panels, rows->share, GRAFT_PRIMITIVE_add);
  const graft_head to = handover_at(k, handover, k->own_head);
  graft_kir_value column = graft_panel_open_columns(&k->panels);
  graft_kir_value fields[MAX_FIELDS] = {
      [LOGSUMEXP] = get(k, rows->logsumexp, column), [MEAN] = get(k, rows->mean, column)};
  fields[CORRECTION] =
      let(k, "correction", correction_for(k, get(k, rows->share, column), fields[LOGSUMEXP]));
  const row_key key = row_key_at(k, dropout, column);
  fields[LOW_KEY] = key.low;
  fields[HIGH_KEY] = key.high;
  set(k, rows->share, column, mul(k, fields[CORRECTION], k->scale));
  graft_kir_value query = let(k, "query", graft_kir_add(kir, k->first, column));
  graft_kir_open_if(kir, lt(k, query, k->query_count));
  for (int32_t i = 0; i < MAX_FIELDS && fields[i]; i++)
    graft_kir_store(kir, to.memory, graft_head_index(kir, &to, query, graft_kir_number(kir, i)),
                    graft_kir_bitcast(kir, fields[i], GRAFT_DTYPE_UINT32));
  graft_panel_close(&k->panels);
}

static graft_status add_query_kernel(graft_template *state, const graft_place *handover) {
  kernel k = graft_attention_begin(state, "attention_backward_by_query",
                                   graft_attention_by_query_counts, false);
  graft_panels *panels = &k.panels;
  const inputs in = graft_attention_inputs(&k, k.own_head);
  const graft_head grad_output = graft_attention_operand(&k, k.in.grad_output, k.own_head);
  const graft_head output = graft_attention_operand(&k, k.in.output, k.own_head);
  const graft_panel queries = graft_panel_resident(panels, "queries");
  const graft_panel grad_outputs = graft_panel_resident(panels, "grad_outputs");
  const graft_panel grad_queries = graft_panel_resident(panels, "grad_queries");
  const graft_panel streamed = graft_panel_streamed(panels, "streamed");
  const graft_panel scores = graft_panel_scores(panels, "scores");
  const graft_panel gradients = graft_panel_scores(panels, "gradients");
  graft_panel_load_resident(panels, grad_outputs, streamed, &grad_output, k.first);
  graft_panel_load_resident(panels, queries, streamed, &output, k.first); /* For a moment. */
  const statistics rows = begin_statistics(&k, grad_outputs, queries, output.width);
  graft_panel_load_resident(panels, queries, streamed, &in.query, k.first);
  graft_panel_clear(panels, grad_queries, in.key.width);
  const row_keys dropout = graft_attention_row_keys(&k);

  const block keys = graft_attention_open_key_blocks(&k);
  graft_panel_load_streamed(panels, streamed, &in.value, keys.first, keys.count);
  graft_panel_multiply(panels, gradients, streamed, grad_outputs, keys.count, in.value.width);
  graft_panel_load_streamed(panels, streamed, &in.key, keys.first, keys.count);
  graft_panel_multiply(panels, scores, streamed, queries, keys.count, in.key.width);

  const score_place at = open_scores(&k, keys);
  graft_kir_value score = score_at(&k, scores, &in.bias, at);
  graft_kir_value weight =
      let(&k, "weight", exponential(&k, sub(&k, score, get(&k, rows.logsumexp, at.column))));
  set(&k, rows.block_share, at.column, add(&k, get(&k, rows.block_share, at.column), weight));
  graft_kir_value dropped =
      graft_attention_is_dropped(&k, row_key_at(&k, dropout, at.column), at.key);
  graft_panel_set(panels, gradients, at.row, at.column,
                  score_gradient(&k, weight, graft_panel_get(panels, gradients, at.row, at.column),
                                 dropped, get(&k, rows.mean, at.column)));
  graft_panel_close(panels);

  graft_kir_value column = graft_panel_open_columns(panels);
  set(&k, rows.share, column,
      add(&k, get(&k, rows.share, column), get(&k, rows.block_share, column)));
  set(&k, rows.block_share, column, real(&k, 0));
  graft_panel_close(panels);
  graft_panel_accumulate(panels, grad_queries, NULL, streamed, gradients, keys.count, in.key.width);
  graft_kir_close(k.kir);

  end_statistics(&k, &rows, dropout, handover);
  const graft_head grad_query = graft_attention_result(&k, 0, k.own_head);
  graft_panel_store_resident(panels, grad_queries, streamed, rows.share, &grad_query, k.first);
  return graft_template_launch(state);
}

/* ------------------------------------------------------------------------ By key */

/* One head of queries, as the kernel whose groups own keys reads it. */
typedef struct query_head {
  graft_head query, grad_output, bias, handover;
} query_head;

static query_head open_query_heads(const kernel *k, const graft_place *handover) {
  graft_kir_builder *kir = k->kir;
  graft_kir_value first = let(k, "first_head", graft_kir_mul(kir, k->own_head, k->repeats));
  graft_kir_value head =
      graft_kir_open_range(kir, "query_head", first, graft_kir_add(kir, first, k->repeats), 1);
  query_head in = {.query = graft_attention_operand(k, k->in.query, head)};
  in.grad_output = graft_attention_operand(k, k->in.grad_output, head);
  in.bias = graft_attention_operand(k, k->in.bias, head);
  in.handover = handover_at(k, handover, head);
  return in;
}

/* Turns two blocks of products into the weights that were kept, and the scores' gradient. */
static void weigh_queries(kernel *k, const query_head *in, graft_panel scores,
                          graft_panel gradients, block queries) {
  graft_kir_builder *kir = k->kir;
  graft_panels *panels = &k->panels;
  graft_kir_value column, row = graft_panel_open_rows(panels, queries.count, &column);
  graft_kir_value query = let(k, "query", graft_kir_add(kir, queries.first, row));
  graft_kir_value logsumexp = get_field(k, &in->handover, query, LOGSUMEXP);
  graft_kir_value mean = get_field(k, &in->handover, query, MEAN);
  graft_kir_value correction = get_field(k, &in->handover, query, CORRECTION);
  row_key dropout = {NULL, NULL};
  if (k->threshold) {
    dropout.low = get_field(k, &in->handover, query, LOW_KEY);
    dropout.high = get_field(k, &in->handover, query, HIGH_KEY);
  }

  column = graft_panel_open_row(panels, column);
  graft_kir_value key = let(k, "key", own_position(k, column, k->key_count));
  graft_kir_value score =
      graft_attention_score(k, graft_panel_get(panels, scores, row, column), &in->bias, query, key);
  graft_kir_value weight =
      let(k, "weight", mul(k, exponential(k, sub(k, score, logsumexp)), correction));
  graft_kir_value dropped = graft_attention_is_dropped(k, dropout, key);
  graft_panel_set(panels, scores, row, column, zero_if(k, dropped, weight));
  graft_panel_set(
      panels, gradients, row, column,
      score_gradient(k, weight, graft_panel_get(panels, gradients, row, column), dropped, mean));
  graft_panel_close(panels);
}

static void store_scaled(kernel *k, graft_panel resident, graft_panel spare, graft_kir_value factor,
                         int32_t result) {
  const graft_kir_variable *factors = by_column(k, "factors");
  set(k, factors, graft_panel_open_columns(&k->panels), factor);
  graft_panel_close(&k->panels);
  const graft_head to = graft_attention_result(k, result, k->own_head);
  graft_panel_store_resident(&k->panels, resident, spare, factors, &to, k->first);
}

static graft_status add_key_kernel(graft_template *state, const graft_place *handover) {
  kernel k = graft_attention_begin(state, "attention_backward_by_key",
                                   graft_attention_by_key_counts, true);
  graft_panels *panels = &k.panels;
  const graft_head key = graft_attention_operand(&k, k.in.key, k.own_head);
  const graft_head value = graft_attention_operand(&k, k.in.value, k.own_head);
  const graft_panel keys = graft_panel_resident(panels, "keys");
  const graft_panel values = graft_panel_resident(panels, "values");
  const graft_panel grad_keys = graft_panel_resident(panels, "grad_keys");
  const graft_panel grad_values = graft_panel_resident(panels, "grad_values");
  const graft_panel queries = graft_panel_streamed(panels, "queries");
  const graft_panel grad_outputs = graft_panel_streamed(panels, "grad_outputs");
  const graft_panel scores = graft_panel_scores(panels, "scores");
  const graft_panel gradients = graft_panel_scores(panels, "gradients");
  graft_panel_load_resident(panels, keys, queries, &key, k.first);
  graft_panel_load_resident(panels, values, queries, &value, k.first);
  graft_panel_clear(panels, grad_keys, key.width);
  graft_panel_clear(panels, grad_values, value.width);

  const query_head in = open_query_heads(&k, handover);
  graft_kir_value first_query = k.attributes->is_causal ? k.first : graft_kir_number(k.kir, 0);
  const block rows = graft_attention_open_blocks(&k, first_query, k.query_count);
  graft_panel_load_streamed(panels, queries, &in.query, rows.first, rows.count);
  graft_panel_multiply(panels, scores, queries, keys, rows.count, key.width);
  graft_panel_load_streamed(panels, grad_outputs, &in.grad_output, rows.first, rows.count);
  graft_panel_multiply(panels, gradients, grad_outputs, values, rows.count, value.width);
  weigh_queries(&k, &in, scores, gradients, rows);
  graft_panel_accumulate(panels, grad_values, NULL, grad_outputs, scores, rows.count, value.width);
  graft_panel_accumulate(panels, grad_keys, NULL, queries, gradients, rows.count, key.width);
  graft_kir_close(k.kir);
  graft_kir_close(k.kir);

  store_scaled(&k, grad_keys, queries, k.scale, 1);
  store_scaled(&k, grad_values, queries, k.gain, 2);
  return graft_template_launch(state);
}

graft_status graft_template_attention_backward(graft_template *state) {
  const graft_attention_operands in = graft_attention_operands_of(state->op);
  const int64_t count = graft_shape_count(&in.logsumexp->shape) * count_fields(&in);
  const graft_place handover = graft_template_scratch(state, GRAFT_DTYPE_UINT32, count);
  GRAFT_TRY(add_query_kernel(state, &handover));
  return add_key_kernel(state, &handover);
}
