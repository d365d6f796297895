/* The plugin's kernel rows, with their schemas parsed. */
#ifndef GRAFT_KERNEL_TABLE_H
#define GRAFT_KERNEL_TABLE_H

#include "schema.h"
#include "types.h"

typedef struct graft_row {
  graft_kernel kernel;
  graft_schema schema;
  const char *refusal; /* Why it is never run, or NULL. */
} graft_row;

/* Fails on a row that is malformed. */
graft_status graft_kernel_table_load(graft_backend *backend);

size_t graft_kernel_table_size(const graft_backend *backend);
const graft_row *graft_kernel_table_row(const graft_backend *backend, size_t index);

/* Only before the first op. `reason` is borrowed for good. */
void graft_kernel_table_refuse(graft_backend *backend, size_t index, const char *reason);

#endif
