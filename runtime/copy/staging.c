#include "runtime/copy/staging.h"

#include <stdlib.h>

#include "runtime/copy/copy.h"
#include "runtime/memory/segment.h"

static int by_position(const void *left, const void *right) {
  const graft_view *a = *(const graft_view *const *)left, *b = *(const graft_view *const *)right;
  if (a->buffer != b->buffer) return (uintptr_t)a->buffer < (uintptr_t)b->buffer ? -1 : 1;
  return (a->tensor.offset_bytes > b->tensor.offset_bytes) -
         (a->tensor.offset_bytes < b->tensor.offset_bytes);
}

/* Makes the staging copy of the views at the start of `sorted` that overlap, and returns their
 * count. */
static size_t merge_overlapping(const graft_view **sorted, size_t count,
                                graft_staging_copy *out_staging) {
  const graft_view *first = sorted[0];
  uint64_t start = first->tensor.offset_bytes, end = start + 1;
  uint32_t widest_bytes = 1;
  graft_access access = 0;
  bool has_one_dtype = true;
  size_t covered = 0;
  for (; covered < count; covered++) {
    const graft_view *view = sorted[covered];
    if (view->buffer != first->buffer || view->tensor.offset_bytes >= end) break;
    uint64_t view_end = view->tensor.offset_bytes + graft_view_span_bytes(view);
    if (view_end > end) end = view_end;
    if (view->tensor.element_size_bytes > widest_bytes)
      widest_bytes = view->tensor.element_size_bytes;
    access |= view->tensor.access;
    has_one_dtype = has_one_dtype && view->tensor.dtype == first->tensor.dtype;
  }

  start -= start % widest_bytes;
  *out_staging = (graft_staging_copy){.size_bytes = end - start};
  graft_view *source = &out_staging->source;
  *source = graft_view_flat(end - start, has_one_dtype ? first->tensor.dtype : GRAFT_DTYPE_UINT8,
                            &out_staging->size);
  source->stream = first->stream;
  source->tensor.access = access;
  graft_view_place(source, first->buffer, start - first->buffer->offset_bytes);
  return covered;
}

graft_status graft_staging_plan(const graft_view *views, size_t count, graft_arena *arena,
                                graft_staging_place *out_places) {
  const graft_view **sorted = GRAFT_ARENA_NEW(arena, const graft_view *, count);
  if (!sorted) return graft_status_no_memory();
  size_t left = 0;
  for (size_t i = 0; i < count; i++) {
    out_places[i] = (graft_staging_place){0};
    if (views[i].tensor.element_count) sorted[left++] = &views[i];
  }
  qsort(sorted, left, sizeof(const graft_view *), by_position);

  while (left) {
    graft_staging_copy *staging = GRAFT_ARENA_NEW(arena, graft_staging_copy, 1);
    if (!staging) return graft_status_no_memory();
    for (size_t covered = merge_overlapping(sorted, left, staging); covered;
         covered--, left--, sorted++)
      out_places[*sorted - views] = (graft_staging_place){
          staging, (*sorted)->tensor.offset_bytes - staging->source.tensor.offset_bytes};
  }
  return NULL;
}

graft_status graft_staging_fetch(const graft_staging_copy *staging, void *address) {
  if (!(staging->source.tensor.access & GRAFT_ACCESS_READ)) return NULL;
  graft_view copy = {.tensor = staging->source.tensor};
  copy.tensor.address = address;
  return graft_copy_for_op(&copy, &staging->source);
}
