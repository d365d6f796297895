#include "sim/products.h"

#include <stdlib.h>
#include <string.h>

#include "common/halves.h"
#include "sim/launch.h"

enum { OUT, LEFT, RIGHT, OPERAND_COUNT };

typedef struct matrices {
  graft_dtype dtype;
  int64_t sizes[3], strides[3];
} matrices;

typedef struct batch_product {
  matrices operands[OPERAND_COUNT];
  graft_precision precision;
} batch_product;

/* Rounds as coarsely as the precision allows, to expose a program that relies on more digits. */
static float read_factor(const char *data, int64_t at, graft_dtype dtype,
                         graft_precision precision) {
  if (dtype != GRAFT_DTYPE_FLOAT32) return halves_widen(((const uint16_t *)data)[at], dtype);
  const float value = ((const float *)data)[at];
  if (precision == GRAFT_PRECISION_HIGHEST) return value;
  return halves_round_digits(value, precision == GRAFT_PRECISION_HIGH ? 11 : 8);
}

static void pack_row(const batch_product *job, int operand, const char *data, int64_t batch,
                     int64_t row, float *out_row) {
  const matrices *factor = &job->operands[operand];
  const int64_t start = batch * factor->strides[0] + row * factor->strides[1];
  for (int64_t i = 0; i < factor->sizes[2]; i++)
    out_row[i] = read_factor(data, start + i * factor->strides[2], factor->dtype, job->precision);
}

/* Sums in double, so that accuracy does not fall with depth. */
static void multiply_row(const batch_product *job, const float *left_row, const float *right,
                         double *sums, char *out, int64_t start) {
  const matrices *result = &job->operands[OUT];
  const int64_t width = result->sizes[2];
  memset(sums, 0, (size_t)width * sizeof *sums);
  for (int64_t k = 0; k < job->operands[LEFT].sizes[2]; k++)
    for (int64_t j = 0; j < width; j++) sums[j] += (double)left_row[k] * right[k * width + j];
  for (int64_t j = 0; j < width; j++) {
    if (result->dtype == GRAFT_DTYPE_FLOAT32)
      ((float *)out)[start + j] = (float)sums[j];
    else
      ((uint16_t *)out)[start + j] = halves_round((float)sums[j], result->dtype);
  }
}

static graft_status run_product(char *const data[SIM_JOB_EXTENTS], const void *arguments) {
  const batch_product *job = arguments;
  const matrices *result = &job->operands[OUT];
  const int64_t depth = job->operands[LEFT].sizes[2], width = result->sizes[2];
  double *sums =
      malloc((size_t)width * sizeof *sums + (size_t)(depth * (width + 1)) * sizeof(float));
  if (!sums) return sim_host->fail(GRAFT_CODE_FAILED, "sim: the host has no memory for a product");
  float *left_row = (float *)(sums + width), *right = left_row + depth;
  for (int64_t batch = 0; batch < result->sizes[0]; batch++) {
    for (int64_t k = 0; k < depth; k++)
      pack_row(job, RIGHT, data[RIGHT], batch, k, right + k * width);
    for (int64_t row = 0; row < result->sizes[1]; row++) {
      pack_row(job, LEFT, data[LEFT], batch, row, left_row);
      multiply_row(job, left_row, right, sums, data[OUT],
                   batch * result->strides[0] + row * result->strides[1]);
    }
  }
  free(sums);
  return NULL;
}

static bool runs_along(const graft_tensor *tensor, int unit) {
  return tensor->strides[unit] == 1 && tensor->strides[3 - unit] >= tensor->sizes[unit];
}

static bool is_as_promised(const graft_matmul *product) {
  const graft_tensor *out = product->out, *left = product->left, *right = product->right;
  if (out->rank != 3 || left->rank != 3 || right->rank != 3) return false;
  const bool sizes_fit = left->sizes[0] == out->sizes[0] && right->sizes[0] == out->sizes[0] &&
                         left->sizes[1] == out->sizes[1] && right->sizes[2] == out->sizes[2] &&
                         left->sizes[2] == right->sizes[1];
  const bool dtypes_fit = left->dtype == right->dtype &&
                          left->element_size_bytes <= sizeof(float) &&
                          (out->dtype == left->dtype || out->dtype == GRAFT_DTYPE_FLOAT32);
  return sizes_fit && dtypes_fit && left->element_count && right->element_count &&
         runs_along(out, 2) && (runs_along(left, 1) || runs_along(left, 2)) &&
         (runs_along(right, 1) || runs_along(right, 2));
}

graft_status sim_products_multiply(const graft_matmul *product) {
  const graft_call call = {.name = "matmul", .device = product->device, .stream = product->stream};
  if (!is_as_promised(product)) return sim_launch_refuse(&call, "the operands form no product");
  const graft_tensor *const tensors[] = {product->out, product->left, product->right};
  batch_product job = {.precision = product->settings->matmul_precision};
  for (int i = 0; i < OPERAND_COUNT; i++) {
    job.operands[i].dtype = tensors[i]->dtype;
    memcpy(job.operands[i].sizes, tensors[i]->sizes, sizeof job.operands[i].sizes);
    memcpy(job.operands[i].strides, tensors[i]->strides, sizeof job.operands[i].strides);
  }
  return sim_launch(&call, run_product, tensors, &job, sizeof job);
}
