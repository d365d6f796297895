/* Clauses about graft_program_ops.claim and .call. Each offers variants of an op in every floating
 * dtype, and holds those that are claimed to the op's definition. */
#include <graft/attention.h>
#include <math.h>

#include "contract/clauses/clauses.h"
#include "contract/fixture/library_call.h"
#include "runtime/base/dtype.h"

#define AT(o, ...) (*operand_at(o, (const int64_t[OPERAND_MAX_RANK]){__VA_ARGS__}))

/* Fills in the call. Each bit of `variant` chooses something. */
typedef void call_maker(fixture *fx, graft_dtype dtype, unsigned variant, library_call *call);

static stream start(fixture *fx) {
  const stream s = stream_start(fx, 0);
  target_describe(fx, s.device);
  NEED(fx, programs, claim);
  return s;
}

static void check_variants(fixture *fx, call_maker *make, unsigned variant_count) {
  static const graft_dtype dtypes[] = {GRAFT_DTYPE_FLOAT32, GRAFT_DTYPE_FLOAT64,
                                       GRAFT_DTYPE_FLOAT16, GRAFT_DTYPE_BFLOAT16};
  const stream s = start(fx);
  bool has_claimed = false;
  for (size_t i = 0; i < GRAFT_COUNT_OF(dtypes); i++) {
    if (s.device->info.missing_dtypes & GRAFT_DTYPE_BIT(dtypes[i])) continue;
    for (unsigned variant = 0; variant < variant_count; variant++) {
      const fixture_holding *mark = fx->holdings;
      library_call call = {.stream = s};
      make(fx, dtypes[i], variant, &call);
      if (library_call_offer(fx, &call)) {
        has_claimed = true;
        library_call_check(fx, &call);
      }
      fixture_unwind(fx, mark);
    }
  }
  if (!has_claimed) fixture_not_applicable(fx, "the plugin claims none of these ops");
}

static graft_dtype widened(graft_dtype dtype) {
  return dtype == GRAFT_DTYPE_FLOAT64 ? dtype : GRAFT_DTYPE_FLOAT32;
}

/* ------------------------------------------------------------------------ Products */

static void make_dot(fixture *fx, graft_dtype dtype, unsigned variant, library_call *call) {
  const bool turns_left = variant & 1, turns_right = variant & 2, has_bias = variant & 4;
  const graft_dtype out_dtype = variant & 8 ? widened(dtype) : dtype;
  const bool is_odd = variant & 16;
  const int64_t batch = variant & 32 ? 3 : 1, rows = is_odd ? 5 : 16, columns = is_odd ? 7 : 32,
                depth = is_odd ? 9 : 24;
  fixture_doing(fx,
                "a dot of %" PRId64 " by %" PRId64 "%s and %" PRId64 " by %" PRId64
                "%s%s, in a batch of %" PRId64 ", %s into %s",
                rows, depth, turns_left ? " transposed" : "", depth, columns,
                turns_right ? " transposed" : "", has_bias ? " with a bias" : "", batch,
                graft_dtype_name(dtype), graft_dtype_name(out_dtype));
  call->op = GRAFT_LIBRARY_DOT;
  const operand *left = library_call_add_input(
      fx, call, dtype, (tensor_shape){3, {batch, rows, depth}, 1, turns_left});
  const operand *right = library_call_add_input(
      fx, call, dtype, (tensor_shape){3, {batch, depth, columns}, 1, turns_right});
  const operand *bias =
      has_bias
          ? library_call_add_input(fx, call, out_dtype, (tensor_shape){3, .sizes = {1, 1, columns}})
          : NULL;
  const operand *out = library_call_add_output(fx, call, out_dtype,
                                               (tensor_shape){3, .sizes = {batch, rows, columns}});
  for (int64_t position = 0, at[OPERAND_MAX_RANK] = {0}; position < out->tensor.element_count;
       position++) {
    operand_locate(out, position, at);
    double *sum = operand_at(out, at);
    if (bias) *sum = *operand_at(bias, at);
    for (int64_t k = 0; k < depth; k++)
      *sum += AT(left, at[0], at[1], k) * AT(right, at[0], k, at[2]);
  }
}

void clause_claims_dot(fixture *fx) { check_variants(fx, make_dot, 64); }

