#include "sim/options.h"

#include <stdio.h>
#include <string.h>

#include "common/cc.h"
#include "common/settings.h"
#include "sim/dtype.h"
#include "sim/sim.h"

sim_options sim_settings;

static const char *const other_dtype_names[SIM_DTYPE_COUNT] = {
    [GRAFT_DTYPE_INT16] = "short",         [GRAFT_DTYPE_INT32] = "int",
    [GRAFT_DTYPE_INT64] = "long",          [GRAFT_DTYPE_FLOAT16] = "half fp16",
    [GRAFT_DTYPE_BFLOAT16] = "bf16",       [GRAFT_DTYPE_FLOAT32] = "float fp32",
    [GRAFT_DTYPE_FLOAT64] = "double fp64", [GRAFT_DTYPE_COMPLEX32] = "chalf",
    [GRAFT_DTYPE_COMPLEX64] = "cfloat",    [GRAFT_DTYPE_COMPLEX128] = "cdouble",
};

/* Returns the index of the name, or -1. */
static int find_name(const char *const names[], int count, settings_text text) {
  for (int i = 0; i < count; i++) {
    if (names[i] && settings_is(text, names[i])) return i;
  }
  return -1;
}

/* Moves what precedes the first `separator`, or else all, from `rest` to `out_part`. Returns
 * whether there was one. */
static bool split(settings_text *rest, char separator, settings_text *out_part) {
  const char *found = memchr(rest->start, separator, rest->length);
  const size_t length = found ? (size_t)(found - rest->start) : rest->length;
  const size_t taken = found ? length + 1 : length;
  *out_part = settings_trim(rest->start, length);
  *rest = (settings_text){rest->start + taken, rest->length - taken};
  return found;
}

static int find_dtype(settings_text text) {
  settings_text name;
  if (split(&text, '.', &name)) {
    if (!settings_is(name, "torch")) return -1;
    name = text;
  }
  const int dtype = find_name(sim_dtype_names, SIM_DTYPE_COUNT, name);
  return dtype >= 0 ? dtype : find_name(other_dtype_names, SIM_DTYPE_COUNT, name);
}

static bool parse_dtypes(const setting *self, settings_text value) {
  if (settings_is(value, "none")) return true;
  for (bool has_more = true; has_more;) {
    settings_text name;
    has_more = split(&value, '+', &name);
    const int dtype = find_dtype(name);
    if (dtype < 0) return false;
    *(graft_dtype_set *)self->field |= GRAFT_DTYPE_BIT(dtype);
  }
  return true;
}

static bool parse_injection(const setting *self, settings_text value) {
  if (settings_is(value, "none")) return true;
  sim_injection *injection = self->field;
  settings_text name, number;
  split(&value, ':', &name);
  injection->persists = split(&value, '+', &number);
  const int kind = find_name(sim_call_kind_names, SIM_CALL_KIND_COUNT, name);
  if (kind < 0 || value.length) return false;
  injection->kind = (sim_call_kind)kind;
  return settings_parse_number(number, &injection->nth) && injection->nth;
}

static bool parse_dlpack(const setting *self, settings_text value) {
  static const char *const types[] = {"none", "cpu", "cuda"}; /* By DLDeviceType. */
  const int type = find_name(types, sizeof types / sizeof *types, value);
  *(int32_t *)self->field = type;
  return type >= 0;
}

static void append_names(char *text, size_t size_bytes, const char *const names[], int count) {
  const char *separator = " ";
  for (int i = 0; i < count; i++) {
    if (!names[i]) continue;
    const size_t used = strlen(text);
    snprintf(text + used, size_bytes - used, "%s%s", separator, names[i]);
    separator = ", ";
  }
}

graft_status sim_options_load(const graft_option *options, size_t option_count) {
  sim_options parsed = {.devices = 2,
                        .memory_mb = 4096,
                        .poison = true,
                        .pooled = true,
                        .programs = GRAFT_PROGRAMS_FOR_NONE,
                        .max_groups = 65535};
  char dtypes[512] = "names joined by '+', from";
  char injections[512] = "<kind>:<N> or <kind>:<N>+, with N from 1 and kind one of";
  append_names(dtypes, sizeof dtypes, sim_dtype_names, SIM_DTYPE_COUNT);
  append_names(injections, sizeof injections, sim_call_kind_names, SIM_CALL_KIND_COUNT);
  const setting settings[] = {
      settings_number("devices", &parsed.devices, 0, 127),
      settings_number("memory_mb", &parsed.memory_mb, 1, 1 << 24),
      {.key = "missing_dtypes",
       .parse = parse_dtypes,
       .field = &parsed.missing_dtypes,
       .expected = dtypes},
      settings_number("delay_us", &parsed.delay_us, 0, 10000000),
      settings_number("seed", &parsed.seed, 0, UINT32_MAX),
      settings_switch("poison", &parsed.poison),
      settings_switch("pooled", &parsed.pooled),
      cc_programs_setting(&parsed.programs),
      settings_number("max_groups", &parsed.max_groups, 1, INT32_MAX),
      {.key = "fail", .parse = parse_injection, .field = &parsed.fail, .expected = injections},
      {.key = "lose", .parse = parse_injection, .field = &parsed.lose, .expected = injections},
      {.key = "dlpack",
       .parse = parse_dlpack,
       .field = &parsed.dlpack,
       .expected = "none, cpu or cuda"},
  };
  graft_status status = settings_load(sim_host, "sim", settings, sizeof settings / sizeof *settings,
                                      options, option_count);
  if (!status) sim_settings = parsed;
  return status;
}
