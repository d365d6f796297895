/* The simulator's GRAFT_OPTIONS. Each field has the name of its key. */
#ifndef GRAFT_DEVICES_SIM_OPTIONS_H
#define GRAFT_DEVICES_SIM_OPTIONS_H

#include <graft/program.h>

#include "sim/injection.h"

typedef struct sim_options {
  uint64_t devices;
  uint64_t memory_mb;
  graft_dtype_set missing_dtypes;
  uint64_t delay_us;
  uint64_t seed;
  bool poison;
  bool pooled;
  sim_injection fail, lose;
  int32_t dlpack; /* A DLDeviceType, or 0. */
  graft_program_use programs;
  uint64_t max_groups;
} sim_options;

/* Constant from `probe` on. */
extern sim_options sim_settings;

/* Sets sim_settings to the defaults, overridden by `options`.
 * Failure: GRAFT_CODE_INVALID for an unknown key or a bad value, and nothing is set. */
graft_status sim_options_load(const graft_option *options, size_t option_count);

#endif
