#include "pjrt/compile_options.h"

#include <stdlib.h>
#include <string.h>

/* ------------------------------------------------------------------ Protocol buffers */

enum { WIRE_NUMBER = 0, WIRE_BYTES = 2 };

/* A message that is being written. Errors show when it is closed. */
typedef struct message {
  FILE *file;
  pjrt_bytes written;
  bool has_failed;
} message;

static void open_message(message *out) {
  *out = (message){0};
  out->file = open_memstream(&out->written.bytes, &out->written.size_bytes);
  out->has_failed = !out->file;
}

static void close_message(message *whole) {
  if (whole->file && ferror(whole->file) | fclose(whole->file)) whole->has_failed = true;
}

static void put_varint(message *to, uint64_t number) {
  if (!to->file) return;
  for (; number > 127; number >>= 7) fputc((int)(number & 127) | 128, to->file);
  fputc((int)number, to->file);
}

static void put_number(message *to, uint32_t field, uint64_t number) {
  put_varint(to, field << 3 | WIRE_NUMBER);
  put_varint(to, number);
}

static void put_bytes(message *to, uint32_t field, const char *bytes, size_t size_bytes) {
  put_varint(to, field << 3 | WIRE_BYTES);
  put_varint(to, size_bytes);
  if (to->file && size_bytes) fwrite(bytes, size_bytes, 1, to->file);
}

/* Consumes `inner`. */
static void put_message(message *to, uint32_t field, message *inner) {
  close_message(inner);
  to->has_failed |= inner->has_failed;
  put_bytes(to, field, inner->written.bytes, inner->written.size_bytes);
  free(inner->written.bytes);
}

/* ------------------------------------------------------------------ XLA's messages */

/* The numbers of their fields. */
enum { OPTIONS_BUILD = 3, OPTIONS_IS_PORTABLE = 4, OPTIONS_OVERRIDE = 7 };
enum { BUILD_REPLICAS = 4, BUILD_PARTITIONS = 5, BUILD_ASSIGNMENT = 9 };
enum { ASSIGNMENT_REPLICAS = 1, ASSIGNMENT_COMPUTATIONS = 2, ASSIGNMENT_DEVICES = 3 };
enum { DEVICES_ID = 1 };
enum { OVERRIDE_FLAG = 1, OVERRIDE_VALUE = 2 };
enum { VALUE_TEXT = 1, VALUE_BOOL = 2 };

typedef enum override_use { FOR_ALL, FOR_DETERMINISTIC, FOR_GPUS } override_use;

static const struct override {
  const char *flag;
  override_use use;
  bool is_on;
  const char *pass; /* In place of `is_on`. */
} overrides[] = {
    /* It would skip roundings to 16 bits. */
    {.flag = "xla_allow_excess_precision", .use = FOR_ALL, .is_on = false},
    /* It would lose NaNs. */
    {.flag = "xla_cpu_enable_fast_min_max", .use = FOR_ALL, .is_on = false},
    /* It removes atomics from a GPU's code. */
    {.flag = "xla_gpu_deterministic_ops", .use = FOR_DETERMINISTIC, .is_on = true},
    /* That pass removes the barriers of arithmetic.c, and NaN times false then becomes 0. */
    {.flag = "xla_disable_hlo_passes",
     .use = FOR_GPUS,
     .pass = "remove-no-op-reduce-precision-algebraic-simplifier"},
};
_Static_assert(sizeof overrides / sizeof *overrides == PJRT_OVERRIDE_COUNT, "see the header");

#define BLANKS " \t\r\n"

/* The text goes to free(), and may be NULL. */
static char *read_xla_flags(void) {
  const char *given = getenv("XLA_FLAGS");
  if (!given) return NULL;
  if (given[strspn(given, BLANKS)] == '-') return strdup(given);
  FILE *file = fopen(given, "re");
  if (!file) return NULL;
  char *text = NULL;
  const bool is_read = getdelim(&text, &(size_t){0}, '\0', file) > 0;
  fclose(file);
  if (is_read) return text;
  free(text);
  return NULL;
}

