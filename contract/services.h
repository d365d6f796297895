/* The host table that a plugin gets from the checker. It keeps track of every status. */
#ifndef CONTRACT_SERVICES_H
#define CONTRACT_SERVICES_H

#include "status.h"

extern const graft_host services_host;

/* Every call that a kernel gets is the start of one of these. */
typedef struct services_call {
  graft_call call;
  const graft_tensor *result; /* For allocate_result to hand out; NULL if it may not be called. */
} services_call;

/* Begins a new account. */
void services_start(void);

/* Takes over a failure that the plugin returned. False if the plugin did not hold it. */
bool services_take_back(graft_status status);

/* What the plugin has done wrong with its statuses, once its devices are closed; or NULL. The text
 * lasts until the next call. */
const char *services_misuse(void);

#endif
