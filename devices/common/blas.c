#include "common/blas.h"

graft_status blas_claim_with_bias(const graft_library_call *offer, const graft_target *target) {
  if (offer->op != GRAFT_LIBRARY_DOT || offer->input_count != 3) return GRAFT_DECLINED;
  const graft_tensor *left = offer->inputs[0], *bias = offer->inputs[2], *out = offer->outputs[0];
  const graft_dtype_set dtypes = target->matmul_dtypes | target->narrow_matmul_dtypes;
  const bool has_one_dtype = left->dtype == out->dtype && bias->dtype == out->dtype;
  const bool is_matrix = out->sizes[0] == 1 && out->sizes[1] > 1 && out->sizes[2] > 1;
  const bool is_dense = out->strides[1] == out->sizes[2] && bias->strides[bias->rank - 1] == 1;
  return dtypes & GRAFT_DTYPE_BIT(out->dtype) && has_one_dtype && is_matrix && is_dense
             ? NULL
             : GRAFT_DECLINED;
}

graft_matmul blas_product_of(const graft_library_call *call) {
  return (graft_matmul){.struct_size = sizeof(graft_matmul),
                        .device = call->device,
                        .stream = call->stream,
                        .out = call->outputs[0],
                        .left = call->inputs[0],
                        .right = call->inputs[1],
                        .settings = call->settings,
                        .scratch = call->scratch};
}

static graft_span span_of(const graft_tensor *tensor, uint64_t first_byte, uint64_t size_bytes,
                          graft_access access) {
  return (graft_span){.handle = tensor->handle,
                      .offset_bytes = tensor->offset_bytes + first_byte,
                      .size_bytes = size_bytes,
                      .dtype = tensor->dtype,
                      .access = access};
}

/* Each copy after the first doubles the rows that have the bias. */
graft_status blas_fill_rows(const graft_memory_ops *memory, const graft_matmul *product,
                            const graft_tensor *bias) {
  const graft_tensor *out = product->out;
  const uint64_t row_bytes = (uint64_t)out->sizes[2] * out->element_size_bytes;
  const uint64_t all_bytes = (uint64_t)out->sizes[1] * row_bytes;
  graft_status status = NULL;
  for (uint64_t done = 0, size_bytes; !status && done < all_bytes; done += size_bytes) {
    size_bytes = !done ? row_bytes : done < all_bytes - done ? done : all_bytes - done;
    const graft_span to = span_of(out, done, size_bytes, GRAFT_ACCESS_WRITE);
    const graft_span from = span_of(done ? out : bias, 0, size_bytes, GRAFT_ACCESS_READ);
    status = memory->copy(product->device, product->stream, &to, &from);
  }
  return status;
}
