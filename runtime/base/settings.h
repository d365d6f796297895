/* PyTorch's switches that change how an op is computed. */
#ifndef GRAFT_SETTINGS_H
#define GRAFT_SETTINGS_H

#include <graft/plugin.h>
#include "runtime/base/export.h"

/* Lasts for good. Equal settings have one address, which can therefore be a cache's key. */
GRAFT_API const graft_settings *graft_settings_get(bool is_deterministic,
                                                   graft_precision matmul_precision);

#endif
