#include "runtime/device/lineage.h"

enum { LAST = GRAFT_LINEAGE_RANGES - 1 };

static uint64_t bit_of(uint64_t thread) { return UINT64_C(1) << thread % 64; }

/* The field is valid only in a full lineage, so clearing a lineage need only reset its count. */
static uint64_t more_threads(const graft_lineage *lineage) {
  return lineage->count > LAST ? lineage->more_threads : 0;
}

void graft_work_range_widen(graft_work_range *range, const graft_work_range *other) {
  if (other->first < range->first) range->first = other->first;
  if (other->last > range->last) range->last = other->last;
  range->residues |= other->residues;
}

void graft_lineage_add(graft_lineage *lineage, const graft_work_range *range) {
  uint32_t index = 0;
  while (index < lineage->count && lineage->ranges[index].thread != range->thread) index++;
  if (index > LAST) {
    lineage->more_threads |= bit_of(range->thread);
    graft_work_range_widen(&lineage->ranges[LAST], range);
  } else if (index < lineage->count) {
    graft_work_range_widen(&lineage->ranges[index], range);
  } else {
    lineage->more_threads = 0;
    lineage->ranges[lineage->count++] = *range;
  }
}

void graft_lineage_merge(graft_lineage *lineage, const graft_lineage *other) {
  for (uint32_t i = 0; i < other->count; i++) graft_lineage_add(lineage, &other->ranges[i]);
  if (!more_threads(other)) return;
  /* Three threads have been added, so this lineage is full too. */
  lineage->more_threads |= other->more_threads;
  graft_work_range_widen(&lineage->ranges[LAST], &other->ranges[LAST]);
}

bool graft_lineage_meets(const graft_lineage *lineage, const graft_work_range *range) {
  for (uint32_t i = 0; i < lineage->count; i++) {
    const graft_work_range *known = &lineage->ranges[i];
    const bool has_thread = known->thread == range->thread ||
                            (i == LAST && lineage->more_threads & bit_of(range->thread));
    if (has_thread && known->first <= range->last && range->first <= known->last &&
        known->residues & range->residues)
      return true;
  }
  return false;
}
