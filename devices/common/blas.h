/* What a plugin needs around a BLAS whose handles are device addresses, and which can add a bias.
 */
#ifndef GRAFT_DEVICES_COMMON_BLAS_H
#define GRAFT_DEVICES_COMMON_BLAS_H

#include <graft/program.h>

static inline char *blas_address(const graft_tensor *tensor) {
  return (char *)tensor->handle + tensor->offset_bytes;
}

/* Of a tensor of graft_matmul. If not, it is column-major. */
static inline bool blas_is_row_major(const graft_tensor *tensor) {
  return tensor->strides[2] == 1 && tensor->strides[1] >= tensor->sizes[2];
}

/* The greatest power of two, up to `most_bytes`, that divides the address. */
static inline uint32_t blas_alignment(const char *address, uint32_t most_bytes) {
  const uint32_t bits = (uint32_t)(uintptr_t)address | most_bytes;
  return bits & -bits;
}

/* For graft_program_ops.claim: takes one product with a contiguous bias, all in one dtype that the
 * target multiplies. Generated kernels are better for a single row or column. */
graft_status blas_claim_with_bias(const graft_library_call *offer, const graft_target *target);

/* The product of such a call, without its bias. */
graft_matmul blas_product_of(const graft_library_call *call);

/* Queues copies of the bias to each row of the result, for a product that then adds to that. */
graft_status blas_fill_rows(const graft_memory_ops *memory, const graft_matmul *product,
                            const graft_tensor *bias);

#endif
