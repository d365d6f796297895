/* A value's form gives its type: true, 4, 0.5, [1 2], or else text, in which %2C is a comma. Quotes
 * make a text of anything. A key whose type is known takes any spelling of that type instead. */
#include "pjrt/options.h"

#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/settings.h"

enum { MAX_ALIASES = 127 }; /* PyTorch's device index is an int8_t. */

/* The options of XLA's CPU and GPU plugins that are not text. PJRT has no way to ask for an
 * option's type, and the CPU plugin ends the process if it gets another. */
static const struct known_key {
  const char *key;
  PJRT_NamedValue_Type type;
} known_keys[] = {
    {"abort_collectives_on_failure", PJRT_NamedValue_kBool},
    {"collective_memory_size", PJRT_NamedValue_kInt64},
    {"cpu_device_count", PJRT_NamedValue_kInt64},
    {"enable_mock_nccl", PJRT_NamedValue_kBool},
    {"max_inflight_computations", PJRT_NamedValue_kInt64},
    {"memory_fraction", PJRT_NamedValue_kFloat},
    {"node_id", PJRT_NamedValue_kInt64},
    {"num_nodes", PJRT_NamedValue_kInt64},
    {"partition_index", PJRT_NamedValue_kInt64},
    {"preallocate", PJRT_NamedValue_kBool},
    {"should_stage_host_to_device_transfers", PJRT_NamedValue_kBool},
    {"use_tfrt_gpu_client", PJRT_NamedValue_kBool},
    {"visible_devices", PJRT_NamedValue_kInt64List},
};

const char *pjrt_options_type_name(PJRT_NamedValue_Type type) {
  switch (type) {
    case PJRT_NamedValue_kBool: return "true or false";
    case PJRT_NamedValue_kInt64: return "a whole number";
    case PJRT_NamedValue_kInt64List: return "whole numbers, as in [1 2]";
    case PJRT_NamedValue_kFloat: return "a real number";
    default: return "text";
  }
}

static graft_status refuse(const graft_option *option, PJRT_NamedValue_Type expected) {
  return PJRT_FAIL(INVALID, "bad option %s=%s: expected %s", option->key, option->value,
                   pjrt_options_type_name(expected));
}

static char *decode(const char *text, size_t *out_length) {
  size_t length = strlen(text);
  if (length > 1 && (*text == '\'' || *text == '"') && text[length - 1] == *text) {
    text++;
    length -= 2;
  }
  char *decoded = calloc(length + 1, 1), *next = decoded;
  for (size_t at = 0; decoded && at < length; at++) {
    const bool is_escape = text[at] == '%' && at + 2 < length &&
                           isxdigit((unsigned char)text[at + 1]) &&
                           isxdigit((unsigned char)text[at + 2]);
    *next++ =
        (char)(is_escape ? strtol((char[]){text[at + 1], text[at + 2], 0}, NULL, 16) : text[at]);
    at += is_escape ? 2 : 0;
  }
  *out_length = (size_t)(next - decoded);
  return decoded;
}

/* The brackets may be left out. */
static graft_status parse_list(const graft_option *option, const char *text, PJRT_NamedValue *out) {
  int64_t *items = calloc(strlen(text) + 1, sizeof *items);
  out->type = PJRT_NamedValue_kInt64List;
  out->int64_array_value = items;
  if (!items) return PJRT_NO_MEMORY;
  const bool has_brackets = *text == '[';
  const char *at = text + has_brackets;
  errno = 0;
  for (out->value_size = 0;; out->value_size++) {
    char *end;
    items[out->value_size] = strtoll(at, &end, 10);
    if (end == at) break;
    at = end;
  }
  if (!errno && !strcmp(at + strspn(at, " "), has_brackets ? "]" : "")) return NULL;
  return refuse(option, PJRT_NamedValue_kInt64List);
}

static bool parse_float(const char *text, float *out) {
  const locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
  char *end = NULL;
  if (plain) *out = strtof_l(text, &end, plain);
  if (plain) freelocale(plain);
  return end && end != text && !*end;
}

static bool parse_integer(settings_text text, int64_t *out) {
  const bool is_negative = text.length && *text.start == '-';
  const settings_text digits = {text.start + is_negative, text.length - is_negative};
  uint64_t size = 0;
  if (!settings_parse_number(digits, &size) || size > INT64_MAX) return false;
  *out = is_negative ? -(int64_t)size : (int64_t)size;
  return true;
}

