#include "sim/launch.h"

#include "sim/dtype.h"
#include "sim/injection.h"

/* Saturates, so that a negative or enormous stride is out of bounds instead of wrapping around. */
static uint64_t multiply_add(uint64_t a, uint64_t b, uint64_t addend) {
  return b != 0 && a > (UINT64_MAX - addend) / b ? UINT64_MAX : a * b + addend;
}

sim_extent sim_launch_extent(const graft_call *call, const graft_tensor *tensor) {
  if (!tensor || tensor->element_count == 0) return (sim_extent){0};
  uint64_t count = 1;
  for (int32_t dim = 0; dim < tensor->rank; dim++) {
    count = multiply_add((uint64_t)tensor->sizes[dim] - 1, (uint64_t)tensor->strides[dim], count);
  }
  return (sim_extent){call->device, tensor->handle, tensor->offset_bytes,
                      multiply_add(count, tensor->element_size_bytes, 0),
                      tensor->element_size_bytes};
}

typedef struct fault {
  sim_device *device;
  const char *name;
  bool loses_device;
} fault;

static graft_status run_fault(char *const data[SIM_JOB_EXTENTS], const void *arguments) {
  const fault *site = arguments;
  if (site->loses_device) site->device->is_lost = true;
  return sim_host->fail(GRAFT_CODE_FAILED, "sim:%d: %s: injected %s", site->device->index,
                        site->name, site->loses_device ? "loss" : "fault");
}

graft_status sim_launch_job(sim_device *device, void *stream, const sim_job *job) {
  graft_status status = sim_stream_admit(device, SIM_CALL_KERNEL, job->name);
  if (status) return status;
  const fault site = {device, job->name, sim_injection_loses(SIM_CALL_FAULT)};
  if (!sim_injection_fires(SIM_CALL_FAULT) && !site.loses_device)
    return sim_stream_submit(device, stream, job);
  sim_job faulty = *job;
  faulty.run = run_fault;
  faulty.arguments = &site;
  faulty.arguments_size_bytes = sizeof site;
  return sim_stream_submit(device, stream, &faulty);
}

static graft_status launch(const graft_call *call, graft_sim_function *run,
                           const graft_tensor *const tensors[], size_t tensor_count,
                           const void *arguments, size_t arguments_size_bytes) {
  if (!run || !arguments)
    return sim_launch_refuse(call, "a launch lacks its function or arguments");
  if (tensor_count > GRAFT_SIM_MOST_TENSORS)
    return sim_launch_refuse(call, "a launch has too many tensors");
  sim_job job = {call->name, run, .arguments = arguments,
                 .arguments_size_bytes = arguments_size_bytes};
  const sim_device *device = call->device;
  for (size_t i = 0; i < tensor_count; i++) {
    if (!tensors[i]) continue;
    graft_status status = sim_dtype_check(device->index, call->name, tensors[i]->dtype);
    if (status) return status;
    job.extents[i] = sim_launch_extent(call, tensors[i]);
  }
  return sim_launch_job(call->device, call->stream, &job);
}

const graft_sim_launcher sim_launcher = {sizeof sim_launcher, launch};

graft_status sim_launch(const graft_call *call, sim_job_function *run,
                        const graft_tensor *const tensors[SIM_LAUNCH_TENSORS],
                        const void *arguments, size_t arguments_size_bytes) {
  return launch(call, run, tensors, SIM_LAUNCH_TENSORS, arguments, arguments_size_bytes);
}

graft_status sim_launch_refuse(const graft_call *call, const char *reason) {
  const sim_device *device = call->device;
  return sim_host->fail(GRAFT_CODE_INVALID, "sim:%d: %s: %s", device->index, call->name, reason);
}
