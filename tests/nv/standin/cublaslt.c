/* A stand-in for cuBLASLt. It takes every liberty that a caller's preferences leave it: it counts
 * on the promised alignment, uses the workspace, and rounds partial sums if it may. */
#include <string.h>

#pragma GCC visibility push(default)
#include <cublasLt.h>
#pragma GCC visibility pop

#include "checked.h"
#include "counts.h"
#include "gemm.h"
#include "stream.h"

enum {
  WORKSPACE_ALIGNMENT = 256,
  WANTED_WORKSPACE_BYTES = 4096,
  WIDEST_ACCESS_BYTES = 16,
  ALGORITHM_TAG = 0x57a9d1,
};

struct cublasLtContext {
  CUcontext context;
};

typedef struct description {
  cublasComputeType_t compute;
  cudaDataType scale;
  s32 transposes[2];
  u32 epilogue;
  CUdeviceptr bias;
} description;

typedef struct preference {
  u64 workspace_bytes;
  u32 alignments[4];
  u32 reduction_schemes;
} preference;

/* What a cublasLtMatmulAlgo_t holds. */
typedef struct algorithm {
  u32 tag;
  bool rounds_partial_sums;
  u64 workspace_bytes;
  u32 alignments[4];
} algorithm;
_Static_assert(sizeof(algorithm) <= sizeof(cublasLtMatmulAlgo_t), "it has to fit");

const char *cublasLtGetStatusName(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "CUBLAS_STATUS_SUCCESS";
    case CUBLAS_STATUS_NOT_INITIALIZED: return "CUBLAS_STATUS_NOT_INITIALIZED";
    case CUBLAS_STATUS_INVALID_VALUE: return "CUBLAS_STATUS_INVALID_VALUE";
    case CUBLAS_STATUS_EXECUTION_FAILED: return "CUBLAS_STATUS_EXECUTION_FAILED";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "CUBLAS_STATUS_NOT_SUPPORTED";
    default: return "<unknown>";
  }
}

size_t cublasLtGetVersion(void) { return CUBLAS_VERSION; }

/* ------------------------------------------------------------------------ Descriptors */

static void *duplicate(const void *value, size_t size_bytes) {
  return memcpy(checked(malloc(size_bytes)), value, size_bytes);
}

static cublasStatus_t destroy(void *made) {
  free(made);
  return CUBLAS_STATUS_SUCCESS;
}

