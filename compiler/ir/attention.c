#include "compiler/ir/attention.h"

#include "compiler/ir/verify.h"

enum { BATCH, HEAD, POSITION, WIDTH };

static int32_t count_required(const graft_node *op) {
  return op->primitive == GRAFT_PRIMITIVE_attention ? 3 : 6;
}

bool graft_attention_has_operand(const graft_node *op, int32_t index) {
  const graft_attention *attributes = op->attributes;
  if (index < count_required(op)) return true;
  return index == count_required(op) ? attributes->has_bias : attributes->dropout_p != 0;
}

graft_attention_operands graft_attention_operands_of(const graft_node *op) {
  const graft_attention *attributes = op->attributes;
  const graft_expr *next = op->operands;
  graft_attention_operands found = {.query = next[0], .key = next[1], .value = next[2]};
  if (op->primitive == GRAFT_PRIMITIVE_attention_backward) {
    found.grad_output = next[3];
    found.output = next[4];
    found.logsumexp = next[5];
  }
  next += count_required(op);
  if (attributes->has_bias) found.bias = *next++;
  if (attributes->dropout_p != 0) {
    found.seed = next[0];
    found.offset = next[1];
  }
  return found;
}

/* ------------------------------------------------------------------------ Results */

/* One value for each query, or with a `width`, a row of that many. */
static graft_node for_each_query(graft_expr query, graft_dtype dtype, int64_t width) {
  graft_node like = {.dtype = dtype, .shape = query->shape};
  like.shape.sizes[WIDTH] = width;
  like.shape.rank = width ? 4 : 3;
  return like;
}

static graft_node output_of(const graft_attention_operands *in) {
  return for_each_query(in->query, in->query->dtype, in->value->shape.sizes[WIDTH]);
}

static graft_node logsumexp_of(const graft_attention_operands *in) {
  return for_each_query(in->query, graft_dtype_widen(in->query->dtype), 0);
}

static graft_node scores_of(const graft_attention_operands *in) {
  return for_each_query(in->query, graft_dtype_widen(in->query->dtype),
                        in->key->shape.sizes[POSITION]);
}

/* ------------------------------------------------------------------------ Verifying */

static bool is_like(graft_expr value, graft_node like) {
  return value->dtype == like.dtype && graft_shape_equal(&value->shape, &like.shape);
}

static bool is_one_integer(graft_expr value) {
  return value->dtype == GRAFT_DTYPE_INT64 && graft_shape_count(&value->shape) == 1;
}

static const char *verify_bias(const graft_attention_operands *in) {
  const graft_dtype dtype = in->bias->dtype;
  REQUIRE(dtype == in->query->dtype || dtype == GRAFT_DTYPE_FLOAT32,
          "attention does not take a bias of that dtype");
  const graft_node scores = scores_of(in);
  graft_shape joint = scores.shape;
  REQUIRE(in->bias->shape.rank == 4 && graft_shape_broadcast(&joint, &in->bias->shape) &&
              graft_shape_equal(&joint, &scores.shape),
          "the bias does not broadcast to the scores");
  return NULL;
}

const char *graft_attention_verify(const graft_node *op) {
  const graft_attention *attributes = op->attributes;
  REQUIRE(attributes->dropout_p >= 0 && attributes->dropout_p <= 1, "dropout_p is no probability");
  const int32_t optional_count = (attributes->has_bias != 0) + 2 * (attributes->dropout_p != 0);
  REQUIRE(op->operand_count == count_required(op) + optional_count,
          "it has the wrong number of operands");

  const graft_attention_operands in = graft_attention_operands_of(op);
  const int64_t *query = in.query->shape.sizes, *key = in.key->shape.sizes;
  const int64_t *value = in.value->shape.sizes;
  REQUIRE(in.query->shape.rank == 4 && in.key->shape.rank == 4 && in.value->shape.rank == 4 &&
              query[BATCH] == key[BATCH] && query[HEAD] % key[HEAD] == 0 &&
              query[WIDTH] == key[WIDTH] && key[BATCH] == value[BATCH] &&
              key[HEAD] == value[HEAD] && key[POSITION] == value[POSITION],
          "the query, key and value do not fit together");
  const graft_dtype dtype = in.query->dtype;
  REQUIRE(graft_dtype_is_floating(dtype) && in.key->dtype == dtype && in.value->dtype == dtype &&
              op->dtype == dtype,
          "attention does not take those dtypes");
  REQUIRE(in.grad_output ? op->result_count >= 3 : op->result_count == 2,
          "it has the wrong number of results");
  REQUIRE(!in.grad_output ||
              (is_like(in.grad_output, output_of(&in)) && is_like(in.output, output_of(&in)) &&
               is_like(in.logsumexp, logsumexp_of(&in))),
          "the gradient, output or logsumexp does not fit the query");
  REQUIRE(!in.seed || (is_one_integer(in.seed) && is_one_integer(in.offset)),
          "the seed or the offset is not one int64");
  return in.bias ? verify_bias(&in) : NULL;
}

