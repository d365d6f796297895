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

/* The status for a failed malloc. Allocates nothing. */
GRAFT_API graft_status graft_status_no_memory(void) __attribute__((returns_nonnull));

/* Consumes `status`, and prefixes its message with the formatted context. NULL stays NULL.
 *
 * GRAFT_DECLINED becomes GRAFT_CODE_FAILED, so test for it first wherever declining is allowed.
 * GRAFT_CODE_DEVICE_LOST does too, since that code is only meaningful straight from the plugin. */
GRAFT_API graft_status graft_status_note(graft_status status, const char *format, ...)
    GRAFT_PRINTF(2);

/* Consumes both, and returns the earlier failure. */
GRAFT_API graft_status graft_status_first(graft_status earlier, graft_status later);

graft_status graft_status_copy(graft_status status);

GRAFT_API graft_code graft_status_code(graft_status status);
GRAFT_API const char *graft_status_message(graft_status status);
GRAFT_API void graft_status_free(graft_status status);

#endif
