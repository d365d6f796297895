/* Flash attention, on the panels of panel.h. No kernel stores more than one block of scores.
 *
 * In the forward kernel a group owns some queries. The keys stream past, and an online softmax
 * rescales the sums whenever a row's maximum grows. Backward computes the scores again, in two
 * kernels: one whose groups own queries, and one whose groups own keys. That takes seven products
 * where one kernel would take five, but no two groups write to one element. So it needs no atomics,
 * and its results do not vary from run to run. */
#include "compiler/templates/attention.h"

#include <math.h>
#include <string.h>

#include "compiler/ir/attention.h"
#include "compiler/templates/panel.h"
#include "runtime/base/status.h"

enum { BATCH, HEAD, POSITION, WIDTH };

/* With fewer queries or keys, most of a panel would be idle, and the expansion's scores are small.
 */
enum { MIN_POSITIONS = 24 };

/* The expansion's products may run on matrix units. Then kernels that have no fragments take only
 * the calls whose scores would need this much memory. */
static const double MIN_SCORE_BYTES_BESIDE_MATMUL = 1 << 30;

static const graft_panel_counts forward_counts = {.resident = 2, .streamed = 1, .scores = 1};
static const graft_panel_counts by_query_counts = {.resident = 3, .streamed = 1, .scores = 2};
static const graft_panel_counts by_key_counts = {.resident = 4, .streamed = 2, .scores = 2};

static int64_t widest_head(const graft_attention_operands *in) {
  const int64_t key = in->key->shape.sizes[WIDTH], value = in->value->shape.sizes[WIDTH];
  return key > value ? key : value;
}

bool graft_template_accepts_attention(const graft_target *target, const graft_node *op) {
  const graft_attention_operands in = graft_attention_operands_of(op);
  const int64_t *sizes = in.query->shape.sizes, key_count = in.key->shape.sizes[POSITION];
  const bool wants_grad_scores = op->result_count == 4;
  if (graft_dtype_widen(op->dtype) != GRAFT_DTYPE_FLOAT32 || wants_grad_scores) return false;
  if (sizes[POSITION] < MIN_POSITIONS || key_count < MIN_POSITIONS) return false;

  const double score_bytes =
      (double)(sizes[BATCH] * sizes[HEAD] * sizes[POSITION]) * (double)key_count * sizeof(float);
  const bool has_matmul =
      target->matmul_dtypes & GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32) ||
      (target->narrow_matmul_dtypes | target->fragment_dtypes) & GRAFT_DTYPE_BIT(op->dtype);
  graft_panel_sizes chosen;
  const graft_panel_counts counts = in.grad_output ? by_key_counts : forward_counts;
  return graft_panel_choose_sizes(target, op->dtype, widest_head(&in), counts, &chosen) &&
         (chosen.has_fragments || !has_matmul || score_bytes >= MIN_SCORE_BYTES_BESIDE_MATMUL);
}

/* ------------------------------------------------------------------------ One kernel's state */

typedef struct kernel {
  graft_template *state;
  graft_kir_builder *kir;
  graft_panels panels;
  const graft_attention *attributes;
  graft_attention_operands in;

  /* The group's batch, the head of its own positions, and the first of those. */
  graft_kir_value batch, own_head, first;
  graft_kir_value head_count, repeats; /* Of queries, and how many of those share a key head. */
  graft_kir_value query_count, key_count, scale;

  /* With dropout: the seed's and the offset's part of graft_attention_row_key, and its threshold.
   */
  graft_kir_value dropout_start, threshold;
  graft_kir_value gain; /* Of a weight that is kept. */
} kernel;

static graft_kir_value apply(const kernel *k, graft_primitive primitive, graft_kir_value left,
                             graft_kir_value right) {
  return graft_kir_apply(k->kir, primitive, left, right);
}

