/* The arithmetic behind the stand-in's cublasLtMatmul. */
#ifndef STANDIN_GEMM_H
#define STANDIN_GEMM_H

#include <library_types.h>

#include "context.h"
#include "thread.h"

/* Column-major. Strides are in elements. */
typedef struct matrix {
  cudaDataType dtype;
  u64 rows, columns;
  s64 column_stride, batch_stride;
  s32 batch_count;
  bool is_transposed;
  CUdeviceptr address;
} matrix;

/* d = alpha * a * b + beta * c + bias, where c is not read if beta is 0. */
typedef struct gemm {
  matrix a, b, c, d;
  f64 alpha, beta;
  CUdeviceptr bias; /* An element of d's dtype for each of its rows, or 0. */
  bool is_tf32;
  bool rounds_partial_sums; /* To d's dtype, as a product that is split along k may. */
  CUdeviceptr workspace;
  u64 workspace_bytes;
} gemm;

u64 gemm_element_bytes(cudaDataType dtype);

/* For stream_queue, with a gemm. An operand out of bounds becomes the sticky error. */
void gemm_run(CUcontext context, void *work);

#endif
