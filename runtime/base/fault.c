#include "runtime/base/fault.h"

#include <stdatomic.h>

static atomic_uint_fast64_t failing_point; /* 0 while disarmed. */
static atomic_uint_fast64_t points_passed;
static atomic_bool keeps_failing;

void graft_fault_arm(uint64_t nth, bool persistent) {
  points_passed = 0;
  keeps_failing = persistent;
  failing_point = nth;
}

bool graft_fault_disarm(void) {
  uint64_t nth = atomic_exchange(&failing_point, 0);
  return nth && points_passed >= nth;
}

bool graft_fault_fires(void) {
  uint64_t nth = atomic_load_explicit(&failing_point, memory_order_relaxed);
  if (!nth) return false;
  uint64_t point = ++points_passed;
  return point == nth || (point > nth && keeps_failing);
}

graft_status graft_fault_status(void) {
  return graft_status_make(GRAFT_CODE_FAILED, "injected fault");
}

graft_status graft_fault_after(graft_status wait_status) {
  return wait_status ? wait_status : GRAFT_PLUGIN_CALL(NULL);
}
