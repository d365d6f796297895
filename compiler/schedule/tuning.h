/* Tuning: measured tilings for particular products, which replace the heuristics' choice.
 *
 * A product is known by a key that has its sizes, strides and dtypes, and by the description of its
 * device. The table of them is the process's, and only grows. Any thread may call these. */
#ifndef GRAFT_SCHEDULE_TUNING_H
#define GRAFT_SCHEDULE_TUNING_H

#include "runtime/base/export.h"
#include "runtime/base/status.h"

/* 0 leaves a field to the heuristics. Any value is safe: one that does not fit is brought within
 * the device's limits. */
typedef struct graft_tiling {
  int32_t vector_factor;        /* 1 or 2: the factor that a CPU loads in vectors. */
  int32_t rows, columns, depth; /* Of a block. */
} graft_tiling;

typedef struct graft_tunable graft_tunable;

/* For programs that are made from now on. Copies the texts. */
GRAFT_API graft_status graft_tuning_set(const char *device, const char *key, graft_tiling tiling);

/* From now on, notes each product that gets a kernel, and counts its launches. */
GRAFT_API void graft_tuning_record(void);

/* A product that has been noted. Its texts are borrowed for good. */
typedef struct graft_tuning_entry {
  const graft_tunable *tunable;
  const char *device, *key;
  uint64_t launch_count;
} graft_tuning_entry;

/* Gives the entry after `*entry`, or the first if that is zeroed. False if there is no more. */
GRAFT_API bool graft_tuning_next(graft_tuning_entry *entry);

#endif
