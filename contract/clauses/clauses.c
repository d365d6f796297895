#include "contract/clauses/clauses.h"

#include "contract/escape.h"
#include "contract/fixture/services.h"
#include "runtime/base/options.h"

typedef struct trial {
  rig rig; /* First, so that the body finds the rest. */
  graft_arena arena;
  const char *options, *clause;
  struct trial *next_abandoned;
} trial;

/* Broken trials, whose devices are still open and may use their options and memory. */
static trial *abandoned;

static rig_body *find_clause(rig *r, const char *wanted) {
#define ROW(group, name, sentence) {#group "/" #name, clause_##group##_##name},
  static const struct {
    const char *name;
    rig_body *body;
  } clauses[] = {GRAFT_CONTRACT_CLAUSES(ROW)};
#undef ROW
  for (size_t i = 0; i < GRAFT_COUNT_OF(clauses); i++)
    if (!strcmp(clauses[i].name, wanted)) return clauses[i].body;
  rig_broken(r, "there is no clause '%s'", wanted);
}

static void start_and_check(rig *r) {
  trial *t = (trial *)r;
  rig_body *body = find_clause(r, t->clause);
  rig_require_own(r, "the options are malformed",
                  graft_options_parse(t->options, &t->arena, &r->options, &r->option_count));
  /* That clause watches the start-up itself. */
  if (body != clause_startup_no_threads) {
    rig_enter(r);
    rig_probe(r);
  }
  body(r);
}

int clauses_check(graft_plugin_entry_function entry, const char *options, const char *clause,
                  char *message, size_t message_bytes) {
  trial *t = calloc(1, sizeof *t);
  if (!t) {
    escape_text("the checker is out of memory", message, message_bytes);
    return GRAFT_CONTRACT_BROKEN;
  }
  graft_arena_init(&t->arena);
  t->options = options ? options : "";
  t->clause = clause ? clause : "";
  t->rig.entry = entry;
  t->rig.trail = trail_of(0);

  services_start();
  int verdict = rig_run(&t->rig, start_and_check);
  const char *misuse = verdict == GRAFT_CONTRACT_BROKEN ? NULL : services_misuse();
  escape_text(misuse ? misuse : t->rig.message, message, message_bytes);
  if (t->rig.holdings) {
    t->next_abandoned = abandoned;
    abandoned = t;
  } else {
    graft_arena_release(&t->arena);
    free(t);
  }
  return misuse ? GRAFT_CONTRACT_BROKEN : verdict;
}
