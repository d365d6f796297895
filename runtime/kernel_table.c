#include "kernel_table.h"

#include "objects.h"

enum {
  KNOWN_FLAGS = GRAFT_KERNEL_TAKES_STRIDES | GRAFT_KERNEL_TAKES_NUMBERS | GRAFT_KERNEL_SIZES_RESULTS
};

static graft_status load_row(graft_backend *backend, size_t index, graft_row *out_row) {
  *out_row = (graft_row){.kernel = graft_loader_row(&backend->tables, index)};
  graft_kernel *kernel = &out_row->kernel;
  if (!kernel->schema || !kernel->run)
    return graft_status_make(GRAFT_CODE_INVALID, "it lacks a schema or a function");
  GRAFT_TRY(graft_schema_parse(kernel->schema, &backend->arena, &out_row->schema));
  if (!kernel->dtypes) kernel->dtypes = ~UINT64_C(0);
  kernel->dtypes &= ~GRAFT_DTYPE_BIT(GRAFT_DTYPE_UNKNOWN);
  if (graft_schema_is_view(&out_row->schema))
    out_row->refusal = "the op makes a view, and Graft keeps views to itself";
  if (graft_schema_is_out_form(&out_row->schema))
    out_row->refusal = "it has an out= schema; give it the functional one, which serves both";
  return NULL;
}

graft_status graft_kernel_table_load(graft_backend *backend) {
  size_t count = backend->tables.kernels.row_count;
  backend->rows = GRAFT_ARENA_NEW(&backend->arena, graft_row, count);
  if (!backend->rows) return graft_status_no_memory();
  for (size_t i = 0; i < count; i++) {
    /* A flag from a newer version may change what the rest of its row means. */
    if (graft_loader_row(&backend->tables, i).flags & ~(uint32_t)KNOWN_FLAGS) continue;
    graft_status status = load_row(backend, i, &backend->rows[backend->row_count++]);
    if (status) return graft_status_note(status, "kernel row %zu is malformed", i);
  }
  return NULL;
}

size_t graft_kernel_table_size(const graft_backend *backend) { return backend->row_count; }

const graft_row *graft_kernel_table_row(const graft_backend *backend, size_t index) {
  return &backend->rows[index];
}

void graft_kernel_table_refuse(graft_backend *backend, size_t index, const char *reason) {
  backend->rows[index].refusal = reason;
}
