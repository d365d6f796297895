/* What the kernels of fused attention share: their state, their tensors, scores and dropout. */
#ifndef GRAFT_TEMPLATES_ATTENTION_KERNEL_H
#define GRAFT_TEMPLATES_ATTENTION_KERNEL_H

#include <math.h>

#include "compiler/ir/attention.h"
#include "compiler/templates/attention/panel.h"

enum { BATCH, HEAD, POSITION, WIDTH };

static inline int64_t widest_head(const graft_attention_operands *in) {
  const int64_t key = in->key->shape.sizes[WIDTH], value = in->value->shape.sizes[WIDTH];
  return key > value ? key : value;
}

/* The panels of the three kernels that use them. */
extern const graft_panel_counts graft_attention_forward_counts, graft_attention_by_query_counts,
    graft_attention_by_key_counts;

/* split_keys.c, for an op with few queries. */
bool graft_attention_can_split_keys(const graft_target *target, const graft_node *op);
graft_status graft_attention_split_keys(graft_template *state);

/* forward.c, for any other. */
graft_status graft_attention_forward(graft_template *state);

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

static inline graft_kir_value apply(const kernel *k, graft_primitive primitive,
                                    graft_kir_value left, graft_kir_value right) {
  return graft_kir_apply(k->kir, primitive, left, right);
}

