/* A device's step 4: what it takes, and the kernels that it has compiled. */
#ifndef GRAFT_PROGRAM_COMPILER_H
#define GRAFT_PROGRAM_COMPILER_H

#include <graft/program.h>

#include "program.h"

typedef struct graft_compiler graft_compiler;

/* For a device that is being opened. */
graft_status graft_compiler_create(graft_device *device, graft_compiler **out_compiler);

/* The device is idle. */
void graft_compiler_release(graft_compiler *compiler);

/* With all defaults filled in. */
const graft_target *graft_compiler_target(const graft_compiler *compiler);
graft_abilities graft_compiler_abilities(const graft_compiler *compiler);

/* Lends the plugin's kernel for a source, from memory, from disk or by compiling it. */
graft_status graft_compiler_get(graft_compiler *compiler, const char *source, void **out_kernel);

#endif
