/* The name and the size of each dtype. */
#ifndef GRAFT_DTYPE_H
#define GRAFT_DTYPE_H

#include "runtime/base/status.h"

enum { GRAFT_DTYPE_END = GRAFT_DTYPE_FLOAT8_E8M0FNU + 1 };

/* 0 and "unknown" for GRAFT_DTYPE_UNKNOWN, and for numbers that name no dtype. */
uint32_t graft_dtype_size_bytes(graft_dtype dtype);
const char *graft_dtype_name(graft_dtype dtype);

/* Those of a device's missing dtypes that Graft stands in for. PyTorch cannot do without int64,
 * which its indices and counters have, and random bits are uint64. */
static inline graft_dtype_set graft_dtypes_emulated(graft_dtype_set missing) {
  const graft_dtype_set int64 = GRAFT_DTYPE_BIT(GRAFT_DTYPE_INT64);
  return missing & int64 ? int64 | GRAFT_DTYPE_BIT(GRAFT_DTYPE_UINT64) : 0;
}

#endif
