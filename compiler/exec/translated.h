/* A program for a device that translates. Its source depends on the sizes of the storages, and on
 * which tensors share one, so it is translated and compiled when it is first run that way. */
#ifndef GRAFT_PROGRAM_WHOLE_H
#define GRAFT_PROGRAM_WHOLE_H

#include "compiler/exec/run.h"
#include "compiler/ir/program.h"

typedef struct graft_whole graft_whole;

/* It lives in `arena`. Pass it to `release` even after a failure. */
graft_status graft_whole_create(graft_program *program, graft_arena *arena,
                                graft_whole **out_whole);
void graft_whole_release(graft_whole *whole);

graft_status graft_whole_run(graft_whole *whole, const graft_run *run);

#endif
