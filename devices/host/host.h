/* The "host" device: ordinary memory, no streams, and kernels for small, frequent ops. */
#ifndef GRAFT_DEVICES_HOST_H
#define GRAFT_DEVICES_HOST_H

#include <graft/plugin.h>

extern const graft_host *host_services;
extern const graft_kernel_ops host_kernels;

#endif
