#include "common/settings.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Not ctype.h's functions, which follow the program's locale. */
static bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
static int fold(char c) { return c == '-' ? '_' : c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; }

static settings_text without_spaces(const char *start, size_t length) {
  for (; length && is_space(*start); length--) start++;
  while (length && is_space(start[length - 1])) length--;
  return (settings_text){start, length};
}

settings_text settings_trim(const char *start, size_t length) {
  const settings_text text = without_spaces(start, length);
  const bool is_quoted = text.length > 1 && (*text.start == '"' || *text.start == '\'') &&
                         text.start[text.length - 1] == *text.start;
  return is_quoted ? without_spaces(text.start + 1, text.length - 2) : text;
}

bool settings_is(settings_text text, const char *spellings) {
  while (*spellings) {
    const size_t length = strcspn(spellings, " ");
    size_t same = 0;
    while (length == text.length && same < length && fold(text.start[same]) == spellings[same]) {
      same++;
    }
    if (same == length) return true;
    spellings += length + (spellings[length] == ' ');
  }
  return false;
}

/* python/torch_graft/_settings.py has the same words, for variables. */
bool settings_parse_switch(settings_text text, bool *out_is_on) {
  *out_is_on = settings_is(text, "1 true t on yes y enable enabled");
  return *out_is_on || settings_is(text, "0 false f off no n disable disabled");
}

bool settings_parse_number(settings_text text, uint64_t *out_number) {
  bool ends_with_digit = false;
  *out_number = 0;
  for (size_t at = text.length && *text.start == '+'; at < text.length; at++) {
    const char c = text.start[at];
    if (c == '_' && ends_with_digit) {
      ends_with_digit = false;
      continue;
    }
    if (c < '0' || c > '9' || __builtin_mul_overflow(*out_number, 10, out_number) ||
        __builtin_add_overflow(*out_number, c - '0', out_number)) {
      return false;
    }
    ends_with_digit = true;
  }
  return ends_with_digit;
}

static bool parse_switch(const setting *self, settings_text value) {
  return settings_parse_switch(value, self->field);
}

static bool parse_number(const setting *self, settings_text value) {
  uint64_t *number = self->field;
  return settings_parse_number(value, number) && *number >= self->least && *number <= self->most;
}

setting settings_switch(const char *key, bool *field) {
  return (setting){
      .key = key, .parse = parse_switch, .field = field, .expected = "1 or 0, or true or false"};
}

setting settings_number(const char *key, uint64_t *field, uint64_t least, uint64_t most) {
  return (setting){.key = key, .parse = parse_number, .field = field, .least = least, .most = most};
}

const setting *settings_find(const setting *settings, size_t count, const char *key) {
  for (size_t i = 0; i < count; i++) {
    if (settings_is(settings_trim(key, strlen(key)), settings[i].key)) return &settings[i];
  }
  return NULL;
}

static graft_status refuse_key(const graft_host *host, const char *device, const setting *settings,
                               size_t count, const graft_option *option) {
  char keys[512] = "";
  for (size_t i = 0; i < count; i++) {
    const size_t used = strlen(keys);
    const char *separator = i == 0 ? "" : i == count - 1 ? " and " : ", ";
    snprintf(keys + used, sizeof keys - used, "%s%s", separator, settings[i].key);
  }
  return host->fail(GRAFT_CODE_INVALID, "%s: unknown option %s=%s: the %s %s", device, option->key,
                    option->value, count == 1 ? "only key is" : "keys are", keys);
}

static graft_status refuse_value(const graft_host *host, const char *device, const setting *known,
                                 const graft_option *option) {
  char range[80];
  snprintf(range, sizeof range, "a whole number from %" PRIu64 " to %" PRIu64, known->least,
           known->most);
  return host->fail(GRAFT_CODE_INVALID, "%s: bad option %s=%s: expected %s", device, option->key,
                    option->value, known->expected ? known->expected : range);
}

graft_status settings_load(const graft_host *host, const char *device, const setting *settings,
                           size_t setting_count, const graft_option *options, size_t option_count) {
  for (size_t i = 0; i < option_count; i++) {
    const graft_option *option = &options[i];
    const setting *known = settings_find(settings, setting_count, option->key);
    if (!known) return refuse_key(host, device, settings, setting_count, option);
    for (size_t earlier = 0; earlier < i; earlier++) {
      if (!settings_find(known, 1, options[earlier].key)) continue;
      return host->fail(GRAFT_CODE_INVALID, "%s: '%s' is given twice", device, known->key);
    }
    const settings_text value = settings_trim(option->value, strlen(option->value));
    if (value.length && !known->parse(known, value)) {
      return refuse_value(host, device, known, option);
    }
  }
  return NULL;
}
