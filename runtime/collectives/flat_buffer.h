/* Views as one contiguous row of elements, which is all that a primitive takes. */
#ifndef GRAFT_GROUP_ROW_H
#define GRAFT_GROUP_ROW_H

#include "runtime/memory/pinned.h"
#include "runtime/memory/view.h"

/* Where a row lies, and how it is encoded. */
typedef struct graft_row_place {
  graft_backend *backend;
  graft_stream *stream; /* Of the views. NULL if they are the host's. */
  bool is_on_host;
  graft_view element; /* Has only the dtype. */
} graft_row_place;

/* Never moved or copied. All zero is a row that needs no release. */
typedef struct graft_element_row {
  graft_row_place place;
  graft_view view;
  int64_t count;
  bool is_alias;
  graft_buffer *buffer;
  graft_pinned *pinned;
  void *heap;
} graft_element_row;

/* With `may_alias`, it is the views' own memory if they already form such a row. */
graft_status graft_row_reserve(const graft_row_place *place, const graft_view *views, size_t count,
                               bool may_alias, graft_element_row *out_row);

/* These two only queue their copies, and do nothing for an alias. */
graft_status graft_row_fill(graft_element_row *row, const graft_view *views, size_t count);
graft_status graft_row_spill(graft_element_row *row, int64_t first_element, const graft_view *views,
                             size_t count);

bool graft_rows_overlap(const graft_element_row *a, const graft_element_row *b);

/* Copies that are still queued keep the memory. */
void graft_row_release(graft_element_row *row);

#endif
