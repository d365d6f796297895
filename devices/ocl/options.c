/* Reads GRAFT_OPTIONS into ocl_settings, which borrows their texts. */
#include <stdlib.h>
#include <string.h>

#include "ocl/ocl.h"

ocl_options ocl_settings;

/* Returns NULL, or what it expected. */
static const char *parse(const char *key, const char *value) {
  if (!strcmp(key, "name")) {
    ocl_settings.name = value;
    return *value ? NULL : "a part of a device's name";
  }
  if (!strcmp(key, "type")) {
    ocl_settings.type = value;
    const bool is_known = !strcmp(value, "gpu") || !strcmp(value, "cpu") || !strcmp(value, "other");
    return is_known ? NULL : "gpu, cpu or other";
  }
  if (!strcmp(key, "lanes")) {
    const unsigned long n = value[strspn(value, "0123456789")] ? 0 : strtoul(value, NULL, 10);
    ocl_settings.lanes = (uint32_t)n;
    return n && n <= 1024 && !(n & (n - 1)) ? NULL : "a power of two from 1 to 1024";
  }
  if (!strcmp(key, "float64") || !strcmp(key, "clblast")) {
    *(!strcmp(key, "float64") ? &ocl_settings.float64 : &ocl_settings.clblast) = *value == '1';
    return !strcmp(value, "0") || !strcmp(value, "1") ? NULL : "0 or 1";
  }
  return "one of the keys name, type, lanes, float64 and clblast";
}

graft_status ocl_options_load(const graft_option *options, size_t option_count) {
  ocl_settings = (ocl_options){.name = "", .type = "", .float64 = true, .clblast = true};
  for (size_t i = 0; i < option_count; i++) {
    const char *key = options[i].key, *value = options[i].value, *expected = parse(key, value);
    if (expected) return OCL_FAIL(INVALID, "bad option %s=%s: expected %s", key, value, expected);
  }
  return NULL;
}
