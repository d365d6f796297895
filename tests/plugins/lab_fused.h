/* Part of lab.c: kernels for attention, RMSNorm and whole recurrent layers, in float32. */
#include <graft/attention.h>

static float *zeroed(const graft_value *value) {
  return memset(floats(value), 0, (size_t)value->tensor->element_count * sizeof(float));
}

static double dot(const float *x, int64_t row, const float *y, int64_t other, int64_t width) {
  double sum = 0;
  for (int64_t d = 0; d < width; d++) sum += x[row * width + d] * y[other * width + d];
  return sum;
}

/* ------------------------------------------------------------------------ Attention */

typedef struct attention {
  int64_t heads, length, width, value_width;
  const float *query, *key, *value;
  double scale, dropout_p;
  uint64_t seed, offset;
} attention;

/* Takes self-attention with no bias. `options` are dropout_p and is_causal. */
static bool read_attention(const graft_value *qkv, const graft_value *options,
                           const graft_value *scale, attention *out) {
  const int64_t *sizes = qkv[0].tensor->sizes;
  *out = (attention){
      .heads = sizes[0] * sizes[1],
      .length = sizes[2],
      .width = sizes[3],
      .value_width = qkv[2].tensor->sizes[3],
      .query = floats(qkv),
      .key = floats(qkv + 1),
      .value = floats(qkv + 2),
      .scale = scale->kind == GRAFT_KIND_FLOAT ? scale->real : 1 / sqrt((double)sizes[3]),
      .dropout_p = options[0].real,
  };
  return qkv[3].kind == GRAFT_KIND_NONE && !options[1].boolean &&
         qkv[1].tensor->element_count == qkv[0].tensor->element_count;
}

static double score(const attention *a, int64_t row, int64_t k) {
  return a->scale * dot(a->query, row, a->key, k, a->width);
}

static double dropout_factor(const attention *a, int64_t row, int64_t k) {
  const uint64_t key = graft_attention_row_key(a->seed, a->offset, (uint64_t)row);
  return graft_attention_keeps(key, (uint32_t)(k % a->length), a->dropout_p) / (1 - a->dropout_p);
}

static void accumulate(float *to, int64_t row, double weight, const float *from, int64_t other,
                       int64_t width) {
  for (int64_t d = 0; d < width; d++)
    to[row * width + d] += (float)(weight * from[other * width + d]);
}

/* The two directions decline different lengths, so that Graft has to run the other one. */
static graft_status attend(graft_call *call) {
  attention a;
  if (!read_attention(call->args, &call->args[4], &call->args[7], &a) || a.length == 4)
    return GRAFT_DECLINED;
  a.seed = *(uint64_t *)data(call->results[6].tensor) = call->seed;
  a.offset = *(uint64_t *)data(call->results[7].tensor) = call->offset;
  float *output = zeroed(call->results), *logsumexp = floats(&call->results[1]);
  for (int64_t row = 0; row < a.heads * a.length; row++) {
    const int64_t first = row - row % a.length;
    double total = 0;
    for (int64_t k = first; k < first + a.length; k++) total += exp(score(&a, row, k));
    logsumexp[row] = (float)log(total);
    for (int64_t k = first; k < first + a.length; k++)
      accumulate(output, row, exp(score(&a, row, k)) / total * dropout_factor(&a, row, k), a.value,
                 k, a.value_width);
  }
  call->results[4] = call->results[5] = (graft_value){.kind = GRAFT_KIND_INT, .integer = a.length};
  return NULL;
}

static graft_status attend_backward(graft_call *call) {
  attention a;
  if (!read_attention(call->args + 1, &call->args[12], &call->args[16], &a) || a.length % 2)
    return GRAFT_DECLINED;
  if (a.dropout_p != 0) {
    a.seed = *(const uint64_t *)data(call->args[14].tensor);
    a.offset = *(const uint64_t *)data(call->args[15].tensor);
  }
  const float *grad = floats(call->args), *output = floats(&call->args[6]);
  float *to_query = zeroed(call->results), *to_key = zeroed(call->results + 1);
  float *to_value = zeroed(call->results + 2);
  for (int64_t row = 0; row < a.heads * a.length; row++)
    for (int64_t k = row - row % a.length; k < row - row % a.length + a.length; k++) {
      const double weight = exp(score(&a, row, k) - floats(&call->args[7])[row]);
      const double factor = dropout_factor(&a, row, k);
      const double slope = a.scale * weight *
                           (factor * dot(grad, row, a.value, k, a.value_width) -
                            dot(grad, row, output, row, a.value_width));
      accumulate(to_query, row, slope, a.key, k, a.width);
      accumulate(to_key, k, slope, a.query, row, a.width);
      accumulate(to_value, k, weight * factor, grad, row, a.value_width);
    }
  return NULL;
}

/* Stands for a kernel that was written before GRAFT_KERNEL_TAKES_ANY_ATTENTION. */
static graft_status expect_plain_attention(graft_call *call) {
  const bool is_backward = call->result_count == 4;
  const graft_value *qkv = call->args + is_backward;
  if (call->args[is_backward ? 12 : 4].real != 0 ||
      qkv[2].tensor->sizes[3] != qkv[0].tensor->sizes[3])
    return host->fail(GRAFT_CODE_FAILED, "this call is not plain");
  return GRAFT_DECLINED;
}

