/* The host table that a plugin gets from the checker. It keeps track of every status. */
#ifndef CONTRACT_SERVICES_H
#define CONTRACT_SERVICES_H

#include "runtime/base/status.h"

extern const graft_host services_host;

/* Every call that a kernel gets is the start of one of these. */
typedef struct services_call {
  graft_call call;
  const graft_tensor *result; /* For allocate_result to hand out; NULL if it may not be called. */
} services_call;

/* What the plugin gave to host.add_kernels. */
typedef struct services_table {
  struct services_table *next;
  char device[64];
  graft_kernel_ops kernels;
} services_table;

/* The tables of this account, in order. NULL starts and ends. */
const services_table *services_next_table(const services_table *previous);

/* graft_host.allocate_scratch. See scratch.h. */
graft_status scratch_allocate(graft_scratch *scratch, uint64_t size_bytes, graft_span *out_span);

/* Begins a new account. */
void services_start(void);

/* Takes over a failure that the plugin returned. False if the plugin did not hold it. */
bool services_take_back(graft_status status);

/* Forgets the failures of queued work so far, as those of a device that has been lost. */
void services_excuse_failed_work(void);

/* What the plugin has done wrong with its statuses, once its devices are closed; or NULL. The text
 * lasts until the next call. */
const char *services_misuse(void);

#endif
