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
void clause_startup_loads(fixture *fx) {}

void clause_startup_entry(fixture *fx) {
  char name[GRAFT_MAX_NAME_LENGTH + 1];
  snprintf(name, sizeof name, "%s", fx->tables.plugin.name);
  fixture_doing(fx, "a second call of graft_plugin_entry");
  fixture_enter(fx);
  if (strcmp(name, fx->tables.plugin.name) != 0)
    fixture_broken(fx, "the name changed from '%s' to '%s'", name, fx->tables.plugin.name);
  fixture_probe(fx);
  pattern_round_trip(fx, stream_start(fx, 0), 1);
}

enum { MAX_THREADS = 4096 };

/* Ids rather than a count, since the program's own threads may end meanwhile. Ends with a 0. */
static const long *list_threads(fixture *fx) {
  long *ids = fixture_heap(fx, (MAX_THREADS + 1) * sizeof *ids);
  DIR *folder = opendir("/proc/self/task");
  if (!folder) fixture_not_applicable(fx, "cannot list /proc/self/task: %s", strerror(errno));
  size_t count = 0;
  for (const struct dirent *entry; count < MAX_THREADS && (entry = readdir(folder));)
    if (entry->d_name[0] != '.') ids[count++] = strtol(entry->d_name, NULL, 10);
  closedir(folder);
  return ids;
}

static void expect_no_new_thread(fixture *fx, fixture_body *step) {
  const long *before = list_threads(fx);
  step(fx);
  for (const long *id = list_threads(fx); *id; id++) {
    const long *known = before;
    while (*known && *known != *id) known++;
    if (!*known)
      fixture_broken(fx, "%s started a thread; leave that to open", fx->breadcrumb->function);
  }
}

static bool probes_late(const fixture *fx) {
  return fx->tables.plugin.flags & GRAFT_PLUGIN_PROBES_LATE;
}

void clause_startup_no_threads(fixture *fx) {
  expect_no_new_thread(fx, fixture_enter);
  if (!probes_late(fx)) expect_no_new_thread(fx, fixture_probe);
}

void clause_startup_probe_again(fixture *fx) {
  const int32_t first_count = fx->device_count;
  fixture_doing(fx, "a second probe");
  fixture_probe(fx);
  if (fx->device_count != first_count)
    fixture_broken(fx, "it counted %d devices, and the first %d", fx->device_count, first_count);
}

static void use_device(fixture *fx) { pattern_round_trip(fx, stream_start(fx, 0), 1); }

static int use_device_after_fork(void *parent, char *message, size_t message_bytes) {
  fixture *fx = parent;
  const int verdict = fixture_run(fx, use_device);
  snprintf(message, message_bytes, "%s", fx->message);
  return verdict;
}

void clause_startup_fork(fixture *fx) {
  if (probes_late(fx)) fixture_not_applicable(fx, "the plugin probes late");
  if (has_opened) fixture_not_applicable(fx, "this process has opened a device already");
  fixture_doing(fx, "use of the device in a process forked after probe");
  char message[sizeof fx->message];
  const int verdict = child_run(use_device_after_fork, fx, 0, message, sizeof message);
  if (verdict == GRAFT_CONTRACT_NOT_APPLICABLE) fixture_not_applicable(fx, "%s", message);
  *fx->breadcrumb->activity = '\0'; /* The child's message has it. */
  if (verdict != GRAFT_CONTRACT_HOLDS) fixture_broken(fx, "%s", message);
}
