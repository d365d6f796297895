/* The services that every plugin and add-on gets. */
#ifndef GRAFT_HOST_H
#define GRAFT_HOST_H

#include "runtime/backend/backend.h"

const graft_host *graft_host_services(void);

/* What stands behind `parallel_for` and `job_store`. Each is borrowed for good. */
void graft_host_set_threads(const graft_frontend *frontend);
GRAFT_API void graft_host_set_store(const graft_store *store);

#endif
