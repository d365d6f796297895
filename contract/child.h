/* Runs a check in a forked process, so that a crash or a hang becomes a verdict. */
#ifndef CONTRACT_CHILD_H
#define CONTRACT_CHILD_H

#include <stddef.h>

/* Returns a GRAFT_CONTRACT_* verdict, and writes its message. */
typedef int child_check(void *context, char *message, size_t message_bytes);

/* Returns the check's verdict, or "broken" with how and where the child ended. A timeout of 0 is
 * none. The child dies with its parent. */
int child_run(child_check *check, void *context, double timeout_seconds, char *message,
              size_t message_bytes);

#endif
