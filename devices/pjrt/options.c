/* A value's form gives its type: true, 4, 0.5, [1 2], or else text, in which %2C is a comma. Quotes
 * make a text of anything. */
#include "pjrt/options.h"

#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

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

static graft_status parse_list(const graft_option *option, PJRT_NamedValue *out) {
  int64_t *items = calloc(strlen(option->value), sizeof *items);
  out->type = PJRT_NamedValue_kInt64List;
  out->int64_array_value = items;
  if (!items) return PJRT_NO_MEMORY;
  const char *at = option->value + 1;
  errno = 0;
  for (out->value_size = 0;; out->value_size++) {
    char *end;
    items[out->value_size] = strtoll(at, &end, 10);
    if (end == at) break;
    at = end;
  }
  if (!errno && !strcmp(at + strspn(at, " "), "]")) return NULL;
  return PJRT_FAIL(INVALID, "bad option %s=%s: expected whole numbers, as in [1 2]", option->key,
                   option->value);
}

static bool parse_float(const char *text, float *out) {
  const locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
  char *end = NULL;
  if (plain) *out = strtof_l(text, &end, plain);
  if (plain) freelocale(plain);
  return end && end != text && !*end;
}

static graft_status parse_value(const graft_option *option, PJRT_NamedValue *out) {
  const char *text = option->value;
  *out = (PJRT_NamedValue){.struct_size = PJRT_NamedValue_STRUCT_SIZE,
                           .name = option->key,
                           .name_size = strlen(option->key),
                           .type = PJRT_NamedValue_kInt64,
                           .value_size = 1};
  if (*text == '[') return parse_list(option, out);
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

graft_status pjrt_options_parse(const graft_option *options, size_t count, pjrt_options *out) {
  *out = (pjrt_options){.values = calloc(count + 1, sizeof *out->values)};
  if (!out->values) return PJRT_NO_MEMORY;
  for (const graft_option *option = options; option < options + count; option++) {
    if (!strcmp(option->key, "library")) {
      out->library = decode(option->value, &(size_t){0});
      if (!out->library) return PJRT_NO_MEMORY;
    } else if (!strcmp(option->key, "coordinator")) {
      out->has_coordinator = !strcasecmp(option->value, "true");
      if (!out->has_coordinator && strcasecmp(option->value, "false") != 0)
        return PJRT_FAIL(INVALID, "bad option coordinator=%s: expected true or false",
                         option->value);
    } else {
      PJRT_TRY(parse_value(option, &out->values[out->count++]));
    }
  }
  if (out->library && *out->library == '/') return NULL;
  return PJRT_FAIL(INVALID, "the option 'library' must be the absolute path of a PJRT library");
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
