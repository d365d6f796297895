/* Built without sanitizers, which cannot follow these switches of stack. */
#include "tests/compiler/random/lanes.h"

#include <ucontext.h>

#include "runtime/base/testing.h"

enum { STACK_BYTES = 256 << 10 };

/* For __builtin_setjmp. swapcontext would make a system call at each switch. */
typedef void *resume_point[5];

typedef enum lane_state { AT_BARRIER, IN_EXCHANGE, ENDED } lane_state;

static struct {
  lane_state state;
  bool has_stack;
  unsigned offered;
  resume_point resume;
} lanes[LANES_MAX];

static resume_point scheduler;
static void (*lane_body)(void);
int lanes_current;

__attribute__((noinline)) static void jump(resume_point to) { __builtin_longjmp(to, 1); }

static void yield_here(lane_state state) {
  lanes[lanes_current].state = state;
  if (!__builtin_setjmp(lanes[lanes_current].resume)) jump(scheduler);
}

/* Called through pointers, since GCC otherwise assumes that registers which these functions do not
 * write survive the switch. */
static void resume_here(int lane);
static void (*volatile const yield)(lane_state) = yield_here;
static void (*volatile const resume)(int) = resume_here;

static void serve(void) {
  for (;;) {
    lane_body();
    yield(ENDED);
  }
}

__attribute__((noinline)) static void start_on_own_stack(int lane) {
  static char stacks[LANES_MAX][STACK_BYTES];
  ucontext_t context;
  GRAFT_EXPECT(!getcontext(&context));
  context.uc_stack = (stack_t){.ss_sp = stacks[lane], .ss_size = STACK_BYTES};
  context.uc_link = NULL;
  makecontext(&context, serve, 0);
  lanes[lane].has_stack = true;
  setcontext(&context);
}

static void resume_here(int lane) {
  lanes_current = lane;
  if (__builtin_setjmp(scheduler)) return;
  if (lanes[lanes_current].has_stack) jump(lanes[lanes_current].resume);
  start_on_own_stack(lanes_current);
}

void lanes_barrier(void) { yield(AT_BARRIER); }

void lanes_wait_for_subgroup(void) { yield(IN_EXCHANGE); }

/* The second wait keeps each offer until it has been read. */
unsigned lanes_exchange(unsigned bits, int mask) {
  GRAFT_EXPECT(mask > 0 && mask < LANES_IN_SUBGROUP);
  lanes[lanes_current].offered = bits;
  yield(IN_EXCHANGE);
  const unsigned theirs = lanes[lanes_current ^ mask].offered;
  yield(IN_EXCHANGE);
  return theirs;
}

/* To its next barrier, so that an exchange does not stand in for one. */
static void run_subgroup(int first, int count, bool is_reversed) {
  do {
    for (int i = 0; i < count; i++) resume(first + (is_reversed ? count - 1 - i : i));
    for (int i = 1; i < count; i++) GRAFT_EXPECT(lanes[first + i].state == lanes[first].state);
  } while (lanes[first].state == IN_EXCHANGE);
}

void lanes_run(int count, bool is_reversed, void (*body)(void)) {
  GRAFT_EXPECT(count <= LANES_MAX);
  lane_body = body;
  const int step = count < LANES_IN_SUBGROUP ? count : LANES_IN_SUBGROUP;
  do {
    for (int i = 0; i < count; i += step)
      run_subgroup(is_reversed ? count - step - i : i, step, is_reversed);
    for (int lane = 1; lane < count; lane++) GRAFT_EXPECT(lanes[lane].state == lanes[0].state);
  } while (lanes[0].state != ENDED);
}
