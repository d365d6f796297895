/* Since ABI 1.1. Which weights attention's dropout keeps.
 *
 * Forward and backward are separate calls, and a plugin may decline either, which the host then
 * runs. Both therefore have to drop the same weights, and this function defines which. A kernel
 * or a library that cannot follow it must decline each call whose dropout_p is not 0. */
#ifndef GRAFT_ATTENTION_H
#define GRAFT_ATTENTION_H

#include "plugin.h"

/* SplitMix64, once for each query. `row` is (batch * query heads + head) * queries + query. */
static inline uint64_t graft_attention_row_key(uint64_t seed, uint64_t offset, uint64_t row) {
  uint64_t key = seed * UINT64_C(0xdaba0b6eb09322e3) + offset * UINT64_C(0xa7ae0bd2b36a80d3) +
                 (row + 1) * UINT64_C(0x9e3779b97f4a7c15);
  key = (key ^ key >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
  key = (key ^ key >> 27) * UINT64_C(0x94d049bb133111eb);
  return key ^ key >> 31;
}

/* `column` is the key's position. Each weight costs two 32-bit multiplications, and depends on no
 * other, so any tiling can compute it. A kept weight is divided by 1 - dropout_p. If dropout_p is
 * 1, every weight becomes 0. */
static inline bool graft_attention_keeps(uint64_t row_key, uint32_t column, double dropout_p) {
  uint32_t bits = column + (uint32_t)row_key;
  bits = (bits ^ bits >> 16) * UINT32_C(0x7feb352d) ^ (uint32_t)(row_key >> 32);
  bits = (bits ^ bits >> 15) * UINT32_C(0x846ca68b);
  return (bits ^ bits >> 16) >= (uint32_t)(dropout_p * UINT32_MAX);
}

#endif
