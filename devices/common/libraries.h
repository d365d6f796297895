/* Opens a vendor's libraries at run time, so that a plugin loads where there are none. */
#ifndef GRAFT_DEVICES_COMMON_LIBRARIES_H
#define GRAFT_DEVICES_COMMON_LIBRARIES_H

#include <limits.h>

#include "common/settings.h"

/* What the options say of a library. With no path, it is looked for under its usual name. */
typedef struct library_choice {
  char path[PATH_MAX];
  bool is_off;
} library_choice;

/* An option that takes a path. The second takes "on" and "off" too. */
setting library_setting(const char *key, library_choice *field);
setting library_optional_setting(const char *key, library_choice *field);

/* Opens the chosen file, or else the first of <stem>.so.<newest> down to <stem>.so.<oldest> that
 * exists. The plugin's run path is searched, and a copy that is loaded already is found by its
 * name. Failure: NULL, and unless the library is turned off, dlerror() says why. */
void *library_open(const library_choice *chosen, const char *stem, int newest, int oldest);

/* Sets a function pointer. False if the library lacks the symbol. */
bool library_find(void *library, const char *name, void *out_function);

/* The file that it was loaded from. */
const char *library_path(void *library);

#endif
