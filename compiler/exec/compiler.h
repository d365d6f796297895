/* A device's compiler: its target, and the kernels that it has compiled. */
#ifndef GRAFT_PROGRAM_COMPILER_H
#define GRAFT_PROGRAM_COMPILER_H

#include <graft/program.h>

#include "compiler/ir/program.h"

typedef struct graft_compiler graft_compiler;
typedef struct graft_kernel_cache graft_kernel_cache;
typedef struct graft_series_table graft_series_table;

/* For a device that is being opened. */
graft_status graft_compiler_create(graft_device *device, graft_compiler **out_compiler);

/* The device is idle. */
void graft_compiler_release(graft_compiler *compiler);

/* With all defaults filled in. */
const graft_target *graft_compiler_target(const graft_compiler *compiler);
graft_capabilities graft_compiler_capabilities(const graft_compiler *compiler);

/* Both are NULL unless the device translates. */
graft_kernel_cache *graft_compiler_kernel_cache(const graft_compiler *compiler);
graft_series_table *graft_compiler_series(const graft_compiler *compiler);

/* A source, and once it is built, the plugin's kernel for it. */
typedef struct graft_source graft_source;

/* Finds or adds the entry for `source`, which lives as long as the compiler. `origin` names the op,
 * for messages and the kernel's label, and must live as long too. */
graft_status graft_compiler_find(graft_compiler *compiler, const char *source, const char *origin,
                                 graft_source **out_code);

/* Like graft_compiler_find, but not cached: the caller owns the result. NULL if there is no memory.
 * `release` accepts NULL. */
graft_source *graft_source_create(const char *source, const char *origin);
void graft_source_release(const graft_compiler *compiler, graft_source *code);

/* Loads or compiles, in parallel, the sources that are not built yet. Overwrites the list.
 * Declines if a plugin that translates does, which is asked only once for each entry. */
graft_status graft_compiler_build(graft_compiler *compiler, graft_source **codes, size_t count);

const char *graft_source_text(const graft_source *code);
void *graft_source_kernel(const graft_source *code);

#endif
