#include "common/harness.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/testing.h"

struct graft_error {
  graft_code code;
  char text[1024];
};

typedef struct call_frame {
  graft_call call; /* First, so that allocate_result can find the rest. */
  const graft_tensor *out;
} call_frame;

static atomic_int live_errors;
static const graft_plugin *plugin;

GRAFT_PRINTF(2) static graft_status fail(graft_code code, const char *format, ...) {
  graft_status status = malloc(sizeof *status);
  GRAFT_EXPECT(status);
  status->code = code;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(status->text, sizeof status->text, format, arguments);
  va_end(arguments);
  live_errors++;
  return status;
}

static void discard(graft_status status) {
  if (!status || status == GRAFT_DECLINED) return;
  live_errors--;
  free(status);
}

static graft_status allocate_result(graft_call *call, size_t index, graft_dtype dtype, int32_t rank,
                                    const int64_t *sizes, const graft_tensor **out_tensor) {
  const graft_tensor *out = ((call_frame *)call)->out;
  if (!out) return GRAFT_DECLINED;
  GRAFT_EXPECT(index == 0 && dtype == out->dtype && rank == out->rank);
  for (int32_t dim = 0; dim < rank; dim++) GRAFT_EXPECT(sizes[dim] == out->sizes[dim]);
  *out_tensor = out;
  return NULL;
}

/* graft-contract lends scratch memory. Here a kernel has to do without. */
static graft_status allocate_scratch(graft_scratch *scratch, uint64_t size_bytes,
                                     graft_span *out_span) {
  return fail(GRAFT_CODE_OUT_OF_MEMORY, "the harness has no scratch memory");
}

static _Atomic(graft_status) first_failure;

static graft_work_id current_work(void) { return (graft_work_id){{0}}; }

static void fail_work(graft_work_id work, graft_status status) {
  graft_status none = NULL;
  if (!atomic_compare_exchange_strong(&first_failure, &none, status)) discard(status);
}

graft_status harness_take_failure(void) { return atomic_exchange(&first_failure, NULL); }

const graft_plugin *harness_load(void) {
  static const graft_host host = {
      .struct_size = sizeof host,
      .abi_major = GRAFT_ABI_MAJOR,
      .abi_minor = GRAFT_ABI_MINOR,
      .fail = fail,
      .discard = discard,
      .allocate_result = allocate_result,
      .current_work = current_work,
      .fail_work = fail_work,
      .allocate_scratch = allocate_scratch,
  };
  plugin = graft_plugin_entry(&host);
  GRAFT_EXPECT(plugin);
  return plugin;
}

bool harness_failed(graft_status status, graft_code code, const char *text) {
  if (!status || status == GRAFT_DECLINED) return false;
  const bool matches = status->code == code && strstr(status->text, text);
  if (!matches) fprintf(stderr, "got code %d: %s\n", status->code, status->text);
  discard(status);
  return matches;
}

int harness_live_errors(void) { return live_errors; }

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
  call_frame frame = {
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
      .out = out,
  };
  for (const char *c = row->schema; *c; c++) frame.call.arg_count += *c == ',' && c[2] != '*';
  return row->run(&frame.call);
}
