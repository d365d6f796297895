#include "runtime/memory/view.h"

#include <assert.h>

#include "runtime/device/state.h"
#include "runtime/memory/allocator.h"
#include "runtime/memory/segment.h"

graft_view graft_view_flat(uint64_t size_bytes, graft_dtype dtype, int64_t *out_size) {
  static const int64_t unit_stride = 1;
  uint32_t element_bytes = graft_dtype_size_bytes(dtype);
  if (!element_bytes || size_bytes % element_bytes) {
    dtype = GRAFT_DTYPE_UINT8;
    element_bytes = 1;
  }
  *out_size = (int64_t)(size_bytes / element_bytes);
  return (graft_view){.tensor = {.element_count = *out_size,
                                 .sizes = out_size,
                                 .strides = &unit_stride,
                                 .rank = 1,
                                 .element_size_bytes = element_bytes,
                                 .dtype = dtype}};
}

void graft_view_place(graft_view *view, graft_buffer *buffer, uint64_t offset_bytes) {
  const graft_segment *segment = buffer->segment;
  view->buffer = buffer;
  view->tensor.handle = segment->handle;
  view->tensor.offset_bytes = buffer->offset_bytes + offset_bytes;
  view->tensor.address = graft_device_is_visible(segment->stream->device)
                             ? segment->range.address + view->tensor.offset_bytes
                             : NULL;
}

static _Thread_local bool records_streams;

void graft_view_record_streams(bool records) { records_streams = records; }

graft_status graft_view_attach(graft_view *view, graft_buffer *buffer, const void *first) {
  graft_view_place(view, buffer,
                   (uint64_t)((const char *)first - (const char *)graft_buffer_address(buffer)));
  if (view->stream == buffer->segment->stream || !view->stream || !records_streams) return NULL;
  return graft_buffer_record_stream(buffer, view->stream);
}

uint64_t graft_view_span_bytes(const graft_view *view) {
  const graft_tensor *tensor = &view->tensor;
  if (!tensor->element_count) return 0;
  uint64_t last = 0;
  for (int32_t d = 0; d < tensor->rank; d++)
    last += (uint64_t)(tensor->sizes[d] - 1) * (uint64_t)tensor->strides[d];
  return (last + 1) * tensor->element_size_bytes;
}

bool graft_view_is_contiguous(const graft_view *view) {
  const graft_tensor *tensor = &view->tensor;
  if (!tensor->element_count) return true;
  int64_t expected = 1;
  for (int32_t d = tensor->rank - 1; d >= 0; d--) {
    if (tensor->sizes[d] != 1 && tensor->strides[d] != expected) return false;
    expected *= tensor->sizes[d];
  }
  return true;
}

bool graft_view_is_dense(const graft_view *view) {
  const graft_tensor *tensor = &view->tensor;
  for (int64_t covered = 1; covered < tensor->element_count;) {
    int32_t d = tensor->rank - 1;
    while (d >= 0 && (tensor->sizes[d] == 1 || tensor->strides[d] != covered)) d--;
    if (d < 0) return false;
    covered *= tensor->sizes[d];
  }
  return true;
}

bool graft_view_repeats(const graft_view *view) {
  for (int32_t d = 0; d < view->tensor.rank; d++)
    if (view->tensor.sizes[d] > 1 && !view->tensor.strides[d]) return true;
  return false;
}

bool graft_view_fills_buffer(const graft_view *view) {
  const graft_tensor *tensor = &view->tensor;
  const graft_buffer *buffer = view->buffer;
  if (!buffer) return false;
  const uint64_t whole_bytes =
      buffer->segment->is_pooled ? buffer->requested_bytes : buffer->segment->range.size_bytes;
  return (uint64_t)tensor->element_count * tensor->element_size_bytes == whole_bytes &&
         graft_view_is_dense(view);
}

bool graft_view_spans_meet(const graft_view *a, const graft_view *b) {
  if (!a->buffer || a->buffer != b->buffer) return false;
  return a->tensor.offset_bytes < b->tensor.offset_bytes + graft_view_span_bytes(b) &&
         b->tensor.offset_bytes < a->tensor.offset_bytes + graft_view_span_bytes(a);
}

bool graft_view_same_sizes(const graft_view *a, const graft_view *b) {
  if (a->tensor.rank != b->tensor.rank) return false;
  for (int32_t d = 0; d < a->tensor.rank; d++)
    if (a->tensor.sizes[d] != b->tensor.sizes[d]) return false;
  return true;
}

bool graft_view_same_elements(const graft_view *a, const graft_view *b) {
  if (a->buffer != b->buffer || a->tensor.offset_bytes != b->tensor.offset_bytes ||
      a->tensor.element_size_bytes != b->tensor.element_size_bytes || !graft_view_same_sizes(a, b))
    return false;
  for (int32_t d = 0; d < a->tensor.rank; d++)
    if (a->tensor.sizes[d] != 1 && a->tensor.strides[d] != b->tensor.strides[d]) return false;
  return true;
}

bool graft_view_same_encoding(const graft_view *a, const graft_view *b) {
  return a->tensor.dtype == b->tensor.dtype && a->foreign_dtype == b->foreign_dtype &&
         a->is_conjugated == b->is_conjugated && a->is_negated == b->is_negated;
}

