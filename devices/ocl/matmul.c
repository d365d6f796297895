/* Matrix products through CLBlast, which is found at run time. */
#include <dlfcn.h>

#include "ocl/ocl.h"

enum { ROW_MAJOR = 101, AS_STORED = 111, TRANSPOSED = 112 }; /* CLBlast's numbers. */

/* Above a size that depends on the device, CLBlast's strided batches switch to a kernel that can
 * ignore offsets and batch strides. Its tables put that at this many multiply-adds or more. */
#define LEAST_INDIRECT_WORK (128.0 * 128 * 128)

/* A matrix is a buffer, an offset and a leading dimension, and in a batch also a stride. */
#define MATRIX cl_mem, size_t, size_t
#define GEMM(real)                                                                                 \
  struct {                                                                                         \
    int (*one)(int, int, int, size_t, size_t, size_t, real, MATRIX, MATRIX, real, MATRIX,          \
               cl_command_queue *, cl_event *);                                                    \
    int (*many)(int, int, int, size_t, size_t, size_t, real, MATRIX, size_t, MATRIX, size_t, real, \
                MATRIX, size_t, size_t, cl_command_queue *, cl_event *);                           \
  }
static GEMM(float) sgemm;
static GEMM(double) dgemm;

typedef struct operand {
  cl_mem buffer;
  int form;
  size_t offset, lead, stride; /* In elements. */
} operand;

/* A dimension of size 1 may have a stride of 1 too, so that alone does not tell the form. */
static operand operand_of(const graft_tensor *x) {
  const bool has_rows = x->strides[2] == 1 && x->strides[1] >= x->sizes[2];
  return (operand){x->handle, has_rows ? AS_STORED : TRANSPOSED,
                   x->offset_bytes / x->element_size_bytes, (size_t)x->strides[has_rows ? 1 : 2],
                   (size_t)x->strides[0]};
}

/* CLBlast's kernels count in 32 bits, and its host code does not check that. */
static bool is_in_reach(const graft_tensor *x) {
  int64_t last = (int64_t)(x->offset_bytes / x->element_size_bytes);
  for (int dim = 0; dim < 3; dim++) last += (x->sizes[dim] - 1) * x->strides[dim];
  return last < INT32_MAX;
}

graft_status ocl_matmul(const graft_matmul *product) {
  const graft_tensor *out = product->out;
  if (!is_in_reach(out) || !is_in_reach(product->left) || !is_in_reach(product->right)) {
    return OCL_FAIL(FAILED, "CLBlast cannot reach 2^31 elements: set GRAFT_OPTIONS=clblast=0");
  }
  const size_t count = (size_t)out->sizes[0], m = (size_t)out->sizes[1], n = (size_t)out->sizes[2];
  const size_t k = (size_t)product->left->sizes[2];
  const operand a = operand_of(product->left), b = operand_of(product->right);
  operand c = operand_of(out);
  if (c.form == TRANSPOSED) c.lead = n; /* One row, whose stride does not matter. */
  const bool is_single = out->dtype == GRAFT_DTYPE_FLOAT32;
  cl_command_queue queue = ((ocl_stream *)product->stream)->queue;
  cl_event event = NULL;

  /* With a beta of 0, CLBlast does not use what `out` holds. */
#define CALL(function, ...)                                                                       \
  (is_single ? sgemm.function(ROW_MAJOR, a.form, b.form, m, n, k, 1, __VA_ARGS__, &queue, &event) \
             : dgemm.function(ROW_MAJOR, a.form, b.form, m, n, k, 1, __VA_ARGS__, &queue, &event))
#define AT(x, i) (x).buffer, (x).offset + (i) * (x).stride, (x).lead
  if (count > 1 && (double)m * (double)n * (double)k < LEAST_INDIRECT_WORK) {
    const int error =
        CALL(many, AT(a, 0), a.stride, AT(b, 0), b.stride, 0, AT(c, 0), c.stride, count);
    return ocl_stream_track(product->stream, error, event, "CLBlast's batched GEMM");
  }
  graft_status status = NULL;
  for (size_t i = 0; i < count && !status; i++) {
    const int error = CALL(one, AT(a, i), AT(b, i), 0, AT(c, i));
    status = ocl_stream_track(product->stream, error, event, "CLBlast's GEMM");
  }
  return status;
}

graft_dtype_set ocl_matmul_dtypes(void) {
  void *library = ocl_settings.clblast ? dlopen("libclblast.so.1", RTLD_LAZY | RTLD_LOCAL) : NULL;
  const bool is_found = library && ocl_api_find(library, "CLBlastSgemm", &sgemm.one) &&
                        ocl_api_find(library, "CLBlastDgemm", &dgemm.one) &&
                        ocl_api_find(library, "CLBlastSgemmStridedBatched", &sgemm.many) &&
                        ocl_api_find(library, "CLBlastDgemmStridedBatched", &dgemm.many);
  return is_found ? GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32) | GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT64) : 0;
}