#define ATTENTION                                                                             \
  "aten::_scaled_dot_product_fused_attention_overrideable(Tensor query, Tensor key, "         \
  "Tensor value, Tensor? attn_bias=None, float dropout_p=0.0, bool is_causal=False, "         \
  "bool return_debug_mask=False, *, float? scale=None) -> (Tensor output, Tensor logsumexp, " \
  "Tensor cum_seq_q, Tensor cum_seq_k, SymInt max_q, SymInt max_k, Tensor philox_seed, "      \
  "Tensor philox_offset, Tensor debug_attn_mask)"
#define ATTENTION_BACKWARD                                                                       \
  "aten::_scaled_dot_product_fused_attention_overrideable_backward(Tensor grad_out, "            \
  "Tensor query, Tensor key, Tensor value, Tensor attn_bias, bool[4] grad_input_mask, "          \
  "Tensor out, Tensor logsumexp, Tensor cum_seq_q, Tensor cum_seq_k, SymInt max_q, "             \
  "SymInt max_k, float dropout_p, bool is_causal, Tensor philox_seed, Tensor philox_offset, *, " \
  "float? scale=None) -> (Tensor grad_query, Tensor grad_key, Tensor grad_value, "               \
  "Tensor grad_attn_bias)"

/* ------------------------------------------------------------------------ RMSNorm */

/* Declines a layer with no weight. */
static graft_status rms_norm(graft_call *call) {
  const graft_value *input = call->args, *weight = &call->args[2], *eps = &call->args[3];
  if (weight->kind == GRAFT_KIND_NONE) return GRAFT_DECLINED;
  const int64_t width = weight->tensor->element_count;
  const float *x = floats(input);
  for (int64_t row = 0; row < input->tensor->element_count / width; row++) {
    const double square = dot(x, row, x, row, width) / (double)width;
    const double rstd = 1 / sqrt(square + (eps->kind == GRAFT_KIND_NONE ? 0x1p-23 : eps->real));
    floats(&call->results[1])[row] = (float)rstd;
    for (int64_t d = 0; d < width; d++)
      floats(call->results)[row * width + d] =
          (float)(x[row * width + d] * rstd * floats(weight)[d]);
  }
  return NULL;
}

/* Also declines odd widths, and a call that wants only one gradient. */
static graft_status rms_norm_backward(graft_call *call) {
  const graft_value *weight = &call->args[4], *wanted = call->args[5].items;
  if (!wanted[0].boolean || !wanted[1].boolean || weight->tensor->element_count % 2)
    return GRAFT_DECLINED;
  const int64_t width = weight->tensor->element_count;
  const float *grad = floats(call->args), *x = floats(&call->args[1]), *w = floats(weight);
  float *to_weight = zeroed(&call->results[1]);
  for (int64_t first = 0; first < call->args->tensor->element_count; first += width) {
    const double rstd = floats(&call->args[3])[first / width];
    double mean = 0;
    for (int64_t d = 0; d < width; d++)
      mean += grad[first + d] * w[d] * x[first + d] * rstd / (double)width;
    for (int64_t d = 0; d < width; d++) {
      const double unit = x[first + d] * rstd;
      floats(call->results)[first + d] = (float)(rstd * (grad[first + d] * w[d] - unit * mean));
      to_weight[d] += (float)(grad[first + d] * unit);
    }
  }
  return NULL;
}

/* ------------------------------------------------------------------------ Recurrent layers */

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }

/* An LSTM or a tanh RNN of one layer, one direction, no bias and no projection, with time first. */
static graft_status recur(graft_call *call) {
  const graft_value *args = call->args, *params = args[2].items;
  if (args[2].count != 2 || args[8].boolean) return GRAFT_DECLINED;
  const bool is_lstm = args[1].kind == GRAFT_KIND_LIST;
  const graft_value *states = is_lstm ? args[1].items : &args[1];
  const int64_t *sizes = args[0].tensor->sizes, batch = sizes[1], width = states->tensor->sizes[2];
  const size_t state_bytes = (size_t)(batch * width) * sizeof(float);
  float *hidden = memcpy(floats(&call->results[1]), floats(states), state_bytes);
  float *cells =
      is_lstm ? memcpy(floats(&call->results[2]), floats(states + 1), state_bytes) : NULL;
  for (int64_t step = 0; step < sizes[0]; step++) {
    float *output = floats(call->results) + step * batch * width;
    for (int64_t at = 0; at < batch * width; at++) {
      double gates[4] = {0};
      for (int64_t gate = 0; gate < (is_lstm ? 4 : 1); gate++) {
        const int64_t row = gate * width + at % width;
        gates[gate] = dot(floats(params), row, floats(args), step * batch + at / width, sizes[2]) +
                      dot(floats(params + 1), row, hidden, at / width, width);
      }
      if (cells)
        cells[at] = (float)(sigmoid(gates[1]) * cells[at] + sigmoid(gates[0]) * tanh(gates[2]));
      output[at] = (float)(cells ? sigmoid(gates[3]) * tanh((double)cells[at]) : tanh(gates[0]));
    }
    memcpy(hidden, output, state_bytes);
  }
  return NULL;
}

#define RECURRENT(name, state)                \
  "aten::" name ".input(Tensor input, " state \
  " hx, Tensor[] params, bool has_biases, "   \
  "int num_layers, float dropout, bool train, bool bidirectional, bool batch_first) -> "
