/* What a program has asked of the stand-in, in a dry run or a real one. */
#ifndef STANDIN_COUNTS_H
#define STANDIN_COUNTS_H

#include "thread.h"

typedef enum count {
  COUNT_KERNELS,
  COUNT_MMA_KERNELS, /* Those among them whose module has an mma instruction. */
  COUNT_GEMMS_FLOAT64,
  COUNT_GEMMS_FLOAT32,
  COUNT_GEMMS_TF32,
  COUNT_GEMMS_FLOAT16,
  COUNT_GEMMS_BFLOAT16,
  COUNT_COPIES,
  COUNT_FREES, /* Each waits for the device. */
  COUNT_SYNCS, /* Waits of the host for a stream or an event. */

  /* Copies to pageable memory, which drain their stream. One is not hidden if its thread goes on to
   * wait before it queues other work, as `item()` does. */
  COUNT_HIDDEN_READS,

  /* Of global memory. See sectors.h. */
  COUNT_REQUESTS,
  COUNT_SECTOR_BYTES,
  COUNT_USED_BYTES,

  COUNT_BANK_CONFLICTS,     /* Of shared memory. See sectors.h. */
  COUNT_MMA_BANK_CONFLICTS, /* Those among them in a kernel with an mma instruction. */

  COUNT_PEAK_BYTES, /* Of all allocations together. */
  COUNT_KINDS,
} count;

void count_add(count kind);
void count_traffic(count kind, s64 amount);
void count_memory(s64 change_bytes);

#pragma GCC visibility push(default)
/* NULL past the last. */
const char *standin_count_name(int kind);
s64 standin_count(int kind);

/* Also lowers the peak to what is allocated now. */
void standin_reset_counts(void);
#pragma GCC visibility pop

#endif
