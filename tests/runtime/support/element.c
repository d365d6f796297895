#include "tests/runtime/support/element.h"

#include <string.h>

#include "runtime/base/testing.h"

graft_view view_make(graft_dtype dtype, int32_t rank, const int64_t *sizes,
                     const int64_t *strides) {
  graft_view view = {.tensor = {.dtype = dtype, .rank = rank, .sizes = sizes, .strides = strides}};
  view.foreign_dtype = dtype == GRAFT_DTYPE_UNKNOWN;
  view.tensor.element_size_bytes = view.foreign_dtype ? 2 : graft_dtype_size_bytes(dtype);
  view.tensor.element_count = 1;
  for (int32_t d = 0; d < rank; d++) view.tensor.element_count *= sizes[d];
  return view;
}

graft_view view_on_host(graft_view view, void *address) {
  view.stream = NULL;
  view.buffer = NULL;
  view.tensor.handle = NULL;
  view.tensor.offset_bytes = 0;
  view.tensor.address = address;
  return view;
}

graft_view view_on_device(graft_view view, graft_stream *stream, graft_buffer *buffer,
                          uint64_t offset_bytes) {
  view.stream = stream;
  view.tensor.address = NULL;
  if (view.tensor.element_count) graft_view_place(&view, buffer, offset_bytes);
  return view;
}

uint64_t element_offset_bytes(const graft_tensor *tensor, int64_t index) {
  int64_t offset = 0;
  for (int32_t d = tensor->rank - 1; d >= 0; d--) {
    offset += index % tensor->sizes[d] * tensor->strides[d];
    index /= tensor->sizes[d];
  }
  return (uint64_t)offset * tensor->element_size_bytes;
}

static void *address_of(const graft_view *view, int64_t index) {
  return (char *)view->tensor.address + element_offset_bytes(&view->tensor, index);
}

static element apply_signs(const graft_view *view, element value) {
  if (view->is_negated) value = (element){-value.real, -value.imaginary};
  if (view->is_conjugated) value.imaginary = -value.imaginary;
  return value;
}

element element_load(const graft_view *view, int64_t index) {
  const void *at = address_of(view, index);
  element value = {0, 0};
  switch (view->tensor.dtype) {
    case GRAFT_DTYPE_BOOL:
    case GRAFT_DTYPE_UINT8: value.real = *(const uint8_t *)at; break;
    case GRAFT_DTYPE_FLOAT8_E4M3FN: GRAFT_EXPECT(!*(const uint8_t *)at); break; /* Only zero. */
    case GRAFT_DTYPE_INT16: value.real = *(const int16_t *)at; break;
    case GRAFT_DTYPE_INT64: value.real = (double)*(const int64_t *)at; break;
    case GRAFT_DTYPE_FLOAT32: value.real = *(const float *)at; break;
    case GRAFT_DTYPE_FLOAT64: value.real = *(const double *)at; break;
    case GRAFT_DTYPE_COMPLEX64:
      value = (element){((const float *)at)[0], ((const float *)at)[1]};
      break;
    default:
      GRAFT_EXPECT(view->tensor.dtype == GRAFT_DTYPE_COMPLEX128);
      value = *(const element *)at;
  }
  return apply_signs(view, value);
}

void element_store(const graft_view *view, int64_t index, element value) {
  void *at = address_of(view, index);
  value = apply_signs(view, value);
  switch (view->tensor.dtype) {
    case GRAFT_DTYPE_UINT8: *(uint8_t *)at = (uint8_t)(int64_t)value.real; break;
    case GRAFT_DTYPE_INT16: *(int16_t *)at = (int16_t)(int64_t)value.real; break;
    case GRAFT_DTYPE_INT64: *(int64_t *)at = (int64_t)value.real; break;
    case GRAFT_DTYPE_FLOAT32: *(float *)at = (float)value.real; break;
    case GRAFT_DTYPE_FLOAT64: *(double *)at = value.real; break;
    case GRAFT_DTYPE_COMPLEX64:
      ((float *)at)[0] = (float)value.real;
      ((float *)at)[1] = (float)value.imaginary;
      break;
    default: GRAFT_EXPECT(view->tensor.dtype == GRAFT_DTYPE_COMPLEX128); *(element *)at = value;
  }
}

void element_copy_all(const graft_view *dst, const graft_view *src) {
  bool is_plain = dst->tensor.dtype == src->tensor.dtype && dst->is_negated == src->is_negated &&
                  dst->is_conjugated == src->is_conjugated;
  for (int64_t i = dst->tensor.element_count - 1; i >= 0; i--) {
    if (is_plain)
      memcpy(address_of(dst, i), address_of(src, i), dst->tensor.element_size_bytes);
    else
      element_store(dst, i, element_load(src, i));
  }
}
