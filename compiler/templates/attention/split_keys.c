/* Attention for a few queries and many keys, as in decoding. Its time goes to reading the keys and
 * values, so each is read once for all the query heads that share it, and the keys are split among
 * enough groups to fill the device (Flash-Decoding; Dao and others, 2023).
 *
 * The queries of the heads that share a key head are the rows of one matrix. A group takes a few of
 * those rows and one split of the keys, and keeps all their scores, so its softmax is a plain one.
 * If there are several splits, a second kernel weighs their sums together. */
#include "compiler/schedule/integers.h"
#include "compiler/templates/attention/kernel.h"
#include "runtime/base/status.h"

enum {
  MIN_WIDTH = 64,
  MAX_WIDTH = 256,
  MAX_GROUP_ROWS = 8,

  /* With more rows, products that reuse each key from registers are faster. */
  MAX_ROWS_FOR_ONE_LANE = 8,
  MAX_ROWS_FOR_LANES = 32,

  /* These keep a group within 64 KiB of private memory, or 32 KiB of workgroup memory. */
  MAX_KEYS_FOR_ONE_LANE = 1024,
  MAX_KEYS_FOR_LANES = 256,
  MAX_QUERY_ELEMENTS = 1024,
  STAGED_ELEMENTS = 4096,

  ROW_PARTS = 16, /* So many lanes share the reduction of a row of scores. */
};

typedef struct plan {
  int32_t width, group_rows, max_keys; /* Constants of the source. */
  int64_t row_count, tile_count, split_length, split_count;

  /* With several splits, by row and split: the highest score, the sum of exp(score - top), and for
   * each place of the width the sum of the values with those weights. */
  graft_place tops, totals, sums;
} plan;

static int64_t count_rows(const graft_attention_operands *in) {
  const int64_t *sizes = in->query->shape.sizes;
  return sizes[HEAD] / in->key->shape.sizes[HEAD] * sizes[POSITION];
}

bool graft_attention_can_split_keys(const graft_target *target, const graft_node *op) {
  const graft_attention_operands in = graft_attention_operands_of(op);
  return !in.grad_output && !in.seed && widest_head(&in) <= MAX_WIDTH &&
         count_rows(&in) <= (target->lanes > 1 ? MAX_ROWS_FOR_LANES : MAX_ROWS_FOR_ONE_LANE);
}

static plan make_plan(const graft_target *target, const graft_attention_operands *in) {
  plan made = {.width = MIN_WIDTH,
               .group_rows = 1,
               .max_keys = target->lanes > 1 ? MAX_KEYS_FOR_LANES : MAX_KEYS_FOR_ONE_LANE,
               .row_count = count_rows(in)};
  while (made.width < widest_head(in)) made.width *= 2;
  const int64_t max_rows = least(MAX_GROUP_ROWS, MAX_QUERY_ELEMENTS / made.width);
  while (made.group_rows < least(made.row_count, max_rows)) made.group_rows *= 2;
  made.tile_count = divide_up(made.row_count, made.group_rows);

  /* Keys that fit one group are not worth a second launch. */
  const int64_t *sizes = in->key->shape.sizes, step = made.max_keys / 4;
  const int64_t wanted =
      divide_up(target->busy_groups, sizes[BATCH] * sizes[HEAD] * made.tile_count);
  const int64_t share = divide_up(divide_up(sizes[POSITION], wanted), step) * step;
  made.split_length = sizes[POSITION] > made.max_keys ? least(share, made.max_keys) : made.max_keys;
  made.split_count = divide_up(sizes[POSITION], made.split_length);
  return made;
}

/* ------------------------------------------------------------------------ Rows */

/* A size that a kernel divides by. */
typedef struct divisor {
  graft_kir_value size, reciprocal;
} divisor;

static divisor divisor_of(const kernel *k, const char *name, int64_t size) {
  divisor made = {.size = graft_template_size(k->state, name, size)};
  made.reciprocal = graft_lower_reciprocal(k->state->lowerer, size);
  return made;
}

