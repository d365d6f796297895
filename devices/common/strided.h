/* The loop of an elementwise kernel over operands with any strides. */
#ifndef GRAFT_DEVICES_STRIDED_H
#define GRAFT_DEVICES_STRIDED_H

#include <graft/plugin.h>

enum { STRIDED_OPERANDS = 3, STRIDED_MAX_RANK = 16 };

typedef struct strided_axis {
  int64_t size;
  int64_t strides[STRIDED_OPERANDS]; /* In elements. */
} strided_axis;

/* Holds no pointer, so queued work can keep a copy. */
typedef struct strided_plan {
  int32_t rank; /* At least 1. */
  uint32_t element_size_bytes;
  strided_axis axes[STRIDED_MAX_RANK]; /* Innermost first. */
} strided_plan;

/* Handles one run along the innermost axis. `data` points at each operand's first element. */
typedef void strided_inner_loop(char *const data[STRIDED_OPERANDS], const strided_axis *axis,
                                const void *context);

/* Plans the loops in the memory order of `out`, with as few axes as the strides allow. The operands
 * have the sizes and dtype of `out`; a NULL one stands for a single element, repeated.
 * Failure: returns false if more than STRIDED_MAX_RANK dimensions are longer than 1. */
bool strided_prepare(const graft_tensor *out, const graft_tensor *left, const graft_tensor *right,
                     strided_plan *out_plan);

/* Calls `inner_loop` until every element is covered. `data` is {out, left, right}, NULL if unused.
 */
void strided_run(const strided_plan *plan, char *const data[STRIDED_OPERANDS],
                 strided_inner_loop *inner_loop, const void *context);

/* Copies the bits of `src`, the plan's left operand, to `dst`. Fills `dst` if that was NULL. */
void strided_copy(const strided_plan *plan, void *dst, const void *src);

/* Whether the elements lie in row-major order with no gaps. */
bool strided_is_contiguous(const graft_tensor *tensor);

#endif
