/* The table behind tuning.h. */
#ifndef GRAFT_SCHEDULE_TUNABLES_H
#define GRAFT_SCHEDULE_TUNABLES_H

#include <stdatomic.h>

#include "compiler/schedule/contraction.h"

/* A product with nothing fused into it but conversions. */
typedef struct graft_bare_product {
  graft_shape shape;
  graft_dims mask;
  graft_dtype sum_dtype;
  graft_dtype dtypes[3]; /* Of the two factors, and of the result. */
  graft_layout layouts[3];
} graft_bare_product;

/* Never freed. */
struct graft_tunable {
  struct graft_tunable *next;
  char *device, *key;
  graft_tiling tiling;
  int32_t device_index; /* The first on which it was noted, or -1. */
  graft_bare_product product;
  atomic_uint_fast64_t launch_count;
};

/* NULL unless it has been noted. Its product and its device then no longer change. */
const graft_tunable *graft_tunables_find_noted(const char *device, const char *key);

/* The tiling for a contraction that has just been found. Sets `*out_launch_count` to the counter of
 * its launches if products are being noted, and otherwise to NULL. */
graft_tiling graft_tunables_look_up(const graft_analysis *analysis,
                                    const graft_contraction *contraction,
                                    atomic_uint_fast64_t **out_launch_count);

#endif
