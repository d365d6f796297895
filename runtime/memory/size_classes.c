#include "runtime/memory/size_classes.h"

#include <stddef.h>

#include "runtime/base/heap.h"

enum { MIN_CLASS_BYTES = 256, MAX_COARSE_BYTES = 1 << 20, MAX_PROBES = 8 };

static uint64_t next_power_of_two(uint64_t count) {
  return count == 1 ? 1 : UINT64_C(1) << (64 - __builtin_clzll(count - 1));
}

uint64_t graft_round_to_class(uint64_t count, uint64_t coarse_limit) {
  const uint64_t power = next_power_of_two(count);
  return power <= coarse_limit ? power : graft_round_up(count, power / 8);
}

static uint64_t class_of(uint64_t size_bytes) {
  return size_bytes < MIN_CLASS_BYTES ? MIN_CLASS_BYTES
                                      : graft_round_to_class(size_bytes, MAX_COARSE_BYTES);
}

/* The slot that has the size, or else the one that it would take. */
static atomic_uint_fast64_t *slot_for(graft_size_classes *classes, uint64_t size_bytes) {
  const size_t home = size_bytes * UINT64_C(0x9E3779B97F4A7C15) >> 32;
  for (size_t probe = 0; probe < MAX_PROBES; probe++) {
    atomic_uint_fast64_t *slot = &classes->exact_sizes[(home + probe) % GRAFT_EXACT_SIZE_SLOTS];
    const uint64_t held = *slot;
    if (!held || held == size_bytes) return slot;
  }
  return &classes->exact_sizes[home % GRAFT_EXACT_SIZE_SLOTS];
}

uint64_t graft_size_classes_choose(graft_size_classes *classes, uint64_t size_bytes) {
  if (!(classes->rounded_magnitudes & next_power_of_two(size_bytes))) return size_bytes;
  return *slot_for(classes, size_bytes) == size_bytes ? size_bytes : class_of(size_bytes);
}

void graft_size_classes_round_near(graft_size_classes *classes, uint64_t size_bytes) {
  const uint64_t magnitude = next_power_of_two(size_bytes);
  classes->rounded_magnitudes |= magnitude / 2 | magnitude | magnitude * 2;
}

void graft_size_classes_keep_exact(graft_size_classes *classes, uint64_t size_bytes) {
  if (class_of(size_bytes) != size_bytes) *slot_for(classes, size_bytes) = size_bytes;
}
