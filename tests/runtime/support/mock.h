/* A plugin of two devices, for one thread. Its streams run work only when someone waits for it, so
 * a missing wait or an early reuse gives a wrong value every time. It aborts if the runtime breaks
 * one of the ABI's promises. */
#ifndef GRAFT_TESTS_MOCK_H
#define GRAFT_TESTS_MOCK_H

#include "runtime/memory/view.h"

enum {
  MOCK_VISIBLE = 1 << 0,
  MOCK_STREAMS = 1 << 1,
  MOCK_COPY = 1 << 2,
  MOCK_UNPOOLED = 1 << 3,
  MOCK_PEER_COPY = 1 << 4,
  MOCK_PINNED = 1 << 5,
  MOCK_DECLINES = 1 << 6, /* Declines each `wait`, `peer_copy` and `wrap`. */
  MOCK_WRAP = 1 << 7,
  MOCK_HOLLOW = 1 << 8, /* Allocations have no memory, and transfers move nothing. */
};

typedef struct mock_config {
  unsigned features;
  uint64_t alignment_bytes, max_allocation_bytes;
  uint64_t memory_bytes, pinned_bytes; /* Limits; 0 for none. */
  const graft_kernel *entries;
  size_t entry_count;
} mock_config;

typedef struct mock_state {
  mock_config config;
  const graft_host *host;

  /* Tests may change these before the runtime reads them. */
  graft_plugin plugin;
  graft_memory_ops memory;
  graft_stream_ops streams;
  graft_kernel_ops kernels;
  int32_t device_count;
  int opens_to_fail;
  bool lacks_memory_for_work; /* Failed work has the code for that. */

  /* What is alive. */
  int open_devices, live_blocks, live_streams, live_events;
  uint64_t used_bytes[2], used_pinned_bytes;

  /* What has happened. */
  int allocations, transfers, peer_copies, replacements, host_waits;
  bool last_stream_is_urgent;
  graft_span last_dst, last_src;
  const graft_option *options;
  size_t option_count;
} mock_state;

extern mock_state mock;

void mock_configure(mock_config config);
const graft_plugin *mock_entry(const graft_host *host);

/* Runs all queued work, without telling the runtime. */
void mock_finish(void);

/* Queues work that fails with the text "mock fault". */
void mock_queue_failure(graft_stream *stream);

enum { MOCK_MAX_OPERANDS = 6, MOCK_MAX_DIMENSIONS = 6 };

/* Checks a kernel's tensors, and queues `compute` on host views of them. An entry may be NULL. */
void mock_queue_kernel(const graft_call *call, const graft_tensor *const *tensors, size_t count,
                       const double *numbers,
                       void (*compute)(const graft_view *views, const double *numbers));

#endif
