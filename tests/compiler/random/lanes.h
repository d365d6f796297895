/* Runs the lanes of a group as coroutines, each until its next barrier. So a lane that reads what
 * another writes, with no barrier between them, gets a wrong value in one of the two orders. */
#ifndef GRAFT_TESTS_LANES_H
#define GRAFT_TESTS_LANES_H

#include <stdbool.h>

enum { LANES_MAX = 256, LANES_IN_SUBGROUP = 32 };

/* Calls `body` in each lane. Aborts if some lanes end while others wait at a barrier. */
void lanes_run(int count, bool is_reversed, void (*body)(void));

/* For kernels. */
extern int lanes_current;
void lanes_barrier(void);
void lanes_wait_for_subgroup(void);
unsigned lanes_exchange(unsigned bits, int mask); /* As graft_dialect.subgroup_exchange. */

#endif
