#include "runtime/base/options.h"

#include <ctype.h>
#include <string.h>

static char *trim(char *text) {
  while (isspace((unsigned char)*text)) text++;
  for (size_t end = strlen(text); end && isspace((unsigned char)text[end - 1]); end--)
    text[end - 1] = '\0';
  return text;
}

graft_status graft_options_parse(const char *text, graft_arena *arena, graft_option **out_options,
                                 size_t *out_count) {
  size_t most = 1;
  for (const char *c = text; *c; c++) most += *c == ',';
  char *rest = graft_arena_string(arena, text, strlen(text));
  graft_option *options = GRAFT_ARENA_NEW(arena, graft_option, most);
  if (!rest || !options) return graft_status_no_memory();

  size_t count = 0;
  while (rest) {
    char *entry = trim(strsep(&rest, ","));
    if (!*entry) continue;
    char *equals = strchr(entry, '=');
    if (!equals || equals == entry)
      return graft_status_make(GRAFT_CODE_INVALID, "'%s' is not of the form key=value", entry);
    *equals = '\0';
    options[count] = (graft_option){trim(entry), trim(equals + 1)};
    for (size_t i = 0; i < count; i++)
      if (!strcmp(options[i].key, options[count].key))
        return graft_status_make(GRAFT_CODE_INVALID, "'%s' is given twice", options[i].key);
    count++;
  }
  *out_options = options;
  *out_count = count;
  return NULL;
}
