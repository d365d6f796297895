/* The loop of an elementwise kernel over operands with any strides. */
#ifndef GRAFT_DEVICES_WALK_H
#define GRAFT_DEVICES_WALK_H

#include <graft/plugin.h>

enum { WALK_OPERANDS = 3, WALK_MAX_RANK = 16 };

typedef struct walk_axis {
  int64_t size;
  int64_t strides[WALK_OPERANDS]; /* In elements. */
} walk_axis;

/* Holds no pointer, so queued work can keep a copy. */
typedef struct walk_plan {
  int32_t rank; /* At least 1. */
  uint32_t element_size_bytes;
  walk_axis axes[WALK_MAX_RANK]; /* Innermost first. */
} walk_plan;

/* Handles one run along the innermost axis. `data` points at each operand's first element. */
typedef void walk_row(char *const data[WALK_OPERANDS], const walk_axis *axis, const void *context);

/* Plans a walk in the memory order of `out`, with as few axes as the strides allow. The operands
 * have the sizes and dtype of `out`; a NULL one stands for a single element, repeated.
 * Failure: returns false if more than WALK_MAX_RANK dimensions are longer than 1. */
bool walk_prepare(const graft_tensor *out, const graft_tensor *left, const graft_tensor *right,
                  walk_plan *out_plan);

/* Calls `row` until every element is covered. `data` is {out, left, right}, NULL if unused. */
void walk_run(const walk_plan *plan, char *const data[WALK_OPERANDS], walk_row *row,
              const void *context);

/* Copies the bits of `src`, the plan's left operand, to `dst`. Fills `dst` if that was NULL. */
void walk_copy(const walk_plan *plan, void *dst, const void *src);

/* Whether the elements lie in row-major order with no gaps. */
bool walk_is_contiguous(const graft_tensor *tensor);

#endif