/* ------------------------------------------------------------------------ Building */

/* Whether the value, or else the first tensor that it is computed from, lies in memory as a
 * projection leaves it: [batch, position, head, width]. */
static bool has_heads_inside(graft_expr value) {
  while (graft_primitive_is_elementwise(value->primitive)) value = value->operands[0];
  const int64_t *sizes = value->shape.sizes, *strides = value->layout.strides;
  return graft_node_is_in_memory(value) && sizes[HEAD] > 1 && sizes[POSITION] > 1 &&
         strides[HEAD] < strides[POSITION];
}

/* PyTorch lays the result out like the operand `model`. Doing the same here avoids a copy. */
static graft_node laid_out_like(graft_node result, graft_expr model) {
  graft_node stored = {.dtype = result.dtype, .shape = result.shape};
  stored.has_heads_inside = has_heads_inside(model);
  if (!stored.has_heads_inside) return stored;
  stored.shape.sizes[HEAD] = result.shape.sizes[POSITION];
  stored.shape.sizes[POSITION] = result.shape.sizes[HEAD];
  return stored;
}

/* Callers expand a mask to the size of the scores. This undoes the broadcast, so that the mask is
 * never copied at that size. */
static graft_expr without_repeats(graft_program *program, graft_expr bias,
                                  const graft_shape *scores) {
  bias = graft_build_raise_rank(program, bias, 4);
  for (int32_t d = 0; bias && d < 4; d++)
    if (graft_node_is_in_memory(bias) && !bias->layout.strides[d] &&
        bias->shape.sizes[d] == scores->sizes[d])
      bias = graft_build_slice(program, bias, d, 0, 1, 1);
  return bias;
}

int32_t graft_build_attention(graft_program *program, graft_attention_operands in,
                              graft_attention attributes, bool wants_grad_scores,
                              graft_expr out_results[GRAFT_MAX_RESULTS]) {
  if (program->failure) return 0;
  if (in.query->shape.rank != 4 || in.key->shape.rank != 4 || in.value->shape.rank != 4) {
    graft_program_fail(program, "the query, key and value do not fit together");
    return 0;
  }
  const graft_node scores = scores_of(&in);
  if (in.bias) in.bias = without_repeats(program, in.bias, &scores.shape);
  attributes.struct_size = sizeof attributes;
  attributes.has_bias = in.bias != NULL;

  const graft_expr all[] = {in.query,     in.key,  in.value, in.grad_output, in.output,
                            in.logsumexp, in.bias, in.seed,  in.offset};
  graft_expr operands[GRAFT_MAX_OPERANDS];
  int32_t operand_count = 0;
  for (size_t i = 0; i < sizeof all / sizeof *all; i++)
    if (all[i]) operands[operand_count++] = all[i];

  const graft_node forward[] = {laid_out_like(output_of(&in), in.query), logsumexp_of(&in)};
  const graft_node backward[] = {laid_out_like(*in.query, in.query), laid_out_like(*in.key, in.key),
                                 laid_out_like(*in.value, in.value), scores};
  const graft_node *results = in.grad_output ? backward : forward;
  const int32_t count = in.grad_output ? 3 + wants_grad_scores : 2;
  graft_node op = results[0];
  op.primitive = in.grad_output ? GRAFT_PRIMITIVE_attention_backward : GRAFT_PRIMITIVE_attention;
  op.operand_count = operand_count;
  op.operands = operands;
  op.attributes = &attributes;
  graft_expr added = graft_build_high_level(program, op, results + 1, count - 1);
  for (int32_t i = 0; added && i < count; i++) {
    out_results[i] = graft_node_result(added, i);
    if (results[i].has_heads_inside)
      out_results[i] = graft_build_permute(program, out_results[i], graft_heads_inside_order);
  }
  return program->failure ? 0 : count;
}
