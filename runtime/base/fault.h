/* Fault injection, so that tests can walk every error path. A fault point is a heap allocation of
 * the runtime, or a call into the plugin that can fail. */
#ifndef GRAFT_FAULT_H
#define GRAFT_FAULT_H

#include "runtime/base/status.h"

/* Fails the `nth` fault point from now, counting from 1, and all later ones if `persistent`. */
GRAFT_API void graft_fault_arm(uint64_t nth, bool persistent);

/* Returns whether a fault was injected since graft_fault_arm. */
GRAFT_API bool graft_fault_disarm(void);

bool graft_fault_fires(void);
graft_status graft_fault_status(void);

#define GRAFT_PLUGIN_CALL(call) (graft_fault_fires() ? graft_fault_status() : (call))

/* For a plugin call that waits. The wait really happens, and the fault is injected afterwards,
 * because callers rely on even a failed wait having waited. */
graft_status graft_fault_after(graft_status wait_status);

#endif
