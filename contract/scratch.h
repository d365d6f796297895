/* graft_host.allocate_scratch, with memory that starts as garbage and lies between guards. */
#ifndef CONTRACT_SCRATCH_H
#define CONTRACT_SCRATCH_H

#include "objects.h"

/* For one call on `s`. If it `refuses`, each request gets GRAFT_CODE_OUT_OF_MEMORY. The rig holds
 * it. */
graft_scratch *scratch_begin(rig *r, stream s, bool refuses);

/* After the call: waits for its work, and checks the guards. Returns the number of requests. */
size_t scratch_end(rig *r, graft_scratch *scratch);

#endif
