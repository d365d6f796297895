/* Step 4 for eager ops. All that lies behind it is in the folder `program`. */
#ifndef GRAFT_PROGRAMS_H
#define GRAFT_PROGRAMS_H

#include "types.h"

typedef struct graft_programs graft_programs;

/* Counts of kernels. */
typedef struct graft_program_stats {
  uint64_t compiled, loaded, launched;
} graft_program_stats;

/* Before any device is opened. The kernels in the folder are kept within `cache_bytes`. With
 * `prints`, each new program and its source go to stderr. */
graft_status graft_programs_configure(graft_backend *backend, const char *cache_folder,
                                      uint64_t cache_bytes, bool prints);

/* Once, after `probe` unless that is late. A plugin that wants programs for nothing has no step 4
 * from then on. */
void graft_programs_ask_use(graft_backend *backend);

/* Whether the fallback is to take what GRAFT_PROGRAMS_FOR_GRAPHS says. */
bool graft_programs_yield_to_host(const graft_backend *backend);

/* Once single ops are to be programs, adds a kernel row of the lowest precedence for each lowered
 * op that the attached frontend has. Later calls do nothing. */
graft_status graft_programs_add_rows(graft_backend *backend);

graft_program_stats graft_programs_get_stats(const graft_backend *backend);

graft_status graft_programs_create(graft_programs **out_programs);
void graft_programs_release(graft_programs *programs);

#endif
