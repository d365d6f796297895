#include "runtime/device/random.h"

/* The finaliser of SplitMix64: a bijection in which each input bit reaches each output bit. */
static uint64_t scramble(uint64_t word) {
  word = (word ^ word >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
  word = (word ^ word >> 27) * UINT64_C(0x94D049BB133111EB);
  return word ^ word >> 31;
}

void graft_random_expand(uint64_t seed, uint64_t offset, uint32_t *out_words, size_t count) {
  const uint64_t golden_ratio = UINT64_C(0x9E3779B97F4A7C15);
  uint64_t counter = scramble(seed + golden_ratio);
  uint64_t key = scramble(offset ^ counter);
  for (size_t i = 0; i < count; i++) {
    counter += golden_ratio;
    out_words[i] = (uint32_t)(scramble(scramble(counter) ^ key) >> 32);
  }
}
