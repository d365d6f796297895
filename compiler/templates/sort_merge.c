/* Sorting with many lanes: a merge sort in which each key has a lane of its own.
 *
 * A launch merges several sorted runs into each tile. A key's place in its tile is the number of
 * keys that come before it, which its lane finds by a binary search of each other run. Lanes need
 * no barrier, and a row of 50,000 takes four launches. Only the first k of each tile are kept, so
 * for a topk every launch has far less to do than the one before. */
#include "compiler/templates/sort.h"
#include "runtime/base/status.h"

enum {
  MAX_SINGLE_TILE = 128, /* A row up to this long is sorted in one launch. */
  FIRST_TILE = 32,       /* In the first launch, each key is a run. */
  MIN_WAYS = 4,
  MAX_WAYS = 16,
  MIN_BUSY_LANES = 1 << 14, /* Even on a small device, a launch costs as much as many searches. */
};

/* Keys and their indices, in scratch memory. */
typedef struct pairs {
  graft_place keys, indices;
} pairs;

/* One launch. The last run and the last tile of a row may be short. */
typedef struct merge {
  int64_t length, run, tile;   /* Of its source's rows. */
  int64_t kept, merged_length; /* Of each tile, and of a row of such. */
  const pairs *from, *to;      /* NULL for the op's operand, and for its results. */
} merge;

typedef struct merger {
  graft_template *context;
  graft_kir_builder *kir;
  graft_sort_source source;       /* The keys come from this, */
  const graft_kir_variable *keys; /* or else from here, */
  graft_kir_value row_start;      /* where the lane's row starts at this element. */
} merger;

#define READ(variable) graft_kir_read(kir, variable)
#define APPLY(primitive, left, right) graft_kir_apply(kir, GRAFT_PRIMITIVE_##primitive, left, right)

static graft_kir_value load_key(const merger *state, graft_kir_value at) {
  graft_kir_builder *kir = state->kir;
  if (!state->keys) return graft_sort_load_key(state->context, &state->source, at);
  graft_kir_value key = graft_kir_load(kir, state->keys, graft_kir_add(kir, state->row_start, at));
  return graft_kir_let(kir, "key", key);
}

/* Whether the key at `other` comes before the lane's. Of ties, the one of the earlier run does. */
static graft_kir_value comes_before(const merger *state, graft_kir_value other, graft_kir_value at,
                                    graft_kir_value key) {
  graft_kir_builder *kir = state->kir;
  graft_kir_value theirs = load_key(state, other);
  graft_kir_value is_earlier = graft_kir_less(kir, other, at);
  return graft_kir_let(
      kir, "is_before",
      graft_kir_select(kir, is_earlier, APPLY(le, theirs, key), APPLY(lt, theirs, key)));
}

/* How many keys of a sorted run come before the lane's. */
static graft_kir_value search_run(const merger *state, graft_kir_value first, graft_kir_value end,
                                  graft_kir_value at, graft_kir_value key) {
  graft_kir_builder *kir = state->kir;
  graft_kir_value one = graft_kir_number(kir, 1);
  const graft_kir_variable *low = graft_kir_mutable(kir, "low", first);
  const graft_kir_variable *high = graft_kir_mutable(kir, "high", end);
  graft_kir_open_while(kir, graft_kir_less(kir, READ(low), READ(high)));
  graft_kir_value sum = graft_kir_add(kir, READ(low), READ(high));
  graft_kir_value middle = graft_kir_let(kir, "middle", APPLY(shift_right, sum, one));
  graft_kir_value is_before = comes_before(state, middle, at, key);
  graft_kir_value next = graft_kir_add(kir, middle, one);
  graft_kir_assign(kir, low, graft_kir_select(kir, is_before, next, READ(low)));
  graft_kir_assign(kir, high, graft_kir_select(kir, is_before, READ(high), middle));
  graft_kir_close(kir);
  return graft_kir_sub(kir, READ(low), first);
}

/* The key's place among those from `first` up to `end`, or some place from `kept` on. */
static graft_kir_value find_place(const merger *state, const merge *launch, graft_kir_value first,
                                  graft_kir_value end, graft_kir_value kept, graft_kir_value at,
                                  graft_kir_value key) {
  graft_kir_builder *kir = state->kir;
  graft_kir_value run = launch->from ? graft_template_size(state->context, "run", launch->run)
                                     : graft_kir_number(kir, 1);
  graft_kir_value in_run = graft_kir_let(kir, "in_run", graft_kir_rem(kir, at, run));
  const graft_kir_variable *place = graft_kir_mutable(kir, "place", in_run);
  graft_kir_value other = graft_kir_counter(kir, "other", at->type.dtype);
  graft_kir_value goes_on =
      graft_kir_and(kir, graft_kir_less(kir, other, end), graft_kir_less(kir, READ(place), kept));
  graft_kir_open_for(kir, other, first, goes_on, graft_kir_add(kir, other, run));
  graft_kir_open_if(kir, APPLY(ne, other, graft_kir_sub(kir, at, in_run)));
  graft_kir_value count =
      launch->from
          ? search_run(state, other, APPLY(min, graft_kir_add(kir, other, run), end), at, key)
          : graft_kir_convert(kir, comes_before(state, other, at, key), at->type.dtype);
  graft_kir_assign(kir, place, graft_kir_add(kir, READ(place), count));
  graft_kir_close(kir);
  graft_kir_close(kir);
  return READ(place);
}

