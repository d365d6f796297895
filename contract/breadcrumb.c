#include "contract/breadcrumb.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

static trail unshared[TRAIL_COUNT];
static trail *trails = unshared;

void trail_renew(void) {
  if (trails != unshared) munmap(trails, sizeof unshared);
  trails = mmap(NULL, sizeof unshared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (trails == MAP_FAILED) trails = memset(unshared, 0, sizeof unshared);
}

trail *trail_of(size_t index) { return &trails[index]; }

void trail_enter(trail *own, const char *function) {
  snprintf(own->function, sizeof own->function, "%s", function);
  own->is_running = true;
}

void trail_leave(trail *own) { own->is_running = false; }

/* A plugin may have overwritten the trails, so no text is trusted to end. */
void trail_describe(char *out_text, size_t out_bytes) {
  enum { NAME_BYTES = sizeof trails->function };
  char running[TRAIL_COUNT * (NAME_BYTES + sizeof " or ")] = "";
  const trail *chosen = trails;
  for (const trail *own = trails; own < trails + TRAIL_COUNT; own++) {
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
