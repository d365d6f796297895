#include "common/harness.h"

#include <string.h>

#include "runtime/base/testing.h"

static const graft_plugin *plugin;

const graft_plugin *harness_load(void) {
  plugin = graft_plugin_entry(&services_host);
  GRAFT_EXPECT(plugin);
  return plugin;
}

bool harness_failed(graft_status status, graft_code code, const char *text) {
  if (!status || status == GRAFT_DECLINED) return false;
  const char *message = graft_status_message(status);
  const bool matches = graft_status_code(status) == code && strstr(message, text);
  if (!matches) fprintf(stderr, "got code %d: %s\n", graft_status_code(status), message);
  services_host.discard(status);
  return matches;
}

graft_tensor harness_tensor(graft_dtype dtype, uint32_t element_size_bytes, int32_t rank,
                            const int64_t *sizes, const int64_t *strides) {
  graft_tensor tensor = {
      .element_count = 1,
      .sizes = sizes,
      .strides = strides,
      .rank = rank,
      .element_size_bytes = element_size_bytes,
      .dtype = dtype,
  };
  for (int32_t dim = 0; dim < rank; dim++) tensor.element_count *= sizes[dim];
  return tensor;
}

static const graft_kernel *find_row(const char *name, graft_dtype dtype) {
  const size_t length = strlen(name);
  for (size_t i = 0; i < plugin->kernels->row_count; i++) {
    const graft_kernel *row = &plugin->kernels->rows[i];
    if (strncmp(row->schema, name, length) != 0 || row->schema[length] != '(') continue;
    if (!row->dtypes || row->dtypes & GRAFT_DTYPE_BIT(dtype)) return row;
  }
  return NULL;
}

graft_status harness_call(void *device, void *stream, const char *name, graft_dtype dtype,
                          const graft_value *args, const graft_tensor *out) {
  const graft_kernel *row = find_row(name, dtype);
  if (!row) return GRAFT_DECLINED;
  graft_value result = {.kind = GRAFT_KIND_NONE};
  if (out && !(row->flags & GRAFT_KERNEL_SIZES_RESULTS)) result = TENSOR(*out);
  services_call frame = {
      .call.struct_size = sizeof frame.call,
      .call.device = device,
      .call.stream = stream,
      .call.user_data = row->user_data,
      .call.name = name,
      .call.args = args,
      .call.arg_count = 1,
      .call.results = &result,
      .call.result_count = 1,
      .call.settings = &(const graft_settings){.struct_size = sizeof(graft_settings)},
      .result = out,
      .declines_result = !out,
  };
  for (const char *c = row->schema; *c; c++) frame.call.arg_count += *c == ',' && c[2] != '*';
  return row->run(&frame.call);
}
