/* Padding, and reductions of windows. A scan is one of those too. */
#include "pjrt/arithmetic.h"
#include "pjrt/ops/ops.h"

hlo_value hlo_padded(hlo *code, const hlo_whole_op *op) {
  const graft_padding *padding = op->attributes;
  return hlo_pad(code, op->in[0], op->in[1], padding->before, op->like.shape);
}

/* With an item for each dimension of the operand. */
typedef struct windows {
  int64_t sizes[HLO_MAX_RANK], strides[HLO_MAX_RANK], dilations[HLO_MAX_RANK];
  int64_t before[HLO_MAX_RANK];
} windows;

static windows single_elements(void) {
  windows made = {.before = {0}};
  for (int32_t d = 0; d < HLO_MAX_RANK; d++)
    made.sizes[d] = made.strides[d] = made.dilations[d] = 1;
  return made;
}

static hlo_value reduce_windows(hlo *code, hlo_value terms, const char *combiner,
                                const windows *taken, hlo_shape counts) {
  const int32_t rank = counts.rank;
  int64_t after[HLO_MAX_RANK];
  hlo_value like = {terms.type, counts, 0};
  for (int32_t d = 0; d < rank; d++) {
    after[d] = (counts.sizes[d] - 1) * taken->strides[d] +
               (taken->sizes[d] - 1) * taken->dilations[d] + 1 - taken->before[d] -
               terms.shape.sizes[d];
    if (after[d] >= 0) continue;
    like.shape.sizes[d] += -after[d] / taken->strides[d]; /* More windows may fit. */
    after[d] = 0;
  }
  char attributes[5 * sizeof(hlo_text)];
  snprintf(attributes, sizeof attributes,
           "window_dimensions = %s, window_strides = %s, window_dilations = %s, padding = %s",
           hlo_array(taken->sizes, rank).text, hlo_array(taken->strides, rank).text,
           hlo_array(taken->dilations, rank).text, hlo_pairs(taken->before, after, rank).text);
  const hlo_value start = hlo_identity(code, combiner, terms.type);
  const hlo_value all = hlo_combining_op(code, "reduce_window", like, HLO_OPERANDS(terms, start),
                                         hlo_combiner(combiner, terms.type), attributes);
  return hlo_slice(code, all, NULL, NULL, counts);
}

hlo_value hlo_reduce_window(hlo *code, const hlo_whole_op *op) {
  const graft_windows *given = op->attributes;
  const int32_t count = given->window[2] ? 3 : given->window[1] ? 2 : 1;
  windows taken = single_elements();
  for (int32_t i = 0, d = op->like.shape.rank - count; i < count; i++, d++) {
    taken.sizes[d] = given->window[i];
    taken.strides[d] = given->stride[i];
    taken.dilations[d] = given->dilation[i];
    taken.before[d] = given->padding[i];
  }
  return reduce_windows(code, op->in[0], op->step->combiner, &taken, op->like.shape);
}

/* Along the middle one of three dimensions. A window as long as the row would take quadratic time
 * in a library that does not know it for a scan, so long rows go in blocks. */
static hlo_value scan_rows(hlo *code, hlo_value terms, const char *combiner) {
  enum { BLOCK = 8 };
  const int64_t outer = terms.shape.sizes[0], length = terms.shape.sizes[1];
  const int64_t inner = terms.shape.sizes[2], count = (length + BLOCK - 1) / BLOCK;
  if (count == 1) {
    windows prefixes = single_elements();
    prefixes.sizes[1] = length;
    prefixes.before[1] = length - 1;
    return reduce_windows(code, terms, combiner, &prefixes, terms.shape);
  }
  const hlo_value identity = hlo_identity(code, combiner, terms.type);
  const hlo_shape padded = {3, {outer, count * BLOCK, inner}};
  const hlo_shape rows = {3, {outer * count, BLOCK, inner}}, totals = {3, {outer, count, inner}};
  const hlo_shape ends = {3, {outer * count, 1, inner}};
  const hlo_value blocks = hlo_reshape(code, hlo_pad(code, terms, identity, NULL, padded), rows);
  const hlo_value within = scan_rows(code, blocks, combiner);

  hlo_value earlier = hlo_slice(code, within, (const int64_t[]){0, BLOCK - 1, 0}, NULL, ends);
  earlier = scan_rows(code, hlo_reshape(code, earlier, totals), combiner);
  earlier = hlo_pad(code, earlier, identity, (const int64_t[]){0, 1, 0}, totals);
  earlier = hlo_broadcast(code, hlo_reshape(code, earlier, ends), rows);
  const hlo_value all = hlo_binary(code, hlo_combiner(combiner, terms.type), earlier, within);
  return hlo_slice(code, hlo_reshape(code, all, padded), NULL, NULL, terms.shape);
}

hlo_value hlo_scan(hlo *code, const hlo_whole_op *op) {
  const hlo_shape *shape = &op->like.shape;
  const int32_t dim = __builtin_ctz(op->step->dims);
  hlo_shape rows = {3, {1, 1, 1}};
  for (int32_t d = 0; d < shape->rank; d++) rows.sizes[(d >= dim) + (d > dim)] *= shape->sizes[d];
  const hlo_value terms = hlo_reshape(code, op->in[0], rows);
  return hlo_reshape(code, scan_rows(code, terms, op->step->combiner), *shape);
}
