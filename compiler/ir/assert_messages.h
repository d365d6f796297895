/* The messages of a program's device-side asserts. */
#ifndef GRAFT_IR_ASSERT_MESSAGES_H
#define GRAFT_IR_ASSERT_MESSAGES_H

#include <stdio.h>

/* Texts that each end with a NUL. */
typedef struct graft_assert_messages {
  char *texts;
  size_t size_bytes;
} graft_assert_messages;

/* Appends a check's text. `origin` may be NULL. */
void graft_assert_messages_write(FILE *texts, const char *origin, const char *message);

#endif
