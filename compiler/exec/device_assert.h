/* Device-side asserts: how a kernel's failed check reaches the CPU without a wait.
 *
 * A kernel whose check fails writes this run's unique token to a word of device memory, so the word
 * needs no clearing. A download of the word is queued behind the kernel, and inspected once the
 * stream has passed it. It goes to pinned memory, since a driver may drain the stream for a copy to
 * any other. */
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

/* Queues the download of `word`. If it holds the token plus i, the work fails with message i. On a
 * synchronous device this call returns that failure. `op` must outlive the backend. */
graft_status graft_device_assert_watch(graft_stream *stream, const graft_tensor *word,
                                       uint64_t token, const char *op,
                                       const graft_assert_messages *messages);

#endif
