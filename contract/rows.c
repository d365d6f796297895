#include "rows.h"

#include <stdio.h>

#include "clauses.h"

enum {
  KNOWN_FLAGS = GRAFT_KERNEL_TAKES_STRIDES | GRAFT_KERNEL_TAKES_NUMBERS | GRAFT_KERNEL_SIZES_RESULTS
};

static void release_arena(rig *r, void *device, void *arena) { graft_arena_release(arena); }

const row *rows_load(rig *r, size_t *out_count) {
  const size_t count = r->tables.kernels.row_count;
  if (!count) rig_not_applicable(r, "the plugin has no kernels");
  graft_arena *arena = rig_heap(r, sizeof *arena);
  graft_arena_init(arena);
  rig_hold(r, (rig_holding){.release = release_arena, .object = arena});
  row *rows = rig_heap(r, count * sizeof *rows);
  *out_count = 0;
  for (size_t i = 0; i < count; i++) {
    rig_doing(r, "a look at kernel row %zu", i);
    const graft_kernel kernel = graft_loader_row(&r->tables, i);
    if (kernel.flags & ~(uint32_t)KNOWN_FLAGS) continue;
    if (!kernel.schema) rig_broken(r, "it has no schema");
    row *loaded = &rows[(*out_count)++];
    *loaded = (row){.index = i, .kernel = kernel};
    rig_require_own(r, "its schema is malformed",
                    graft_schema_parse(kernel.schema, arena, &loaded->schema));
    if (!kernel.run) rig_broken(r, "it has no function to run %s", loaded->schema.full_name);
  }
  return rows;
}

void clause_kernels_rows(rig *r) {
  size_t count;
  const row *rows = rows_load(r, &count);
  /* The header lets a table have such rows, and promises a warning. */
  for (size_t i = 0; i < count; i++) {
    const graft_schema *schema = &rows[i].schema;
    if (graft_schema_is_view(schema) || graft_schema_is_out_form(schema))
      fprintf(stderr, "warning: Graft refuses kernel row %zu, because %s is %s\n", rows[i].index,
              schema->full_name, graft_schema_is_view(schema) ? "a view" : "an out= form");
  }
}
