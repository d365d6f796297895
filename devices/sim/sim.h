/* The "sim" device: a discrete accelerator simulated on the host, which checks all it is given. */
#ifndef GRAFT_DEVICES_SIM_H
#define GRAFT_DEVICES_SIM_H

#include <graft/program.h>
#include <pthread.h>
#include <stdatomic.h>

typedef struct sim_device {
  int32_t index;
  uint64_t total_bytes;
  char *identity; /* Of its compiler, if that is not the system's as it is. */
  atomic_bool is_lost;
  struct sim_stream *streams; /* Under the lock of stream.c. */
  pthread_mutex_t lock;       /* Guards the fields below. */
  uint64_t used_bytes;
  void *allocations; /* A tsearch tree, by handle. */
} sim_device;

extern const graft_host *sim_host;
extern const graft_kernel_ops sim_kernels;
extern const graft_program_ops sim_programs;

#endif
