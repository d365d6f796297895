/* What the group's other files know of the callbacks that group.h lets a frontend announce. */
#ifndef GRAFT_GROUP_CALLBACK_H
#define GRAFT_GROUP_CALLBACK_H

#include "runtime/collectives/state.h"

/* That of the innermost callback on this thread, or 0. */
uint32_t graft_callback_origin(void);

/* Whether a callback with an earlier position has yet to finish. */
bool graft_callbacks_are_pending_before(uint64_t position);

#endif
