/* PyTorch's switches that change how an op is computed. */
#ifndef GRAFT_SETTINGS_H
#define GRAFT_SETTINGS_H

#include <graft/plugin.h>
#include "runtime/base/export.h"

/* What a call may multiply, which decides how far its float32 factors may be rounded. */
typedef struct graft_products {
  bool are_possible; /* Reading the precision takes time, so otherwise it is the highest. */
  bool in_convolution, of_float16;
} graft_products;

/* The result is static. Equal settings have the same address, so the pointer can be a cache key. */
GRAFT_API const graft_settings *graft_settings_get(bool is_deterministic,
                                                   graft_precision matmul_precision);

#endif
