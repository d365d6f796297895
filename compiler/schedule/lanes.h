/* The schedules of elementwise kernels and reductions, for groups of several lanes. */
#ifndef GRAFT_SCHEDULE_LANES_H
#define GRAFT_SCHEDULE_LANES_H

#include "compiler/schedule/schedule.h"

/* Completes a schedule in which graft_schedule_choose has set what all kinds have in common. */
void graft_schedule_choose_lanes(const graft_target *target, const graft_analysis *analysis,
                                 graft_schedule *schedule);

/* The fields of a LANES or TRANSPOSED schedule. */
void graft_schedule_print_lanes(const graft_schedule *schedule, FILE *file);

#endif
