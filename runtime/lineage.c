#include "lineage.h"

void graft_lineage_add(graft_lineage *lineage, graft_work_range range) {
  uint32_t index = 0;
  while (index < lineage->count && lineage->ranges[index].thread != range.thread) index++;
  if (index == GRAFT_LINEAGE_RANGES) {
    lineage->ranges[--index].thread = GRAFT_ANY_THREAD;
  } else if (index == lineage->count) {
    lineage->ranges[lineage->count++] = range;
    return;
  }
  graft_work_range *known = &lineage->ranges[index];
  if (range.first < known->first) known->first = range.first;
  if (range.last > known->last) known->last = range.last;
}

void graft_lineage_merge(graft_lineage *lineage, const graft_lineage *other) {
  for (uint32_t i = 0; i < other->count; i++) graft_lineage_add(lineage, other->ranges[i]);
}

bool graft_lineage_meets(const graft_lineage *lineage, graft_work_range range) {
  for (uint32_t i = 0; i < lineage->count; i++) {
    const graft_work_range *known = &lineage->ranges[i];
    if ((known->thread == range.thread || known->thread == GRAFT_ANY_THREAD) &&
        known->first <= range.last && range.first <= known->last)
      return true;
  }
  return false;
}
