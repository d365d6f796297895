/* Fills in the defaults of a target that has a dialect, and validates it. graft-contract uses these
 * too. */
#ifndef GRAFT_PROGRAM_TARGET_H
#define GRAFT_PROGRAM_TARGET_H

#include <graft/program.h>

/* Replaces each NULL string with its default, or with "". */
void graft_dialect_fill_in(graft_dialect *dialect);

/* Its dialect has been filled in. Fails with GRAFT_CODE_INVALID if it is not valid. */
graft_status graft_target_complete(graft_target *target, const graft_program_ops *ops);

/* Whether a dialect's sources go without 64-bit integers. ABI 1.0 had them in every entry point,
 * whatever the device said of its tensors. */
bool graft_dialect_lacks_int64(const graft_plugin *plugin, graft_dtype_set missing_dtypes);

#endif
