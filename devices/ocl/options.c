#include "ocl/options.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

ocl_options ocl_settings;

static graft_status reject(const graft_option *option, const char *expected) {
  return ocl_host->fail(GRAFT_CODE_INVALID, "ocl: bad option %s=%s: expected %s", option->key,
                        option->value, expected);
}

static graft_status parse_type(const graft_option *option, cl_device_type *out_type) {
  *out_type = !strcmp(option->value, "gpu")           ? CL_DEVICE_TYPE_GPU
              : !strcmp(option->value, "cpu")         ? CL_DEVICE_TYPE_CPU
              : !strcmp(option->value, "accelerator") ? CL_DEVICE_TYPE_ACCELERATOR
                                                      : 0;
  return *out_type ? NULL : reject(option, "gpu, cpu or accelerator");
}

static graft_status parse_lanes(const graft_option *option, uint32_t *out_lanes) {
  char *rest;
  const unsigned long lanes = strtoul(option->value, &rest, 10);
  if (!isdigit((unsigned char)*option->value) || *rest || !lanes || lanes > 1024 ||
      lanes & (lanes - 1)) {
    return reject(option, "a power of two from 1 to 1024");
  }
  *out_lanes = (uint32_t)lanes;
  return NULL;
}

static graft_status parse_switch(const graft_option *option, bool *out_is_on) {
  *out_is_on = !strcmp(option->value, "1");
  return *out_is_on || !strcmp(option->value, "0") ? NULL : reject(option, "0 or 1");
}

static graft_status parse(const graft_option *option, ocl_options *parsed) {
  const char *key = option->key;
  if (!strcmp(key, "name")) {
    parsed->name = option->value;
    return *option->value ? NULL : reject(option, "a part of a device's name");
  }
  if (!strcmp(key, "type")) return parse_type(option, &parsed->type);
  if (!strcmp(key, "lanes")) return parse_lanes(option, &parsed->lanes);
  if (!strcmp(key, "row_lanes")) return parse_lanes(option, &parsed->row_lanes);
  if (!strcmp(key, "float64")) return parse_switch(option, &parsed->float64);
  if (!strcmp(key, "clblast")) return parse_switch(option, &parsed->clblast);
  return ocl_host->fail(GRAFT_CODE_INVALID,
                        "ocl: unknown option %s=%s: the keys are name, type, lanes, row_lanes, "
                        "float64 and clblast",
                        key, option->value);
}

graft_status ocl_options_load(const graft_option *options, size_t option_count) {
  ocl_options parsed = {.name = "", .type = CL_DEVICE_TYPE_ALL, .float64 = true, .clblast = true};
  for (size_t i = 0; i < option_count; i++) {
    graft_status status = parse(&options[i], &parsed);
    if (status) return status;
  }
  ocl_settings = parsed;
  return NULL;
}
