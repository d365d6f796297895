/* Reads a device's options as people type them: in any case, with `-` for `_`, in quotes, and with
 * the usual words for yes and no. An empty value leaves the default. */
#ifndef GRAFT_DEVICES_COMMON_SETTINGS_H
#define GRAFT_DEVICES_COMMON_SETTINGS_H

#include <graft/plugin.h>

/* A part of a text, which need not end with a NUL. */
typedef struct settings_text {
  const char *start;
  size_t length;
} settings_text;

/* Without the spaces and the pair of quotes around it. */
settings_text settings_trim(const char *start, size_t length);

/* Whether it is one of `spellings`, which are in lower case and separated by spaces. */
bool settings_is(settings_text text, const char *spellings);

/* These return false for a text that they cannot read. A number may look like +1_000. */
bool settings_parse_switch(settings_text text, bool *out_is_on);
bool settings_parse_number(settings_text text, uint64_t *out_number);

/* One key of a device. */
typedef struct setting {
  const char *key;
  bool (*parse)(const struct setting *self, settings_text value); /* Into `field`. */
  void *field;
  const char *expected; /* For the error. A number's is made from its range. */
  uint64_t least, most;
} setting;

setting settings_switch(const char *key, bool *field);
setting settings_number(const char *key, uint64_t *field, uint64_t least, uint64_t most);

/* NULL for an unknown key. */
const setting *settings_find(const setting *settings, size_t count, const char *key);

/* Fills the fields of the keys that `options` has.
 * Failure: GRAFT_CODE_INVALID names an unknown or repeated key, or a bad value, and says what is
 * accepted. Some fields may have been set. */
graft_status settings_load(const graft_host *host, const char *device, const setting *settings,
                           size_t setting_count, const graft_option *options, size_t option_count);

#endif
