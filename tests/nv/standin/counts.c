#include "counts.h"

#include <stdatomic.h>
#include <stddef.h>

static const char *const names[COUNT_KINDS] = {
    [COUNT_KERNELS] = "kernels",
    [COUNT_MMA_KERNELS] = "mma_kernels",
    [COUNT_GEMMS_FLOAT64] = "gemms_float64",
    [COUNT_GEMMS_FLOAT32] = "gemms_float32",
    [COUNT_GEMMS_TF32] = "gemms_tf32",
    [COUNT_GEMMS_FLOAT16] = "gemms_float16",
    [COUNT_GEMMS_BFLOAT16] = "gemms_bfloat16",
    [COUNT_COPIES] = "copies",
    [COUNT_FREES] = "frees",
    [COUNT_SYNCS] = "syncs",
    [COUNT_HIDDEN_READS] = "hidden_reads",
    [COUNT_REQUESTS] = "requests",
    [COUNT_SECTOR_BYTES] = "sector_bytes",
    [COUNT_USED_BYTES] = "used_bytes",
    [COUNT_BANK_CONFLICTS] = "bank_conflicts",
    [COUNT_MMA_BANK_CONFLICTS] = "mma_bank_conflicts",
    [COUNT_PEAK_BYTES] = "peak_bytes",
};

static _Atomic s64 counts[COUNT_KINDS], allocated_bytes;
static _Thread_local s64 reads_since_other_work;

void count_add(count kind) {
  counts[kind]++;
  if (kind == COUNT_SYNCS) counts[COUNT_HIDDEN_READS] -= reads_since_other_work;
  reads_since_other_work = kind == COUNT_HIDDEN_READS ? reads_since_other_work + 1 : 0;
}

void count_traffic(count kind, s64 amount) { counts[kind] += amount; }

/* Called under memory.c's lock. */
void count_memory(s64 change_bytes) {
  allocated_bytes += change_bytes;
  if (allocated_bytes > counts[COUNT_PEAK_BYTES]) counts[COUNT_PEAK_BYTES] = allocated_bytes;
}

const char *standin_count_name(int kind) { return kind < COUNT_KINDS ? names[kind] : NULL; }

s64 standin_count(int kind) { return counts[kind]; }

void standin_reset_counts(void) {
  for (int kind = 0; kind < COUNT_KINDS; kind++) counts[kind] = 0;
  counts[COUNT_PEAK_BYTES] = allocated_bytes;
  reads_since_other_work = 0;
}
