/* The device `claiming`: `plain`, with a library that claims every op in any floating dtype. It
 * records each call, and fails one that breaks a promise of program.h. For tests/claims.
 * $CLAIMING_FLAW may name one of those in `has_flaw` below, to show that the contract can fail. */
#define graft_plugin_entry plain_entry
#include "plain.c" /* NOLINT(bugprone-suspicious-include) */
#undef graft_plugin_entry

#include <graft/attention.h>
#include <math.h>

#include "../../devices/common/halves.h"
#include "../compiler/interpreter/lapack.h"
#include "claiming_spectra.h"

enum { MAX_CALLS = 256 };

/* For ctypes. A call is its op, the dtypes of its first input and output, and how many inputs. */
GRAFT_EXPORT int32_t claiming_calls[MAX_CALLS][4];
GRAFT_EXPORT int claiming_call_count, claiming_offer_count, claiming_launch_count;

GRAFT_EXPORT int claiming_precision; /* Of the latest call. */

/* What `claim` declines, and whether it fails. The ops have a bit each. */
GRAFT_EXPORT int claiming_declined_ops, claiming_declines_bias, claiming_fails;

/* The attention op, if any, that makes its dropout from another seed than it is given. */
GRAFT_EXPORT int claiming_op_with_own_dropout;

static bool has_flaw(const char *name) {
  const char *chosen = getenv("CLAIMING_FLAW");
  return chosen && !strcmp(chosen, name);
}

/* ------------------------------------------------------------------------ Elements */

static void *element_at(const graft_tensor *tensor, const int64_t *at) {
  int64_t offset = 0;
  for (int32_t d = 0; d < tensor->rank; d++) offset += at[d] * tensor->strides[d];
  return (char *)tensor->handle + tensor->offset_bytes + offset * tensor->element_size_bytes;
}

static double get(const graft_tensor *tensor, const int64_t *at) {
  const void *element = element_at(tensor, at);
  if (tensor->dtype == GRAFT_DTYPE_FLOAT64) return *(const double *)element;
  if (tensor->dtype == GRAFT_DTYPE_FLOAT32) return *(const float *)element;
  return halves_widen(*(const uint16_t *)element, tensor->dtype);
}

static void put(const graft_tensor *tensor, const int64_t *at, double value) {
  void *element = element_at(tensor, at);
  if (tensor->dtype == GRAFT_DTYPE_FLOAT64)
    *(double *)element = value;
  else if (tensor->dtype == GRAFT_DTYPE_FLOAT32)
    *(float *)element = (float)value;
  else
    *(uint16_t *)element = halves_round((float)value, tensor->dtype);
}

/* Of the element with that number in row-major order. */
static void find_coordinates(const graft_tensor *tensor, int64_t position, int64_t *out_at) {
  for (int32_t d = tensor->rank - 1; d >= 0; position /= tensor->sizes[d--])
    out_at[d] = position % tensor->sizes[d];
}

static int64_t position_of(const graft_tensor *tensor, const int64_t *at) {
  int64_t position = 0;
  for (int32_t d = 0; d < tensor->rank; d++) position = position * tensor->sizes[d] + at[d];
  return position;
}

/* ------------------------------------------------------------------------ The library */

static graft_status run_dot(const graft_library_call *call) {
  const graft_tensor *left = call->inputs[0], *right = call->inputs[1], *out = call->outputs[0];
  for (int64_t position = 0; position < out->element_count; position++) {
    int64_t at[3] = {0};
    find_coordinates(out, position, at);
    const int64_t of_bias[] = {0, 0, has_flaw("bias_by_row") ? at[1] % out->sizes[2] : at[2]};
    double sum = call->input_count > 2 ? get(call->inputs[2], of_bias) : 0;
    for (int64_t k = 0; k < left->sizes[2]; k++)
      sum += get(left, (int64_t[]){at[0], at[1], k}) * get(right, (int64_t[]){at[0], k, at[2]});
    put(out, at, sum);
  }
  return NULL;
}

enum { INPUT, WEIGHT, OUTPUT };

/* The input's element that a tap of the weight meets at an element of the output, unless that is in
 * the padding. */