static graft_kir_value divide(const kernel *k, graft_kir_value dividend, divisor by,
                              graft_kir_value *out_remainder) {
  return graft_lower_divide(k->state->lowerer, dividend, by.size, by.reciprocal, out_remainder);
}

/* One group's work. `own_head` is the keys', and `first` the first of its rows. */
typedef struct group {
  kernel k;
  const plan *plan;
  divisor queries, splits;
  graft_kir_value matrix, row_count;      /* Counts batches and key heads; the rows of each. */
  graft_kir_value own_rows;               /* How many of the group's rows exist. */
  graft_kir_value split, first_key, keys; /* The last is a count. */

  graft_panel own_queries, scores; /* [rows, width], [rows, keys] */
  graft_panel sums;                /* [slices * rows, width]. With lanes, keys pass through it. */
  const graft_kir_variable *tops, *totals, *parts;
} group;

typedef struct query_place {
  graft_kir_value head, position;
} query_place;

/* Rows past the last repeat it. */
static query_place locate_row(const group *g, graft_kir_value row) {
  const kernel *k = &g->k;
  query_place at;
  graft_kir_value repeat =
      divide(k, let(k, "row", own_position(k, row, g->row_count)), g->queries, &at.position);
  at.head =
      let(k, "head", graft_kir_add(k->kir, graft_kir_mul(k->kir, k->own_head, k->repeats), repeat));
  return at;
}

static graft_panel declare_rows(group *g, const char *name, int32_t length) {
  const int32_t count = g->plan->group_rows * length;
  return (graft_panel){.memory = graft_panel_array(&g->k.panels, name, GRAFT_DTYPE_FLOAT32, count),
                       .row_stride = length};
}

static group begin_group(graft_template *state, const plan *chosen) {
  group g = {.k = graft_attention_kernel(state), .plan = chosen};
  kernel *k = &g.k;
  graft_kir_builder *kir = k->kir;
  const int64_t *query = k->in.query->shape.sizes, *key = k->in.key->shape.sizes;
  const int64_t count = key[BATCH] * key[HEAD] * chosen->split_count * chosen->tile_count;
  graft_kir_value tile, rest = graft_template_begin_groups(state, "attention_by_split", count);
  g.queries = divisor_of(k, "query_count", query[POSITION]);
  g.splits = divisor_of(k, "split_count", chosen->split_count);
  g.row_count = graft_template_size(state, "row_count", chosen->row_count);
  k->repeats = graft_template_size(state, "repeats", query[HEAD] / key[HEAD]);
  k->key_count = graft_template_size(state, "key_count", key[POSITION]);
  k->scale = graft_attention_real_argument(k, "scale", k->attributes->scale);

  rest = divide(k, rest, divisor_of(k, "tile_count", chosen->tile_count), &tile);
  g.matrix = divide(k, rest, g.splits, &g.split);
  k->batch = divide(k, g.matrix, divisor_of(k, "key_head_count", key[HEAD]), &k->own_head);
  k->first = let(k, "first", graft_kir_times(kir, tile, chosen->group_rows));
  graft_kir_value most_rows = graft_kir_number(kir, chosen->group_rows);
  g.own_rows = let(k, "own_rows", min(k, graft_kir_sub(kir, g.row_count, k->first), most_rows));
  graft_kir_value length = graft_template_size(state, "split_length", chosen->split_length);
  g.first_key = let(k, "first_key", graft_kir_mul(kir, g.split, length));
  g.keys = let(k, "keys", min(k, graft_kir_sub(kir, k->key_count, g.first_key), length));
  return g;
}

