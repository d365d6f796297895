#include "runtime/collectives/flat_buffer.h"

#include "runtime/collectives/validate.h"
#include "runtime/copy/copy.h"
#include "runtime/device/state.h"
#include "runtime/memory/allocator.h"

/* The view's first byte, as an address if it has one, and otherwise as an offset in its
 * allocation. */
static uint64_t start_of(const graft_view *view) {
  return view->tensor.address ? (uintptr_t)view->tensor.address : view->tensor.offset_bytes;
}

/* If the views already lie back to back in the right dtype, returns the first that has elements.
 * Otherwise NULL. */
static const graft_view *find_alias(const graft_flat_placement *place, const graft_view *views,
                                    size_t count) {
  const graft_view *first = NULL;
  uint64_t end = 0;
  for (const graft_view *view = views; view < views + count; view++) {
    if (!view->tensor.element_count) continue;
    if (!graft_view_is_contiguous(view) || !graft_view_same_encoding(view, &place->element) ||
        (place->is_on_host && !view->tensor.address) ||
        (first && (view->buffer != first->buffer || start_of(view) != end)))
      return NULL;
    if (!first) first = view;
    end = start_of(view) + graft_view_size_bytes(view);
  }
  return first;
}

static graft_status allocate(graft_flat_buffer *flat) {
  const graft_flat_placement *place = &flat->place;
  const uint64_t needed_bytes = graft_view_size_bytes(&flat->view);
  if (!place->is_on_host) {
    GRAFT_TRY(graft_buffer_allocate(place->stream, needed_bytes, &flat->buffer));
    graft_view_place(&flat->view, flat->buffer, 0);
  } else if (place->stream) {
    GRAFT_TRY(graft_pinned_allocate(place->stream->device, needed_bytes, &flat->pinned));
    flat->view.tensor.address = graft_pinned_address(flat->pinned);
  } else {
    flat->view.tensor.address = flat->heap = graft_heap_aligned(needed_bytes);
    if (!flat->heap) return graft_status_no_memory();
  }
  return NULL;
}

graft_status graft_flat_reserve(const graft_flat_placement *place, const graft_view *views,
                                size_t count, bool may_alias, graft_flat_buffer *out_flat) {
  static const int64_t unit_stride = 1;
  *out_flat =
      (graft_flat_buffer){*place, place->element, .count = graft_views_element_count(views, count)};
  graft_view *view = &out_flat->view;
  view->stream = place->is_on_host ? NULL : place->stream;
  view->tensor.element_count = out_flat->count;
  view->tensor.rank = 1;
  view->tensor.sizes = &out_flat->count;
  view->tensor.strides = &unit_stride;
  if (!out_flat->count) return NULL;

  const graft_view *first = may_alias ? find_alias(place, views, count) : NULL;
  if (!first) return allocate(out_flat);
  out_flat->is_alias = true;
  view->tensor.address = first->tensor.address;
  if (place->is_on_host) return NULL;
  view->buffer = first->buffer;
  view->tensor.handle = first->tensor.handle;
  view->tensor.offset_bytes = first->tensor.offset_bytes;
  return NULL;
}

/* The part of the flat buffer that holds `model`, with its sizes. */
static graft_status part_like(const graft_flat_buffer *flat, int64_t first_element,
                              const graft_view *model, graft_arena *arena, graft_view *out_part) {
  graft_view packed = *model;
  GRAFT_TRY(graft_view_pack(&packed, false, arena));
  *out_part = flat->view;
  graft_tensor *tensor = &out_part->tensor;
  const uint64_t skipped_bytes = (uint64_t)first_element * tensor->element_size_bytes;
  tensor->element_count = packed.tensor.element_count;
  tensor->rank = packed.tensor.rank;
  tensor->sizes = packed.tensor.sizes;
  tensor->strides = packed.tensor.strides;
  if (out_part->buffer) tensor->offset_bytes += skipped_bytes;
  if (tensor->address) tensor->address = (char *)tensor->address + skipped_bytes;
  return NULL;
}

static graft_status copy_all(graft_flat_buffer *flat, int64_t at, const graft_view *views,
                             size_t count, bool is_packing) {
  graft_arena arena;
  graft_arena_init(&arena);
  graft_status status = NULL;
  for (const graft_view *view = views; !status && !flat->is_alias && view < views + count; view++) {
    if (!view->tensor.element_count) continue;
    graft_view part;
    status = part_like(flat, at, view, &arena, &part);
    const graft_view *dst = is_packing ? &part : view, *src = is_packing ? view : &part;
    if (!status)
      status = flat->place.stream ? graft_copy(dst, src, true)
                                  : flat->place.backend->frontend->convert(dst, src);
    at += view->tensor.element_count;
  }
  graft_arena_release(&arena);
  return status;
}

graft_status graft_flat_pack(graft_flat_buffer *flat, const graft_view *views, size_t count) {
  return copy_all(flat, 0, views, count, true);
}

graft_status graft_flat_unpack(graft_flat_buffer *flat, int64_t first_element,
                               const graft_view *views, size_t count) {
  return copy_all(flat, first_element, views, count, false);
}

bool graft_flat_overlap(const graft_flat_buffer *a, const graft_flat_buffer *b) {
  const graft_view *x = &a->view, *y = &b->view;
  return a->is_alias && b->is_alias && x->buffer == y->buffer &&
         start_of(x) < start_of(y) + graft_view_size_bytes(y) &&
         start_of(y) < start_of(x) + graft_view_size_bytes(x);
}

void graft_flat_release(graft_flat_buffer *flat) {
  if (flat->buffer) graft_buffer_release(flat->buffer);
  graft_pinned_release(flat->pinned);
  free(flat->heap);
}
