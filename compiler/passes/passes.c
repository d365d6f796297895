#include "compiler/ir/loop.h"
#include "compiler/passes/pass.h"
#include "runtime/base/status.h"

/* An expansion may build high-level ops in turn: a conv becomes a dot with 16-bit factors, that
 * becomes a dot of float32, and the plugin is offered each. */
enum { MAX_ROUNDS = 8 };

typedef struct pipeline {
  graft_program *program;
  const graft_implementers *implementers;
  FILE *log;
  bool has_changed; /* In the last pass. */
} pipeline;

static graft_status run_pass(pipeline *state, const char *name,
                             graft_status (*pass)(graft_rewrite *rewrite)) {
  graft_program *program = state->program;
  graft_rewrite rewrite = {
      .from = program,
      .is_used = graft_program_find_used(program),
      .implementers = state->implementers,
      .values = graft_program_take(program, (size_t)program->node_count, sizeof(graft_expr)),
  };
  GRAFT_TRY(graft_program_status(program));
  graft_program next = *program;
  next.first = next.last = NULL;
  next.node_count = 0;
  next.origin = NULL;
  rewrite.to = &next;
  GRAFT_TRY(pass(&rewrite));

  state->has_changed = next.first || next.failure;
  if (!state->has_changed) return NULL;
  *program = next;
  GRAFT_TRY(graft_program_status(program));
  const char *fault = graft_program_verify(program);
  if (fault)
    return graft_status_make(GRAFT_CODE_FAILED, "the pass '%s' made an illegal program: %s", name,
                             fault);
  if (state->log) {
    fprintf(state->log, "/* After %s */\n", name);
    graft_program_print(program, state->log);
  }
  return graft_program_status(program);
}

/* A program with loops is cut into blocks first, and each of those comes through here. */
static graft_status run_last_passes(pipeline *state) {
  if (graft_program_has_loops(state->program)) return graft_program_status(state->program);
  GRAFT_TRY(run_pass(state, "float8", graft_pass_float8));
  const bool had_float8 = state->has_changed;
  GRAFT_TRY(run_pass(state, "complex", graft_pass_complex));
  if (had_float8 || state->has_changed) GRAFT_TRY(run_pass(state, "share", graft_pass_share));
  return run_pass(state, "epilogues", graft_pass_epilogues);
}

graft_status graft_passes_run(graft_program *program, const graft_implementers *implementers,
                              FILE *log) {
  pipeline state = {.program = program, .implementers = implementers, .log = log};
  for (int32_t round = 0; round < MAX_ROUNDS; round++) {
    GRAFT_TRY(run_pass(&state, "share", graft_pass_share));
    GRAFT_TRY(run_pass(&state, "select", graft_pass_select));
    if (state.has_changed) GRAFT_TRY(run_pass(&state, "expand", graft_pass_expand));
    if (!state.has_changed) return run_last_passes(&state);
  }
  graft_program_fail(program, "its expansions do not end");
  return graft_program_status(program);
}

graft_status graft_passes_prepare_translation(graft_program *program, FILE *log) {
  if (!program->capabilities.translates || graft_program_has_loops(program)) return NULL;
  pipeline state = {.program = program, .log = log};
  GRAFT_TRY(run_pass(&state, "philox", graft_pass_philox));
  GRAFT_TRY(run_pass(&state, "int64", graft_pass_int64));
  if (state.has_changed) GRAFT_TRY(run_pass(&state, "share", graft_pass_share));
  return run_pass(&state, "unlisted", graft_pass_unlisted);
}
