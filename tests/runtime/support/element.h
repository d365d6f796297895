/* Views, and the plainest way to read, write and copy their elements: the tests' reference. */
#ifndef GRAFT_TESTS_ELEMENT_H
#define GRAFT_TESTS_ELEMENT_H

#include "runtime/memory/view.h"

/* Lasts as long as the enclosing block. */
#define DIMS(...) ((const int64_t[]){__VA_ARGS__})

typedef struct element {
  double real, imaginary;
} element;

/* With no memory yet. The arrays are borrowed. GRAFT_DTYPE_UNKNOWN stands for one of two bytes. */
graft_view view_make(graft_dtype dtype, int32_t rank, const int64_t *sizes, const int64_t *strides);

graft_view view_on_host(graft_view view, void *address);
graft_view view_on_device(graft_view view, graft_stream *stream, graft_buffer *buffer,
                          uint64_t offset_bytes);

/* From the first element to number `index` in row-major order. */
uint64_t element_offset_bytes(const graft_tensor *tensor, int64_t index);

/* For views with an address. Both apply pending signs. */
element element_load(const graft_view *view, int64_t index);
void element_store(const graft_view *view, int64_t index, element value);

/* Where `dst` repeats, its first value wins. */
void element_copy_all(const graft_view *dst, const graft_view *src);

#endif