#define SHORTHAND(name)                                                     \
  static inline graft_kir_value name(const kernel *k, graft_kir_value left, \
                                     graft_kir_value right) {               \
    return apply(k, GRAFT_PRIMITIVE_##name, left, right);                   \
  }
SHORTHAND(add)
SHORTHAND(sub)
SHORTHAND(mul)
SHORTHAND(min)
SHORTHAND(eq)
SHORTHAND(lt)
#undef SHORTHAND

static inline graft_kir_value let(const kernel *k, const char *name, graft_kir_value value) {
  return graft_kir_let(k->kir, name, value);
}

static inline uint32_t bits_of(float value) {
  return (uint32_t)graft_real_bits(GRAFT_DTYPE_FLOAT32, value);
}

static inline graft_kir_value real(const kernel *k, float value) {
  return graft_lower_bits(k->state->lowerer, GRAFT_DTYPE_FLOAT32, bits_of(value));
}

static inline graft_kir_value exponential(const kernel *k, graft_kir_value x) {
  if (!*k->state->target->dialect->multiply_add) return apply(k, GRAFT_PRIMITIVE_exp, x, NULL);
  return graft_kir_call(k->kir, GRAFT_KIR_EXP, &x);
}

static inline graft_kir_value get(const kernel *k, const graft_kir_variable *by_column,
                                  graft_kir_value column) {
  return graft_kir_load(k->kir, by_column, graft_panel_slot(&k->panels, column));
}

static inline void set(const kernel *k, const graft_kir_variable *by_column, graft_kir_value column,
                       graft_kir_value value) {
  graft_kir_store(k->kir, by_column, graft_panel_slot(&k->panels, column), value);
}

static inline const graft_kir_variable *by_column(kernel *k, const char *name) {
  return graft_panel_by_column(&k->panels, name, GRAFT_DTYPE_FLOAT32);
}

static inline graft_kir_value zero_if(const kernel *k, graft_kir_value condition,
                                      graft_kir_value value) {
  return condition ? graft_kir_select(k->kir, condition, real(k, 0), value) : value;
}

/* What is subtracted from a row's scores. While the row is all hidden, that must not be -inf. */
static inline graft_kir_value shift_for(const kernel *k, graft_kir_value top) {
  top = let(k, "top", top);
  return zero_if(k, eq(k, top, real(k, -INFINITY)), top);
}

/* The group's position in that column. Columns past the end repeat the last position. */
static inline graft_kir_value own_position(const kernel *k, graft_kir_value column,
                                           graft_kir_value count) {
  graft_kir_value last = graft_kir_sub(k->kir, count, graft_kir_number(k->kir, 1));
  return min(k, graft_kir_add(k->kir, k->first, column), last);
}

static inline graft_kir_value bits_argument(const kernel *k, const char *name, uint32_t bits) {
  return graft_lower_argument(k->state->lowerer, name, GRAFT_DTYPE_UINT32,
                              (graft_scalar_arg){.value = bits});
}

/* What a row's sums are divided by. A row that is all hidden gives zeros. */
static inline graft_kir_value divisor_for(const kernel *k, graft_kir_value total) {
  total = let(k, "total", total);
  return let(k, "total", graft_kir_select(k->kir, eq(k, total, real(k, 0)), real(k, 1), total));
}

/* For a kernel that has yet to begin. */
kernel graft_attention_kernel(graft_template *state);

/* Begins a kernel whose groups each own one panel's columns of the queries or of the keys. */
kernel graft_attention_begin(graft_template *state, const char *name, graft_panel_counts counts,
                             bool owns_keys);

graft_kir_value graft_attention_real_argument(const kernel *k, const char *name, double value);

/* ------------------------------------------------------------------------ Tensors
 * Each call adds scalar arguments. */

static inline const graft_place *place_of(const kernel *k, graft_expr operand) {
  int32_t i = 0;
  while (k->state->op->operands[i] != operand) i++;
  return &k->state->operands[i];
}

/* Its `memory` is NULL if the op lacks the operand. */
graft_head graft_attention_operand(const kernel *k, graft_expr operand, graft_kir_value head);
graft_head graft_attention_result(const kernel *k, int32_t index, graft_kir_value head);

/* The inputs for one head of queries. */
typedef struct inputs {
  graft_head query, key, value, bias;
} inputs;

inputs graft_attention_inputs(const kernel *k, graft_kir_value head);

/* ------------------------------------------------------------------------ Scores and dropout */

/* Scales the product, and applies the bias and the causal mask. */
graft_kir_value graft_attention_score(const kernel *k, graft_kir_value product,
                                      const graft_head *bias, graft_kir_value query,
                                      graft_kir_value key);

/* Sets the kernel's fields for dropout. */
void graft_attention_prepare_dropout(kernel *k);

/* The halves of graft_attention_row_key, or NULLs without dropout. */
typedef struct row_key {
  graft_kir_value low, high;
} row_key;

/* Of the group's own queries. */
typedef struct row_keys {
  const graft_kir_variable *low, *high;
} row_keys;

row_keys graft_attention_row_keys(kernel *k);

static inline row_key row_key_at(const kernel *k, row_keys keys, graft_kir_value column) {
  if (!keys.low) return (row_key){NULL, NULL};
  return (row_key){get(k, keys.low, column), get(k, keys.high, column)};
}

/* The negation of graft_attention_keeps, or NULL without dropout. */
graft_kir_value graft_attention_is_dropped(const kernel *k, row_key row, graft_kir_value key);

/* ------------------------------------------------------------------------ Blocks */

/* Of the streamed side. */
typedef struct block {
  graft_kir_value first, count;
} block;

/* Each opens a loop. The second goes through the keys that the group's queries can see. */
block graft_attention_open_blocks(const kernel *k, graft_kir_value first, graft_kir_value end);
block graft_attention_open_key_blocks(const kernel *k);

/* An element of a sweep over the scores of the group's own queries. */
typedef struct score_place {
  graft_kir_value row, column, key;
} score_place;

static inline score_place open_scores(kernel *k, block keys) {
  score_place at;
  graft_panel_open_sweep(&k->panels, k->panels.sizes.rows, keys.count, &at.row, &at.column);
  at.key = graft_kir_add(k->kir, keys.first, at.row);
  return at;
}

static inline graft_kir_value score_at(kernel *k, graft_panel products, const graft_head *bias,
                                       score_place at) {
  return graft_attention_score(k, graft_panel_get(&k->panels, products, at.row, at.column), bias,
                               own_position(k, at.column, k->query_count), at.key);
}

#endif