static void declare_memory(group *g) {
  graft_panels *panels = &g->k.panels;
  const plan *chosen = g->plan;
  panels->sizes = (graft_panel_sizes){
      .rows = STAGED_ELEMENTS / chosen->width, .width = chosen->width, .vector = 1};
  g->own_queries = declare_rows(g, "queries", chosen->width);
  g->scores = declare_rows(g, "scores", chosen->max_keys);
  g->tops = declare_rows(g, "tops", 1).memory;
  g->totals = declare_rows(g, "totals", 1).memory;
  if (panels->lanes == 1) {
    g->sums = declare_rows(g, "sums", chosen->width);
    return;
  }
  g->parts = declare_rows(g, "parts", ROW_PARTS).memory;
  g->sums = graft_panel_streamed(panels, "staged");
}

/* Opens a pass over that many places of each of the group's rows. Returns the row. */
static graft_kir_value open_rows(group *g, int32_t max_length, graft_kir_value length,
                                 graft_kir_value *out_place) {
  graft_kir_value rows = graft_kir_number(g->k.kir, g->plan->group_rows);
  return graft_panel_open_grid(&g->k.panels, rows, max_length, length, out_place);
}

static void load_queries(group *g) {
  kernel *k = &g->k;
  graft_kir_value width = graft_template_size(k->state, "width", k->in.query->shape.sizes[WIDTH]);
  graft_kir_value place, row = open_rows(g, g->plan->width, width, &place);
  const query_place at = locate_row(g, row);
  const graft_head query = graft_attention_operand(k, k->in.query, at.head);
  graft_panel_set(&k->panels, g->own_queries, row, place,
                  graft_head_get(k->kir, &query, at.position, place));
  graft_panel_close(&k->panels);
}

/* ------------------------------------------------------------------------ Products, with one lane
 * Vectors run along the width. */

static graft_kir_value open_range(const kernel *k, const char *name, graft_kir_value end) {
  return graft_kir_open_range(k->kir, name, graft_kir_number(k->kir, 0), end, 1);
}

/* A vector loop that adds to each of these. */
static graft_kir_value open_summing(const kernel *k, graft_kir_value end,
                                    const graft_kir_variable *const *sums, int32_t count) {
  graft_kir_builder *kir = k->kir;
  graft_kir_value at = graft_kir_counter(kir, "at", kir->kernel->index_dtype);
  graft_kir_statement *loop = graft_kir_open_for(kir, at, graft_kir_number(kir, 0), lt(k, at, end),
                                                 graft_kir_plus(kir, at, 1));
  loop->vectorization = GRAFT_KIR_VECTOR;
  for (int32_t i = 0; i < count; i++)
    graft_kir_add_reduction(kir, loop, sums[i], GRAFT_PRIMITIVE_add);
  return at;
}

static graft_kir_value element_of(const group *g, const graft_head *matrix, graft_kir_value key,
                                  graft_kir_value place) {
  graft_kir_builder *kir = g->k.kir;
  return let(&g->k, "element",
             graft_head_get(kir, matrix, graft_kir_add(kir, g->first_key, key), place));
}

static void multiply_keys_in_loops(group *g, const graft_head *keys) {
  kernel *k = &g->k;
  graft_kir_builder *kir = k->kir;
  const graft_kir_variable *sums[MAX_GROUP_ROWS] = {NULL};
  graft_kir_value key = open_range(k, "key", g->keys);
  for (int32_t r = 0; r < g->plan->group_rows; r++)
    sums[r] = graft_kir_mutable(kir, "sum", real(k, 0));
  graft_kir_value place = open_summing(k, keys->width, sums, g->plan->group_rows);
  graft_kir_value element = element_of(g, keys, key, place);
  for (int32_t r = 0; r < g->plan->group_rows; r++) {
    graft_kir_value query =
        graft_panel_get(&k->panels, g->own_queries, graft_kir_number(kir, r), place);
    graft_kir_assign(kir, sums[r], add(k, graft_kir_read(kir, sums[r]), mul(k, query, element)));
  }
  graft_kir_close(kir);
  for (int32_t r = 0; r < g->plan->group_rows; r++)
    graft_panel_set(&k->panels, g->scores, graft_kir_number(kir, r), key,
                    graft_kir_read(kir, sums[r]));
  graft_kir_close(kir);
}

