#include "common/libraries.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

static bool parse_path(const setting *self, settings_text value) {
  library_choice *chosen = self->field;
  snprintf(chosen->path, sizeof chosen->path, "%.*s", (int)value.length, value.start);
  return value.length < sizeof chosen->path;
}

static bool parse_path_or_switch(const setting *self, settings_text value) {
  library_choice *chosen = self->field;
  bool is_on = true;
  if (!settings_parse_switch(value, &is_on)) return parse_path(self, value);
  chosen->is_off = !is_on;
  return true;
}

setting library_setting(const char *key, library_choice *field) {
  return (setting){.key = key, .parse = parse_path, .field = field, .expected = "a library's path"};
}

setting library_optional_setting(const char *key, library_choice *field) {
  return (setting){.key = key,
                   .parse = parse_path_or_switch,
                   .field = field,
                   .expected = "a library's path, on or off"};
}

void *library_open(const library_choice *chosen, const char *stem, int newest, int oldest) {
  if (chosen->is_off) return NULL;
  if (*chosen->path) return dlopen(chosen->path, RTLD_NOW);
  void *library = NULL;
  for (int version = newest; !library && version >= oldest; version--) {
    char name[NAME_MAX];
    snprintf(name, sizeof name, "%s.so.%d", stem, version);
    library = dlopen(name, RTLD_NOW);
  }
  return library;
}

bool library_find(void *library, const char *name, void *out_function) {
  void *address = dlsym(library, name);
  memcpy(out_function, &address, sizeof address);
  return address;
}

const char *library_path(void *library) {
  struct link_map *file = NULL;
  return dlinfo(library, RTLD_DI_LINKMAP, &file) ? "" : file->l_name;
}
