/* What a device says of its step 4. */
#ifndef CONTRACT_TARGET_H
#define CONTRACT_TARGET_H

#include "objects.h"

/* With the defaults filled in. The clause does not apply to a plugin that has no step 4, has turned
 * it off, or translates. */
graft_target target_describe(rig *r, const device *d);

#endif
