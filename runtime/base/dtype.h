/* The name and the size of each dtype. */
#ifndef GRAFT_DTYPE_H
#define GRAFT_DTYPE_H

#include "runtime/base/status.h"

enum { GRAFT_DTYPE_END = GRAFT_DTYPE_FLOAT8_E8M0FNU + 1 };

/* 0 and "unknown" for GRAFT_DTYPE_UNKNOWN, and for numbers that name no dtype. */
uint32_t graft_dtype_size_bytes(graft_dtype dtype);
const char *graft_dtype_name(graft_dtype dtype);

#endif
