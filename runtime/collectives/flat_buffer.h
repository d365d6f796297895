/* A collective primitive takes one contiguous array. A flat buffer is that array for a list of
 * views: either their own memory, or a temporary into which they are packed. */
#ifndef GRAFT_GROUP_FLAT_BUFFER_H
#define GRAFT_GROUP_FLAT_BUFFER_H

#include "runtime/memory/pinned.h"
#include "runtime/memory/view.h"

/* Where a flat buffer lies, and how it is encoded. */
typedef struct graft_flat_placement {
  graft_backend *backend;
  graft_stream *stream; /* Of the views. NULL if they are the host's. */
  bool is_on_host;
  graft_view element; /* Has only the dtype. */
} graft_flat_placement;

/* Never moved or copied. All zero is a flat buffer that needs no release. */
typedef struct graft_flat_buffer {
  graft_flat_placement place;
  graft_view view;
  int64_t count;
  bool is_alias;
  graft_buffer *buffer;
  graft_pinned *pinned;
  void *heap;
} graft_flat_buffer;

/* Finds memory for the views' elements. With `may_alias`, it uses the views' own memory if they
 * already lie back to back. */
graft_status graft_flat_reserve(const graft_flat_placement *place, const graft_view *views,
                                size_t count, bool may_alias, graft_flat_buffer *out_flat);

/* These two only queue their copies, and do nothing for an alias. */
graft_status graft_flat_pack(graft_flat_buffer *flat, const graft_view *views, size_t count);
graft_status graft_flat_unpack(graft_flat_buffer *flat, int64_t first_element,
                               const graft_view *views, size_t count);

bool graft_flat_overlap(const graft_flat_buffer *a, const graft_flat_buffer *b);

/* Safe while copies are still queued: the memory is not reused until they finish. */
void graft_flat_release(graft_flat_buffer *flat);

#endif
