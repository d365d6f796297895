/* The messages that a rank sends to itself, which no transport takes. */
#ifndef GRAFT_GROUP_MAILBOX_H
#define GRAFT_GROUP_MAILBOX_H

#include "runtime/collectives/state.h"

/* Keeps a copy, and so does not wait for the receive. */
graft_status graft_mailbox_put(graft_group *group, const graft_message *sent, int32_t tag);

/* Waits for the oldest message with this tag, which may be shorter than `received`. */
graft_status graft_mailbox_take(graft_group *group, const graft_message *received, int32_t tag,
                                int64_t timeout_ms);

/* Frees those that nobody has received. */
void graft_mailbox_release(graft_group *group);

#endif
