/* The compiler's interface for `graft tune`. */
#ifndef GRAFT_TUNING_H
#define GRAFT_TUNING_H

#include "compiler/schedule/tuning.h"
#include "runtime/base/types.h"

/* Runs a noted product alone, on zeros, and gives the time of the fastest of several runs. Those
 * take about `budget_seconds` in all, besides the time to compile. */
GRAFT_API graft_status graft_tuning_time(graft_backend *backend, const char *device,
                                         const char *key, graft_tiling tiling,
                                         double budget_seconds, double *out_seconds);

#endif
