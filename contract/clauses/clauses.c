#include "contract/clauses/clauses.h"

#include "contract/escape.h"
#include "contract/fixture/services.h"
#include "runtime/base/options.h"

typedef struct clause_run {
  fixture fixture; /* First, so that the body finds the rest. */
  graft_arena arena;
  const char *options, *clause;
  struct clause_run *next_abandoned;
} clause_run;

/* The runs of broken clauses. They are never freed, since their devices are still open and may use
 * their options and memory. */
static clause_run *abandoned;

static fixture_body *find_clause(fixture *fx, const char *wanted) {
#define ROW(group, name, sentence) {#group "/" #name, clause_##group##_##name},
  static const struct {
    const char *name;
    fixture_body *body;
  } clauses[] = {GRAFT_CONTRACT_CLAUSES(ROW)};
#undef ROW
  for (size_t i = 0; i < GRAFT_COUNT_OF(clauses); i++)
    if (!strcmp(clauses[i].name, wanted)) return clauses[i].body;
  fixture_broken(fx, "there is no clause '%s'", wanted);
}

static void start_and_check(fixture *fx) {
  clause_run *t = (clause_run *)fx;
  fixture_body *body = find_clause(fx, t->clause);
  fixture_require_own(fx, "the options are malformed",
                      graft_options_parse(t->options, &t->arena, &fx->options, &fx->option_count));
  /* That clause does the start-up itself, in order to observe it. */
  if (body != clause_startup_no_threads) {
    fixture_enter(fx);
    fixture_probe(fx);
  }
  body(fx);
}

int clauses_check(graft_plugin_entry_function entry, const char *options, const char *clause,
                  char *message, size_t message_bytes) {
  clause_run *t = calloc(1, sizeof *t);
  if (!t) {
    escape_text("the checker is out of memory", message, message_bytes);
    return GRAFT_CONTRACT_BROKEN;
  }
  graft_arena_init(&t->arena);
  t->options = options ? options : "";
  t->clause = clause ? clause : "";
  t->fixture.entry = entry;
  t->fixture.breadcrumb = breadcrumb_of(0);

  services_start();
  int verdict = fixture_run(&t->fixture, start_and_check);
  const char *misuse = verdict == GRAFT_CONTRACT_BROKEN ? NULL : services_misuse();
  escape_text(misuse ? misuse : t->fixture.message, message, message_bytes);
  if (t->fixture.holdings) {
    t->next_abandoned = abandoned;
    abandoned = t;
  } else {
    graft_arena_release(&t->arena);
    free(t);
  }
  return misuse ? GRAFT_CONTRACT_BROKEN : verdict;
}
