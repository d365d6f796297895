/* The lanes that work on one matrix together: a whole group on a GPU, and one lane on a CPU. An
 * algorithm is written once, as loops that the team shares, with a sync wherever a lane goes on to
 * read what another wrote, or to write what another read. For one lane such a loop is a vector
 * loop, and a sync is nothing.
 *
 * All lanes have to reach a sync or a reduction, so these may only be in loops over arguments. */
#ifndef GRAFT_TEMPLATES_MATRIX_TEAM_H
#define GRAFT_TEMPLATES_MATRIX_TEAM_H

#include "compiler/templates/matrix/dense.h"

typedef struct graft_team {
  graft_template *state;
  graft_kir_builder *kir;
  graft_kir_value number;           /* Of its matrix. */
  graft_kir_value lane, lane_count; /* NULL for one lane. */
  graft_kir_statement *loop;        /* The latest of graft_team_open_each. */
} graft_team;

/* Whether the target's groups can work together in device memory. */
bool graft_team_exists(const graft_target *target);

/* Starts a kernel with a team for each of `count` matrices, which take about `work` steps each. */
graft_team graft_team_begin(graft_template *state, const char *name, int64_t count, int64_t work);

/* The same with a team of one lane for each matrix, on any target. */
graft_team graft_team_begin_single(graft_template *state, const char *name, int64_t count,
                                   int64_t work);

/* These two open a loop from `first` up to `end`, whose iterations are independent and go to
 * different lanes. The first is for innermost loops, and the second for those that are not, or that
 * assign variables in order. */
graft_kir_value graft_team_open_each(graft_team *team, const char *name, graft_kir_value first,
                                     graft_kir_value end);
graft_kir_value graft_team_open_outer(graft_team *team, const char *name, graft_kir_value first,
                                      graft_kir_value end);

/* Opens a block that only one lane runs. */
void graft_team_open_leader(graft_team *team);

/* Waits for all lanes, and shows each the others' stores, in device memory too. */
void graft_team_sync(graft_team *team);

/* The lane's own share of v^H x, for the rows from `first` up to `end` of two columns. */
graft_element graft_team_project(graft_team *team, const graft_dense *vectors,
                                 graft_kir_value vector, const graft_dense *matrix,
                                 graft_kir_value column, graft_kir_value first,
                                 graft_kir_value end);

/* Combines a value of each lane, and gives every lane the result. It includes a sync. */
graft_kir_value graft_team_reduce(graft_team *team, graft_primitive combiner,
                                  graft_kir_value value);
graft_element graft_team_sum(graft_team *team, graft_element value);

typedef struct graft_largest {
  graft_kir_value size, row;
} graft_largest;

/* The first of the largest elements of a column from row `first` up to `end`, by
 * graft_element_abs1. A NaN counts as 0. With no rows, its size is 0 and its row `first`. */
graft_largest graft_team_find_largest(graft_team *team, const graft_dense *matrix,
                                      graft_kir_value column, graft_kir_value first,
                                      graft_kir_value end);

/* The 2-norm of those elements, which overflows or underflows only if the true one does. */
graft_kir_value graft_team_norm(graft_team *team, const graft_dense *matrix, graft_kir_value column,
                                graft_kir_value first, graft_kir_value end);

#endif
