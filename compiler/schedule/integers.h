/* Arithmetic on sizes, for the files that choose schedules. */
#ifndef GRAFT_SCHEDULE_INTEGERS_H
#define GRAFT_SCHEDULE_INTEGERS_H

#include <stdint.h>

static inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t a, int64_t multiple) {
  return divide_up(a, multiple) * multiple;
}
static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

#endif
