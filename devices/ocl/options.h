/* The plugin's part of GRAFT_OPTIONS. */
#ifndef GRAFT_DEVICES_OCL_OPTIONS_H
#define GRAFT_DEVICES_OCL_OPTIONS_H

#include "ocl/ocl.h"

typedef struct ocl_options {
  const char *name; /* A part of the name of each device to use. */
  cl_device_type type;
  uint32_t lanes, row_lanes; /* 0 leaves the choice to the plugin. */
  bool float64, clblast;
} ocl_options;

extern ocl_options ocl_settings;

/* Sets ocl_settings, which borrows the options' texts. */
graft_status ocl_options_load(const graft_option *options, size_t option_count);

#endif
