/* The rows of a kernel table, as the host reads them. */
#ifndef CONTRACT_ROWS_H
#define CONTRACT_ROWS_H

#include "rig.h"
#include "runtime/dispatch/schema.h"

typedef struct row {
  size_t index;
  graft_kernel kernel;
  graft_schema schema;
} row;

/* The plugin's own rows and those that its `probe` added, if this version knows their flags. The
 * rig holds them. */
const row *rows_load(rig *r, size_t *out_count);

#endif
