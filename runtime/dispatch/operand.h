/* Brings the tensors of one kernel call into the form that its entry asks for. Internal. */
#ifndef GRAFT_OPERAND_H
#define GRAFT_OPERAND_H

#include "runtime/memory/view.h"

typedef struct graft_operand {
  graft_view prepared; /* What the kernel gets. First, so that its graft_tensor leads back here. */
  graft_view original; /* The caller's tensor, if `scratch` holds a copy of it. */
  graft_buffer *scratch;
  graft_dtype dtype; /* The dtype that the kernel gets. */
  bool needs_scratch;
  bool is_replaced_in_place; /* The input of a functional entry that serves an in-place op. */

  /* For a tensor that the call makes: the view that its caller receives. */
  graft_view *result;

  struct graft_operand *next;
} graft_operand;

typedef struct graft_operands {
  graft_stream *stream;
  graft_arena *arena;
  const graft_kernel *entry;
  graft_dtype_set dtypes; /* Those that the entry takes on this device. */
  bool is_elementwise;
  bool takes_lazy_bits; /* The entry applies a tensor's conj and neg bits itself. */
  bool is_dry_run;      /* Nothing is allocated, and so nothing is copied. */
  graft_operand *newest;
  size_t count;
} graft_operands;

/* Each declines where the entry cannot take the call. After any of them, call graft_operands_end.
 */

/* Adds an existing tensor, which the kernel uses as `access` says. */
graft_status graft_operands_add(graft_operands *operands, const graft_view *view,
                                graft_access access, graft_operand **out_operand);

/* Allocates a tensor with the geometry of `view`, which becomes the operand's `result`. */
graft_status graft_operands_add_new(graft_operands *operands, graft_view *view,
                                    graft_operand **out_operand);

/* Broadcasts, separates and copies the operands. */
graft_status graft_operands_prepare(graft_operands *operands);

/* The same for one that was added while the kernel is running. */
graft_status graft_operands_prepare_late(graft_operands *operands, graft_operand *operand);

/* Consumes the call's status. On success writes scratch copies back, and otherwise releases the
 * new tensors. */
graft_status graft_operands_end(graft_operands *operands, graft_status status);

#endif
