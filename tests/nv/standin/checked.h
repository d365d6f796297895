/* The stand-in is test code, so it stops when the host has no memory for its own records. */
#ifndef STANDIN_CHECKED_H
#define STANDIN_CHECKED_H

#include <stdio.h>
#include <stdlib.h>

static inline void *checked(void *allocated) {
  if (allocated) return allocated;
  fputs("stand-in: out of host memory\n", stderr);
  abort();
}

#endif
