/* The matrix products that CLBlast cannot do. One work-item makes each element, which is slow, but
 * fits any device and counts in 64 bits. */
#include <stdio.h>
#include <stdlib.h>

#include "ocl/ocl.h"

/* The kernel's scalar arguments, in elements. */
typedef struct arguments {
  int64_t count, m, n, k;
  struct placement {
    int64_t start, batch, row, column;
  } out, left, right;
} arguments;

#define SOURCE                                                                                    \
  "%stypedef %s real;\n"                                                                          \
  "typedef struct { long start, batch, row, column; } placement;\n"                               \
  "typedef struct { long count, m, n, k; placement out, left, right; } arguments;\n"              \
  "#define AT(x, i, j) x[a.x.start + b * a.x.batch + i * a.x.row + j * a.x.column]\n"             \
  "%s void " GRAFT_PROGRAM_ENTRY                                                                  \
  "(__global real *out, __global real *left, __global real *right, const arguments a) {\n"        \
  "  const long id = get_global_id(0), j = id %% a.n, i = id / a.n %% a.m, b = id / a.n / a.m;\n" \
  "  if (b >= a.count) return;\n"                                                                 \
  "  real sum = 0;\n"                                                                             \
  "  for (long x = 0; x < a.k; x++) sum += AT(left, i, x) * AT(right, x, j);\n"                   \
  "  AT(out, i, j) = sum;\n"                                                                      \
  "}\n"

static graft_status find_kernel(ocl_device *device, bool is_single, void **out_kernel) {
  _Atomic(void *) *kept = &device->plain_matmuls[is_single];
  *out_kernel = *kept;
  if (*out_kernel) return NULL;
  char *source;
  if (asprintf(&source, SOURCE, device->dialect.prelude, is_single ? "float" : "double",
               device->dialect.kernel) < 0) {
    return OCL_FAIL(FAILED, "out of host memory");
  }
  graft_status status = ocl_program_ops.compile(device, source, out_kernel);
  free(source);
  void *earlier = NULL; /* Set if another thread has compiled it meanwhile. */
  if (status || atomic_compare_exchange_strong(kept, &earlier, *out_kernel)) return status;
  ocl_program_ops.release(device, *out_kernel);
  *out_kernel = earlier;
  return NULL;
}

static struct placement placement_of(const graft_tensor *x) {
  const int64_t start = (int64_t)(x->offset_bytes / x->element_size_bytes);
  return (struct placement){start, x->strides[0], x->strides[1], x->strides[2]};
}

graft_status ocl_plain_matmul(const graft_matmul *product) {
  ocl_device *device = product->device;
  const graft_tensor *out = product->out, *left = product->left, *right = product->right;
  void *kernel = NULL;
  graft_status status = find_kernel(device, out->dtype == GRAFT_DTYPE_FLOAT32, &kernel);
  if (status) return status;
  const arguments given = {
      .count = out->sizes[0],
      .m = out->sizes[1],
      .n = out->sizes[2],
      .k = left->sizes[2],
      .out = placement_of(out),
      .left = placement_of(left),
      .right = placement_of(right),
  };
  const uint64_t lanes = device->target.lanes;
  return ocl_program_ops.launch(&(graft_launch){
      .struct_size = sizeof(graft_launch),
      .device = device,
      .stream = product->stream,
      .kernel = kernel,
      .name = "a matrix product",
      .handles = (void *[]){out->handle, left->handle, right->handle},
      .handle_count = 3,
      .words = (const uint64_t *)&given,
      .word_count = sizeof given / sizeof(uint64_t),
      .group_count = ((uint64_t)out->element_count + lanes - 1) / lanes,
  });
}

void ocl_plain_matmul_release(ocl_device *device) {
  for (int i = 0; i < 2; i++) {
    if (device->plain_matmuls[i]) ocl_program_ops.release(device, device->plain_matmuls[i]);
  }
}
