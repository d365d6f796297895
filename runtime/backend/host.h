/* The services that every plugin and add-on gets. */
#ifndef GRAFT_HOST_H
#define GRAFT_HOST_H

#include "runtime/backend/backend.h"

const graft_host *graft_host_services(void);

/* These supply graft_host.parallel_for and graft_host.job_store. Each argument must stay valid
 * until the process ends. */
void graft_host_set_threads(const graft_frontend *frontend);
GRAFT_API void graft_host_set_store(const graft_store *store);

#endif
