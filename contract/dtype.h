#ifndef CONTRACT_DTYPE_H
#define CONTRACT_DTYPE_H

#include <graft/plugin.h>

typedef struct dtype_facts {
  const char *name;
  size_t size_bytes;
} dtype_facts;

enum { DTYPE_END = GRAFT_DTYPE_FLOAT8_E8M0FNU + 1 };

/* Indexed by graft_dtype, from GRAFT_DTYPE_BOOL on. */
extern const dtype_facts dtypes[DTYPE_END];

#endif
