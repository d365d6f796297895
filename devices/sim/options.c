#include "sim/options.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/cc.h"
#include "sim/dtype.h"
#include "sim/sim.h"

sim_options sim_settings;

/* Returns what follows the digits, or NULL if there are none or too many. */
static const char *read_number(const char *text, uint64_t *out_number) {
  if (!isdigit((unsigned char)*text)) return NULL;
  char *rest;
  errno = 0;
  *out_number = strtoull(text, &rest, 10);
  return errno ? NULL : rest;
}

/* Returns the index of the name that is the first `length` bytes of `text`, or -1. */
static int find_name(const char *const names[], int count, const char *text, size_t length) {
  for (int i = 0; i < count; i++) {
    if (names[i] && strlen(names[i]) == length && !memcmp(names[i], text, length)) return i;
  }
  return -1;
}

static graft_status reject(const graft_option *option, const char *expected,
                           const char *const names[], int count) {
  char list[512] = "";
  for (int i = 0; i < count; i++) {
    const size_t used = strlen(list);
    if (names[i]) snprintf(list + used, sizeof list - used, "%s %s", used ? "," : "", names[i]);
  }
  return sim_host->fail(GRAFT_CODE_INVALID, "sim: bad option %s=%s: expected %s%s", option->key,
                        option->value, expected, list);
}

static graft_status parse_number(const graft_option *option, uint64_t least, uint64_t most,
                                 uint64_t *out_number) {
  const char *rest = read_number(option->value, out_number);
  if (rest && !*rest && *out_number >= least && *out_number <= most) return NULL;
  char expected[80];
  snprintf(expected, sizeof expected, "a whole number from %" PRIu64 " to %" PRIu64, least, most);
  return reject(option, expected, NULL, 0);
}

static graft_status parse_dtypes(const graft_option *option, graft_dtype_set *out_dtypes) {
  const char *text = option->value;
  do {
    const size_t length = strcspn(text, "+");
    const int dtype = find_name(sim_dtype_names, SIM_DTYPE_COUNT, text, length);
    if (dtype < 0) {
      return reject(option, "names joined by '+', from", sim_dtype_names, SIM_DTYPE_COUNT);
    }
    *out_dtypes |= GRAFT_DTYPE_BIT(dtype);
    text += length;
  } while (*text++);
  return NULL;
}

static graft_status parse_injection(const graft_option *option, sim_injection *out_injection) {
  const char *text = option->value;
  const size_t length = strcspn(text, ":");
  const int kind = find_name(sim_call_kind_names, SIM_CALL_KIND_COUNT, text, length);
  uint64_t nth = 0;
  const char *rest = text[length] ? read_number(text + length + 1, &nth) : NULL;
  if (kind < 0 || !rest || nth == 0 || (*rest && strcmp(rest, "+") != 0)) {
    return reject(option, "<kind>:<N> or <kind>:<N>+, with N from 1 and kind one of",
                  sim_call_kind_names, SIM_CALL_KIND_COUNT);
  }
  *out_injection = (sim_injection){(sim_call_kind)kind, nth, .persists = *rest == '+'};
  return NULL;
}

static graft_status parse(const graft_option *option, sim_options *parsed) {
  const char *key = option->key;
  if (!strcmp(key, "devices")) return parse_number(option, 0, 127, &parsed->devices);
  if (!strcmp(key, "memory_mb")) return parse_number(option, 1, 1 << 24, &parsed->memory_mb);
  if (!strcmp(key, "missing_dtypes")) return parse_dtypes(option, &parsed->missing_dtypes);
  if (!strcmp(key, "delay_us")) return parse_number(option, 0, 10000000, &parsed->delay_us);
  if (!strcmp(key, "seed")) return parse_number(option, 0, UINT32_MAX, &parsed->seed);
  if (!strcmp(key, "poison")) return parse_number(option, 0, 1, &parsed->poison);
  if (!strcmp(key, "pooled")) return parse_number(option, 0, 1, &parsed->pooled);
  if (!strcmp(key, "fail")) return parse_injection(option, &parsed->fail);
  if (!strcmp(key, "programs"))
    return cc_parse_use(option->value, &parsed->programs) ? NULL : reject(option, CC_USES, NULL, 0);
  return sim_host->fail(GRAFT_CODE_INVALID,
                        "sim: unknown option %s=%s: the keys are devices, memory_mb, "
                        "missing_dtypes, delay_us, seed, poison, pooled, programs and fail",
                        key, option->value);
}

graft_status sim_options_load(const graft_option *options, size_t option_count) {
  sim_options parsed = {.devices = 2,
                        .memory_mb = 4096,
                        .poison = 1,
                        .pooled = 1,
                        .programs = GRAFT_PROGRAMS_FOR_NONE};
  for (size_t i = 0; i < option_count; i++) {
    graft_status status = parse(&options[i], &parsed);
    if (status) return status;
  }
  sim_settings = parsed;
  return NULL;
}