#define SHORTHAND(name)                                                                       \
  static graft_kir_value name(const kernel *k, graft_kir_value left, graft_kir_value right) { \
    return apply(k, GRAFT_PRIMITIVE_##name, left, right);                                     \
  }
SHORTHAND(add)
SHORTHAND(sub)
SHORTHAND(mul)
SHORTHAND(min)
SHORTHAND(eq)
SHORTHAND(lt)
#undef SHORTHAND

static graft_kir_value let(const kernel *k, const char *name, graft_kir_value value) {
  return graft_kir_let(k->kir, name, value);
}

static uint32_t bits_of(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static graft_kir_value real(const kernel *k, float value) {
  return graft_lower_bits(k->state->lowerer, GRAFT_DTYPE_FLOAT32, bits_of(value));
}

static graft_kir_value bits_argument(const kernel *k, const char *name, uint32_t bits) {
  return graft_lower_argument(k->state->lowerer, name, GRAFT_DTYPE_UINT32,
                              (graft_scalar_arg){.value = bits});
}

static graft_kir_value real_argument(const kernel *k, const char *name, double value) {
  graft_kir_value bits = bits_argument(k, name, bits_of((float)value));
  return let(k, name, graft_kir_bitcast(k->kir, bits, GRAFT_DTYPE_FLOAT32));
}

static graft_kir_value exponential(const kernel *k, graft_kir_value x) {
  if (!*k->state->target->dialect->multiply_add) return apply(k, GRAFT_PRIMITIVE_exp, x, NULL);
  return graft_kir_call(k->kir, GRAFT_KIR_EXP, &x);
}

static graft_kir_value get(const kernel *k, const graft_kir_variable *by_column,
                           graft_kir_value column) {
  return graft_kir_load(k->kir, by_column, graft_panel_slot(&k->panels, column));
}

static void set(const kernel *k, const graft_kir_variable *by_column, graft_kir_value column,
                graft_kir_value value) {
  graft_kir_store(k->kir, by_column, graft_panel_slot(&k->panels, column), value);
}

static const graft_kir_variable *by_column(kernel *k, const char *name) {
  return graft_panel_by_column(&k->panels, name, GRAFT_DTYPE_FLOAT32);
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

static const graft_place *place_of(const kernel *k, graft_expr operand) {
  int32_t i = 0;
  while (k->state->op->operands[i] != operand) i++;
  return &k->state->operands[i];
}

/* Its `memory` is NULL if the op lacks the operand. */
static graft_head operand_at(const kernel *k, graft_expr operand, graft_kir_value head) {
  if (!operand) return (graft_head){.memory = NULL};
  return head_at(k, place_of(k, operand), &operand->shape, operand->dtype, head);
}

static graft_head result_at(const kernel *k, int32_t index, graft_kir_value head) {
  const graft_node *result = graft_node_result(k->state->op, index);
  graft_place place = k->state->results[index];
  graft_shape shape;
  graft_node_logical_result(result, &shape, &place.layout);
  place.layout.offset = k->state->results[index].layout.offset;
  return head_at(k, &place, &shape, result->dtype, head);
}

/* Scratch memory with one float32 for each query. */
static graft_head by_query_at(const kernel *k, graft_place place, graft_kir_value head) {
  place.layout = graft_layout_row_major(&k->in.logsumexp->shape);
  return head_at(k, &place, &k->in.logsumexp->shape, GRAFT_DTYPE_FLOAT32, head);
}

/* The group's position in that column. Columns past the end repeat the last position. */
static graft_kir_value own_position(const kernel *k, graft_kir_value column,
                                    graft_kir_value count) {
  graft_kir_value last = graft_kir_sub(k->kir, count, graft_kir_number(k->kir, 1));
  return min(k, graft_kir_add(k->kir, k->first, column), last);
}

/* For the group's own queries. `to` has rank 3 and is row-major. */
static void store_by_query(const kernel *k, const graft_head *to, graft_kir_value column,
                           graft_kir_value value) {
  graft_kir_value query = graft_kir_add(k->kir, k->first, column);
  graft_kir_open_if(k->kir, lt(k, query, k->query_count));
  graft_kir_store(k->kir, to->memory, graft_kir_add(k->kir, to->start, query), value);
  graft_kir_close(k->kir);
}

/* ------------------------------------------------------------------------ Scores and dropout */

static graft_kir_value score_of(const kernel *k, graft_kir_value product, const graft_head *bias,
                                graft_kir_value query, graft_kir_value key) {
  graft_kir_value score = mul(k, product, k->scale);
  if (bias->memory) score = add(k, score, graft_head_get(k->kir, bias, query, key));
  score = let(k, "score", score);
  if (!k->attributes->is_causal) return score;
  return let(k, "score", graft_kir_select(k->kir, lt(k, query, key), real(k, -INFINITY), score));
}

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

static void prepare_dropout(kernel *k) {
  const double chance = k->attributes->dropout_p;
  k->gain = real(k, 1);
  if (chance == 0) return;
  k->gain = real_argument(k, "gain", chance == 1 ? 0 : 1 / (1 - chance));
  k->threshold = bits_argument(k, "threshold", (uint32_t)(chance * UINT32_MAX));
  graft_kir_value seed = scaled_state(k, k->in.seed, 0xdaba0b6eb09322e3);
  graft_kir_value offset = scaled_state(k, k->in.offset, 0xa7ae0bd2b36a80d3);
  k->dropout_start = let(k, "dropout_start", add(k, seed, offset));
}

/* The halves of graft_attention_row_key, or NULLs without dropout. */
typedef struct row_key {
  graft_kir_value low, high;
} row_key;

static row_key row_key_of(const kernel *k, graft_kir_value head, graft_kir_value query) {
  graft_kir_builder *kir = k->kir;
  if (!k->threshold) return (row_key){NULL, NULL};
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

/* The negation of graft_attention_keeps, or NULL without dropout. */
static graft_kir_value is_dropped(const kernel *k, row_key row, graft_kir_value key) {
  if (!row.low) return NULL;
  graft_kir_value bits = add(k, graft_kir_convert(k->kir, key, GRAFT_DTYPE_UINT32), row.low);
  bits = apply(k, GRAFT_PRIMITIVE_bit_xor, mixed(k, bits, 16, 0x7feb352d), row.high);
  bits = mixed(k, mixed(k, bits, 15, 0x846ca68b), 16, 1);
  return let(k, "is_dropped", lt(k, bits, k->threshold));
}

static graft_kir_value zero_if(const kernel *k, graft_kir_value condition, graft_kir_value value) {
  return condition ? graft_kir_select(k->kir, condition, real(k, 0), value) : value;
}

/* Of the group's own queries. */
typedef struct row_keys {
  const graft_kir_variable *low, *high;
} row_keys;

static row_keys compute_row_keys(kernel *k) {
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

static graft_kir_value is_dropped_at(const kernel *k, row_keys keys, graft_kir_value column,
                                     graft_kir_value key) {
  if (!keys.low) return NULL;
  return is_dropped(k, (row_key){get(k, keys.low, column), get(k, keys.high, column)}, key);
}

/* From a weight, the gradient of that weight after dropout, and its row's mean of those. */
static graft_kir_value score_gradient(const kernel *k, graft_kir_value weight,
                                      graft_kir_value gradient, graft_kir_value dropped,
                                      graft_kir_value mean) {
  gradient = let(k, "gradient", dropped ? mul(k, gradient, k->gain) : gradient);
  return mul(k, weight, sub(k, zero_if(k, dropped, gradient), mean));
}

/* ------------------------------------------------------------------------ Groups and blocks */

/* Under a causal mask the last queries and the first keys have the most work. They go first, so
 * that no long group is left to run alone at the end. */
static kernel begin(graft_template *state, const char *name, graft_panel_counts counts,
                    bool owns_keys) {
  graft_kir_builder *kir = state->kir;
  kernel k = {.state = state,
              .kir = kir,
              .panels = {.kir = kir, .lanes = (int32_t)state->target->lanes},
              .attributes = state->op->attributes,
              .in = graft_attention_operands_of(state->op)};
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
  k.scale = real_argument(&k, "scale", k.attributes->scale);
  prepare_dropout(&k);
  return k;
}

/* Of the streamed side. */
typedef struct block {
  graft_kir_value first, count;
} block;

static block open_blocks(const kernel *k, graft_kir_value first, graft_kir_value end) {
  graft_kir_builder *kir = k->kir;
  const int32_t rows = k->panels.sizes.rows;
  end = let(k, "end", end);
  graft_kir_value start = graft_kir_open_range(kir, "block", first, end, rows);
  graft_kir_value count = min(k, graft_kir_sub(kir, end, start), graft_kir_number(kir, rows));
  return (block){start, let(k, "count", count)};
}

/* The keys that the group's queries can see. */
static block open_key_blocks(const kernel *k) {
  graft_kir_builder *kir = k->kir;
  graft_kir_value end = k->key_count;
  if (k->attributes->is_causal) {
    graft_kir_value columns = graft_kir_number(kir, k->panels.sizes.columns);
    end = min(k, end, min(k, graft_kir_add(kir, k->first, columns), k->query_count));
  }
  return open_blocks(k, graft_kir_number(kir, 0), end);
}

/* The inputs for one head of queries. */
typedef struct inputs {
  graft_head query, key, value, bias;
} inputs;

static inputs inputs_at(const kernel *k, graft_kir_value head) {
  graft_kir_value key_head = let(k, "key_head", graft_kir_div(k->kir, head, k->repeats));
  inputs found = {.query = operand_at(k, k->in.query, head)};
  found.key = operand_at(k, k->in.key, key_head);
  found.value = operand_at(k, k->in.value, key_head);
  found.bias = operand_at(k, k->in.bias, head);
  return found;
}

/* An element of a sweep over the scores of the group's own queries. */
typedef struct element {
  graft_kir_value row, column, key;
} element;

static element open_scores(kernel *k, block keys) {
  element at;
  graft_panel_open_sweep(&k->panels, k->panels.sizes.rows, keys.count, &at.row, &at.column);
  at.key = graft_kir_add(k->kir, keys.first, at.row);
  return at;
}

static graft_kir_value score_at(kernel *k, graft_panel products, const graft_head *bias,
                                element at) {
  return score_of(k, graft_panel_get(&k->panels, products, at.row, at.column), bias,
                  own_position(k, at.column, k->query_count), at.key);
}

/* ------------------------------------------------------------------------ Forward */

/* By query. `top` is the highest score so far, and `total` the sum of exp(score - top). */
typedef struct softmax {
  const graft_kir_variable *top, *total;
  const graft_kir_variable *next_top, *block_total, *rescale;
  row_keys keys;
} softmax;

/* What is subtracted from a row's scores. While the row is all hidden, that must not be -inf. */
static graft_kir_value shift_for(const kernel *k, graft_kir_value top) {
  top = let(k, "top", top);
  return zero_if(k, eq(k, top, real(k, -INFINITY)), top);
}

static softmax begin_softmax(kernel *k) {
  softmax sums = {.keys = compute_row_keys(k)};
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
  element at = open_scores(k, keys);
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
  graft_kir_value dropped = is_dropped_at(k, sums->keys, at.column, at.key);
  graft_panel_set(panels, scores, at.row, at.column, zero_if(k, dropped, weight));
  graft_panel_close(panels);

  column = graft_panel_open_columns(panels);
  graft_kir_value earlier = mul(k, get(k, sums->total, column), get(k, sums->rescale, column));
  set(k, sums->total, column, add(k, earlier, get(k, sums->block_total, column)));
  set(k, sums->top, column, get(k, sums->next_top, column));
  graft_panel_close(panels);
}

/* Stores the logsumexp, and leaves in `rescale` what the outputs are to be multiplied by. */
static void end_softmax(kernel *k, const softmax *sums) {
  graft_panel_combine(&k->panels, sums->total, GRAFT_PRIMITIVE_add);
  const graft_head logsumexp = result_at(k, 1, k->own_head);
  graft_kir_value column = graft_panel_open_columns(&k->panels);
  graft_kir_value total = let(k, "total", get(k, sums->total, column));
  total = let(k, "total", graft_kir_select(k->kir, eq(k, total, real(k, 0)), real(k, 1), total));
  set(k, sums->rescale, column, apply(k, GRAFT_PRIMITIVE_div, k->gain, total));
  graft_kir_value shift = shift_for(k, get(k, sums->top, column));
  store_by_query(k, &logsumexp, column, add(k, shift, apply(k, GRAFT_PRIMITIVE_log, total, NULL)));
  graft_panel_close(&k->panels);
}

graft_status graft_template_attention(graft_template *state) {
  kernel k = begin(state, "attention", forward_counts, false);
  graft_panels *panels = &k.panels;
  const inputs in = inputs_at(&k, k.own_head);
  const graft_panel queries = graft_panel_resident(panels, "queries");
  const graft_panel outputs = graft_panel_resident(panels, "outputs");
  const graft_panel streamed = graft_panel_streamed(panels, "streamed");
  const graft_panel scores = graft_panel_scores(panels, "scores");
  graft_panel_load_resident(panels, queries, streamed, &in.query, k.first);
  graft_panel_clear(panels, outputs, in.value.width);
  const softmax sums = begin_softmax(&k);

  const block keys = open_key_blocks(&k);
  graft_panel_load_streamed(panels, streamed, &in.key, keys.first, keys.count);
  graft_panel_multiply(panels, scores, streamed, queries, keys.count, in.key.width);
  update_softmax(&k, &sums, scores, &in.bias, keys);
  graft_panel_load_streamed(panels, streamed, &in.value, keys.first, keys.count);
  graft_panel_accumulate(panels, outputs, sums.rescale, streamed, scores, keys.count,
                         in.value.width);
  graft_kir_close(k.kir);

  end_softmax(&k, &sums);
  const graft_head output = result_at(&k, 0, k.own_head);
  graft_panel_store_resident(panels, outputs, streamed, sums.rescale, &output, k.first);
  return graft_template_launch(state);
}

/* ------------------------------------------------------------------------ Backward */

/* What the first kernel finds out about each query, for the second. */
typedef struct handover {
  graft_place means;       /* Of the weights' gradient. */
  graft_place corrections; /* Factors of the weights. */
} handover;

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
  const graft_head saved = operand_at(k, k->in.logsumexp, k->own_head);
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
static void end_statistics(kernel *k, const statistics *rows, const handover *found) {
  graft_panel_combine(&k->panels, rows->share, GRAFT_PRIMITIVE_add);
  const graft_head means = by_query_at(k, found->means, k->own_head);
  const graft_head corrections = by_query_at(k, found->corrections, k->own_head);
  graft_kir_value column = graft_panel_open_columns(&k->panels);
  graft_kir_value correction =
      let(k, "correction",
          correction_for(k, get(k, rows->share, column), get(k, rows->logsumexp, column)));
  store_by_query(k, &means, column, get(k, rows->mean, column));
  store_by_query(k, &corrections, column, correction);
  set(k, rows->share, column, mul(k, correction, k->scale));
  graft_panel_close(&k->panels);
}

static graft_status add_query_kernel(graft_template *state, const handover *found) {
  kernel k = begin(state, "attention_backward_by_query", by_query_counts, false);
  graft_panels *panels = &k.panels;
  const inputs in = inputs_at(&k, k.own_head);
  const graft_head grad_output = operand_at(&k, k.in.grad_output, k.own_head);
  const graft_head output = operand_at(&k, k.in.output, k.own_head);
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
  const row_keys dropout = compute_row_keys(&k);

  const block keys = open_key_blocks(&k);
  graft_panel_load_streamed(panels, streamed, &in.value, keys.first, keys.count);
  graft_panel_multiply(panels, gradients, streamed, grad_outputs, keys.count, in.value.width);
  graft_panel_load_streamed(panels, streamed, &in.key, keys.first, keys.count);
  graft_panel_multiply(panels, scores, streamed, queries, keys.count, in.key.width);

  const element at = open_scores(&k, keys);
  graft_kir_value score = score_at(&k, scores, &in.bias, at);
  graft_kir_value weight =
      let(&k, "weight", exponential(&k, sub(&k, score, get(&k, rows.logsumexp, at.column))));
  set(&k, rows.block_share, at.column, add(&k, get(&k, rows.block_share, at.column), weight));
  graft_kir_value dropped = is_dropped_at(&k, dropout, at.column, at.key);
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

  end_statistics(&k, &rows, found);
  const graft_head grad_query = result_at(&k, 0, k.own_head);
  graft_panel_store_resident(panels, grad_queries, streamed, rows.share, &grad_query, k.first);
  return graft_template_launch(state);
}

/* One head of queries, as the kernel whose groups own keys reads it. */
typedef struct query_head {
  graft_kir_value head;
  graft_head query, grad_output, bias, logsumexp, means, corrections;
} query_head;

static query_head open_query_heads(const kernel *k, const handover *found) {
  graft_kir_builder *kir = k->kir;
  graft_kir_value first = let(k, "first_head", graft_kir_mul(kir, k->own_head, k->repeats));
  graft_kir_value head =
      graft_kir_open_range(kir, "query_head", first, graft_kir_add(kir, first, k->repeats), 1);
  query_head in = {.head = head, .query = operand_at(k, k->in.query, head)};
  in.grad_output = operand_at(k, k->in.grad_output, head);
  in.bias = operand_at(k, k->in.bias, head);
  in.logsumexp = operand_at(k, k->in.logsumexp, head);
  in.means = by_query_at(k, found->means, head);
  in.corrections = by_query_at(k, found->corrections, head);
  return in;
}

/* Turns two blocks of products into the weights that were kept, and the scores' gradient. */
static void weigh_queries(kernel *k, const query_head *in, graft_panel scores,
                          graft_panel gradients, block queries) {
  graft_kir_builder *kir = k->kir;
  graft_panels *panels = &k->panels;
  graft_kir_value column, row = graft_panel_open_rows(panels, queries.count, &column);
  graft_kir_value query = let(k, "query", graft_kir_add(kir, queries.first, row));
  graft_kir_value logsumexp = let(k, "logsumexp", graft_head_get(kir, &in->logsumexp, query, NULL));
  graft_kir_value mean = let(k, "mean", graft_head_get(kir, &in->means, query, NULL));
  graft_kir_value correction =
      let(k, "correction", graft_head_get(kir, &in->corrections, query, NULL));
  const row_key dropout = row_key_of(k, in->head, query);

  column = graft_panel_open_row(panels, column);
  graft_kir_value key = let(k, "key", own_position(k, column, k->key_count));
  graft_kir_value score =
      score_of(k, graft_panel_get(panels, scores, row, column), &in->bias, query, key);
  graft_kir_value weight =
      let(k, "weight", mul(k, exponential(k, sub(k, score, logsumexp)), correction));
  graft_kir_value dropped = is_dropped(k, dropout, key);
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
  const graft_head to = result_at(k, result, k->own_head);
  graft_panel_store_resident(&k->panels, resident, spare, factors, &to, k->first);
}

static graft_status add_key_kernel(graft_template *state, const handover *found) {
  kernel k = begin(state, "attention_backward_by_key", by_key_counts, true);
  graft_panels *panels = &k.panels;
  const graft_head key = operand_at(&k, k.in.key, k.own_head);
  const graft_head value = operand_at(&k, k.in.value, k.own_head);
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

  const query_head in = open_query_heads(&k, found);
  graft_kir_value first_query = k.attributes->is_causal ? k.first : graft_kir_number(k.kir, 0);
  const block rows = open_blocks(&k, first_query, k.query_count);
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
  const int64_t count = graft_shape_count(&graft_attention_operands_of(state->op).logsumexp->shape);
  handover found = {.means = graft_template_scratch(state, GRAFT_DTYPE_FLOAT32, count)};
  found.corrections = graft_template_scratch(state, GRAFT_DTYPE_FLOAT32, count);
  GRAFT_TRY(add_query_kernel(state, &found));
  return add_key_kernel(state, &found);
}
