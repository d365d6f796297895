/* The way from a kernel's call to a job on its stream. */
#ifndef GRAFT_DEVICES_SIM_LAUNCH_H
#define GRAFT_DEVICES_SIM_LAUNCH_H

#include "sim/stream.h"

/* From a tensor's first element to its last, or an unused extent if it has none. */
sim_extent sim_launch_extent(const graft_call *call, const graft_tensor *tensor);

/* Submits a kernel, unless a failure is to be injected. */
graft_status sim_launch_job(sim_device *device, void *stream, const sim_job *job);

/* What add-ons get. */
extern const graft_sim_launcher sim_launcher;

enum { SIM_LAUNCH_TENSORS = 3 };

/* graft_sim_launcher.launch for the simulator's own kernels, which need no more tensors. */
graft_status sim_launch(const graft_call *call, sim_job_function *run,
                        const graft_tensor *const tensors[SIM_LAUNCH_TENSORS],
                        const void *arguments, size_t arguments_size_bytes);

/* GRAFT_CODE_INVALID, for operands that the ABI promises a kernel never to give it. */
graft_status sim_launch_refuse(const graft_call *call, const char *reason);

#endif