static graft_status parse_known(const graft_option *option, PJRT_NamedValue_Type type,
                                PJRT_NamedValue *out) {
  char *text = decode(option->value, &(size_t){0});
  if (!text) return PJRT_NO_MEMORY;
  const settings_text value = settings_trim(text, strlen(text));
  graft_status status = NULL;
  bool is_read = true;
  out->type = type;
  switch (type) {
    case PJRT_NamedValue_kBool: is_read = settings_parse_switch(value, &out->bool_value); break;
    case PJRT_NamedValue_kInt64: is_read = parse_integer(value, &out->int64_value); break;
    case PJRT_NamedValue_kFloat: is_read = parse_float(text, &out->float_value); break;
    default: status = parse_list(option, text, out);
  }
  free(text);
  return is_read ? status : refuse(option, type);
}

static graft_status parse_by_form(const graft_option *option, PJRT_NamedValue *out) {
  const char *text = option->value;
  if (*text == '[') return parse_list(option, text, out);
  char *end;
  errno = 0;
  out->int64_value = strtoll(text, &end, 10);
  if (end != text && !*end)
    return errno ? PJRT_FAIL(INVALID, "bad option %s=%s: it exceeds 64 bits", option->key, text)
                 : NULL;
  if (!strcasecmp(text, "true") || !strcasecmp(text, "false")) {
    out->type = PJRT_NamedValue_kBool;
    out->bool_value = !strcasecmp(text, "true");
    return NULL;
  }
  out->type = PJRT_NamedValue_kFloat;
  if (parse_float(text, &out->float_value)) return NULL;
  out->type = PJRT_NamedValue_kString;
  out->string_value = decode(text, &out->value_size);
  return out->string_value ? NULL : PJRT_NO_MEMORY;
}

static graft_status parse_for_client(const graft_option *option, PJRT_NamedValue *out) {
  *out = (PJRT_NamedValue){.struct_size = PJRT_NamedValue_STRUCT_SIZE,
                           .name = option->key,
                           .name_size = strlen(option->key),
                           .type = PJRT_NamedValue_kInt64,
                           .value_size = 1};
  for (size_t i = 0; i < sizeof known_keys / sizeof *known_keys; i++) {
    if (!settings_is((settings_text){out->name, out->name_size}, known_keys[i].key)) continue;
    out->name = known_keys[i].key;
    return parse_known(option, known_keys[i].type, out);
  }
  return parse_by_form(option, out);
}

/* dlopen would look for a bare name in the system's folders, so the path is made absolute. */
static bool parse_library(const setting *self, settings_text value) {
  char *typed = strndup(value.start, value.length);
  char *path = typed ? decode(typed, &(size_t){0}) : NULL;
  free(typed);
  if (!path) return false;
  char **library = self->field;
  const char *home = getenv("HOME");
  if (*path == '/') {
    *library = strdup(path);
  } else if (home && !strncmp(path, "~/", 2)) {
    if (asprintf(library, "%s%s", home, path + 1) < 0) *library = NULL;
  } else {
    *library = realpath(path, NULL);
  }
  free(path);
  return *library;
}

graft_status pjrt_options_parse(const graft_option *options, size_t count, pjrt_options *out) {
  *out = (pjrt_options){
      .max_executables = 1024, .alias_count = 1, .values = calloc(count + 1, sizeof *out->values)};
  const setting settings[] = {
      {.key = "library",
       .parse = parse_library,
       .field = &out->library,
       .expected = "the path of a PJRT library"},
      settings_switch("coordinator", &out->has_coordinator),
      settings_number("aliases", &out->alias_count, 1, MAX_ALIASES),
      settings_number("max_executables", &out->max_executables, 1, 1000000),
  };
  const size_t setting_count = sizeof settings / sizeof *settings;
  graft_option *own = calloc(count + 1, sizeof *own);
  size_t own_count = 0;
  graft_status status = out->values && own ? NULL : PJRT_NO_MEMORY;
  for (size_t i = 0; out->values && own && !status && i < count; i++) {
    if (settings_find(settings, setting_count, options[i].key))
      own[own_count++] = options[i];
    else if (*options[i].value)
      status = parse_for_client(&options[i], &out->values[out->count++]);
  }
  if (!status) status = settings_load(pjrt_host, "pjrt", settings, setting_count, own, own_count);
  free(own);
  if (status || out->library) return status;
  return PJRT_FAIL(INVALID, "the option 'library' must give the path of a PJRT library");
}

void pjrt_options_release(pjrt_options *options) {
  for (const PJRT_NamedValue *value = options->values; value < options->values + options->count;
       value++) {
    if (value->type == PJRT_NamedValue_kString) free((void *)value->string_value);
    if (value->type == PJRT_NamedValue_kInt64List) free((void *)value->int64_array_value);
  }
  free(options->values);
  free(options->library);
}
