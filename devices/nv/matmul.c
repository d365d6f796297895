/* Products through cuBLASLt. It is column-major, so it is asked for the transpose of our row-major
 * result: A is the right factor, and B the left. */
#include "common/blas.h"
#include "nv/nv.h"

enum { A, B, D, MATRIX_COUNT };

/* What NVIDIA advises for Hopper. Only what the chosen algorithm needs is allocated. */
static const uint64_t most_workspace_bytes = 32 << 20;

typedef struct plan {
  cublasLtMatmulDesc_t operation;
  cublasLtMatmulPreference_t preference;
  cublasLtMatrixLayout_t layouts[MATRIX_COUNT];
  char *addresses[MATRIX_COUNT];
  cublasLtMatmulHeuristicResult_t choice;
  const char *bias; /* For the epilogue, or NULL. */
  bool adds_to_out;
} plan;

#define TRY(call)                       \
  do {                                  \
    const cublasStatus_t error_ = call; \
    if (error_) return error_;          \
  } while (0)

/* `kind` is MatmulDesc, MatrixLayout or MatmulPreference. Each attribute has a type of its own. */
#define SET(kind, object, attribute, type, value) \
  TRY(cublasLt.kind##SetAttribute(object, CUBLASLT_##attribute, &(type){value}, sizeof(type)))

static graft_status check(const nv_device *device, cublasStatus_t error, const char *action) {
  if (!error) return NULL;
  const bool is_full = error == CUBLAS_STATUS_ALLOC_FAILED;
  return nv_host->fail(is_full ? GRAFT_CODE_OUT_OF_MEMORY : GRAFT_CODE_FAILED,
                       "nv:%d: %s failed: %s", device->index, action,
                       cublasLt.GetStatusName(error));
}

graft_status nv_matmul_open(nv_device *device) {
  if (!nv_has_cublaslt) return NULL;
  if (!nv_enter(device)) return nv_check(device->index, CUDA_ERROR_INVALID_CONTEXT, "opening");
  const cublasStatus_t error = cublasLt.Create(&device->blas);
  nv_leave(CUDA_SUCCESS);
  return check(device, error, "starting cuBLASLt");
}

void nv_matmul_close(nv_device *device) {
  if (!device->blas || !nv_enter(device)) return;
  cublasLt.Destroy(device->blas);
  nv_leave(CUDA_SUCCESS);
}

static cudaDataType_t type_of(const graft_tensor *tensor) {
  switch (tensor->dtype) {
    case GRAFT_DTYPE_FLOAT16: return CUDA_R_16F;
    case GRAFT_DTYPE_BFLOAT16: return CUDA_R_16BF;
    case GRAFT_DTYPE_FLOAT32: return CUDA_R_32F;
    default: return CUDA_R_64F;
  }
}

static cublasStatus_t describe_operation(const graft_matmul *product, plan *out) {
  const graft_dtype dtype = product->left->dtype;
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
  if (dtype == GRAFT_DTYPE_FLOAT64) compute = CUBLAS_COMPUTE_64F;
  if (dtype == GRAFT_DTYPE_FLOAT32 &&
      product->settings->matmul_precision != GRAFT_PRECISION_HIGHEST)
    compute = CUBLAS_COMPUTE_32F_FAST_TF32;
  const cudaDataType_t scale = dtype == GRAFT_DTYPE_FLOAT64 ? CUDA_R_64F : CUDA_R_32F;
  TRY(cublasLt.MatmulDescCreate(&out->operation, compute, scale));
  SET(MatmulDesc, out->operation, MATMUL_DESC_TRANSA, int32_t,
      blas_is_row_major(product->right) ? CUBLAS_OP_N : CUBLAS_OP_T);
  SET(MatmulDesc, out->operation, MATMUL_DESC_TRANSB, int32_t,
      blas_is_row_major(product->left) ? CUBLAS_OP_N : CUBLAS_OP_T);
  if (!out->bias) return CUBLAS_STATUS_SUCCESS;
  SET(MatmulDesc, out->operation, MATMUL_DESC_EPILOGUE, uint32_t, CUBLASLT_EPILOGUE_BIAS);
  SET(MatmulDesc, out->operation, MATMUL_DESC_BIAS_POINTER, const void *, out->bias);
  return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t describe_matrix(const graft_tensor *tensor, int matrix, plan *out) {
  const int unit = blas_is_row_major(tensor) ? 2 : 1, other = 3 - unit;
  out->addresses[matrix] = blas_address(tensor);
  TRY(cublasLt.MatrixLayoutCreate(&out->layouts[matrix], type_of(tensor),
                                  (uint64_t)tensor->sizes[unit], (uint64_t)tensor->sizes[other],
                                  tensor->strides[other]));
  if (tensor->sizes[0] == 1) return CUBLAS_STATUS_SUCCESS;
  if (tensor->sizes[0] > INT32_MAX) return CUBLAS_STATUS_NOT_SUPPORTED;
  SET(MatrixLayout, out->layouts[matrix], MATRIX_LAYOUT_BATCH_COUNT, int32_t,
      (int32_t)tensor->sizes[0]);
  SET(MatrixLayout, out->layouts[matrix], MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t,
      tensor->strides[0]);
  return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t choose_algorithm(const nv_device *device, plan *out) {
  TRY(cublasLt.MatmulPreferenceCreate(&out->preference));
#define ALIGNMENT(address) blas_alignment(address, NV_ALIGNMENT_BYTES)
#define PREFER(attribute, type, value) \
  SET(MatmulPreference, out->preference, MATMUL_PREF_##attribute, type, value)
  PREFER(MAX_WORKSPACE_BYTES, uint64_t, most_workspace_bytes);
  /* The other schemes round the parts of a split sum to the result's dtype. */
  PREFER(REDUCTION_SCHEME_MASK, uint32_t, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  PREFER(MIN_ALIGNMENT_A_BYTES, uint32_t, ALIGNMENT(out->addresses[A]));
  PREFER(MIN_ALIGNMENT_B_BYTES, uint32_t, ALIGNMENT(out->addresses[B]));
  PREFER(MIN_ALIGNMENT_C_BYTES, uint32_t, ALIGNMENT(out->addresses[D]));
  /* The bias has no preference of its own, and is read as the result is written. */
  const uint32_t of_result = ALIGNMENT(out->addresses[D]), of_bias = ALIGNMENT(out->bias);
  PREFER(MIN_ALIGNMENT_D_BYTES, uint32_t, of_bias < of_result ? of_bias : of_result);
  int count = 0;
  TRY(cublasLt.MatmulAlgoGetHeuristic(device->blas, out->operation, out->layouts[A],
                                      out->layouts[B], out->layouts[D], out->layouts[D],
                                      out->preference, 1, &out->choice, &count));
  return count ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

static cublasStatus_t make_plan(const graft_matmul *product, plan *out) {
  TRY(describe_operation(product, out));
  TRY(describe_matrix(product->right, A, out));
  TRY(describe_matrix(product->left, B, out));
  TRY(describe_matrix(product->out, D, out));
  return choose_algorithm(product->device, out);
}

static void release_plan(const plan *made) {
  if (made->operation) cublasLt.MatmulDescDestroy(made->operation);
  if (made->preference) cublasLt.MatmulPreferenceDestroy(made->preference);
  for (int matrix = 0; matrix < MATRIX_COUNT; matrix++)
    if (made->layouts[matrix]) cublasLt.MatrixLayoutDestroy(made->layouts[matrix]);
}

static graft_status run_plan(const graft_matmul *product, const plan *made) {
  const nv_device *device = product->device;
  graft_span workspace = {0};
  if (made->choice.workspaceSize) {
    graft_status status =
        nv_host->allocate_scratch(product->scratch, made->choice.workspaceSize, &workspace);
    if (status) return status;
  }
  /* With a beta of 0, what the result held is not read. */
  const bool is_double = product->out->dtype == GRAFT_DTYPE_FLOAT64;
  const void *alpha = is_double ? (const void *)&(double){1} : &(float){1};
  const void *beta =
      is_double ? (const void *)&(double){made->adds_to_out} : &(float){made->adds_to_out};
  const cublasStatus_t error =
      cublasLt.Matmul(device->blas, made->operation, alpha, made->addresses[A], made->layouts[A],
                      made->addresses[B], made->layouts[B], beta, made->addresses[D],
                      made->layouts[D], made->addresses[D], made->layouts[D], &made->choice.algo,
                      workspace.handle ? (char *)workspace.handle + workspace.offset_bytes : NULL,
                      workspace.size_bytes, product->stream);
  return check(device, error, "a product");
}

/* A claimed op cannot be declined later. So if cuBLASLt has no algorithm with the epilogue, the
 * product is added to a result that holds the bias. */
static graft_status multiply(const graft_matmul *product, const graft_tensor *bias) {
  const nv_device *device = product->device;
  if (!nv_enter(device)) return nv_check(device->index, CUDA_ERROR_INVALID_CONTEXT, "a product");
  plan made = {.bias = bias ? blas_address(bias) : NULL};
  cublasStatus_t error = make_plan(product, &made);
  if (bias && error == CUBLAS_STATUS_NOT_SUPPORTED) {
    release_plan(&made);
    made = (plan){.adds_to_out = true};
    error = make_plan(product, &made);
  }
  graft_status status = check(device, error, "planning a product");
  if (!status && made.adds_to_out) status = blas_fill_rows(&nv_memory_ops, product, bias);
  if (!status) status = run_plan(product, &made);
  release_plan(&made);
  nv_leave(CUDA_SUCCESS);
  return status;
}

graft_status nv_matmul(const graft_matmul *product) { return multiply(product, NULL); }

graft_status nv_matmul_claim(const graft_library_call *offer) {
  return blas_claim_with_bias(offer, &((const nv_device *)offer->device)->target);
}

graft_status nv_matmul_with_bias(const graft_library_call *call) {
  const graft_matmul product = blas_product_of(call);
  return multiply(&product, call->inputs[2]);
}