static graft_status add_kernel(graft_template *context, const merge *launch) {
  graft_kir_builder *kir = context->kir;
  graft_lowerer *lowerer = context->lowerer;
  const graft_dtype key_dtype = graft_sort_key_dtype(context->op);
  const int64_t key_count = graft_row_count(context->op) * launch->length;
  graft_kir_value task = graft_template_begin_tasks(context, "merge", key_count, 1);
  graft_kir_value length = graft_template_size(context, "length", launch->length);
  graft_kir_value row = graft_kir_let(kir, "row", graft_kir_div(kir, task, length));
  merger state = {.context = context, .kir = kir};
  state.row_start = graft_kir_let(kir, "row_start", graft_kir_mul(kir, row, length));
  graft_kir_value at = graft_kir_let(kir, "at", graft_kir_sub(kir, task, state.row_start));
  graft_kir_value index = at;
  if (launch->from) {
    state.keys = graft_lower_memory(lowerer, &launch->from->keys, key_dtype);
    index = graft_kir_load(kir, graft_lower_memory(lowerer, &launch->from->indices, at->type.dtype),
                           task);
  } else {
    state.source = graft_sort_open_source(context, row);
  }

  graft_kir_value tile = graft_template_size(context, "tile", launch->tile);
  graft_kir_value kept = graft_template_size(context, "kept", launch->kept);
  graft_kir_value tile_number = graft_kir_let(kir, "tile_number", graft_kir_div(kir, at, tile));
  graft_kir_value first = graft_kir_let(kir, "first", graft_kir_mul(kir, tile_number, tile));
  graft_kir_value end =
      graft_kir_let(kir, "end", APPLY(min, graft_kir_add(kir, first, tile), length));
  graft_kir_value key = load_key(&state, at);
  graft_kir_value place = find_place(&state, launch, first, end, kept, at, key);

  graft_kir_open_if(kir, graft_kir_less(kir, place, kept));
  if (launch->to) {
    graft_kir_value merged = graft_template_size(context, "merged_length", launch->merged_length);
    graft_kir_value in_row = graft_kir_add(kir, graft_kir_mul(kir, tile_number, kept), place);
    place = graft_kir_let(kir, "to", graft_kir_add(kir, graft_kir_mul(kir, row, merged), in_row));
    graft_kir_store(kir, graft_lower_memory(lowerer, &launch->to->keys, key_dtype), place, key);
    graft_kir_store(kir, graft_lower_memory(lowerer, &launch->to->indices, at->type.dtype), place,
                    index);
  } else {
    const graft_sort_sink sink = graft_sort_open_sink(context, row);
    graft_sort_store(context, &sink, place, index);
  }
  return graft_template_launch(context);
}

/* More ways save launches and cost searches, which is a gain while the device has lanes to spare.
 */
static int64_t choose_tile(const graft_template *context, const merge *launch) {
  if (!launch->from) return launch->length <= MAX_SINGLE_TILE ? launch->length : FIRST_TILE;
  const int64_t busy_lanes = (int64_t)context->target->busy_groups * context->target->lanes;
  const int64_t key_count = graft_row_count(context->op) * launch->length;
  const int64_t spare = 4 * MAX_WAYS * (busy_lanes > MIN_BUSY_LANES ? busy_lanes : MIN_BUSY_LANES);
  const int64_t ways = graft_template_clamp(spare / key_count, MIN_WAYS, MAX_WAYS);
  return launch->run > launch->length / ways ? launch->length : launch->run * ways;
}

graft_status graft_sort_by_merging(graft_template *context) {
  const graft_node *op = context->op;
  const int64_t k = graft_row_length(op, op);
  pairs buffers[2];
  merge launch = {.length = graft_row_length(op, op->operands[0]), .run = 1};
  for (int32_t number = 0;; number++) {
    launch.tile = choose_tile(context, &launch);
    launch.kept = launch.tile < k ? launch.tile : k;
    const int64_t rest = launch.length % launch.tile;
    launch.merged_length = launch.length / launch.tile * launch.kept + (rest < k ? rest : k);
    launch.to = launch.tile < launch.length ? &buffers[number % 2] : NULL;
    /* Rows never grow, so each buffer is large enough for its later uses too. */
    if (launch.to && number < 2) {
      const int64_t count = graft_row_count(op) * launch.merged_length;
      buffers[number].keys = graft_template_scratch(context, graft_sort_key_dtype(op), count);
      buffers[number].indices = graft_template_scratch(context, context->index_dtype, count);
    }
    GRAFT_TRY(add_kernel(context, &launch));
    if (!launch.to) return NULL;
    launch = (merge){.length = launch.merged_length, .run = launch.kept, .from = launch.to};
  }
}
