/* How a kernel's failed check reaches the host without a wait.
 *
 * The kernel writes a token that no other run has to a word of device memory, which therefore needs
 * no clearing. A read is queued behind the kernel, and looked at once the stream has passed it.
 * It goes to pinned memory, since a driver may drain the stream to copy to any other. */
#ifndef GRAFT_EXEC_DEVICE_ASSERT_H
#define GRAFT_EXEC_DEVICE_ASSERT_H

#include <pthread.h>
#include <stdio.h>

#include "compiler/ir/assert_messages.h"
#include "runtime/memory/view.h"

/* Pinning is slow, so the reads that are in flight share a page, each with the next of its words.
 * The page goes back to the pinned cache when the last of them has been looked at. */
typedef struct graft_assert_pages {
  pthread_mutex_t mutex;             /* Guards `current`, and the counts of every page. */
  struct graft_assert_page *current; /* Has a free word, or is NULL. */
} graft_assert_pages;

uint64_t graft_device_assert_token(void);

/* If the word holds the token plus the number of a message, the work fails with that, or on a
 * synchronous device, this call does. `op` is borrowed for good. */
graft_status graft_device_assert_watch(graft_stream *stream, const graft_tensor *word,
                                       uint64_t token, const char *op,
                                       const graft_assert_messages *messages);

#endif
