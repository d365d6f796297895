#ifndef CONTRACT_CLOCK_H
#define CONTRACT_CLOCK_H

#include <stdint.h>
#include <time.h>

#define MILLISECOND_NS INT64_C(1000000)
#define SECOND_NS INT64_C(1000000000)

static inline int64_t clock_now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * SECOND_NS + now.tv_nsec;
}

/* For less than a second. A signal may cut it short. */
static inline void clock_sleep(int64_t nanoseconds) {
  nanosleep(&(struct timespec){.tv_nsec = (long)nanoseconds}, NULL);
}

#endif