static void weigh_values_in_loops(group *g, const graft_head *values) {
  kernel *k = &g->k;
  graft_kir_builder *kir = k->kir;
  graft_panels *panels = &k->panels;
  graft_kir_value place, row = open_rows(g, g->plan->width, values->width, &place);
  graft_panel_set(panels, g->sums, row, place, real(k, 0));
  graft_panel_close(panels);

  graft_kir_value key = open_range(k, "key", g->keys), weights[MAX_GROUP_ROWS] = {NULL};
  for (int32_t r = 0; r < g->plan->group_rows; r++)
    weights[r] =
        let(k, "weight", graft_panel_get(panels, g->scores, graft_kir_number(kir, r), key));
  place = open_summing(k, values->width, NULL, 0);
  graft_kir_value element = element_of(g, values, key, place);
  for (int32_t r = 0; r < g->plan->group_rows; r++) {
    row = graft_kir_number(kir, r);
    graft_kir_value sum = graft_panel_get(panels, g->sums, row, place);
    graft_panel_set(panels, g->sums, row, place,
                    graft_kir_multiply_add(kir, weights[r], element, sum));
  }
  graft_kir_close(kir);
  graft_kir_close(kir);
}

/* ------------------------------------------------------------------------ Products, with lanes
 * Adjacent lanes load adjacent places of the width. Lanes past an end work too, on sums that are
 * never read, and the kernel ends with a barrier. PoCL 3.1 gives wrong sums without those two. */

/* Each block of keys passes through workgroup memory, where a lane can read a whole key. */
static void multiply_keys_in_lanes(group *g, const graft_head *keys) {
  kernel *k = &g->k;
  graft_kir_builder *kir = k->kir;
  graft_panels *panels = &k->panels;
  const block own = graft_attention_open_blocks(k, graft_kir_number(kir, 0), g->keys);
  graft_panel_load_streamed(panels, g->sums, keys, graft_kir_add(kir, g->first_key, own.first),
                            own.count);
  graft_kir_value key,
      row = open_rows(g, panels->sizes.rows, graft_kir_number(kir, panels->sizes.rows), &key);
  const graft_kir_variable *sum = graft_kir_mutable(kir, "sum", real(k, 0));
  graft_kir_value place = open_range(k, "place", keys->width);
  graft_kir_value query = graft_panel_get(panels, g->own_queries, row, place);
  graft_kir_value element = graft_panel_get(panels, g->sums, key, place);
  graft_kir_assign(kir, sum, graft_kir_multiply_add(kir, query, element, graft_kir_read(kir, sum)));
  graft_kir_close(kir);
  graft_panel_set(panels, g->scores, row, graft_kir_add(kir, own.first, key),
                  graft_kir_read(kir, sum));
  graft_panel_close(panels);
  graft_kir_close(kir);
}

/* The keys are dealt out to so many slices of the lanes, each of which has its own sums. */
static int32_t count_slices(const group *g) {
  return g->k.panels.lanes > 1 ? MAX_WIDTH / g->plan->width : 1;
}

static void weigh_values_in_lanes(group *g, const graft_head *values) {
  kernel *k = &g->k;
  graft_kir_builder *kir = k->kir;
  graft_panels *panels = &k->panels;
  const int32_t rows = g->plan->group_rows;
  const graft_kir_variable *sums[MAX_GROUP_ROWS] = {NULL};
  graft_kir_value place,
      slice = graft_panel_open_grid(panels, graft_kir_number(kir, count_slices(g)), g->plan->width,
                                    graft_kir_number(kir, g->plan->width), &place);
  graft_kir_value loaded = let(k, "place", min(k, place, graft_kir_plus(kir, values->width, -1)));
  for (int32_t r = 0; r < rows; r++) sums[r] = graft_kir_mutable(kir, "sum", real(k, 0));
  graft_kir_value key = graft_kir_open_range(kir, "key", slice, g->keys, count_slices(g));
  graft_kir_value element = element_of(g, values, key, loaded);
  for (int32_t r = 0; r < rows; r++) {
    graft_kir_value weight = graft_panel_get(panels, g->scores, graft_kir_number(kir, r), key);
    graft_kir_assign(kir, sums[r],
                     graft_kir_multiply_add(kir, weight, element, graft_kir_read(kir, sums[r])));
  }
  graft_kir_close(kir);
  for (int32_t r = 0; r < rows; r++)
    graft_panel_set(panels, g->sums, graft_kir_plus(kir, graft_kir_times(kir, slice, rows), r),
                    place, graft_kir_read(kir, sums[r]));
  graft_panel_close(panels);
}

