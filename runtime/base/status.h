/* Errors as values. Whoever receives a status returns it or frees it. */
#ifndef GRAFT_STATUS_H
#define GRAFT_STATUS_H

#include <graft/plugin.h>
#include "runtime/base/export.h"

#define GRAFT_TRY(call)                    \
  do {                                     \
    graft_status tried_status = (call);    \
    if (tried_status) return tried_status; \
  } while (0)

/* Never returns NULL. */
GRAFT_API graft_status graft_status_make(graft_code code, const char *format, ...) GRAFT_PRINTF(2);

/* The host's own heap is exhausted. Allocates nothing. */
GRAFT_API graft_status graft_status_no_memory(void) __attribute__((returns_nonnull));

/* Consumes `status`, and puts the context before its text. NULL stays NULL. GRAFT_DECLINED becomes
 * a failure, so test for it first wherever declining is allowed. So does GRAFT_CODE_DEVICE_LOST,
 * which means something only as it comes from a function of that device. */
GRAFT_API graft_status graft_status_note(graft_status status, const char *format, ...)
    GRAFT_PRINTF(2);

/* Consumes both, and returns the earlier failure. */
GRAFT_API graft_status graft_status_first(graft_status earlier, graft_status later);

graft_status graft_status_copy(graft_status status);

GRAFT_API graft_code graft_status_code(graft_status status);
GRAFT_API const char *graft_status_message(graft_status status);
GRAFT_API void graft_status_free(graft_status status);

#endif
