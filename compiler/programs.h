/* The compiler's interface for eager ops: it adds a kernel entry for each op that has a formula. */
#ifndef GRAFT_PROGRAMS_H
#define GRAFT_PROGRAMS_H

#include "runtime/dispatch/compiler_hooks.h"

typedef struct graft_programs graft_programs;

/* Counts of kernels. */
typedef struct graft_program_stats {
  uint64_t compiled, loaded, launched;
} graft_program_stats;

/* Before any device is opened. The kernels in the folder are kept within `cache_bytes`. With
 * `prints`, each new program and its source go to stderr. For `solve_saves_transpose`, see
 * graft_capabilities. */
GRAFT_API graft_status graft_programs_configure(graft_backend *backend, const char *cache_folder,
                                                uint64_t cache_bytes, bool prints,
                                                bool solve_saves_transpose);

/* Adds a kernel entry, at the lowest precedence, for each op that has a formula and that the
 * frontend knows. Call it again once a library has defined more ops. Does nothing while eager
 * ops prefer the fallback, or before there is a frontend. */
GRAFT_API graft_status graft_programs_add_entries(graft_backend *backend);

GRAFT_API graft_program_stats graft_programs_get_stats(const graft_backend *backend);

/* For graft_backend_create. */
GRAFT_API const graft_compiler_hooks *graft_programs_hooks(void);

#endif