/* ------------------------------------------------------------------------ Softmax */

static const graft_kir_variable *begin_total(const kernel *k, bool is_max) {
  return graft_kir_mutable(k->kir, "total", real(k, is_max ? -INFINITY : 0));
}

/* The maximum ignores NaN, which reaches the total anyway. */
static void combine(const kernel *k, bool is_max, const graft_kir_variable *total,
                    graft_kir_value term) {
  graft_kir_value old = graft_kir_read(k->kir, total);
  term = let(k, "term", term);
  graft_kir_assign(
      k->kir, total,
      is_max ? graft_kir_select(k->kir, lt(k, old, term), term, old) : add(k, old, term));
}

static void reduce_scores_in_loops(group *g, bool is_max, const graft_kir_variable *by_row) {
  kernel *k = &g->k;
  graft_kir_value row = open_range(k, "row", graft_kir_number(k->kir, g->plan->group_rows));
  const graft_kir_variable *total = begin_total(k, is_max);
  graft_kir_value key =
      is_max ? open_range(k, "key", g->keys) : open_summing(k, g->keys, &total, 1);
  combine(k, is_max, total, graft_panel_get(&k->panels, g->scores, row, key));
  graft_kir_close(k->kir);
  graft_kir_store(k->kir, by_row, row, graft_kir_read(k->kir, total));
  graft_kir_close(k->kir);
}

static void reduce_scores_in_lanes(group *g, bool is_max, const graft_kir_variable *by_row) {
  kernel *k = &g->k;
  graft_kir_builder *kir = k->kir;
  const graft_panel parts = {.memory = g->parts, .row_stride = ROW_PARTS};
  graft_kir_value part_count = graft_kir_number(kir, ROW_PARTS);
  graft_kir_value part, row = open_rows(g, ROW_PARTS, part_count, &part);
  const graft_kir_variable *total = begin_total(k, is_max);
  graft_kir_value key = graft_kir_open_range(kir, "key", part, g->keys, ROW_PARTS);
  combine(k, is_max, total, graft_panel_get(&k->panels, g->scores, row, key));
  graft_kir_close(kir);
  graft_panel_set(&k->panels, parts, row, part, graft_kir_read(kir, total));
  graft_panel_close(&k->panels);

  row = open_rows(g, 1, graft_kir_number(kir, 1), &part);
  total = begin_total(k, is_max);
  part = open_range(k, "part", part_count);
  combine(k, is_max, total, graft_panel_get(&k->panels, parts, row, part));
  graft_kir_close(kir);
  graft_kir_store(kir, by_row, row, graft_kir_read(kir, total));
  graft_panel_close(&k->panels);
}

/* Turns the products into weights that are not yet divided by their total. */
static void weigh_scores(group *g) {
  kernel *k = &g->k;
  graft_panels *panels = &k->panels;
  void (*const reduce)(group *, bool, const graft_kir_variable *) =
      panels->lanes > 1 ? reduce_scores_in_lanes : reduce_scores_in_loops;
  graft_kir_value key, row = open_rows(g, g->plan->max_keys, g->keys, &key);
  const query_place at = locate_row(g, row);
  const graft_head bias = graft_attention_operand(k, k->in.bias, at.head);
  graft_kir_value product = graft_panel_get(panels, g->scores, row, key);
  graft_panel_set(panels, g->scores, row, key,
                  graft_attention_score(k, product, &bias, at.position,
                                        graft_kir_add(k->kir, g->first_key, key)));
  graft_panel_close(panels);
  reduce(g, true, g->tops);

  row = open_rows(g, g->plan->max_keys, g->keys, &key);
  graft_kir_value shift = shift_for(k, graft_kir_load(k->kir, g->tops, row));
  graft_kir_value score = graft_panel_get(panels, g->scores, row, key);
  graft_panel_set(panels, g->scores, row, key, exponential(k, sub(k, score, shift)));
  graft_panel_close(panels);
  reduce(g, false, g->totals);
}