static bool find_input(const graft_conv *conv, const graft_tensor *const *tensors,
                       int64_t at[3][5]) {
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

static bool has_all_windows(const graft_conv *conv, const graft_tensor *const *tensors) {
  for (int32_t d = 2; d < tensors[INPUT]->rank; d++) {
    const int64_t span = conv->dilation[d - 2] * (tensors[WEIGHT]->sizes[d] - 1) + 1;
    const int64_t room = tensors[INPUT]->sizes[d] + 2 * conv->padding[d - 2] - span;
    if (tensors[OUTPUT]->sizes[d] != room / conv->stride[d - 2] + 1) return false;
  }
  return true;
}

/* All three passes go through the same triples of elements, and differ in which one they sum to. */
static graft_status run_conv(const graft_library_call *call) {
  const int made = call->op == GRAFT_LIBRARY_CONV                  ? OUTPUT
                   : call->op == GRAFT_LIBRARY_CONV_INPUT_GRADIENT ? INPUT
                                                                   : WEIGHT;
  const int first = made == OUTPUT ? INPUT : OUTPUT, second = made == WEIGHT ? INPUT : WEIGHT;
  const graft_tensor *tensors[3], *out = call->outputs[0];
  tensors[made] = out;
  tensors[first] = call->inputs[0];
  tensors[second] = call->inputs[1];
  if (!has_all_windows(call->attributes, tensors))
    return host->fail(GRAFT_CODE_INVALID, "the sizes are not those of a convolution");
  double *sums = calloc((size_t)out->element_count, sizeof *sums);
  if (!sums) return host->fail(GRAFT_CODE_OUT_OF_MEMORY, "calloc failed");

  int64_t at[3][5] = {{0}};
  const int64_t tap_count = tensors[WEIGHT]->element_count / tensors[WEIGHT]->sizes[0];
  for (int64_t position = 0; position < tensors[OUTPUT]->element_count; position++) {
    find_coordinates(tensors[OUTPUT], position, at[OUTPUT]);
    for (int64_t tap = 0; tap < tap_count; tap++) {
      find_coordinates(tensors[WEIGHT], at[OUTPUT][1] * tap_count + tap, at[WEIGHT]);
      if (find_input(call->attributes, tensors, at))
        sums[position_of(out, at[made])] +=
            get(tensors[first], at[first]) * get(tensors[second], at[second]);
    }
  }
  for (int64_t position = 0; position < out->element_count; position++) {
    find_coordinates(out, position, at[made]);
    const double bias = call->input_count > 2 ? get(call->inputs[2], &at[made][1]) : 0;
    put(out, at[made],
        sums[position] + (made == INPUT && has_flaw("no_transposed_bias") ? 0 : bias));
  }
  free(sums);
  return NULL;
}

/* One query of attention. */
typedef struct attention_row {
  const graft_library_call *call;
  const graft_attention *settings;
  int64_t batch, head, key_head, position;
  uint64_t dropout_key;
} attention_row;

static attention_row find_row(const graft_library_call *call, int64_t number) {
  const graft_tensor *query = call->inputs[0];
  const int64_t repeats = query->sizes[1] / call->inputs[1]->sizes[1];
  int64_t at[4] = {0};
  find_coordinates(query, number * query->sizes[3], at);
  attention_row row = {call, call->attributes, at[0], at[1], at[1] / repeats, at[2], 0};
  if (row.settings->dropout_p == 0) return row;
  const int64_t origin[GRAFT_PROGRAM_MAX_RANK] = {0};
  const uint64_t *seed = element_at(call->inputs[call->input_count - 2], origin);
  const uint64_t *offset = element_at(call->inputs[call->input_count - 1], origin);
  const bool is_own = call->op == claiming_op_with_own_dropout ||
                      (call->op == GRAFT_LIBRARY_ATTENTION_BACKWARD && has_flaw("own_dropout"));
  row.dropout_key = graft_attention_row_key(*seed + is_own, *offset, (uint64_t)number);
  return row;
}

#define OF_QUERY(row, d) ((int64_t[]){(row)->batch, (row)->head, (row)->position, (d)})
#define OF_KEY(row, k, d) ((int64_t[]){(row)->batch, (row)->key_head, (k), (d)})

/* Of a row of a tensor like the query, and one of a tensor like the key. */
static double product_of(const attention_row *row, int left, int right, int64_t k) {
  const graft_tensor *const *inputs = row->call->inputs;
  double sum = 0;
  for (int64_t d = 0; d < inputs[right]->sizes[3]; d++)
    sum += get(inputs[left], OF_QUERY(row, d)) * get(inputs[right], OF_KEY(row, k, d));
  return sum;
}

static double score_of(const attention_row *row, int64_t k) {
  if (row->settings->is_causal && k > row->position) return -INFINITY;
  const double score = row->settings->scale * product_of(row, 0, 1, k);
  if (!row->settings->has_bias) return score;
  const graft_tensor *bias = row->call->inputs[row->call->op == GRAFT_LIBRARY_ATTENTION ? 3 : 6];
  int64_t *at = OF_QUERY(row, k);
  for (int d = 0; d < 4; d++) at[d] %= bias->sizes[d];
  return score + get(bias, at);
}

static double dropout_factor(const attention_row *row, int64_t k) {
  const double chance = row->settings->dropout_p;
  return graft_attention_keeps(row->dropout_key, (uint32_t)k, chance) / (1 - chance);
}

static graft_status run_attention(const graft_library_call *call) {
  const graft_tensor *value = call->inputs[2], *logsumexp = call->outputs[1];
  for (int64_t number = 0; number < logsumexp->element_count; number++) {
    const attention_row row = find_row(call, number);
    double total = 0;
    for (int64_t k = 0; k < value->sizes[2]; k++) total += exp(score_of(&row, k));
    if (total == 0 && !has_flaw("hidden_row_is_nan")) total = 1;
    put(logsumexp, OF_QUERY(&row, 0), log(total));
    for (int64_t d = 0; d < value->sizes[3]; d++) {
      double sum = 0;
      for (int64_t k = 0; k < value->sizes[2]; k++)
        sum += exp(score_of(&row, k)) * dropout_factor(&row, k) * get(value, OF_KEY(&row, k, d));
      put(call->outputs[0], OF_QUERY(&row, d), sum / total);
    }
  }
  return NULL;
}

/* Adds one query's share to the sums of the three gradients. */
static void differentiate_row(const attention_row *row, double *const *sums) {
  const graft_library_call *call = row->call;
  const graft_tensor *query = call->inputs[0], *key = call->inputs[1], *value = call->inputs[2];
  const graft_tensor *grad = call->inputs[3];
  double mean = 0;
  for (int64_t d = 0; d < value->sizes[3]; d++)
    mean += get(grad, OF_QUERY(row, d)) * get(call->inputs[4], OF_QUERY(row, d));
  for (int64_t k = 0; k < key->sizes[2]; k++) {
    const double weight = exp(score_of(row, k) - get(call->inputs[5], OF_QUERY(row, 0)));
    const double slope = weight * (dropout_factor(row, k) * product_of(row, 3, 2, k) - mean);
    if (call->output_count == 4) put(call->outputs[3], OF_QUERY(row, k), slope);
    for (int64_t d = 0; d < key->sizes[3]; d++) {
      const double scaled = slope * row->settings->scale;
      sums[0][position_of(query, OF_QUERY(row, d))] += scaled * get(key, OF_KEY(row, k, d));
      sums[1][position_of(key, OF_KEY(row, k, d))] += scaled * get(query, OF_QUERY(row, d));
    }
    for (int64_t d = 0; d < value->sizes[3]; d++)
      sums[2][position_of(value, OF_KEY(row, k, d))] +=
          weight * dropout_factor(row, k) * get(grad, OF_QUERY(row, d));
  }
}

static graft_status run_attention_backward(const graft_library_call *call) {
  int64_t starts[4] = {0};
  for (int i = 0; i < 3; i++) starts[i + 1] = starts[i] + call->outputs[i]->element_count;
  double *memory = calloc((size_t)starts[3], sizeof *memory);
  if (!memory) return host->fail(GRAFT_CODE_OUT_OF_MEMORY, "calloc failed");
  double *const sums[] = {memory, memory + starts[1], memory + starts[2]};
  for (int64_t number = 0; number < call->inputs[5]->element_count; number++) {
    const attention_row row = find_row(call, number);
    differentiate_row(&row, sums);
  }
  for (int i = 0; i < 3; i++)
    for (int64_t position = 0; position < call->outputs[i]->element_count; position++) {
      int64_t at[4] = {0};
      find_coordinates(call->outputs[i], position, at);
      put(call->outputs[i], at, sums[i][position]);
    }
  free(memory);
  return NULL;
}

/* ------------------------------------------------------------------------ Linear algebra */

static void read_matrix(const graft_tensor *batch, int64_t number, lapack_number *out_matrix) {
  const int64_t columns = batch->sizes[2];
  for (int64_t i = 0; i < batch->sizes[1] * columns; i++)
    out_matrix[i] = get(batch, (int64_t[]){number, i / columns, i % columns});
}

/* The ranks tell the outputs apart: a matrix, a value for each step, and info. */
static void write_result(const graft_tensor *output, int64_t number, const lapack_problem *solved) {
  const int64_t count = output->element_count / output->sizes[0];
  for (int64_t i = 0; i < count; i++) {
    int64_t at[3] = {0};
    find_coordinates(output, number * count + i, at);
    const lapack_number *values = output->rank == 3 ? solved->x : solved->steps;
    const double value = output->rank == 1 ? solved->info : creal(values[i]);
    if (output->dtype == GRAFT_DTYPE_INT32)
      *(int32_t *)element_at(output, at) = (int32_t)value;
    else
      put(output, at, value);
  }
}

static graft_status run_lapack(const graft_library_call *call) {
  const graft_tensor *like = call->inputs[call->input_count - 1];
  const int64_t rows = like->sizes[1], columns = like->sizes[2];
  if (rows > 1 && call->outputs[0]->strides[1] != 1)
    return host->fail(GRAFT_CODE_INVALID, "a matrix is not column-major");
  lapack_number *numbers = calloc((size_t)(rows * (columns + 1 + rows)), sizeof *numbers);
  if (!numbers) return host->fail(GRAFT_CODE_OUT_OF_MEMORY, "calloc failed");
  lapack_number *steps = numbers + rows * columns, *triangle = steps + rows;
  lapack_problem problem = {rows, columns, numbers, steps, triangle, .info = 0};
  for (int64_t number = 0; number < like->sizes[0]; number++) {
    read_matrix(like, number, problem.x);
    if (call->input_count > 1) read_matrix(call->inputs[0], number, triangle);
    lapack_run(&problem, call->op, call->attributes);
    for (size_t i = 0; i < call->output_count; i++)
      write_result(call->outputs[i], number, &problem);
  }
  free(numbers);
  return NULL;
}

/* ------------------------------------------------------------------------ Transforms */

static bool is_complex(const graft_tensor *tensor) { return tensor->dtype > GRAFT_DTYPE_FLOAT64; }

/* Of float32 or complex64. A real output's input has only the lower half of its frequencies. */
static graft_status run_fft(const graft_library_call *call) {
  const graft_fft *fft = call->attributes;
  const graft_tensor *input = call->inputs[0], *output = call->outputs[0];
  for (int64_t position = 0; position < output->element_count; position++) {
    int64_t at[GRAFT_PROGRAM_MAX_RANK] = {0};
    find_coordinates(output, position, at);
    float *sum = element_at(output, at);
    const int64_t k = at[fft->dim];
    double re = 0, im = 0;
    for (int64_t j = 0; j < fft->length; j++) {
      const bool is_mirrored = j >= input->sizes[fft->dim];
      at[fft->dim] = is_mirrored ? fft->length - j : j;
      const float *x = element_at(input, at);
      const double y = !is_complex(input) ? 0 : is_mirrored ? -x[1] : x[1];
      const double turns = (double)(j * k) / (double)fft->length;
      const double angle = (fft->is_inverse ? 2 : -2) * acos(-1) * turns;
      re += x[0] * cos(angle) - y * sin(angle);
      im += x[0] * sin(angle) + y * cos(angle);
    }
    const bool is_real = !is_complex(input) && 2 * k % fft->length == 0;
    sum[0] = (float)(fft->scale * re);
    if (is_complex(output)) sum[1] = is_real ? 0 : (float)(fft->scale * im);
  }
  return NULL;
}

static graft_status run_spectral(const graft_library_call *call) {
  for (int64_t number = 0; number < call->inputs[0]->sizes[0]; number++)
    if (!spectra_factor(call, number))
      return host->fail(GRAFT_CODE_INVALID, "a matrix is wide, not scaled or not column-major");
  return NULL;
}

/* By op. */
static graft_status (*const library[])(const graft_library_call *call) = {
    [GRAFT_LIBRARY_FFT] = run_fft,
    [GRAFT_LIBRARY_DOT] = run_dot,
    [GRAFT_LIBRARY_CONV] = run_conv,
    [GRAFT_LIBRARY_CONV_INPUT_GRADIENT] = run_conv,
    [GRAFT_LIBRARY_CONV_WEIGHT_GRADIENT] = run_conv,
    [GRAFT_LIBRARY_ATTENTION] = run_attention,
    [GRAFT_LIBRARY_ATTENTION_BACKWARD] = run_attention_backward,
    [GRAFT_LIBRARY_TRIANGULAR_SOLVE] = run_lapack,
    [GRAFT_LIBRARY_CHOLESKY] = run_lapack,
    [GRAFT_LIBRARY_LU] = run_lapack,
    [GRAFT_LIBRARY_GEQRF] = run_lapack,
    [GRAFT_LIBRARY_LDL] = run_lapack,
    [GRAFT_LIBRARY_EIGH] = run_spectral,
    [GRAFT_LIBRARY_SVD] = run_spectral,
};

/* ------------------------------------------------------------------------ The plugin */

static graft_status claim(const graft_library_call *offer) {
  claiming_offer_count++;
  if (claiming_fails) return host->fail(GRAFT_CODE_FAILED, "the library is not licensed");
  if (has_flaw("takes_anything")) return NULL;
  const graft_dtype dtype = offer->inputs[0]->dtype;
  if (offer->op == GRAFT_LIBRARY_FFT) {
    const bool is_single = dtype == GRAFT_DTYPE_FLOAT32 || dtype == GRAFT_DTYPE_COMPLEX64;
    const bool is_even = ((const graft_fft *)offer->attributes)->length % 2 == 0;
    return is_single && is_even ? NULL : GRAFT_DECLINED;
  }
  if (offer->op == GRAFT_LIBRARY_EIGH || offer->op == GRAFT_LIBRARY_SVD)
    return claiming_declined_ops >> offer->op & 1 ? GRAFT_DECLINED : NULL;
  const bool is_known = (size_t)offer->op < sizeof library / sizeof *library && library[offer->op];
  const bool has_bias = offer->op <= GRAFT_LIBRARY_CONV_INPUT_GRADIENT && offer->input_count > 2;
  if (!is_known || dtype < GRAFT_DTYPE_FLOAT16 || dtype > GRAFT_DTYPE_FLOAT64 ||
      claiming_declined_ops >> offer->op & 1 || (has_bias && claiming_declines_bias))
    return GRAFT_DECLINED;
  return NULL;
}

static bool has_positive_strides(const graft_library_call *call) {
  for (size_t i = 0; i < call->input_count; i++)
    for (int32_t d = call->op == GRAFT_LIBRARY_DOT; d < call->inputs[i]->rank; d++)
      if (call->inputs[i]->strides[d] <= 0) return false;
  return true;
}

static graft_status call_library(const graft_library_call *call) {
  if (!has_positive_strides(call))
    return host->fail(GRAFT_CODE_INVALID, "a stride is not positive");
  const int32_t record[] = {(int32_t)call->op, call->inputs[0]->dtype, call->outputs[0]->dtype,
                            (int32_t)call->input_count};
  if (claiming_call_count < MAX_CALLS)
    memcpy(claiming_calls[claiming_call_count++], record, sizeof record);
  claiming_precision = (int)call->settings->matmul_precision;
  return library[call->op](call);
}

static graft_status count_and_launch(const graft_launch *request) {
  claiming_launch_count++;
  return launch(request);
}

GRAFT_EXPORT const graft_plugin *graft_plugin_entry(const graft_host *services) {
  static graft_program_ops claiming_programs;
  static graft_plugin claiming_plugin;
  claiming_programs = programs;
  claiming_programs.launch = count_and_launch;
  claiming_programs.claim = claim;
  claiming_programs.call = call_library;
  claiming_plugin = *plain_entry(services);
  claiming_plugin.name = "claiming";
  claiming_plugin.programs = &claiming_programs;
  return &claiming_plugin;
}