char *pjrt_xla_flag(const char *prefix, bool is_list) {
  char *flags = read_xla_flags();
  char *values = flags ? calloc(strlen(flags) + 1, 1) : NULL;
  size_t length = 0;
  for (const char *at = flags; values && (at = strstr(at, prefix));) {
    at += strlen(prefix);
    const char quote[] = {*at, 0};
    const bool is_quoted = *quote == '"' || *quote == '\'';
    at += is_quoted;
    const size_t value_length = strcspn(at, is_quoted ? quote : BLANKS);
    if (!is_list) length = 0;
    if (length && value_length) values[length++] = ',';
    memcpy(values + length, at, value_length);
    length += value_length;
    values[length] = 0;
    at += value_length;
  }
  free(flags);
  if (length) return values;
  free(values);
  return NULL;
}

/* An override replaces the list in XLA_FLAGS, so it has to repeat the user's. */
static void put_disabled_passes(message *value, const char *pass) {
  char *given = pjrt_xla_flag("--xla_disable_hlo_passes=", true), *all;
  const int length = asprintf(&all, "%s%s%s", given ? given : "", given ? "," : "", pass);
  free(given);
  value->has_failed |= length < 0;
  if (length < 0) return;
  put_bytes(value, VALUE_TEXT, all, (size_t)length);
  free(all);
}

static void put_override(message *options, const struct override *row) {
  message entry, value;
  open_message(&entry);
  open_message(&value);
  if (row->pass)
    put_disabled_passes(&value, row->pass);
  else
    put_number(&value, VALUE_BOOL, row->is_on);
  put_bytes(&entry, OVERRIDE_FLAG, row->flag, strlen(row->flag));
  put_message(&entry, OVERRIDE_VALUE, &value);
  put_message(options, OPTIONS_OVERRIDE, &entry);
}

static graft_status put_assignment(message *build, const pjrt_device *device) {
  if (!pjrt_api.PJRT_DeviceDescription_Id)
    return PJRT_FAIL(FAILED, "the library runs no portable executable, and numbers no device");
  PJRT_ARGS(DeviceDescription_Id, number, .device_description = device->about);
  PJRT_TRY(PJRT_CALL(DeviceDescription_Id, number));
  message assignment, devices;
  open_message(&assignment);
  open_message(&devices);
  put_number(&devices, DEVICES_ID, (uint64_t)number->id);
  put_number(&assignment, ASSIGNMENT_REPLICAS, 1);
  put_number(&assignment, ASSIGNMENT_COMPUTATIONS, 1);
  put_message(&assignment, ASSIGNMENT_DEVICES, &devices);
  put_message(build, BUILD_ASSIGNMENT, &assignment);
  return NULL;
}

graft_status pjrt_compile_options_make(const pjrt_device *device, bool is_deterministic,
                                       pjrt_bytes *out_options) {
  message options, build;
  open_message(&options);
  open_message(&build);
  put_number(&build, BUILD_REPLICAS, 1); /* XLA aborts without these two. */
  put_number(&build, BUILD_PARTITIONS, 1);
  graft_status status = device->needs_assignment ? put_assignment(&build, device) : NULL;
  put_message(&options, OPTIONS_BUILD, &build);
  put_number(&options, OPTIONS_IS_PORTABLE, !device->needs_assignment);

  const bool is_wanted[] = {
      [FOR_ALL] = true, [FOR_DETERMINISTIC] = is_deterministic, [FOR_GPUS] = pjrt.is_xla_gpu};
  for (uint32_t i = 0; i < PJRT_OVERRIDE_COUNT; i++)
    if (is_wanted[overrides[i].use] && !(pjrt.traits.refused_overrides >> i & 1))
      put_override(&options, &overrides[i]);

  close_message(&options);
  if (!status && options.has_failed) status = PJRT_NO_MEMORY;
  if (status) free(options.written.bytes);
  *out_options = status ? (pjrt_bytes){0} : options.written;
  return status;
}
