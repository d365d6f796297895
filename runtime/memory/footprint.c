#include "runtime/memory/footprint.h"

#include "runtime/base/heap.h"

graft_status graft_footprint_of(const graft_view *view, graft_footprint *out_footprint) {
  graft_arena arena;
  graft_arena_init(&arena);
  graft_view simple = *view;
  graft_status status = graft_view_drop_repeats(&simple, &simple, &arena);
  if (!status) status = graft_view_simplify((graft_view *[]){&simple}, 1, &arena);
  if (!status) {
    const graft_tensor *tensor = &simple.tensor;
    *out_footprint =
        (graft_footprint){.start_bytes = tensor->offset_bytes,
                          .end_bytes = tensor->offset_bytes + graft_view_span_bytes(view),
                          .run_bytes = tensor->element_size_bytes};
    for (int32_t d = tensor->rank - 1; d >= 0; d--) {
      uint64_t size = (uint64_t)tensor->sizes[d];
      uint64_t stride_bytes = (uint64_t)tensor->strides[d] * tensor->element_size_bytes;
      if (d >= GRAFT_FOOTPRINT_RANK ||
          (!out_footprint->rank && stride_bytes <= out_footprint->run_bytes)) {
        out_footprint->run_bytes += (size - 1) * stride_bytes;
      } else {
        out_footprint->sizes[out_footprint->rank] = size;
        out_footprint->stride_bytes[out_footprint->rank++] = stride_bytes;
      }
    }
  }
  graft_arena_release(&arena);
  return status;
}

bool graft_footprint_covers(const graft_footprint *outer, const graft_footprint *inner) {
  if (!outer->rank)
    return outer->start_bytes <= inner->start_bytes && inner->end_bytes <= outer->end_bytes;
  return outer->start_bytes == inner->start_bytes && outer->run_bytes == inner->run_bytes &&
         !memcmp(outer->sizes, inner->sizes, sizeof outer->sizes) &&
         !memcmp(outer->stride_bytes, inner->stride_bytes, sizeof outer->stride_bytes);
}

/* A bit for each byte of the range that two spans share. */
typedef struct bitmap {
  uint64_t start_bytes, end_bytes;
  uint8_t *bits;
} bitmap;

/* Sets the bits of the footprint's bytes, or else tells whether any of them is set. */
static bool walk(const graft_footprint *footprint, int32_t rank, uint64_t at_bytes, bool sets,
                 const bitmap *map) {
  if (rank) {
    for (uint64_t i = 0; i < footprint->sizes[rank - 1] && at_bytes < map->end_bytes; i++) {
      if (walk(footprint, rank - 1, at_bytes, sets, map)) return true;
      at_bytes += footprint->stride_bytes[rank - 1];
    }
    return false;
  }
  uint64_t byte = at_bytes > map->start_bytes ? at_bytes : map->start_bytes;
  for (; byte < at_bytes + footprint->run_bytes && byte < map->end_bytes; byte++) {
    uint8_t *bits = &map->bits[(byte - map->start_bytes) / 8],
            bit = (uint8_t)(1U << (byte - map->start_bytes) % 8);
    if (sets)
      *bits |= bit;
    else if (*bits & bit)
      return true;
  }
  return false;
}

graft_status graft_footprint_meets(const graft_footprint *a, const graft_footprint *b,
                                   bool *out_meets) {
  bitmap map = {a->start_bytes > b->start_bytes ? a->start_bytes : b->start_bytes,
                a->end_bytes < b->end_bytes ? a->end_bytes : b->end_bytes, NULL};
  *out_meets = map.start_bytes < map.end_bytes;
  if (!*out_meets || graft_footprint_covers(a, b) || graft_footprint_covers(b, a) ||
      (!a->rank && !b->rank))
    return NULL;
  map.bits = graft_heap_zeroed((map.end_bytes - map.start_bytes + 7) / 8);
  if (!map.bits) return graft_status_no_memory();
  walk(a, a->rank, a->start_bytes, true, &map);
  *out_meets = walk(b, b->rank, b->start_bytes, false, &map);
  free(map.bits);
  return NULL;
}
