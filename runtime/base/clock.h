/* Times and deadlines on the monotonic clock. */
#ifndef GRAFT_CLOCK_H
#define GRAFT_CLOCK_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

static inline int64_t graft_clock_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static inline int64_t graft_clock_ms(void) { return graft_clock_nanoseconds() / 1000000; }

/* The deadline `timeout_ms` from now. A huge timeout is clamped, so that the sum cannot
 * overflow. */
static inline int64_t graft_clock_after(int64_t timeout_ms) {
  const int64_t century_ms = INT64_C(1) << 42;
  return graft_clock_ms() + (timeout_ms < century_ms ? timeout_ms : century_ms);
}

static inline void graft_clock_init_condition(pthread_cond_t *condition) {
  pthread_condattr_t monotonic;
  pthread_condattr_init(&monotonic);
  pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
  pthread_cond_init(condition, &monotonic);
  pthread_condattr_destroy(&monotonic);
}

/* False once the deadline has passed. */
static inline bool graft_clock_wait(pthread_cond_t *condition, pthread_mutex_t *mutex,
                                    int64_t deadline_ms) {
  const struct timespec deadline = {deadline_ms / 1000, deadline_ms % 1000 * 1000000};
  return !pthread_cond_timedwait(condition, mutex, &deadline);
}

#endif
