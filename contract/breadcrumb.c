#include "contract/breadcrumb.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

static breadcrumb unshared[BREADCRUMB_COUNT];
static breadcrumb *breadcrumbs = unshared;

void breadcrumb_renew(void) {
  if (breadcrumbs != unshared) munmap(breadcrumbs, sizeof unshared);
  breadcrumbs =
      mmap(NULL, sizeof unshared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (breadcrumbs == MAP_FAILED) breadcrumbs = memset(unshared, 0, sizeof unshared);
}

breadcrumb *breadcrumb_of(size_t index) { return &breadcrumbs[index]; }

void breadcrumb_enter(breadcrumb *own, const char *function) {
  snprintf(own->function, sizeof own->function, "%s", function);
  own->is_running = true;
}

void breadcrumb_leave(breadcrumb *own) { own->is_running = false; }

/* The plugin may have overwritten the breadcrumbs, so their strings may lack a NUL. */
void breadcrumb_describe(char *out_text, size_t out_bytes) {
  enum { NAME_BYTES = sizeof breadcrumbs->function };
  char running[BREADCRUMB_COUNT * (NAME_BYTES + sizeof " or ")] = "";
  const breadcrumb *chosen = breadcrumbs;
  for (const breadcrumb *own = breadcrumbs; own < breadcrumbs + BREADCRUMB_COUNT; own++) {
    const size_t used = strlen(running);
    if (!own->is_running) continue;
    if (used && !strncmp(own->function, chosen->function, NAME_BYTES)) continue;
    snprintf(running + used, sizeof running - used, "%s%.*s", used ? " or " : "", NAME_BYTES,
             own->function);
    chosen = own;
  }
  snprintf(out_text, out_bytes, "%s %.*s%s%.*s", *running ? "in" : "after",
           *running ? (int)sizeof running : NAME_BYTES, *running ? running : chosen->function,
           *chosen->activity ? ", during " : "", (int)sizeof chosen->activity, chosen->activity);
}
