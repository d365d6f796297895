/* A program, compiled for one device and ready to be run on any memory of the same layout. */
#ifndef GRAFT_PROGRAM_EXECUTABLE_H
#define GRAFT_PROGRAM_EXECUTABLE_H

#include "compiler/exec/run.h"
#include "compiler/ir/program.h"

typedef struct graft_executable graft_executable;

/* Runs the passes for this device. graft_executable_create does that too. */
graft_status graft_executable_run_passes(graft_device *device, graft_program *program, FILE *log);

/* Keeps nothing of the program, but borrows the origins of its nodes for good. Declines if the
 * device cannot take it. With `log`, prints the source of each kernel there. */
graft_status graft_executable_create(graft_device *device, graft_program *program, bool fuses,
                                     FILE *log, graft_executable **out_executable);

/* The same for graft_executables_run_batched alone, on a device with a dialect. */
graft_status graft_executable_create_batched(graft_device *device, graft_program *program,
                                             FILE *log, graft_executable **out_executable);

/* Compiles the executables' kernels. Call it before running them. Declines if the plugin does. */
graft_status graft_executables_build(graft_device *device, graft_executable *const *executables,
                                     size_t count);

/* See graft_program_whole_ops. */
graft_primitive_set graft_executable_whole_ops(const graft_executable *executable);

graft_executable *graft_executable_retain(graft_executable *executable);
void graft_executable_release(graft_executable *executable);

/* Queues the executable on the run's stream. Declines if a plugin that translates does, and has
 * then written to none of the run's tensors. */
graft_status graft_executable_run(const graft_executable *executable, const graft_run *run);

/* Queues a run of each of these, which are batched. The runs are on one stream, and none
 * touches what another writes. */
graft_status graft_executables_run_batched(graft_executable *const *executables,
                                           const graft_run *runs, size_t count);

#endif
