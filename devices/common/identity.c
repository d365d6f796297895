#include "common/identity.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

void identity_write_variable(FILE *text, const char *name) {
  const char *value = getenv(name);
  if (value) fprintf(text, "; %s=%s", name, value);
}

void identity_write_file(FILE *text, const char *path) {
  struct stat file;
  if (stat(path, &file) || !S_ISREG(file.st_mode)) return;
  fprintf(text, "; %s; %lld; %lld.%ld", path, (long long)file.st_size,
          (long long)file.st_mtim.tv_sec, file.st_mtim.tv_nsec);
}

void identity_write_program(FILE *text, const char *name) {
  if (strchr(name, '/')) {
    identity_write_file(text, name);
    return;
  }
  for (const char *folder = getenv("PATH"); folder && *folder;) {
    const int length = (int)strcspn(folder, ":");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s%s%s", length, folder, length ? "/" : "", name);
    if (!access(path, X_OK)) {
      identity_write_file(text, path);
      return;
    }
    folder += length + (folder[length] == ':');
  }
}
