/* Keeps XLA's CPU plugin from flushing subnormal numbers to zero.
 *
 * XLA has no option for this. It sets the processor's flush mode once in each thread of its pool,
 * and again around each execution. So each program starts with a custom call into this file, which
 * sets the default mode again. XLA puts back the caller's own mode when the execution ends. */
#ifndef GRAFT_DEVICES_PJRT_SUBNORMALS_H
#define GRAFT_DEVICES_PJRT_SUBNORMALS_H

#include "pjrt/api.h"

#define PJRT_KEEP_SUBNORMALS "graft_keep_subnormals"

/* Registers that custom call with the library that was loaded. */
graft_status pjrt_subnormals_register(void);

#endif
