/* Which calls the host's kernels take. They win by starting fast; on larger operands PyTorch's
 * wider vectors and threads win, so they decline. */
#include <string.h>

#include "common/scalar.h"
#include "common/strided.h"
#include "host/host.h"
#include "host/loops.h"

/* The most elements for a loop that vectorises, and for one that does not. */
enum { VECTOR_LIMIT = 32768, SCALAR_LIMIT = 1024 };

static bool plan_if_small(const graft_tensor *out, const graft_tensor *left,
                          const graft_tensor *right, strided_plan *out_plan) {
  if (out->element_count > VECTOR_LIMIT || !strided_prepare(out, left, right, out_plan))
    return false;
  if (out->element_count <= SCALAR_LIMIT) return true;
  const int64_t *strides = out_plan->axes[0].strides;
  return out_plan->rank == 1 && strides[0] == 1 && strides[1] <= 1 && strides[2] <= 1;
}

/* PyTorch rejects a bool in some places, and a float among integers changes the arithmetic. */
static bool convert_number(const graft_value *value, graft_dtype dtype, scalar_element *out) {
  const bool fits = value->kind == GRAFT_KIND_INT ||
                    (value->kind == GRAFT_KIND_FLOAT && dtype != GRAFT_DTYPE_INT64);
  return fits && scalar_convert(value, dtype, out);
}

static bool equals(const graft_value *value, int64_t number) {
  return (value->kind == GRAFT_KIND_INT && value->integer == number) ||
         (value->kind == GRAFT_KIND_FLOAT && value->real == (double)number);
}

static const host_loops *loops_of(const graft_call *call) { return call->user_data; }

static graft_status unary(const graft_tensor *out, const graft_tensor *self,
                          strided_inner_loop *row) {
  strided_plan plan;
  if (!plan_if_small(out, self, NULL, &plan)) return GRAFT_DECLINED;
  strided_run(&plan, (char *[STRIDED_OPERANDS]){out->address, self->address}, row, NULL);
  return NULL;
}

static graft_status binary(const graft_call *call, strided_inner_loop *row,
                           const scalar_element *alpha) {
  const graft_tensor *out = call->results[0].tensor;
  const graft_tensor *inputs[2] = {NULL, NULL};
  scalar_element numbers[2];
  char *data[STRIDED_OPERANDS] = {out->address};
  for (int i = 0; i < 2; i++) {
    if (call->args[i].kind == GRAFT_KIND_TENSOR) {
      inputs[i] = call->args[i].tensor;
      data[i + 1] = inputs[i]->address;
    } else {
      if (!convert_number(&call->args[i], out->dtype, &numbers[i])) return GRAFT_DECLINED;
      data[i + 1] = (char *)&numbers[i];
    }
  }
  strided_plan plan;
  if (!plan_if_small(out, inputs[0], inputs[1], &plan)) return GRAFT_DECLINED;
  strided_run(&plan, data, row, alpha);
  return NULL;
}

static graft_status binary_with_alpha(const graft_call *call, strided_inner_loop *plain,
                                      strided_inner_loop *scaled) {
  if (call->args[2].kind == GRAFT_KIND_INT && call->args[2].integer == 1)
    return binary(call, plain, NULL);
  const graft_tensor *out = call->results[0].tensor;
  scalar_element alpha;
  if (!convert_number(&call->args[2], out->dtype, &alpha)) return GRAFT_DECLINED;
  if (equals(&call->args[2], 1)) return binary(call, plain, NULL);
  /* Without a compiler flag for the processor, a fused multiply-add is a library call. */
  return out->element_count <= SCALAR_LIMIT ? binary(call, scaled, &alpha) : GRAFT_DECLINED;
}

static graft_status run_add(graft_call *call) {
  return binary_with_alpha(call, loops_of(call)->add, loops_of(call)->add_scaled);
}

static graft_status run_sub(graft_call *call) {
  /* PyTorch negates alpha, for some dtypes as an integer. That leaves 0 and INT64_MIN unchanged, so
   * those calls are left to it. */
  if (equals(&call->args[2], 0) || equals(&call->args[2], INT64_MIN)) return GRAFT_DECLINED;
  return binary_with_alpha(call, loops_of(call)->sub, loops_of(call)->sub_scaled);
}

static graft_status run_mul(graft_call *call) { return binary(call, loops_of(call)->mul, NULL); }

static graft_status run_div(graft_call *call) { return binary(call, loops_of(call)->div, NULL); }

static graft_status run_neg(graft_call *call) {
  return unary(call->results[0].tensor, call->args[0].tensor, loops_of(call)->neg);
}

/* Sizes its own result, because PyTorch's shape function for relu costs more than the op. Such a
 * result is contiguous, as PyTorch's is only for a contiguous input. */
static graft_status run_relu(graft_call *call) {
  const graft_tensor *self = call->args[0].tensor, *out;
  if (self->element_count > VECTOR_LIMIT || !strided_is_contiguous(self)) return GRAFT_DECLINED;
  graft_status status =
      host_services->allocate_result(call, 0, self->dtype, self->rank, self->sizes, &out);
  return status ? status : unary(out, self, loops_of(call)->relu);
}

static graft_status fill(const graft_tensor *self, const scalar_element *element) {
  strided_plan plan;
  if (!plan_if_small(self, NULL, NULL, &plan)) return GRAFT_DECLINED;
  strided_copy(&plan, self->address, element);
  return NULL;
}

