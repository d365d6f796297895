/* graft-contract: checks a plugin against the clauses, each in a process of its own. */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "contract/child.h"
#include "contract/clauses/clauses.h"
#include "contract/escape.h"

enum { EXIT_USAGE = 2, DEFAULT_TIMEOUT_SECONDS = 60, MESSAGE_BYTES = 1024 };

#define USAGE                                                                           \
  "usage: graft-contract [--options TEXT] [--timeout SECONDS] plugin.so [clause ...]\n" \
  "       graft-contract --list\n"

#define ROW(group, name, sentence) {#group "/" #name, sentence},
static const struct { const char *name, *sentence; } clauses[] = {GRAFT_CONTRACT_CLAUSES(ROW)};
#undef ROW

typedef struct request {
  const char *options, *plugin;
  double timeout_seconds;
  bool is_selected[GRAFT_COUNT_OF(clauses)];
  const char *clause; /* The one that is being checked. */
} request;

/* ------------------------------------------------------------------------ Arguments */

static _Noreturn void refuse(const char *before, const char *argument, const char *after) {
  char escaped[256];
  escape_text(argument, escaped, sizeof escaped);
  fprintf(stderr, "graft-contract: %s%s%s\n" USAGE, before, escaped, after);
  exit(EXIT_USAGE);
}

static _Noreturn void list_clauses(void) {
  for (size_t i = 0; i < GRAFT_COUNT_OF(clauses); i++)
    printf("%s\t%s\n", clauses[i].name, clauses[i].sentence);
  exit(EXIT_SUCCESS);
}

static void select_clauses(request *asked, const char *prefix) {
  bool has_matched = false;
  for (size_t i = 0; i < GRAFT_COUNT_OF(clauses); i++)
    if (!strncmp(clauses[i].name, prefix, strlen(prefix)))
      asked->is_selected[i] = has_matched = true;
  if (!has_matched) refuse("no clause starts with '", prefix, "'; --list names them");
}

static double parse_timeout(const char *text) {
  char *rest;
  const double seconds = strtod(text, &rest);
  if (*rest || !(seconds > 0)) refuse("the timeout '", text, "' is not a positive number");
  return seconds;
}

static request parse_arguments(char **arguments) {
  request asked = {.options = getenv("GRAFT_OPTIONS"), .timeout_seconds = DEFAULT_TIMEOUT_SECONDS};
  bool has_selected = false;
  for (const char *word; (word = *arguments++);) {
    if (!strcmp(word, "--list")) list_clauses();
    if (!strcmp(word, "--help") || !strcmp(word, "-h")) {
      fputs(USAGE, stdout);
      exit(EXIT_SUCCESS);
    }
    const bool is_options = !strcmp(word, "--options"), is_timeout = !strcmp(word, "--timeout");
    if ((is_options || is_timeout) && !*arguments) refuse("", word, " needs a value");
    if (is_options) {
      asked.options = *arguments++;
    } else if (is_timeout) {
      asked.timeout_seconds = parse_timeout(*arguments++);
    } else if (*word == '-') {
      refuse("unknown flag '", word, "'");
    } else if (!asked.plugin) {
      asked.plugin = word;
    } else {
      select_clauses(&asked, word);
      has_selected = true;
    }
  }
  if (!asked.plugin) refuse("name the plugin's shared library", "", "");
  if (!has_selected) select_clauses(&asked, "");
  return asked;
}

/* ------------------------------------------------------------------------ Checking */

static graft_status load(const char *plugin, graft_plugin_entry_function *out_entry) {
  char path[PATH_MAX];
  if (!realpath(plugin, path))
    return graft_status_make(GRAFT_CODE_INVALID, "cannot load %s: %s; check the path", plugin,
                             strerror(errno));
  /* Python has this loaded, so a plugin that was linked without -lm works in PyTorch. */
  dlopen("libm.so.6", RTLD_NOW | RTLD_GLOBAL);
  void (*function)(void);
  breadcrumb_enter(breadcrumb_of(0), "the library's constructors");
  graft_status status = graft_loader_open(path, "graft_plugin_entry", &function);
  *out_entry = (graft_plugin_entry_function)function;
  return status;
}

static int load_and_check(void *context, char *message, size_t message_bytes) {
  const request *asked = context;
  dup2(STDERR_FILENO, STDOUT_FILENO);
  graft_plugin_entry_function entry = NULL;
  graft_status status = load(asked->plugin, &entry);
  if (!status) return clauses_check(entry, asked->options, asked->clause, message, message_bytes);
  snprintf(message, message_bytes, "%s", graft_status_message(status));
  graft_status_free(status);
  return GRAFT_CONTRACT_BROKEN;
}

static void print_line(const char *word, const char *clause, const char *message) {
  char escaped[4 * MESSAGE_BYTES];
  escape_text(message, escaped, sizeof escaped);
  printf("%s\t%s%s%s\n", word, clause, *escaped ? "\t" : "", escaped);
}

int main(int count, char **arguments) {
  request asked = parse_arguments(arguments + (count > 0));
  /* Children inherit this, so a plugin's last lines survive its crash. */
  setvbuf(stdout, NULL, _IOLBF, 0);
  signal(SIGCHLD, SIG_DFL); /* If it was ignored, no child could be waited for. */

  int passed = 0, failed = 0, inapplicable = 0;
  bool can_load = true;
  for (size_t i = 0; i < GRAFT_COUNT_OF(clauses); i++) {
    if (!asked.is_selected[i]) continue;
    asked.clause = clauses[i].name;
    char message[MESSAGE_BYTES] = "startup/loads failed";
    breadcrumb_renew();
    const int verdict =
        can_load ? child_run(load_and_check, &asked, asked.timeout_seconds, message, sizeof message)
                 : GRAFT_CONTRACT_NOT_APPLICABLE;
    if (verdict == GRAFT_CONTRACT_HOLDS) {
      passed++;
      print_line("pass", asked.clause, "");
    } else if (verdict == GRAFT_CONTRACT_NOT_APPLICABLE) {
      inapplicable++;
      print_line("n/a", asked.clause, message);
    } else {
      failed++;
      print_line("fail", asked.clause, message);
      if (i == 0) can_load = false; /* Each of the rest would fail, or hang, in the same way. */
    }
  }
  fprintf(stderr, "%d passed, %d failed, %d not applicable\n", passed, failed, inapplicable);
  return passed && !failed ? EXIT_SUCCESS : EXIT_FAILURE;
}
