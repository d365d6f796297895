/* Runs the entries that size their own results, from their arguments or from counts read back. */
#ifndef GRAFT_PROGRAM_SIZING_H
#define GRAFT_PROGRAM_SIZING_H

#include "runtime/base/types.h"

/* The function of each entry that has `shapes` or `counts`. Its user data is a graft_lowering. */
graft_status graft_sizing_run(graft_call *call);

#endif
