#include "sim/injection.h"

#include <stdatomic.h>

#include "sim/sim.h"

const char *const sim_call_kind_names[SIM_CALL_KIND_COUNT] = {
    [SIM_CALL_ANY] = "any",
    [SIM_CALL_OPEN] = "open",
    [SIM_CALL_ALLOCATE] = "allocate",
    [SIM_CALL_WRITE] = "write",
    [SIM_CALL_READ] = "read",
    [SIM_CALL_COPY] = "copy",
    [SIM_CALL_PEER_COPY] = "peer_copy",
    [SIM_CALL_STREAM] = "stream",
    [SIM_CALL_SYNCHRONIZE] = "synchronize",
    [SIM_CALL_EVENT] = "event",
    [SIM_CALL_PINNED] = "pinned",
    [SIM_CALL_KERNEL] = "kernel",
    [SIM_CALL_FAULT] = "fault",
};

typedef struct counter {
  sim_injection rule;
  _Atomic uint64_t call_count;
} counter;

static counter failures, losses;

void sim_injection_arm(sim_injection failure, sim_injection loss) {
  failures.rule = failure;
  losses.rule = loss;
  failures.call_count = losses.call_count = 0;
}

static bool count_call(counter *calls, sim_call_kind kind) {
  const sim_injection *rule = &calls->rule;
  const bool counts = rule->kind == kind || (rule->kind == SIM_CALL_ANY && kind != SIM_CALL_FAULT);
  if (rule->nth == 0 || !counts) return false;
  const uint64_t number = ++calls->call_count;
  return rule->persists ? number >= rule->nth : number == rule->nth;
}

bool sim_injection_fires(sim_call_kind kind) { return count_call(&failures, kind); }

bool sim_injection_loses(sim_call_kind kind) { return count_call(&losses, kind); }

graft_status sim_inject(sim_call_kind kind, int32_t device_index, const char *name) {
  if (!sim_injection_fires(kind)) return NULL;
  return sim_host->fail(kind == SIM_CALL_ALLOCATE ? GRAFT_CODE_OUT_OF_MEMORY : GRAFT_CODE_FAILED,
                        "sim:%d: %s: injected failure", device_index, name);
}
