/* The queued work that a value was computed from, so that a failure of that work can be raised to
 * whoever uses the value. It may name more work than is true, but never less. */
#ifndef GRAFT_LINEAGE_H
#define GRAFT_LINEAGE_H

#include "runtime/base/types.h"

enum { GRAFT_LINEAGE_RANGES = 3 };

/* All work is numbered from one counter. A range is a conservative summary of a set of one thread's
 * numbers: their minimum, their maximum, and a 64-bit filter. */
typedef struct graft_work_range {
  uint64_t thread, first, last;
  uint64_t residues; /* A bit for each of those numbers, modulo 64. */
} graft_work_range;

static inline graft_work_range graft_work_range_of(uint64_t thread, uint64_t number) {
  return (graft_work_range){thread, number, number, UINT64_C(1) << number % 64};
}

/* Makes `range` cover the numbers of `other` too. */
void graft_work_range_widen(graft_work_range *range, const graft_work_range *other);

/* A range for each thread. When there is no room, the last range serves several. */
typedef struct graft_lineage {
  uint32_t count;
  uint64_t more_threads; /* Of the last range: a bit for each thread's number, modulo 64. */
  graft_work_range ranges[GRAFT_LINEAGE_RANGES];
} graft_lineage;

void graft_lineage_add(graft_lineage *lineage, const graft_work_range *range);
void graft_lineage_merge(graft_lineage *lineage, const graft_lineage *other);
bool graft_lineage_meets(const graft_lineage *lineage, const graft_work_range *range);

/* The lineage of a buffer's contents, and the stream and ticket of the last write to it. */
typedef struct graft_history {
  graft_lineage lineage;
  graft_stream *last_stream;
  uint64_t last_ticket;
  bool has_several_streams; /* Among the writes that the lineage still covers. */
} graft_history;

/* What failures.c keeps of a piece of work from its beginning to its end. */
typedef struct graft_tracked_work {
  struct graft_tracked_work *outer;   /* On this thread. */
  struct graft_pending_work *pending; /* NULL if it is not tracked. */
  graft_work_range range;
  graft_lineage inputs;
} graft_tracked_work;

#endif