void clause_claims_unknown(fixture *fx) {
  library_call call = {.stream = start(fx)};
  make_dot(fx, GRAFT_DTYPE_FLOAT32, 4, &call);
  call.op = 1000;
  fixture_doing(fx, "an offer of op 1000, which a later ABI may have");
  if (library_call_offer(fx, &call)) fixture_broken(fx, "programs.claim took it");
}

/* ------------------------------------------------------------------------ Convolution */

enum { INPUT, WEIGHT, OUTPUT };

/* The input's element that a tap of the weight meets at an element of the output. False if that is
 * in the padding. */
static bool find_input(const graft_conv *conv, const operand *const *tensors,
                       int64_t at[3][OPERAND_MAX_RANK]) {
  const int64_t group = at[OUTPUT][1] / (tensors[OUTPUT]->sizes[1] / conv->groups);
  at[INPUT][0] = at[OUTPUT][0];
  at[INPUT][1] = group * tensors[WEIGHT]->sizes[1] + at[WEIGHT][1];
  for (int32_t d = 2; d < tensors[INPUT]->rank; d++) {
    at[INPUT][d] = at[OUTPUT][d] * conv->stride[d - 2] - conv->padding[d - 2] +
                   at[WEIGHT][d] * conv->dilation[d - 2];
    if (at[INPUT][d] < 0 || at[INPUT][d] >= tensors[INPUT]->sizes[d]) return false;
  }
  return true;
}

/* All three passes go through the same triples of elements, and differ in which one they sum to. */
static void convolve(const graft_conv *conv, const operand *const *tensors, int made) {
  const int first = (made + 1) % 3, second = (made + 2) % 3;
  const int64_t tap_count = tensors[WEIGHT]->tensor.element_count / tensors[WEIGHT]->sizes[0];
  int64_t at[3][OPERAND_MAX_RANK] = {{0}};
  for (int64_t position = 0; position < tensors[OUTPUT]->tensor.element_count; position++) {
    operand_locate(tensors[OUTPUT], position, at[OUTPUT]);
    for (int64_t tap = 0; tap < tap_count; tap++) {
      operand_locate(tensors[WEIGHT], at[OUTPUT][1] * tap_count + tap, at[WEIGHT]);
      if (find_input(conv, tensors, at))
        *operand_at(tensors[made], at[made]) +=
            *operand_at(tensors[first], at[first]) * *operand_at(tensors[second], at[second]);
    }
  }
}

static void make_conv(fixture *fx, graft_dtype dtype, unsigned variant, library_call *call) {
  static const char *const passes[] = {"the input's gradient", "the weight's gradient",
                                       "the output"};
  static const graft_library_op ops[] = {GRAFT_LIBRARY_CONV_INPUT_GRADIENT,
                                         GRAFT_LIBRARY_CONV_WEIGHT_GRADIENT, GRAFT_LIBRARY_CONV};
  const bool is_channels_last = variant & 1, is_plain = !(variant & 2);
  const int made = 2 - (int)(variant / 4 % 3);
  const int32_t spatial = 1 + (int32_t)(variant / 12);
  const bool has_bias = !is_plain && made != WEIGHT;
  fixture_doing(fx, "%s of a %s convolution in %d dimensions%s%s", passes[made],
                graft_dtype_name(dtype), spatial, is_channels_last ? ", channels-last" : "",
                is_plain ? "" : ", with strides, dilation and groups");

  graft_conv *conv = fixture_heap(fx, sizeof *conv);
  *conv = (graft_conv){.struct_size = sizeof *conv, .groups = is_plain ? 1 : 2};
  tensor_shape shapes[3];
  for (int i = 0; i < 3; i++)
    shapes[i] = (tensor_shape){2 + spatial, {2, 8}, 1, is_channels_last ? spatial : 0};
  shapes[WEIGHT].sizes[0] = 8;
  shapes[WEIGHT].sizes[1] = 8 / conv->groups;
  for (int32_t d = 0; d < spatial; d++) {
    conv->stride[d] = is_plain ? 1 : 2 - d % 2;
    conv->padding[d] = d < 2;
    conv->dilation[d] = is_plain || d + 1 < spatial ? 1 : 2;
    const int64_t size = 6 - d, taps = 3 - (d > 0);
    shapes[INPUT].sizes[d + 2] = size;
    shapes[WEIGHT].sizes[d + 2] = taps;
    shapes[OUTPUT].sizes[d + 2] =
        (size + 2 * conv->padding[d] - conv->dilation[d] * (taps - 1) - 1) / conv->stride[d] + 1;
  }

  call->op = ops[made];
  call->attributes = conv;
  const operand *tensors[3];
  const int first = made == OUTPUT ? INPUT : OUTPUT, second = made == WEIGHT ? INPUT : WEIGHT;
  tensors[first] = library_call_add_input(fx, call, dtype, shapes[first]);
  tensors[second] = library_call_add_input(fx, call, dtype, shapes[second]);
  const operand *out = tensors[made] = library_call_add_output(fx, call, dtype, shapes[made]);
  convolve(conv, tensors, made);
  if (!has_bias) return;
  const operand *bias = library_call_add_input(fx, call, dtype, (tensor_shape){1, .sizes = {8}});
  for (int64_t position = 0, at[OPERAND_MAX_RANK] = {0}; position < out->tensor.element_count;
       position++) {
    operand_locate(out, position, at);
    *operand_at(out, at) += AT(bias, at[1]);
  }
}

