/* A program for a device that translates. Its source depends on the sizes of the storages, and on
 * which tensors share one, so it is translated and compiled when it is first run that way.
 * Where series.h finds that its sizes keep changing, a padded form runs in its place. */
#ifndef GRAFT_PROGRAM_TRANSLATED_H
#define GRAFT_PROGRAM_TRANSLATED_H

#include "compiler/exec/run.h"
#include "compiler/ir/program.h"

typedef struct graft_translated graft_translated;

/* It lives in `arena`. Pass it to `release` even after a failure. */
graft_status graft_translated_create(graft_program *program, graft_arena *arena,
                                     graft_translated **out_translated);
void graft_translated_release(graft_translated *translated);

/* Declines, with nothing queued, if the plugin declines the program for these storages. */
graft_status graft_translated_run(graft_translated *translated, const graft_run *run);

#endif
