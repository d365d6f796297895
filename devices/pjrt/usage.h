/* What a program does with each of its values, where that changes how the value is written. */
#ifndef GRAFT_DEVICES_PJRT_USAGE_H
#define GRAFT_DEVICES_PJRT_USAGE_H

#include "pjrt/types.h"

typedef struct pjrt_usage {
  bool is_update;  /* It is written to a storage that is an argument. */
  bool is_addend;  /* It reaches an addition or a subtraction unchanged, but for its sign. */
  bool is_reduced; /* It reaches a reduction through views alone. */
  bool may_fuse;   /* XLA might merge its own arithmetic with that addition or reduction. */
} pjrt_usage;

/* By instruction. The list goes to free(), and is NULL if there is no memory. */
pjrt_usage *pjrt_usage_find(const graft_translation *program);

#endif
