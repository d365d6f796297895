/* Queries about futures' callbacks, for the other files of this folder. See group.h. */
#ifndef GRAFT_GROUP_CALLBACK_H
#define GRAFT_GROUP_CALLBACK_H

#include "runtime/collectives/state.h"

/* The origin of the innermost callback that this thread is running, or 0. */
uint32_t graft_callback_origin(void);

/* Whether a callback with an earlier position has yet to finish. */
bool graft_callbacks_are_pending_before(uint64_t position);

#endif
