/* The tensors that an op or a graph uses, as a flat list, and the work (work.h) on them. */
#ifndef GRAFT_USES_H
#define GRAFT_USES_H

#include "runtime/memory/work.h"

typedef struct graft_tensor_use {
  graft_view view; /* First, so that a graft_value can point at it. */
  struct graft_tensor_use *next;
  uint32_t index; /* Of the argument, result or input that holds it. */
  graft_access access;

  /* For a tensor that is neither on the CPU nor ours, such as "cuda:0". Its view is all zero. */
  const char *foreign_device;
} graft_tensor_use;

/* All zero is empty. */
typedef struct graft_uses {
  graft_tensor_use *first, *last;
  size_t count;
} graft_uses;

#define GRAFT_EACH_USE(use, uses) \
  for (graft_tensor_use * (use) = (uses)->first; (use); (use) = (use)->next)

/* Appends a use, and leaves its view to the caller. NULL if the heap is exhausted. */
static inline graft_tensor_use *graft_uses_add(graft_uses *uses, size_t index, graft_access access,
                                               graft_arena *arena) {
  graft_tensor_use *use = GRAFT_ARENA_NEW(arena, graft_tensor_use, 1);
  if (!use) return use;
  use->next = NULL;
  use->index = (uint32_t)index;
  use->access = access;
  use->foreign_device = NULL;
  if (uses->last)
    uses->last->next = use;
  else
    uses->first = use;
  uses->last = use;
  uses->count++;
  return use;
}

/* Appends a copy of the view, if it has device memory. */
GRAFT_API graft_status graft_uses_add_view(graft_uses *uses, graft_view view, size_t index,
                                           graft_access access, graft_arena *arena);

typedef enum graft_writing {
  GRAFT_WRITES_WHOLE,
  GRAFT_WRITES_PARTLY,  /* See graft_work.rewrites. */
  GRAFT_WRITES_EXACTLY, /* See graft_work.writes_exactly. */
} graft_writing;

/* graft_work_begin, for those of the tensors that have device memory. The arena outlasts the work.
 */
GRAFT_API graft_status graft_uses_begin_work(const graft_uses *operands, graft_writing writing,
                                             graft_stream *stream, graft_arena *arena,
                                             graft_work *out_work);

/* graft_work_end, with the operands as they are now, and the new tensors. Either may be NULL. */
GRAFT_API void graft_uses_end_work(graft_work *work, const graft_uses *operands,
                                   const graft_uses *results, graft_arena *arena);

#endif
