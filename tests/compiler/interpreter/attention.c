/* Attention and its gradient as graft/program.h defines them, one query at a time. */
#include <graft/attention.h>
#include <math.h>
#include <stdlib.h>

#include "tests/compiler/interpreter/points.h"

enum { QUERY, KEY, VALUE, GRAD_OUTPUT, OUTPUT, LOGSUMEXP };
enum { BATCH, HEAD, POSITION, WIDTH };

typedef struct attending {
  const interpreter *state;
  const graft_node *op, *result;
  const graft_attention *settings;
  int32_t bias,
      seed; /* Which operands they are, if the op has them. The offset follows the seed. */
  int64_t key_count;
  double *sums; /* The result, as it lies in memory. */

  /* Of the current query. The arrays are by key. */
  point query;
  double *scores, *gains; /* A gain is what dropout multiplies the weight by. */
} attending;

static point key_point(const attending *a, int64_t position) {
  const graft_node *const *in = a->op->operands;
  point key = a->query;
  key.at[HEAD] /= in[QUERY]->shape.sizes[HEAD] / in[KEY]->shape.sizes[HEAD];
  key.at[POSITION] = position;
  return key;
}

static double read_at(const attending *a, int32_t operand, point row, int64_t column) {
  row.at[WIDTH] = column;
  return scalar_to_real(a->op->operands[operand]->dtype,
                        operand_at(a->state, a->op, operand, &row));
}

static double inner_product(const attending *a, int32_t left, point left_row, int32_t right,
                            point right_row) {
  double sum = 0;
  for (int64_t i = 0; i < a->op->operands[left]->shape.sizes[WIDTH]; i++)
    sum += read_at(a, left, left_row, i) * read_at(a, right, right_row, i);
  return sum;
}

static double *result_at(const attending *a, point row, int64_t column) {
  point stored = row;
  stored.at[WIDTH] = column;
  if (a->result->has_heads_inside) {
    stored.at[HEAD] = row.at[POSITION];
    stored.at[POSITION] = row.at[HEAD];
  }
  return &a->sums[point_position_in(&stored, &a->result->shape)];
}

/* Adds a multiple of an operand's row to a row of the result. */
static void add_row(const attending *a, point to, double factor, int32_t operand, point from) {
  for (int64_t i = 0; i < a->result->shape.sizes[WIDTH]; i++)
    *result_at(a, to, i) += factor * read_at(a, operand, from, i);
}

static void compute_scores(const attending *a) {
  const double dropout_p = a->settings->dropout_p;
  for (int64_t j = 0; j < a->key_count; j++) {
    a->scores[j] = a->settings->scale * inner_product(a, QUERY, a->query, KEY, key_point(a, j));
    if (a->settings->has_bias) a->scores[j] += read_at(a, a->bias, a->query, j);
    if (a->settings->is_causal && j > a->query.at[POSITION]) a->scores[j] = -INFINITY;
    a->gains[j] = 1;
    if (dropout_p == 0) continue;
    const uint64_t row_key = graft_attention_row_key(
        operand_at(a->state, a->op, a->seed, &a->query),
        operand_at(a->state, a->op, a->seed + 1, &a->query), (uint64_t)a->query.position);
    const bool is_kept = dropout_p < 1 && graft_attention_keeps(row_key, (uint32_t)j, dropout_p);
    a->gains[j] = is_kept ? 1 / (1 - dropout_p) : 0;
  }
}

static void forward(const attending *a) {
  double highest = -INFINITY, total = 0;
  for (int64_t j = 0; j < a->key_count; j++)
    if (a->scores[j] > highest || isnan(a->scores[j])) highest = a->scores[j];
  if (highest == -INFINITY) return;
  for (int64_t j = 0; j < a->key_count; j++) total += exp(a->scores[j] - highest);
  if (a->result->result_index == 1) {
    *result_at(a, a->query, 0) = highest + log(total);
    return;
  }
  for (int64_t j = 0; j < a->key_count; j++)
    add_row(a, a->query, exp(a->scores[j] - highest) / total * a->gains[j], VALUE, key_point(a, j));
}

static void backward(const attending *a) {
  const double mean = inner_product(a, GRAD_OUTPUT, a->query, OUTPUT, a->query);
  for (int64_t j = 0; j < a->key_count; j++) {
    const point key = key_point(a, j);
    const double weight = exp(a->scores[j] - read_at(a, LOGSUMEXP, a->query, 0));
    const double grad_weight = a->gains[j] * inner_product(a, GRAD_OUTPUT, a->query, VALUE, key);
    const double grad_score = weight * (grad_weight - mean);
    switch (a->result->result_index) {
      case QUERY: add_row(a, a->query, a->settings->scale * grad_score, KEY, key); break;
      case KEY: add_row(a, key, a->settings->scale * grad_score, QUERY, a->query); break;
      case VALUE: add_row(a, key, weight * a->gains[j], GRAD_OUTPUT, a->query); break;
      default: *result_at(a, a->query, j) = grad_score;
    }
  }
}

void interpret_attention(const interpreter *state, const graft_node *op, const graft_node *result,
                         scalar *out) {
  const bool is_forward = op->primitive == GRAFT_PRIMITIVE_attention;
  const int64_t count = graft_shape_count(&result->shape);
  attending a = {.state = state, .op = op, .result = result, .settings = op->attributes};
  a.bias = is_forward ? VALUE + 1 : LOGSUMEXP + 1;
  a.seed = a.bias + (a.settings->has_bias != 0);
  a.key_count = op->operands[KEY]->shape.sizes[POSITION];
  a.sums = interpreter_allocate(count, sizeof(double));
  a.scores = interpreter_allocate(a.key_count, sizeof(double));
  a.gains = interpreter_allocate(a.key_count, sizeof(double));

  const graft_shape queries = graft_shape_reduced(&op->operands[QUERY]->shape, 1U << WIDTH);
  FOR_EACH_POINT (query, &queries) {
    a.query = query;
    compute_scores(&a);
    (is_forward ? forward : backward)(&a);
  }
  for (int64_t i = 0; i < count; i++) out[i] = scalar_of_real(result->dtype, a.sums[i]);
  free(a.sums);
  free(a.scores);
  free(a.gains);
}
