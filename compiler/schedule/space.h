/* The loops of a kernel: its step's dimensions, reordered for memory and merged where they can be.
 */
#ifndef GRAFT_PROGRAM_SPACE_H
#define GRAFT_PROGRAM_SPACE_H

#include "compiler/schedule/schedule.h"

/* More would not fit in any device's arguments. */
enum { GRAFT_MAX_WALKS = 48 };

/* A load, a store or an iota: anything that moves with the loops. */
typedef struct graft_walk {
  const graft_node *node; /* NULL for a store. */
  graft_place place;      /* Its strides are by loop. */
} graft_walk;

typedef struct graft_space {
  graft_shape loops; /* Those over rows, and then those along a row; each outermost first. */
  int32_t outer_rank;
  int64_t row_count, row_length;
  bool is_wide; /* Whether some index does not fit in 32 bits. */
  int32_t walk_count;
  graft_walk walks[GRAFT_MAX_WALKS]; /* The step's stores come first, in order. */
} graft_space;

/* `seen_in` has a number for each node, of which none is yet this step's number plus one. Returns
 * false if the step has too many walks. */
bool graft_space_make(const graft_schedule *schedule, const graft_step *step, int32_t *seen_in,
                      graft_space *out_space);

void graft_space_move_loop(graft_space *space, int32_t from, int32_t to);

/* Of size 1 and with strides of 1, outside the others of its kind. False if there is no room. */
bool graft_space_add_loop(graft_space *space, bool is_along_row);

#endif
