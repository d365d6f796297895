/* A device generator is a seed and an offset, and each random op takes the next offset. */
#ifndef GRAFT_RANDOM_H
#define GRAFT_RANDOM_H

#include <stddef.h>
#include <stdint.h>
#include "runtime/base/export.h"

/* PyTorch's tools for splitting a generator between ranks move offsets in fours. */
enum { GRAFT_RANDOM_OFFSET_STEP = 4 };

/* Fills the state of a host generator from the pair, so that no two pairs share a sequence. */
GRAFT_API void graft_random_expand(uint64_t seed, uint64_t offset, uint32_t *out_words,
                                   size_t count);

#endif
