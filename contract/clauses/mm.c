/* Clauses that call the entries of aten::mm, which are the likeliest to take scratch memory.
 * Elements are small whole numbers, so any order of summing gives one right answer. */
#include "contract/clauses/clauses.h"
#include "contract/fixture/entries.h"
#include "contract/fixture/pattern.h"
#include "contract/fixture/scratch.h"
#include "contract/fixture/services.h"

enum { ROWS = 40, DEPTH = 9, COLUMNS = 7, UNTOUCHED = 12345 };

typedef struct matrix {
  int64_t sizes[2], strides[2];
  float *values; /* As they were uploaded. */
  buffer buffer;
  graft_tensor tensor;
} matrix;

static matrix *upload(fixture *fx, stream s, int64_t entries, int64_t columns, bool is_transposed,
                      graft_access access) {
  const size_t count = (size_t)(entries * columns);
  matrix *m = fixture_heap(fx, sizeof *m);
  *m = (matrix){.sizes = {entries, columns},
                .strides = {is_transposed ? 1 : columns, is_transposed ? entries : 1},
                .values = fixture_heap(fx, count * sizeof(float))};
  for (size_t i = 0; i < count; i++)
    m->values[i] = access == GRAFT_ACCESS_READ ? (float)(i * 7 % 11) - 5 : UNTOUCHED;
  m->buffer = buffer_allocate(fx, s.device, count * sizeof(float));
  graft_span whole = buffer_part(m->buffer, 0, m->buffer.size_bytes, GRAFT_ACCESS_WRITE);
  whole.dtype = GRAFT_DTYPE_FLOAT32;
  CALL(fx, memory, write, s.device->impl, s.impl, &whole, m->values);
  m->tensor = (graft_tensor){.handle = m->buffer.handle,
                             .element_count = entries * columns,
                             .sizes = m->sizes,
                             .strides = m->strides,
                             .rank = 2,
                             .element_size_bytes = sizeof(float),
                             .dtype = GRAFT_DTYPE_FLOAT32,
                             .access = access};
  if (device_has(s.device, GRAFT_DEVICE_HOST_VISIBLE))
    m->tensor.address = buffer_address(fx, s.device, m->buffer);
  return m;
}

static float element(const matrix *m, int64_t i, int64_t j) {
  return m->values[i * m->strides[0] + j * m->strides[1]];
}

static void expect_result(fixture *fx, const uint8_t *seen, const matrix *left, const matrix *right,
                          bool has_run) {
  for (int64_t nth = 0; nth < (int64_t)ROWS * COLUMNS; nth++) {
    float got, expected = has_run ? 0 : UNTOUCHED;
    memcpy(&got, seen + (size_t)nth * sizeof got, sizeof got);
    for (int64_t k = 0; has_run && k < DEPTH; k++)
      expected += element(left, nth / COLUMNS, k) * element(right, k, nth % COLUMNS);
    if (got != expected)
      fixture_broken(fx, "element %" PRId64 " of the result is %g, not %g", nth, (double)got,
                     (double)expected);
  }
}

/* Whether the call tested anything: the kernel ran, or with `refuses`, it asked for scratch
 * memory. */
static bool try_call(fixture *fx, stream s, const entry *candidate, bool is_transposed,
                     bool refuses) {
  fixture_doing(fx, "row %zu on a %s right factor%s", candidate->index,
                is_transposed ? "transposed" : "dense", refuses ? ", with no scratch memory" : "");
  const matrix *left = upload(fx, s, ROWS, DEPTH, false, GRAFT_ACCESS_READ);
  const matrix *right = upload(fx, s, DEPTH, COLUMNS, is_transposed, GRAFT_ACCESS_READ);
  const matrix *out = upload(fx, s, ROWS, COLUMNS, false, GRAFT_ACCESS_WRITE);
  const bool sizes_result = candidate->kernel.flags & GRAFT_KERNEL_SIZES_RESULTS;
  const graft_value args[] = {{.kind = GRAFT_KIND_TENSOR, .tensor = &left->tensor},
                              {.kind = GRAFT_KIND_TENSOR, .tensor = &right->tensor}};
  graft_value result = {.kind = sizes_result ? GRAFT_KIND_NONE : GRAFT_KIND_TENSOR,
                        .tensor = &out->tensor};
  static const graft_settings defaults = {.struct_size = sizeof defaults};
  graft_scratch *scratch = scratch_begin(fx, s, refuses);
  services_call made = {
      .call = {.struct_size = sizeof made.call,
               .device = s.device->impl,
               .stream = s.impl,
               .user_data = candidate->kernel.user_data,
               .name = "aten::mm",
               .args = args,
               .arg_count = 2,
               .results = &result,
               .result_count = 1,
               .settings = &defaults,
               .scratch = scratch},
      .result = sizes_result ? &out->tensor : NULL,
  };
  breadcrumb_enter(fx->breadcrumb, made.call.name);
  const graft_code code = fixture_receive(fx, candidate->kernel.run(&made.call));
  const bool was_refused = refuses && code == GRAFT_CODE_OUT_OF_MEMORY;
  const bool has_run = !was_refused && fixture_accepted(fx, code);
  const size_t request_count = scratch_end(fx, scratch);
  expect_result(fx, pattern_download(fx, s, out->buffer), left, right, has_run);
  return refuses ? request_count > 0 : has_run;
}

static bool is_float32_mm(const entry *candidate) {
  const graft_schema *schema = &candidate->schema;
  const graft_dtype_set taken = candidate->kernel.dtypes;
  return !strcmp(schema->full_name, "aten::mm") && schema->arg_count == 2 &&
         !strcmp(schema->args[0].name, "self") && candidate->kernel.run &&
         (!taken || (taken & GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32)));
}

static bool try_entries(fixture *fx, bool refuses) {
  size_t count;
  const entry *entries = entries_load(fx, &count);
  const stream s = stream_start(fx, 0);
  if (s.device->info.missing_dtypes & GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32)) return false;
  bool has_shown = false;
  for (size_t i = 0; i < count; i++) {
    if (!is_float32_mm(&entries[i])) continue;
    has_shown |= try_call(fx, s, &entries[i], false, refuses);
    if (entries[i].kernel.flags & GRAFT_KERNEL_TAKES_STRIDES)
      has_shown |= try_call(fx, s, &entries[i], true, refuses);
  }
  return has_shown;
}

void clause_kernels_mm(fixture *fx) {
  if (!try_entries(fx, false))
    fixture_not_applicable(fx, "no row of aten::mm took any of the calls");
}

void clause_kernels_no_scratch(fixture *fx) {
  if (!try_entries(fx, true))
    fixture_not_applicable(fx, "no row of aten::mm asked for scratch memory");
}
