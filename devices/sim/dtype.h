/* What the simulator knows about each dtype. */
#ifndef GRAFT_DEVICES_SIM_DTYPE_H
#define GRAFT_DEVICES_SIM_DTYPE_H

#include <graft/plugin.h>

enum { SIM_DTYPE_COUNT = GRAFT_DTYPE_FLOAT8_E8M0FNU + 1 };

/* PyTorch's names, by graft_dtype. NULL for GRAFT_DTYPE_UNKNOWN. */
extern const char *const sim_dtype_names[SIM_DTYPE_COUNT];

/* 1 for a dtype that it does not know. */
uint32_t sim_dtype_size_bytes(graft_dtype dtype);

/* Fails if the option `missing_dtypes` has taken the dtype away. `name` is that of the call. */
graft_status sim_dtype_check(int32_t device_index, const char *name, graft_dtype dtype);

#endif
