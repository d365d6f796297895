/* Reads GRAFT_OPTIONS into ocl_settings. */
#include <stdio.h>

#include "common/settings.h"
#include "ocl/ocl.h"

ocl_options ocl_settings;

static bool parse_name(const setting *self, settings_text value) {
  static char name[256];
  snprintf(name, sizeof name, "%.*s", (int)value.length, value.start);
  ocl_settings.name = name;
  return value.length < sizeof name;
}

static bool parse_type(const setting *self, settings_text value) {
  if (settings_is(value, "gpu")) ocl_settings.type = "gpu";
  if (settings_is(value, "cpu")) ocl_settings.type = "cpu";
  if (settings_is(value, "other accelerator custom")) ocl_settings.type = "other";
  return *ocl_settings.type || settings_is(value, "any all");
}

static bool parse_lanes(const setting *self, settings_text value) {
  uint64_t n = 0;
  if (!settings_parse_number(value, &n)) return false;
  ocl_settings.lanes = (uint32_t)n;
  return n && n <= 1024 && !(n & (n - 1));
}

static bool parse_clblast(const setting *self, settings_text value) {
  const bool is_switch = settings_parse_switch(value, &ocl_settings.clblast);
  ocl_settings.clblast_on_cpus = ocl_settings.clblast;
  return is_switch;
}

graft_status ocl_options_load(const graft_option *options, size_t option_count) {
  ocl_settings = (ocl_options){.name = "", .type = "", .float64 = true, .clblast = true};
  const setting settings[] = {
      {.key = "name", .parse = parse_name, .expected = "a part of a device's name"},
      {.key = "type", .parse = parse_type, .expected = "gpu, cpu, other or any"},
      {.key = "lanes", .parse = parse_lanes, .expected = "a power of two from 1 to 1024"},
      settings_switch("float64", &ocl_settings.float64),
      {.key = "clblast", .parse = parse_clblast, .expected = "0 or 1"},
  };
  return settings_load(ocl_host, "ocl", settings, sizeof settings / sizeof *settings, options,
                       option_count);
}
