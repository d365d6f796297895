#include "tests/runtime/support/mock_kernels.h"

#include <string.h>

#include "runtime/base/status.h"
#include "runtime/base/testing.h"
#include "tests/runtime/support/element.h"
#include "tests/runtime/support/mock.h"

static uint32_t flags_of(const graft_call *call) { return (uint32_t)(uintptr_t)call->user_data; }

static uint64_t position(const graft_tensor *tensor, int64_t index) {
  return tensor->offset_bytes + element_offset_bytes(tensor, index);
}

static void check_apart(const graft_tensor *written, const graft_tensor *read, bool may_coincide) {
  if (written->handle != read->handle || !written->element_count || !read->element_count ||
      position(written, written->element_count - 1) < read->offset_bytes ||
      position(read, read->element_count - 1) < written->offset_bytes)
    return;
  for (int64_t i = 0; i < written->element_count; i++)
    for (int64_t j = 0; j < read->element_count; j++)
      GRAFT_EXPECT(position(written, i) != position(read, j) || (may_coincide && i == j));
}

/* The first tensor is the one that is written. */
static void check_operands(const graft_call *call, const graft_tensor *const *tensors, size_t count,
                           bool is_elementwise) {
  GRAFT_EXPECT(tensors[0]->access & GRAFT_ACCESS_WRITE);
  for (size_t i = 0; i < count; i++) {
    const graft_tensor *tensor = tensors[i];
    if (!tensor) continue;
    if (i) GRAFT_EXPECT(tensor->access & GRAFT_ACCESS_READ);
    if (i) check_apart(tensors[0], tensor, is_elementwise);
    GRAFT_EXPECT(tensor->rank == tensors[0]->rank);
    for (int32_t d = 0; d < tensor->rank; d++) {
      GRAFT_EXPECT(tensor->sizes[d] == tensors[0]->sizes[d]);
      GRAFT_EXPECT(i || !tensor->element_count || tensor->sizes[d] == 1 || tensor->strides[d]);
    }
    if (flags_of(call) & GRAFT_KERNEL_TAKES_STRIDES) continue;
    for (int64_t at = 0; at < tensor->element_count; at++)
      GRAFT_EXPECT(element_offset_bytes(tensor, at) == (uint64_t)at * tensor->element_size_bytes);
  }
}

static graft_status result_of(graft_call *call, const graft_tensor **out_tensor) {
  const graft_tensor *self = call->args[0].tensor;
  if (flags_of(call) & GRAFT_KERNEL_SIZES_RESULTS)
    return mock.host->allocate_result(call, 0, self->dtype, self->rank, self->sizes, out_tensor);
  *out_tensor = call->results[0].kind == GRAFT_KIND_TENSOR ? call->results[0].tensor : self;
  return NULL;
}

static double number_of(const graft_value *value) {
  GRAFT_EXPECT(value->kind == GRAFT_KIND_INT || value->kind == GRAFT_KIND_FLOAT);
  return value->kind == GRAFT_KIND_INT ? (double)value->integer : value->real;
}

static void compute_add(const graft_view *views, const double *numbers) {
  for (int64_t i = 0; i < views[0].tensor.element_count; i++) {
    double other = views[2].tensor.address ? element_load(&views[2], i).real : numbers[2];
    element_store(&views[0], i, (element){element_load(&views[1], i).real + numbers[0] * other, 0});
  }
}

static graft_status add(graft_call *call) {
  const graft_tensor *tensors[3] = {NULL, call->args[0].tensor, NULL};
  double numbers[3] = {number_of(&call->args[2]), 0, 0};
  if (call->args[1].kind == GRAFT_KIND_TENSOR) {
    tensors[2] = call->args[1].tensor;
  } else {
    GRAFT_EXPECT(flags_of(call) & GRAFT_KERNEL_TAKES_NUMBERS);
    numbers[2] = number_of(&call->args[1]);
  }
  GRAFT_TRY(result_of(call, &tensors[0]));
  check_operands(call, tensors, 3, true);
  mock_queue_kernel(call, tensors, 3, numbers, compute_add);
  return NULL;
}

static void compute_reverse(const graft_view *views, const double *numbers) {
  int64_t count = views[0].tensor.element_count;
  for (int64_t i = 0; i < count; i++)
    element_store(&views[0], i, element_load(&views[1], count - 1 - i));
}

static graft_status reverse(graft_call *call) {
  const graft_tensor *tensors[2] = {NULL, call->args[0].tensor};
  GRAFT_TRY(result_of(call, &tensors[0]));
  check_operands(call, tensors, 2, false);
  mock_queue_kernel(call, tensors, 2, NULL, compute_reverse);
  return NULL;
}

static void compute_copy(const graft_view *views, const double *numbers) {
  element_copy_all(&views[0], &views[1]);
}

static graft_status copy(graft_call *call) {
  const graft_tensor *tensors[2] = {call->args[0].tensor, call->args[1].tensor};
  check_operands(call, tensors, 2, true);
  mock_queue_kernel(call, tensors, 2, NULL, compute_copy);
  return NULL;
}

graft_kernel mock_kernel_for(const char *schema, uint32_t flags) {
  graft_kernel entry = {schema, add, 0, flags, (void *)(uintptr_t)flags};
  if (!strcmp(schema, REVERSE)) entry.run = reverse;
  if (!strcmp(schema, COPY)) entry.run = copy;
  return entry;
}
