#include "runtime/dispatch/bools.h"

#include "runtime/base/heap.h"
#include "runtime/copy/copy.h"
#include "runtime/memory/allocator.h"

static graft_status download_span(const graft_view *view, uint8_t *out_bytes) {
  int64_t count;
  graft_view host = graft_view_flat(graft_view_span_bytes(view), GRAFT_DTYPE_BOOL, &count);
  host.tensor.address = out_bytes;
  graft_view device = *view;
  device.tensor.rank = 1;
  device.tensor.element_count = count;
  device.tensor.sizes = host.tensor.sizes;
  device.tensor.strides = host.tensor.strides;
  return graft_copy_for_op(&host, &device);
}

/* Returns whether any byte has changed. */
static bool normalize_bytes(uint8_t *bytes, uint64_t count) {
  uint8_t all = 0;
  for (uint64_t i = 0; i < count; i++) {
    all |= bytes[i];
    bytes[i] = bytes[i] != 0;
  }
  return all > 1;
}

/* The scratch memory has the whole span, so the operand keeps its strides. */
static graft_status replace(graft_operand *operand, const uint8_t *bytes, uint64_t count) {
  graft_view *prepared = &operand->prepared;
  if (!operand->scratch) {
    operand->original = *prepared;
    GRAFT_TRY(graft_buffer_allocate(prepared->stream, count, &operand->scratch));
    graft_view_place(prepared, operand->scratch, 0);
  }
  return graft_copy_fill_buffer(operand->scratch, prepared->stream, bytes, GRAFT_DTYPE_BOOL);
}

static graft_status normalize(graft_operand *operand) {
  const uint64_t count = graft_view_span_bytes(&operand->prepared);
  uint8_t *bytes = graft_heap_aligned(count);
  if (!bytes) return graft_status_no_memory();
  graft_status status = download_span(&operand->prepared, bytes);
  if (!status && normalize_bytes(bytes, count)) status = replace(operand, bytes, count);
  free(bytes);
  return status;
}

graft_status graft_bools_normalize(graft_operands *operands) {
  for (graft_operand *operand = operands->newest; operand; operand = operand->next) {
    const graft_tensor *tensor = &operand->prepared.tensor;
    if (tensor->dtype == GRAFT_DTYPE_BOOL && (tensor->access & GRAFT_ACCESS_READ) &&
        tensor->element_count)
      GRAFT_TRY(normalize(operand));
  }
  return NULL;
}
