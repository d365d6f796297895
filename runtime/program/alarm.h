/* How a kernel's failed check reaches the host without a wait.
 *
 * The kernel writes a token that no other run has to a word of device memory, which therefore needs
 * no clearing. A read is queued behind the kernel, and looked at once the stream has passed it. */
#ifndef GRAFT_PROGRAM_ALARM_H
#define GRAFT_PROGRAM_ALARM_H

#include <stdio.h>

#include "../view.h"

uint64_t graft_alarm_token(void);

/* Texts that each end with a NUL. */
typedef struct graft_complaints {
  char *texts;
  size_t size_bytes;
} graft_complaints;

/* Appends a check's text. `origin` may be NULL. */
void graft_complaints_write(FILE *texts, const char *origin, const char *complaint);

/* If the word holds the token plus the number of a complaint, the work fails with that, or on a
 * synchronous device, this call does. `op` is borrowed for good. */
graft_status graft_alarm_watch(graft_stream *stream, const graft_tensor *word, uint64_t token,
                               const char *op, const graft_complaints *complaints);

#endif
