/* The executable of a program that has loops: an executable for each of its blocks. */
#ifndef GRAFT_EXEC_LOOPED_H
#define GRAFT_EXEC_LOOPED_H

#include "compiler/exec/executable.h"

typedef struct graft_looped graft_looped;

/* As graft_executable_create. The result is in `arena`, and has to be released even on failure. */
graft_status graft_looped_create(graft_device *device, graft_program *program, bool fuses,
                                 FILE *log, graft_arena *arena, graft_looped **out_looped);
void graft_looped_release(graft_looped *looped);

graft_status graft_looped_build(graft_device *device, const graft_looped *looped);

/* A loop that has a condition waits for the stream after each turn. */
/* Declines if a block does. Only the last block writes to the run's tensors, so those are as they
 * were. */
graft_status graft_looped_run(graft_looped *looped, const graft_run *run);

#endif