/* ------------------------------------------------------------------------ Results */

/* One element of the output, from sums over all the keys. */
typedef struct finished {
  query_place query;
  graft_kir_value place, top, total, sum;
} finished;

static void store_output(const kernel *k, finished at) {
  graft_kir_builder *kir = k->kir;
  const graft_head output = graft_attention_result(k, 0, at.query.head);
  const graft_head logsumexp = graft_attention_result(k, 1, at.query.head);
  graft_kir_value total = divisor_for(k, at.total);
  graft_kir_value value = apply(k, GRAFT_PRIMITIVE_div, at.sum, total);
  graft_kir_store(kir, output.memory, graft_head_index(kir, &output, at.query.position, at.place),
                  graft_kir_convert(kir, value, output.memory->type.dtype));
  graft_kir_open_if(kir, graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_eq, at.place));
  graft_kir_value shift = shift_for(k, at.top);
  graft_kir_store(kir, logsumexp.memory, graft_head_index(kir, &logsumexp, at.query.position, NULL),
                  add(k, shift, apply(k, GRAFT_PRIMITIVE_log, total, NULL)));
  graft_kir_close(kir);
}

static const graft_kir_variable *scratch_at(const kernel *k, const graft_place *place) {
  return graft_lower_memory(k->state->lowerer, place, GRAFT_DTYPE_FLOAT32);
}

static void store_split(const group *g, graft_kir_value row, graft_kir_value width, finished at) {
  const kernel *k = &g->k;
  graft_kir_builder *kir = k->kir;
  row = graft_kir_add(kir, graft_kir_mul(kir, g->matrix, g->row_count),
                      graft_kir_add(kir, k->first, row));
  graft_kir_value index =
      let(k, "index", graft_kir_add(kir, graft_kir_mul(kir, row, g->splits.size), g->split));
  graft_kir_store(kir, scratch_at(k, &g->plan->sums),
                  graft_kir_add(kir, graft_kir_mul(kir, index, width), at.place), at.sum);
  graft_kir_open_if(kir, graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_eq, at.place));
  graft_kir_store(kir, scratch_at(k, &g->plan->tops), index, at.top);
  graft_kir_store(kir, scratch_at(k, &g->plan->totals), index, at.total);
  graft_kir_close(kir);
}

static void store_sums(group *g, graft_kir_value width) {
  kernel *k = &g->k;
  graft_kir_builder *kir = k->kir;
  finished at;
  graft_kir_value row =
      graft_panel_open_grid(&k->panels, g->own_rows, g->plan->width, width, &at.place);
  at.top = graft_kir_load(kir, g->tops, row);
  at.total = graft_kir_load(kir, g->totals, row);
  at.sum = graft_panel_get(&k->panels, g->sums, row, at.place);
  for (int32_t slice = 1; slice < count_slices(g); slice++) {
    graft_kir_value own = graft_kir_plus(kir, row, (int64_t)slice * g->plan->group_rows);
    at.sum = add(k, at.sum, graft_panel_get(&k->panels, g->sums, own, at.place));
  }
  if (g->plan->split_count > 1) {
    store_split(g, row, width, at);
    return;
  }
  at.query = locate_row(g, row);
  store_output(k, at);
}

