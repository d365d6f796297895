/* The messages of a program's device-side asserts. */
#ifndef GRAFT_PROGRAM_COMPLAINTS_H
#define GRAFT_PROGRAM_COMPLAINTS_H

#include <stdio.h>

/* Texts that each end with a NUL. */
typedef struct graft_complaints {
  char *texts;
  size_t size_bytes;
} graft_complaints;

/* Appends a check's text. `origin` may be NULL. */
void graft_complaints_write(FILE *texts, const char *origin, const char *complaint);

#endif
