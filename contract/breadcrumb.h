/* What each of the checker's threads is doing, for a parent process to read after a crash. */
#ifndef CONTRACT_BREADCRUMB_H
#define CONTRACT_BREADCRUMB_H

#include <stdbool.h>
#include <stddef.h>

enum { BREADCRUMB_COUNT = 5 }; /* The first is the main thread's. */

typedef struct breadcrumb {
  char activity[256]; /* "a read of 3 bytes at offset 1", or empty. */
  char function[64];  /* The plugin's function that was called last. */
  bool is_running;
} breadcrumb;

/* Gives this process new breadcrumbs, which those that it forks will share. */
void breadcrumb_renew(void);

/* Lends the breadcrumb of one thread. */
breadcrumb *breadcrumb_of(size_t index);

void breadcrumb_enter(breadcrumb *own, const char *function);
void breadcrumb_leave(breadcrumb *own);

/* Such as "in memory.copy, during a copy of 8 bytes". */
void breadcrumb_describe(char *out_text, size_t out_bytes);

#endif
