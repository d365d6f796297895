/* What each of the checker's threads is doing, for a parent process to read after a crash. */
#ifndef CONTRACT_TRAIL_H
#define CONTRACT_TRAIL_H

#include <stdbool.h>
#include <stddef.h>

enum { TRAIL_COUNT = 5 }; /* The first is the main thread's. */

typedef struct trail {
  char activity[256]; /* "a read of 3 bytes at offset 1", or empty. */
  char function[64];  /* The plugin's function that was called last. */
  bool is_running;
} trail;

/* Gives this process new trails, which those that it forks will share. */
void trail_renew(void);

/* Lends the trail of one thread. */
trail *trail_of(size_t index);

void trail_enter(trail *own, const char *function);
void trail_leave(trail *own);

/* Such as "in memory.copy, during a copy of 8 bytes". */
void trail_describe(char *out_text, size_t out_bytes);

#endif