#define SET(field) set(&(field), sizeof(field), value, size_bytes)
static cublasStatus_t set(void *field, size_t field_bytes, const void *value, size_t size_bytes) {
  if (!value || size_bytes != field_bytes) return CUBLAS_STATUS_INVALID_VALUE;
  memcpy(field, value, size_bytes);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *out_handle) {
  struct cublasLtContext made;
  if (context_enter(&made.context)) return CUBLAS_STATUS_NOT_INITIALIZED;
  *out_handle = duplicate(&made, sizeof made);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy(handle); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *out_description,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  *out_description =
      duplicate(&(description){.compute = compute, .scale = scale}, sizeof(description));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t made) { return destroy(made); }

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t opaque,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void *value, size_t size_bytes) {
  description *self = (description *)opaque;
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return SET(self->transposes[0]);
    case CUBLASLT_MATMUL_DESC_TRANSB: return SET(self->transposes[1]);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return SET(self->epilogue);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return SET(self->bias);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *out_layout, cudaDataType dtype,
                                          uint64_t rows, uint64_t columns, int64_t column_stride) {
  const matrix made = {.dtype = dtype,
                       .rows = rows,
                       .columns = columns,
                       .column_stride = column_stride,
                       .batch_count = 1};
  *out_layout = duplicate(&made, sizeof made);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t made) { return destroy(made); }

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t opaque,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void *value, size_t size_bytes) {
  matrix *self = (matrix *)opaque;
  switch (attribute) {
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return SET(self->batch_count);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return SET(self->batch_stride);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *out_preference) {
  const preference defaults = {.alignments = {256, 256, 256, 256},
                               .reduction_schemes = CUBLASLT_REDUCTION_SCHEME_MASK};
  *out_preference = duplicate(&defaults, sizeof defaults);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t made) {
  return destroy(made);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t opaque,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void *value, size_t size_bytes) {
  preference *self = (preference *)opaque;
  switch (attribute) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return SET(self->workspace_bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return SET(self->reduction_schemes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return SET(self->alignments[0]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return SET(self->alignments[1]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return SET(self->alignments[2]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return SET(self->alignments[3]);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

/* ------------------------------------------------------------------------ Products */

static bool has_valid_layout(const matrix *m, s32 batch_count) {
  return m->rows && m->columns && m->rows <= INT32_MAX && m->columns <= INT32_MAX &&
         m->column_stride >= (s64)m->rows && m->column_stride <= INT32_MAX && batch_count > 0 &&
         m->batch_count == batch_count;
}

static bool has_valid_shapes(const gemm *g) {
  const matrix *a = &g->a, *b = &g->b, *c = &g->c, *d = &g->d;
  return has_valid_layout(a, d->batch_count) && has_valid_layout(b, d->batch_count) &&
         has_valid_layout(c, d->batch_count) && has_valid_layout(d, d->batch_count) &&
         (a->is_transposed ? a->columns : a->rows) == d->rows &&
         (b->is_transposed ? b->rows : b->columns) == d->columns &&
         (a->is_transposed ? a->rows : a->columns) == (b->is_transposed ? b->columns : b->rows) &&
         c->rows == d->rows && c->columns == d->columns;
}

static bool has_known_dtypes(const description *how, const gemm *g) {
  const cudaDataType factors = g->a.dtype, result = g->d.dtype;
  if (g->b.dtype != factors || g->c.dtype != result) return false;
  if (how->compute == CUBLAS_COMPUTE_64F)
    return factors == CUDA_R_64F && result == CUDA_R_64F && how->scale == CUDA_R_64F;
  if (how->scale != CUDA_R_32F || (result != factors && result != CUDA_R_32F)) return false;
  if (how->compute == CUBLAS_COMPUTE_32F_FAST_TF32) return factors == CUDA_R_32F;
  return how->compute == CUBLAS_COMPUTE_32F &&
         (factors == CUDA_R_32F || factors == CUDA_R_16F || factors == CUDA_R_16BF);
}

static cublasStatus_t describe(cublasLtHandle_t handle, cublasLtMatmulDesc_t opaque,
                               const cublasLtMatrixLayout_t layouts[4], gemm *out_gemm) {
  CUcontext current = NULL;
  const CUresult entered = context_enter(&current);
  if (!handle || handle->context != current) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (entered) return CUBLAS_STATUS_EXECUTION_FAILED;
  const description *how = (const description *)opaque;
  *out_gemm = (gemm){.a = *(const matrix *)layouts[0],
                     .b = *(const matrix *)layouts[1],
                     .c = *(const matrix *)layouts[2],
                     .d = *(const matrix *)layouts[3],
                     .is_tf32 = how->compute == CUBLAS_COMPUTE_32F_FAST_TF32};
  if (how->epilogue == CUBLASLT_EPILOGUE_BIAS) out_gemm->bias = how->bias;
  out_gemm->a.is_transposed = how->transposes[0] != CUBLAS_OP_N;
  out_gemm->b.is_transposed = how->transposes[1] != CUBLAS_OP_N;
  if (!has_valid_shapes(out_gemm)) return CUBLAS_STATUS_INVALID_VALUE;
  return has_known_dtypes(how, out_gemm) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

/* Only a product of some depth gets a workspace, so that callers are tried with and without.
 * For the same reason, no algorithm adds a bias that is poorly aligned. */
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t how,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t opaque, int most_results,
                                              cublasLtMatmulHeuristicResult_t out_results[],
                                              int *out_count) {
  gemm g;
  *out_count = 0;
  const cublasStatus_t status = describe(handle, how, (cublasLtMatrixLayout_t[]){a, b, c, d}, &g);
  if (status) return status;
  if (!opaque || most_results < 1) return CUBLAS_STATUS_INVALID_VALUE;
  const preference *allowed = (const preference *)opaque;
  if (g.bias && allowed->alignments[3] < WIDEST_ACCESS_BYTES) return CUBLAS_STATUS_SUCCESS;
  algorithm chosen = {
      .tag = ALGORITHM_TAG,
      .rounds_partial_sums = allowed->reduction_schemes & (CUBLASLT_REDUCTION_SCHEME_INPLACE |
                                                           CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE)};
  const u64 depth = g.a.is_transposed ? g.a.rows : g.a.columns;
  if (depth >= 8 && allowed->workspace_bytes >= WANTED_WORKSPACE_BYTES)
    chosen.workspace_bytes = WANTED_WORKSPACE_BYTES;
  for (int i = 0; i < 4; i++) {
    const u32 promised = allowed->alignments[i];
    if (!promised || promised & (promised - 1)) return CUBLAS_STATUS_INVALID_VALUE;
    chosen.alignments[i] = promised < WIDEST_ACCESS_BYTES ? promised : WIDEST_ACCESS_BYTES;
  }
  out_results[0] =
      (cublasLtMatmulHeuristicResult_t){.workspaceSize = chosen.workspace_bytes, .wavesCount = 1};
  memcpy(&out_results[0].algo, &chosen, sizeof chosen);
  *out_count = 1;
  return CUBLAS_STATUS_SUCCESS;
}

static count count_of(const gemm *g) {
  switch (g->a.dtype) {
    case CUDA_R_64F: return COUNT_GEMMS_FLOAT64;
    case CUDA_R_16F: return COUNT_GEMMS_FLOAT16;
    case CUDA_R_16BF: return COUNT_GEMMS_BFLOAT16;
    default: return g->is_tf32 ? COUNT_GEMMS_TF32 : COUNT_GEMMS_FLOAT32;
  }
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t how, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t a_layout, const void *b,
                              cublasLtMatrixLayout_t b_layout, const void *beta, const void *c,
                              cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *opaque,
                              void *workspace, size_t workspace_bytes, cudaStream_t stream) {
  gemm g;
  const cublasLtMatrixLayout_t layouts[] = {a_layout, b_layout, c_layout, d_layout};
  const cublasStatus_t status = describe(handle, how, layouts, &g);
  if (status) return status;
  if (stream_enter(stream, NULL)) return CUBLAS_STATUS_EXECUTION_FAILED;
  algorithm chosen = {0};
  if (opaque) memcpy(&chosen, opaque, sizeof chosen);
  if (chosen.tag != ALGORITHM_TAG || workspace_bytes < chosen.workspace_bytes ||
      (uintptr_t)workspace % WORKSPACE_ALIGNMENT)
    return CUBLAS_STATUS_INVALID_VALUE;

  matrix *const matrices[] = {&g.a, &g.b, &g.c, &g.d};
  const void *const addresses[] = {a, b, c, d};
  for (int i = 0; i < 4; i++) {
    matrices[i]->address = (uintptr_t)addresses[i];
    if (matrices[i]->address % chosen.alignments[i] ||
        matrices[i]->address % gemm_element_bytes(matrices[i]->dtype))
      return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  if (g.bias % chosen.alignments[3]) return CUBLAS_STATUS_NOT_SUPPORTED;
  const bool is_wide = g.a.dtype == CUDA_R_64F;
  g.alpha = is_wide ? *(const f64 *)alpha : *(const f32 *)alpha;
  g.beta = is_wide ? *(const f64 *)beta : *(const f32 *)beta;
  g.rounds_partial_sums = chosen.rounds_partial_sums;
  g.workspace = (uintptr_t)workspace;
  g.workspace_bytes = workspace_bytes;
  count_add(count_of(&g));
  stream_queue(stream, gemm_run, duplicate(&g, sizeof g));
  return CUBLAS_STATUS_SUCCESS;
}