static graft_status run_fill(graft_call *call) {
  const graft_tensor *self = call->args[0].tensor;
  scalar_element element;
  if (!scalar_convert(&call->args[1], self->dtype, &element)) return GRAFT_DECLINED;
  return fill(self, &element);
}

static graft_status run_zero(graft_call *call) {
  return fill(call->args[0].tensor, &(scalar_element){{0}});
}

static graft_status run_copy(graft_call *call) {
  const graft_tensor *self = call->args[0].tensor, *src = call->args[1].tensor;
  strided_plan plan;
  if (self->dtype != src->dtype || !plan_if_small(self, src, NULL, &plan)) return GRAFT_DECLINED;
  strided_copy(&plan, self->address, src->address);
  return NULL;
}

enum { OWN = GRAFT_KERNEL_TAKES_STRIDES | GRAFT_KERNEL_FUSIBLE };

/* These ops borrow PyTorch's CPU kernels, which are tuned and need no compile. */
#define BORROW(name_and_types) \
  { "aten::" name_and_types, .flags = GRAFT_KERNEL_BORROWED | GRAFT_KERNEL_TAKES_STRIDES }
#define SCALED ", *, Scalar beta=1, Scalar alpha=1) -> Tensor"
#define WINDOW \
  "int[] stride, int[] padding, int[] dilation, bool transposed, int[] output_padding, int groups"
#define MASKED ", *, Tensor? attn_mask=None, float? scale=None)"

/* Each entry has one dtype, so a kernel never gets operands that need promotion. */
#define ROW(schema, run, flags, dtype, loops) \
  { schema, run, GRAFT_DTYPE_BIT(dtype), OWN | (flags), (void *)&loops }
#define FLOAT_ROWS(schema, run, flags)                              \
  ROW(schema, run, flags, GRAFT_DTYPE_FLOAT32, host_loops_float32), \
      ROW(schema, run, flags, GRAFT_DTYPE_FLOAT64, host_loops_float64)
#define ROWS(schema, run, flags) \
  FLOAT_ROWS(schema, run, flags), ROW(schema, run, flags, GRAFT_DTYPE_INT64, host_loops_int64)

static graft_kernel rows[] = {
    ROWS("aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor", run_add,
         GRAFT_KERNEL_TAKES_NUMBERS),
    ROWS("aten::sub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor", run_sub,
         GRAFT_KERNEL_TAKES_NUMBERS),
    ROWS("aten::mul.Tensor(Tensor self, Tensor other) -> Tensor", run_mul,
         GRAFT_KERNEL_TAKES_NUMBERS),
    FLOAT_ROWS("aten::div.Tensor(Tensor self, Tensor other) -> Tensor", run_div,
               GRAFT_KERNEL_TAKES_NUMBERS),
    ROWS("aten::neg(Tensor self) -> Tensor", run_neg, 0),
    ROWS("aten::relu(Tensor self) -> Tensor", run_relu, GRAFT_KERNEL_SIZES_RESULTS),
    {
        .schema = "aten::fill_.Scalar(Tensor(a!) self, Scalar value) -> Tensor(a!)",
        .run = run_fill,
        .flags = OWN,
    },
    {
        .schema = "aten::zero_(Tensor(a!) self) -> Tensor(a!)",
        .run = run_zero,
        .flags = OWN,
    },
    {
        .schema = "aten::copy_(Tensor(a!) self, Tensor src, bool non_blocking=False) -> Tensor(a!)",
        .run = run_copy,
        .flags = OWN,
    },
    BORROW("mm(Tensor self, Tensor mat2) -> Tensor"),
    BORROW("bmm(Tensor self, Tensor mat2) -> Tensor"),
    BORROW("mv(Tensor self, Tensor vec) -> Tensor"),
    BORROW("addmm(Tensor self, Tensor mat1, Tensor mat2" SCALED),
    BORROW("addmv(Tensor self, Tensor mat, Tensor vec" SCALED),
    BORROW("addbmm(Tensor self, Tensor batch1, Tensor batch2" SCALED),
    BORROW("baddbmm(Tensor self, Tensor batch1, Tensor batch2" SCALED),
    BORROW("convolution(Tensor input, Tensor weight, Tensor? bias, " WINDOW ") -> Tensor"),
    BORROW("convolution_backward(Tensor grad_output, Tensor input, Tensor weight, "
           "int[]? bias_sizes, " WINDOW ", bool[3] output_mask) -> (Tensor, Tensor, Tensor)"),
    BORROW("_scaled_dot_product_flash_attention_for_cpu(Tensor query, Tensor key, Tensor value, "
           "float dropout_p=0., bool is_causal=False" MASKED " -> (Tensor, Tensor)"),
    BORROW("_scaled_dot_product_flash_attention_for_cpu_backward(Tensor grad_out, Tensor query, "
           "Tensor key, Tensor value, Tensor out, Tensor logsumexp, float dropout_p, "
           "bool is_causal" MASKED " -> (Tensor, Tensor, Tensor)"),
};

const graft_kernel_ops host_kernels = GRAFT_KERNEL_OPS(rows);

void host_kernels_fuse_products(void) {
  static const char *const products[] = {"aten::mm(", "aten::bmm(", "aten::addmm(",
                                         "aten::baddbmm("};
  for (size_t row = 0; row < sizeof rows / sizeof *rows; row++)
    for (size_t i = 0; i < sizeof products / sizeof *products; i++)
      if (!strncmp(rows[row].schema, products[i], strlen(products[i])))
        rows[row].flags |= GRAFT_KERNEL_FUSIBLE;
}
