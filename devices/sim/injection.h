/* Failures on request: the options fail=<kind>:<N> and lose=<kind>:<N>. */
#ifndef GRAFT_DEVICES_SIM_INJECTION_H
#define GRAFT_DEVICES_SIM_INJECTION_H

#include <graft/plugin.h>

typedef enum sim_call_kind {
  SIM_CALL_ANY, /* Every kind but FAULT, which would count each kernel twice. */
  SIM_CALL_OPEN,
  SIM_CALL_ALLOCATE,
  SIM_CALL_WRITE,
  SIM_CALL_READ,
  SIM_CALL_COPY,
  SIM_CALL_PEER_COPY,
  SIM_CALL_STREAM,
  SIM_CALL_SYNCHRONIZE,
  SIM_CALL_EVENT,
  SIM_CALL_PINNED,
  SIM_CALL_KERNEL,
  SIM_CALL_FAULT,
  SIM_CALL_KIND_COUNT,
} sim_call_kind;

extern const char *const sim_call_kind_names[SIM_CALL_KIND_COUNT];

typedef struct sim_injection {
  sim_call_kind kind;
  uint64_t nth; /* From 1, over all devices. 0 fails nothing. */
  bool persists;
} sim_injection;

/* Sets the rules, and starts counting anew. Threads: no other call may be under way. */
void sim_injection_arm(sim_injection failure, sim_injection loss);

/* Counts one call, and tells whether it is to fail. */
bool sim_injection_fires(sim_call_kind kind);

/* Counts one call, and tells whether it is to lose its device. */
bool sim_injection_loses(sim_call_kind kind);

/* sim_injection_fires, as a status that names the call. */
graft_status sim_inject(sim_call_kind kind, int32_t device_index, const char *name);

#endif