graft_status graft_view_keep_geometry(graft_view *view, graft_arena *arena) {
  graft_tensor *tensor = &view->tensor;
  int64_t *numbers = GRAFT_ARENA_NEW(arena, int64_t, 2 * tensor->rank);
  if (!numbers) return graft_status_no_memory();
  for (int32_t d = 0; d < tensor->rank; d++) {
    numbers[d] = tensor->sizes[d];
    numbers[tensor->rank + d] = tensor->strides[d];
  }
  tensor->sizes = numbers;
  tensor->strides = numbers + tensor->rank;
  return NULL;
}

graft_status graft_view_pack(graft_view *view, bool keep_repeats, graft_arena *arena) {
  graft_tensor *tensor = &view->tensor;
  int64_t *strides = GRAFT_ARENA_NEW(arena, int64_t, tensor->rank);
  if (!strides) return graft_status_no_memory();
  uint64_t stride = 1; /* Unsigned, as the other sizes of an empty tensor may be huge. */
  for (int32_t d = tensor->rank - 1; d >= 0; d--) {
    bool repeats = keep_repeats && !tensor->strides[d];
    strides[d] = repeats ? 0 : (int64_t)stride;
    if (!repeats && tensor->sizes[d]) stride *= (uint64_t)tensor->sizes[d];
  }
  tensor->strides = strides;
  tensor->handle = tensor->address = NULL;
  tensor->offset_bytes = 0;
  view->buffer = NULL;
  view->number = NULL;
  return NULL;
}

graft_status graft_view_drop_repeats(graft_view *lead, graft_view *other, graft_arena *arena) {
  if (!graft_view_repeats(lead)) return NULL;
  int64_t *sizes = GRAFT_ARENA_NEW(arena, int64_t, lead->tensor.rank);
  if (!sizes) return graft_status_no_memory();
  int64_t count = 1;
  for (int32_t d = 0; d < lead->tensor.rank; d++) {
    sizes[d] = lead->tensor.strides[d] ? lead->tensor.sizes[d] : 1;
    count *= sizes[d];
  }
  lead->tensor.sizes = other->tensor.sizes = sizes;
  lead->tensor.element_count = other->tensor.element_count = count;
  return NULL;
}

graft_status graft_view_broadcast(graft_view *view, const graft_view *shape, graft_arena *arena) {
  if (graft_view_same_sizes(view, shape)) return NULL;
  graft_tensor *tensor = &view->tensor;
  int32_t added = shape->tensor.rank - tensor->rank;
  if (added < 0) return GRAFT_DECLINED;
  int64_t *strides = GRAFT_ARENA_NEW(arena, int64_t, shape->tensor.rank);
  if (!strides) return graft_status_no_memory();
  for (int32_t d = 0; d < shape->tensor.rank; d++) {
    int64_t size = d < added ? 1 : tensor->sizes[d - added];
    if (size != 1 && size != shape->tensor.sizes[d]) return GRAFT_DECLINED;
    strides[d] = size == 1 ? 0 : tensor->strides[d - added];
  }
  tensor->rank = shape->tensor.rank;
  tensor->sizes = shape->tensor.sizes;
  tensor->strides = strides;
  tensor->element_count = shape->tensor.element_count;
  return NULL;
}

/* An element count fits in 63 bits, so fewer than 64 dimensions have a size above 1. */
enum { MAX_REAL_DIMENSIONS = 64 };

static bool continues(graft_view *const *views, size_t count, int32_t outer, int32_t inner) {
  for (size_t i = 0; i < count; i++) {
    const graft_tensor *tensor = &views[i]->tensor;
    if (tensor->strides[outer] != tensor->strides[inner] * tensor->sizes[inner]) return false;
  }
  return true;
}

graft_status graft_view_simplify(graft_view *const *views, size_t count, graft_arena *arena) {
  const graft_tensor *lead = &views[0]->tensor;
  int32_t order[MAX_REAL_DIMENSIONS];
  int32_t real_count = 0;
  for (int32_t d = 0; d < lead->rank; d++) {
    if (lead->sizes[d] == 1) continue;
    assert(real_count < MAX_REAL_DIMENSIONS);
    int32_t at = real_count++;
    for (; at && lead->strides[order[at - 1]] < lead->strides[d]; at--) order[at] = order[at - 1];
    order[at] = d;
  }

  int64_t *sizes = GRAFT_ARENA_NEW(arena, int64_t, (size_t)real_count * (count + 1));
  if (!sizes) return graft_status_no_memory();
  int32_t rank = 0; /* order[0..rank) becomes the innermost dimension of each merged group. */
  for (int32_t i = 0; i < real_count; i++) {
    int32_t d = order[i];
    if (!rank || !continues(views, count, order[rank - 1], d)) sizes[rank++] = 1;
    sizes[rank - 1] *= lead->sizes[d];
    order[rank - 1] = d;
  }
  for (size_t i = 0; i < count; i++) {
    graft_tensor *tensor = &views[i]->tensor;
    int64_t *strides = sizes + (size_t)real_count * (i + 1);
    for (int32_t d = 0; d < rank; d++) strides[d] = tensor->strides[order[d]];
    tensor->rank = rank;
    tensor->sizes = sizes;
    tensor->strides = strides;
  }
  return NULL;
}
