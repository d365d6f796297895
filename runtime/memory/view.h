/* A strided view of host or device memory: what the runtime knows of a tensor. */
#ifndef GRAFT_VIEW_H
#define GRAFT_VIEW_H

#include "runtime/base/arena.h"
#include "runtime/base/dtype.h"
#include "runtime/base/types.h"

struct graft_view {
  graft_tensor tensor;  /* First, so that a graft_value can point at a view. */
  graft_stream *stream; /* On which to use it. NULL for host memory. */
  graft_buffer *buffer; /* NULL for host memory, and where there are no elements. */

  const graft_value *number; /* For a host tensor of rank 0, its value. */

  /* The frontend's number for the dtype, which tells unknown dtypes apart. 0 stands for
   * `tensor.dtype`, and is used whenever that is known. */
  int32_t foreign_dtype;

  bool is_conjugated, is_negated; /* PyTorch's lazy conj and neg bits. */
  bool is_weak;                   /* A number that takes no part in type promotion. */
};

static inline const graft_view *graft_view_of(const graft_value *value) {
  return (const graft_view *)value->tensor;
}

/* One dimension over `size_bytes`, with no memory yet: of `dtype` if that is known and fits, else
 * of bytes. The view points at `*out_size`. */
GRAFT_API graft_view graft_view_flat(uint64_t size_bytes, graft_dtype dtype, int64_t *out_size);

/* Puts the first element `offset_bytes` into the buffer. */
GRAFT_API void graft_view_place(graft_view *view, graft_buffer *buffer, uint64_t offset_bytes);

/* The same for a frontend's tensor, whose first element has this address in the buffer's range. */
GRAFT_API graft_status graft_view_attach(graft_view *view, graft_buffer *buffer, const void *first);

/* While this is set for a thread, graft_view_attach also records the view's stream for the buffer.
 */
void graft_view_record_streams(bool records);

/* The bytes from its first element to its last, including any gaps. */
GRAFT_API uint64_t graft_view_span_bytes(const graft_view *view);

/* The bytes of its elements, without the gaps. */
static inline uint64_t graft_view_size_bytes(const graft_view *view) {
  return (uint64_t)view->tensor.element_count * view->tensor.element_size_bytes;
}

/* Row-major with no gaps. */
bool graft_view_is_contiguous(const graft_view *view);

/* With no gaps and no repeats, in any order of dimensions. */
bool graft_view_is_dense(const graft_view *view);

/* Whether a stride of 0 makes elements share memory. */
bool graft_view_repeats(const graft_view *view);

/* Whether it covers its whole buffer, so that writing it replaces all the old contents. */
bool graft_view_fills_buffer(const graft_view *view);

/* Whether their spans of device memory meet. Their elements may still be apart. */
bool graft_view_spans_meet(const graft_view *a, const graft_view *b);

bool graft_view_same_sizes(const graft_view *a, const graft_view *b);

/* Whether they name the same bytes, element by element. */
GRAFT_API bool graft_view_same_elements(const graft_view *a, const graft_view *b);

/* Whether both have the same dtype and lazy bits, so that a copy between them only moves bytes. */
GRAFT_API bool graft_view_same_encoding(const graft_view *a, const graft_view *b);

/* Makes the view own its sizes and strides, by copies in the arena. */
GRAFT_API graft_status graft_view_keep_geometry(graft_view *view, graft_arena *arena);

/* Gives the view row-major strides, and detaches it from its memory. With `keep_repeats`, a stride
 * of 0 stays 0. */
graft_status graft_view_pack(graft_view *view, bool keep_repeats, graft_arena *arena);

/* Cuts each dimension along which `lead` repeats to one element, in both views. */
graft_status graft_view_drop_repeats(graft_view *lead, graft_view *other, graft_arena *arena);

/* Gives `view` the sizes of `shape`. Declines if they do not broadcast. */
graft_status graft_view_broadcast(graft_view *view, const graft_view *shape, graft_arena *arena);

/* Rewrites non-empty views of equal sizes with as few dimensions as keep their elements paired,
 * ordered by the first view's strides, largest first. The rank is then below 64. */
graft_status graft_view_simplify(graft_view *const *views, size_t count, graft_arena *arena);

#endif