void clause_claims_conv(fixture *fx) { check_variants(fx, make_conv, 36); }

/* ------------------------------------------------------------------------ Attention */

enum { BATCH = 2, HEADS = 4, QUERIES = 5, KEYS = 9, WIDTH = 8, SEED = 1234, OFFSET = 56 };

/* The checker links to no maths library. These two serve for numbers of modest size. */
static double exponential(double x) {
  if (x < -700) return 0;
  double sum = 1;
  for (int term = 24; term; term--) sum = 1 + sum * x / 16 / term;
  for (int i = 0; i < 4; i++) sum *= sum;
  return sum;
}

static double logarithm(double x) {
  double guess = 0;
  for (int i = 0; i < 40; i++) guess += 2 * (x - exponential(guess)) / (x + exponential(guess));
  return guess;
}

typedef struct attention {
  const graft_attention *settings;
  const operand *query, *key, *value, *bias, *output, *logsumexp;
  const operand *grad_output, *grads[3]; /* NULL in the forward op. */
} attention;

/* One query. `at` has its batch, head and position. */
typedef struct attention_row {
  int64_t at[OPERAND_MAX_RANK], key_head;
  double weights[KEYS], gains[KEYS]; /* The second is dropout's. */
} attention_row;

#define OF_QUERY(o, row, d) AT(o, (row)->at[0], (row)->at[1], (row)->at[2], d)
#define OF_KEY(o, row, k, d) AT(o, (row)->at[0], (row)->key_head, k, d)

static attention_row attend(const attention *op, int64_t number) {
  attention_row row = {.key_head = 0};
  operand_locate(op->logsumexp, number, row.at);
  row.key_head = row.at[1] / (HEADS / op->key->sizes[1]);
  const double chance = op->settings->dropout_p;
  const uint64_t row_key = graft_attention_row_key(SEED, OFFSET, (uint64_t)number);
  double total = 0;
  for (int64_t k = 0; k < KEYS; k++) {
    double score = op->bias ? OF_QUERY(op->bias, &row, k) : 0;
    for (int64_t d = 0; d < WIDTH; d++)
      score += op->settings->scale * OF_QUERY(op->query, &row, d) * OF_KEY(op->key, &row, k, d);
    row.weights[k] = op->settings->is_causal && k > row.at[2] ? 0 : exponential(score);
    row.gains[k] = graft_attention_keeps(row_key, (uint32_t)k, chance) / (1 - chance);
    total += row.weights[k];
  }
  *operand_at(op->logsumexp, row.at) = total > 0 ? logarithm(total) : 0;
  for (int64_t k = 0; k < KEYS && total > 0; k++) row.weights[k] /= total;
  for (int64_t d = 0; d < WIDTH; d++) {
    OF_QUERY(op->output, &row, d) = 0;
    for (int64_t k = 0; k < KEYS; k++)
      OF_QUERY(op->output, &row, d) +=
          row.weights[k] * row.gains[k] * OF_KEY(op->value, &row, k, d);
  }
  return row;
}

