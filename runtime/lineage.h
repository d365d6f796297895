/* The queued work that a value was computed from, so that a failure of that work can be raised to
 * whoever uses the value. It may name more work than is true, but never less. */
#ifndef GRAFT_LINEAGE_H
#define GRAFT_LINEAGE_H

#include <stdbool.h>
#include <stdint.h>

enum { GRAFT_ANY_THREAD = 0, GRAFT_LINEAGE_RANGES = 3 };

/* Work is numbered in one sequence. This is one thread's part of the numbers from first to last. */
typedef struct graft_work_range {
  uint64_t thread, first, last;
} graft_work_range;

/* A range for each thread. When there is no room, the last range stands for any thread. */
typedef struct graft_lineage {
  uint32_t count;
  graft_work_range ranges[GRAFT_LINEAGE_RANGES];
} graft_lineage;

void graft_lineage_add(graft_lineage *lineage, graft_work_range range);
void graft_lineage_merge(graft_lineage *lineage, const graft_lineage *other);
bool graft_lineage_meets(const graft_lineage *lineage, graft_work_range range);

#endif
