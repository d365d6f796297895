/* Prints kernel IR as C, OpenCL C or CUDA C, through a dialect. It decides nothing. */
#ifndef GRAFT_EMIT_EMIT_H
#define GRAFT_EMIT_EMIT_H

#include "compiler/kernel/kir.h"

/* The kernel has been verified, and the dialect has been filled in and spells all that it uses.
 * Ownership: the source goes to free().
 * Failure: only for want of memory. */
graft_status graft_emit(const graft_kir_kernel *kernel, const graft_dialect *dialect,
                        char **out_source);

#endif
