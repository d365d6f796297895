/* What the compiler of a chip with no 64-bit types would refuse. The system's takes it all. */
#ifndef GRAFT_DEVICES_SIM_SOURCE_H
#define GRAFT_DEVICES_SIM_SOURCE_H

#include <graft/plugin.h>

/* Of a device's missing dtypes, those that limit its sources. */
#define SIM_SOURCE_DTYPES \
  (GRAFT_DTYPE_BIT(GRAFT_DTYPE_INT64) | GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT64))

/* Fails, and quotes the first, if a type, a function or a literal in the source has such a dtype.
 */
graft_status sim_source_check(const char *source, graft_dtype_set missing);

#endif
