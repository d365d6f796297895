/* An add-on: a kernel for the op of int8_weight.py on `sim`, which has the source of neither.
 *
 *   cc -O3 -shared -fPIC -I include examples/rules/int8_sim.c -o int8_sim.so */
#include <graft/plugin.h>
#include <graft/sim.h>

static const graft_host *host;
static const graft_sim_launcher *sim;

enum { BIAS, INPUT, CODES, SCALES, OUT, TENSOR_COUNT };

typedef struct shape {
  int64_t rows, depth, columns;
} shape;

/* Runs on sim's stream, some time after `addmm` has returned. */
static graft_status multiply(char *const data[], const void *arguments) {
  const shape size = *(const shape *)arguments;
  const float *bias = (float *)data[BIAS], *input = (float *)data[INPUT];
  const float *scales = (float *)data[SCALES];
  for (int64_t i = 0; i < size.rows; i++) {
    float *restrict sums = (float *)data[OUT] + i * size.columns;
    for (int64_t j = 0; j < size.columns; j++) sums[j] = 0;
    for (int64_t k = 0; k < size.depth; k++) {
      const float factor = input[i * size.depth + k];
      const int8_t *codes = (int8_t *)data[CODES] + k * size.columns;
      for (int64_t j = 0; j < size.columns; j++) sums[j] += factor * (float)codes[j];
    }
    for (int64_t j = 0; j < size.columns; j++) sums[j] = bias[j] + sums[j] * scales[j];
  }
  return NULL;
}

static graft_status addmm(graft_call *call) {
  static const int32_t ranks[OUT] = {[BIAS] = 1, [INPUT] = 2, [CODES] = 2, [SCALES] = 1};
  const graft_tensor *tensors[TENSOR_COUNT];
  /* What is declined runs as the op's own PyTorch code, which broadcasts or explains the error. */
  for (int i = 0; i < OUT; i++) {
    if (call->args[i].kind != GRAFT_KIND_TENSOR) return GRAFT_DECLINED;
    tensors[i] = call->args[i].tensor;
    const graft_dtype dtype = i == CODES ? GRAFT_DTYPE_INT8 : GRAFT_DTYPE_FLOAT32;
    if (tensors[i]->dtype != dtype || tensors[i]->rank != ranks[i] || !tensors[i]->element_count)
      return GRAFT_DECLINED;
  }
  const shape size = {tensors[INPUT]->sizes[0], tensors[INPUT]->sizes[1], tensors[CODES]->sizes[1]};
  if (tensors[CODES]->sizes[0] != size.depth || tensors[BIAS]->sizes[0] != size.columns ||
      tensors[SCALES]->sizes[0] != size.columns)
    return GRAFT_DECLINED;

  const int64_t sizes[] = {size.rows, size.columns};
  graft_status status =
      host->allocate_result(call, 0, GRAFT_DTYPE_FLOAT32, 2, sizes, &tensors[OUT]);
  return status ? status : sim->launch(call, multiply, tensors, TENSOR_COUNT, &size, sizeof size);
}

static const graft_kernel rows[] = {{
    .schema = "int8::addmm(Tensor bias, Tensor input, Tensor codes, Tensor scales) -> Tensor",
    .run = addmm,
    .dtypes = GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32) | GRAFT_DTYPE_BIT(GRAFT_DTYPE_INT8),
    .flags = GRAFT_KERNEL_SIZES_RESULTS,
}};
static const graft_kernel_ops kernels = GRAFT_KERNEL_OPS(rows);

graft_status graft_addon_entry(const graft_host *given) {
  if (given->abi_major != GRAFT_ABI_MAJOR) return GRAFT_DECLINED;
  host = given;
  sim = host->find_extension("sim", GRAFT_SIM_LAUNCHER);
  if (!sim) return host->fail(GRAFT_CODE_INVALID, "it needs the device sim, with its launcher");
  return host->add_kernels("sim", &kernels);
}
