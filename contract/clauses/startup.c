/* Clauses about all that comes before `open`. */
#include "contract/clauses/startup.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>

#include "contract/child.h"
#include "contract/clauses/clauses.h"
#include "contract/fixture/pattern.h"

static bool has_opened;

void startup_note_open(void) { has_opened = true; }

/* Every clause begins with these steps. */
void clause_startup_loads(rig *r) {}

void clause_startup_entry(rig *r) {
  char name[GRAFT_MAX_NAME_LENGTH + 1];
  snprintf(name, sizeof name, "%s", r->tables.plugin.name);
  rig_doing(r, "a second call of graft_plugin_entry");
  rig_enter(r);
  if (strcmp(name, r->tables.plugin.name) != 0)
    rig_broken(r, "the name changed from '%s' to '%s'", name, r->tables.plugin.name);
  rig_probe(r);
  pattern_round_trip(r, stream_start(r, 0), 1);
}

enum { MOST_THREADS = 4096 };

/* Ids rather than a count, since the program's own threads may end meanwhile. Ends with a 0. */
static const long *list_threads(rig *r) {
  long *ids = rig_heap(r, (MOST_THREADS + 1) * sizeof *ids);
  DIR *folder = opendir("/proc/self/task");
  if (!folder) rig_not_applicable(r, "cannot list /proc/self/task: %s", strerror(errno));
  size_t count = 0;
  for (const struct dirent *entry; count < MOST_THREADS && (entry = readdir(folder));)
    if (entry->d_name[0] != '.') ids[count++] = strtol(entry->d_name, NULL, 10);
  closedir(folder);
  return ids;
}

static void expect_no_new_thread(rig *r, rig_body *step) {
  const long *before = list_threads(r);
  step(r);
  for (const long *id = list_threads(r); *id; id++) {
    const long *known = before;
    while (*known && *known != *id) known++;
    if (!*known) rig_broken(r, "%s started a thread; leave that to open", r->trail->function);
  }
}

static bool probes_late(const rig *r) { return r->tables.plugin.flags & GRAFT_PLUGIN_PROBES_LATE; }

void clause_startup_no_threads(rig *r) {
  expect_no_new_thread(r, rig_enter);
  if (!probes_late(r)) expect_no_new_thread(r, rig_probe);
}

void clause_startup_probe_again(rig *r) {
  const int32_t first_count = r->device_count;
  rig_doing(r, "a second probe");
  rig_probe(r);
  if (r->device_count != first_count)
    rig_broken(r, "it counted %d devices, and the first %d", r->device_count, first_count);
}

static void use_device(rig *r) { pattern_round_trip(r, stream_start(r, 0), 1); }

static int use_device_after_fork(void *parent, char *message, size_t message_bytes) {
  rig *r = parent;
  const int verdict = rig_run(r, use_device);
  snprintf(message, message_bytes, "%s", r->message);
  return verdict;
}

void clause_startup_fork(rig *r) {
  if (probes_late(r)) rig_not_applicable(r, "the plugin probes late");
  if (has_opened) rig_not_applicable(r, "this process has opened a device already");
  rig_doing(r, "use of the device in a process forked after probe");
  char message[sizeof r->message];
  const int verdict = child_run(use_device_after_fork, r, 0, message, sizeof message);
  if (verdict == GRAFT_CONTRACT_NOT_APPLICABLE) rig_not_applicable(r, "%s", message);
  *r->trail->activity = '\0'; /* The child's message has it. */
  if (verdict != GRAFT_CONTRACT_HOLDS) rig_broken(r, "%s", message);
}