static graft_status add_split_kernel(graft_template *state, const plan *chosen) {
  group g = begin_group(state, chosen);
  const bool has_lanes = state->target->lanes > 1;
  const graft_head keys = graft_attention_operand(&g.k, g.k.in.key, g.k.own_head);
  const graft_head values = graft_attention_operand(&g.k, g.k.in.value, g.k.own_head);
  declare_memory(&g);
  load_queries(&g);
  (has_lanes ? multiply_keys_in_lanes : multiply_keys_in_loops)(&g, &keys);
  weigh_scores(&g);
  (has_lanes ? weigh_values_in_lanes : weigh_values_in_loops)(&g, &values);
  store_sums(&g, values.width);
  graft_panel_close(&g.k.panels);
  return graft_template_launch(state);
}

/* A task for each element of the output. */
static graft_status add_combining_kernel(graft_template *state, const plan *chosen) {
  kernel k = graft_attention_kernel(state);
  graft_kir_builder *kir = k.kir;
  const int64_t *sizes = k.in.query->shape.sizes;
  graft_kir_value task = graft_template_begin_tasks(
      state, "attention_of_splits", graft_shape_count(&state->op->shape), chosen->split_count);
  finished at;
  const divisor width = divisor_of(&k, "width", k.in.value->shape.sizes[WIDTH]);
  graft_kir_value row = divide(&k, task, width, &at.place);
  graft_kir_value matrix =
      divide(&k, row, divisor_of(&k, "query_count", sizes[POSITION]), &at.query.position);
  k.batch = divide(&k, matrix, divisor_of(&k, "head_count", sizes[HEAD]), &at.query.head);
  graft_kir_value count = graft_template_size(state, "split_count", chosen->split_count);
  graft_kir_value first = let(&k, "first", graft_kir_mul(kir, row, count));
  graft_kir_value end = let(&k, "end", graft_kir_add(kir, first, count));

  const graft_kir_variable *tops = scratch_at(&k, &chosen->tops), *top = begin_total(&k, true);
  graft_kir_value index = graft_kir_open_range(kir, "index", first, end, 1);
  combine(&k, true, top, graft_kir_load(kir, tops, index));
  graft_kir_close(kir);
  at.top = graft_kir_read(kir, top);
  graft_kir_value shift = let(&k, "shift", shift_for(&k, at.top));

  const graft_kir_variable *total = begin_total(&k, false), *sum = begin_total(&k, false);
  index = graft_kir_open_range(kir, "index", first, end, 1);
  graft_kir_value weight =
      let(&k, "weight", exponential(&k, sub(&k, graft_kir_load(kir, tops, index), shift)));
  combine(&k, false, total,
          mul(&k, weight, graft_kir_load(kir, scratch_at(&k, &chosen->totals), index)));
  index = graft_kir_add(kir, graft_kir_mul(kir, index, width.size), at.place);
  combine(&k, false, sum,
          mul(&k, weight, graft_kir_load(kir, scratch_at(&k, &chosen->sums), index)));
  graft_kir_close(kir);
  at.total = graft_kir_read(kir, total);
  at.sum = graft_kir_read(kir, sum);
  store_output(&k, at);
  return graft_template_launch(state);
}

graft_status graft_attention_split_keys(graft_template *state) {
  const graft_attention_operands in = graft_attention_operands_of(state->op);
  plan chosen = make_plan(state->target, &in);
  if (chosen.split_count == 1) return add_split_kernel(state, &chosen);

  const int64_t sum_count = graft_shape_count(&state->op->shape) * chosen.split_count;
  const int64_t top_count = sum_count / in.value->shape.sizes[WIDTH];
  if (sum_count > INT32_MAX / 8) state->index_dtype = GRAFT_DTYPE_INT64;
  chosen.tops = graft_template_scratch(state, GRAFT_DTYPE_FLOAT32, top_count);
  chosen.totals = graft_template_scratch(state, GRAFT_DTYPE_FLOAT32, top_count);
  chosen.sums = graft_template_scratch(state, GRAFT_DTYPE_FLOAT32, sum_count);
  GRAFT_TRY(add_split_kernel(state, &chosen));
  return add_combining_kernel(state, &chosen);
}