static void differentiate(const attention *op, const attention_row *row) {
  for (int64_t k = 0; k < KEYS; k++) {
    double slope = 0;
    for (int64_t d = 0; d < WIDTH; d++)
      slope += OF_QUERY(op->grad_output, row, d) *
               (row->gains[k] * OF_KEY(op->value, row, k, d) - OF_QUERY(op->output, row, d));
    slope *= row->weights[k] * op->settings->scale;
    for (int64_t d = 0; d < WIDTH; d++) {
      OF_QUERY(op->grads[0], row, d) += slope * OF_KEY(op->key, row, k, d);
      OF_KEY(op->grads[1], row, k, d) += slope * OF_QUERY(op->query, row, d);
      OF_KEY(op->grads[2], row, k, d) +=
          row->weights[k] * row->gains[k] * OF_QUERY(op->grad_output, row, d);
    }
  }
}

static void add_bias_and_dropout(fixture *fx, graft_dtype dtype, library_call *call,
                                 attention *op) {
  if (op->settings->has_bias) {
    op->bias = library_call_add_input(fx, call, dtype,
                                      (tensor_shape){4, .sizes = {BATCH, 1, QUERIES, KEYS}});
    for (int64_t k = 0; k < KEYS; k++) AT(op->bias, 1, 0, 2, k) = -INFINITY;
  }
  if (op->settings->dropout_p == 0) return;
  const tensor_shape one = {1, .sizes = {1}};
  AT(library_call_add_input(fx, call, GRAFT_DTYPE_INT64, one), 0) = SEED;
  AT(library_call_add_input(fx, call, GRAFT_DTYPE_INT64, one), 0) = OFFSET;
}

static void make_attention(fixture *fx, graft_dtype dtype, unsigned variant, library_call *call) {
  graft_attention *settings = fixture_heap(fx, sizeof *settings);
  *settings = (graft_attention){.struct_size = sizeof *settings,
                                .scale = 0.125,
                                .is_causal = variant & 1,
                                .has_bias = variant >> 1 & 1,
                                .dropout_p = variant & 4 ? 0.25 : 0};
  const bool has_heads_inside = variant & 8, is_grouped = variant & 16, is_backward = variant & 32;
  fixture_doing(fx, "%s%s attention%s%s%s%s%s", is_backward ? "the gradients of " : "",
                graft_dtype_name(dtype), settings->is_causal ? ", causal" : "",
                settings->has_bias ? ", with a bias that hides a whole row" : "",
                variant & 4 ? ", with dropout" : "", is_grouped ? ", with grouped heads" : "",
                has_heads_inside ? ", with heads inside positions" : "");
  const tensor_shape query = {4, {BATCH, HEADS, QUERIES, WIDTH}, 1, has_heads_inside};
  const tensor_shape key = {4, {BATCH, is_grouped ? 2 : HEADS, KEYS, WIDTH}, 1, has_heads_inside};
  const tensor_shape by_query = {3, .sizes = {BATCH, HEADS, QUERIES}};

  call->op = is_backward ? GRAFT_LIBRARY_ATTENTION_BACKWARD : GRAFT_LIBRARY_ATTENTION;
  call->attributes = settings;
  attention op = {.settings = settings, .query = library_call_add_input(fx, call, dtype, query)};
  op.key = library_call_add_input(fx, call, dtype, key);
  op.value = library_call_add_input(fx, call, dtype, key);
  if (is_backward) op.grad_output = library_call_add_input(fx, call, dtype, query);
  operand *(*const add_result)(fixture *, library_call *, graft_dtype, tensor_shape) =
      is_backward ? library_call_add_input : library_call_add_output;
  op.output = add_result(fx, call, dtype, query);
  op.logsumexp = add_result(fx, call, widened(dtype), by_query);
  add_bias_and_dropout(fx, dtype, call, &op);
  for (int i = 0; is_backward && i < 3; i++)
    op.grads[i] = library_call_add_output(fx, call, dtype, i ? key : query);

  for (int64_t number = 0; number < op.logsumexp->tensor.element_count; number++) {
    const attention_row row = attend(&op, number);
    if (is_backward) differentiate(&op, &row);
  }
}

void clause_claims_attention(fixture *fx) { check_variants(fx, make_attention, 64); }
