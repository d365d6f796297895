#include "rows.h"

#include <stdio.h>

#include "clauses.h"
#include "services.h"

static void release_arena(rig *r, void *device, void *arena) { graft_arena_release(arena); }

/* The plugin's own table, then those that it has added so far, as one array. */
static const graft_kernel *gather(rig *r, size_t *out_count) {
  const services_table own = {.kernels = r->tables.kernels};
  size_t count = own.kernels.row_count;
  for (const services_table *table = NULL; (table = services_next_table(table));) {
    if (strcmp(table->device, r->tables.plugin.name) != 0)
      rig_broken(r, "it added kernels for '%s', which is not its name", table->device);
    count += table->kernels.row_count;
  }
  if (!count) rig_not_applicable(r, "the plugin has no kernels");
  graft_kernel *kernels = rig_heap(r, count * sizeof *kernels);
  *out_count = 0;
  for (const services_table *table = &own; table;
       table = services_next_table(table == &own ? NULL : table))
    for (size_t i = 0; i < table->kernels.row_count && *out_count < count; i++)
      kernels[(*out_count)++] = graft_loader_row(&table->kernels, i);
  return kernels;
}

const row *rows_load(rig *r, size_t *out_count) {
  size_t count;
  const graft_kernel *kernels = gather(r, &count);
  graft_arena *arena = rig_heap(r, sizeof *arena);
  graft_arena_init(arena);
  rig_hold(r, (rig_holding){.release = release_arena, .object = arena});
  row *rows = rig_heap(r, count * sizeof *rows);
  *out_count = 0;
  for (size_t i = 0; i < count; i++) {
    rig_doing(r, "a look at kernel row %zu", i);
    const graft_kernel kernel = kernels[i];
    if (kernel.flags & ~(uint32_t)GRAFT_KNOWN_KERNEL_FLAGS) continue;
    if (!kernel.schema) rig_broken(r, "it has no schema");
    row *loaded = &rows[(*out_count)++];
    *loaded = (row){.index = i, .kernel = kernel};
    rig_require_own(r, "its schema is malformed",
                    graft_schema_parse(kernel.schema, arena, &loaded->schema));
    if (kernel.flags & GRAFT_KERNEL_BORROWED)
      --*out_count; /* It has no code to try. */
    else if (!kernel.run)
      rig_broken(r, "it has no function to run %s", loaded->schema.full_name);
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
