#include "runtime/memory/cache_budget.h"

enum {
  PEAKS = 2,
  SPARE_BYTES = 32 << 20, /* So that a small program never evicts. */
  MAX_REFETCHED_PEAKS = 3,
  MAX_REFETCHED_SPARE_BYTES = 128 << 20,
};

static uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }

void graft_evictions_add(graft_evictions *evictions, uint64_t block_bytes) {
  evictions->total_bytes += block_bytes;
  if (block_bytes > evictions->largest_bytes) evictions->largest_bytes = block_bytes;
}

uint64_t graft_cache_budget_note_miss(graft_cache_budget *budget, graft_evictions *evictions,
                                      uint64_t block_bytes, uint64_t used_bytes) {
  if (used_bytes > budget->peak_bytes) budget->peak_bytes = used_bytes;
  if (block_bytes <= evictions->largest_bytes) {
    budget->refetched_bytes += block_bytes;
    evictions->total_bytes -= smaller(block_bytes, evictions->total_bytes);
    evictions->largest_bytes = smaller(evictions->largest_bytes, evictions->total_bytes);
  }
  const uint64_t max_refetched_bytes =
      MAX_REFETCHED_PEAKS * budget->peak_bytes + MAX_REFETCHED_SPARE_BYTES;
  return PEAKS * budget->peak_bytes + SPARE_BYTES +
         smaller(budget->refetched_bytes, max_refetched_bytes);
}
