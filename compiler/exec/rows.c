/* Turns the lowerings into kernel rows, and holds a backend's settings for them. */
#include "compiler/exec/compiler.h"
#include "compiler/exec/eager.h"
#include "compiler/exec/executable.h"
#include "compiler/exec/sizing.h"
#include "compiler/ops/lowering.h"
#include "runtime/device/state.h"
#include "runtime/dispatch/kernel_table.h"

/* Run any formula, so that fusion can be tested against its absence. The caller defines the ops. */
static const graft_lowering evaluations[] = {
    {"graft::_fused(Tensor(a!) y, Tensor[] x, str formula) -> ()", GRAFT_IN_RAW, GRAFT_ON_VALUES,
     "_ = x; y := evaluate(formula);", .is_unfused = false},
    {"graft::_unfused(Tensor(a!) y, Tensor[] x, str formula) -> ()", GRAFT_IN_RAW, GRAFT_ON_VALUES,
     "_ = x; y := evaluate(formula);", .is_unfused = true},
};

static graft_kernel row_for(const graft_lowering *lowering, const char *schema) {
  graft_dtype_set dtypes = 0;
  for (graft_dtype dtype = 0; dtype < 64; dtype++)
    if (graft_dtype_family(dtype)) dtypes |= GRAFT_DTYPE_BIT(dtype);
  uint32_t flags = GRAFT_KERNEL_TAKES_STRIDES | GRAFT_KERNEL_TAKES_NUMBERS;
  if (lowering->shapes) flags |= GRAFT_KERNEL_SIZES_RESULTS;
  bool has_stages = lowering->shapes || lowering->counts;
  return (graft_kernel){schema, has_stages ? graft_sizing_run : graft_eager_run, dtypes, flags,
                        (void *)lowering};
}

/* With no `rows`, only counts how many there may be. */
static graft_status add_lowering(graft_backend *backend, const graft_lowering *lowering,
                                 graft_kernel *rows, size_t *count) {
  if (strchr(lowering->ops, '(')) {
    if (rows) rows[*count] = row_for(lowering, lowering->ops);
    ++*count;
    return NULL;
  }
  for (const char *at = lowering->ops; *at;) {
    char name[96];
    const char *schema = NULL;
    int length = (int)strcspn(at, " ");
    snprintf(name, sizeof name, "aten::%.*s", length, at);
    at += length + (at[length] == ' ');
    if (rows) GRAFT_TRY(backend->frontend->find_schema(name, &backend->programs->arena, &schema));
    if (schema) rows[*count] = row_for(lowering, schema);
    *count += schema || !rows;
  }
  return NULL;
}

static graft_status add_lowerings(graft_backend *backend, graft_kernel *rows, size_t *out_count) {
  *out_count = 0;
  for (size_t i = 0; i < GRAFT_COUNT_OF(evaluations); i++)
    GRAFT_TRY(add_lowering(backend, &evaluations[i], rows, out_count));
  for (size_t i = 0; graft_lowering_tables[i]; i++)
    for (const graft_lowering *lowering = graft_lowering_tables[i]; lowering->ops; lowering++)
      GRAFT_TRY(add_lowering(backend, lowering, rows, out_count));
  return NULL;
}

static graft_status add_rows(graft_backend *backend) {
  size_t count;
  GRAFT_TRY(add_lowerings(backend, NULL, &count));
  graft_kernel *rows = GRAFT_ARENA_NEW(&backend->programs->arena, graft_kernel, count);
  if (!rows) return graft_status_no_memory();
  GRAFT_TRY(add_lowerings(backend, rows, &count));
  const graft_kernel_ops kernels = {sizeof kernels, rows, count, sizeof *rows, GRAFT_ABI_MINOR};
  return graft_kernel_table_add(
      backend, &kernels,
      &(graft_row_source){"Graft's programs", GRAFT_PRECEDENCE_LAST, GRAFT_ROUTE_PROGRAM, 0});
}

graft_status graft_programs_add_rows(graft_backend *backend) {
  if (!backend->tables.programs.version || graft_routes_prefer_host(backend) ||
      atomic_exchange(&backend->programs->has_rows, true))
    return NULL;
  graft_status status = add_rows(backend);
  if (status) backend->programs->has_rows = false;
  return status;
}

graft_status graft_programs_configure(graft_backend *backend, const char *cache_folder,
                                      uint64_t cache_bytes, bool prints) {
  graft_programs *programs = backend->programs;
  programs->prints = prints;
  programs->disk_cache.most_bytes = cache_bytes;
  programs->disk_cache.folder =
      graft_arena_string(&programs->arena, cache_folder, strlen(cache_folder));
  return programs->disk_cache.folder ? NULL : graft_status_no_memory();
}

graft_dtype_set graft_programs_narrow_dtypes(const graft_device *device) {
  if (!device->compiler || graft_routes_keep_programs_for_graphs(device->backend)) return 0;
  return graft_compiler_abilities(device->compiler).narrow_matmul_dtypes;
}

graft_program_stats graft_programs_get_stats(const graft_backend *backend) {
  const graft_programs *programs = backend->programs;
  return (graft_program_stats){programs->compiled_count, programs->loaded_count,
                               programs->launch_count};
}

static void release_executable(void *executable) { graft_executable_release(executable); }

static graft_status start(graft_backend *backend) {
  graft_programs *programs = backend->programs = graft_heap_zeroed(sizeof *programs);
  if (!programs) return graft_status_no_memory();
  pthread_mutex_init(&programs->alarm_pages.mutex, NULL);
  graft_arena_init(&programs->arena);
  return graft_signature_cache_create(release_executable, &programs->executables);
}

static void stop(graft_backend *backend) {
  graft_programs *programs = backend->programs;
  if (!programs) return;
  graft_signature_cache_release(programs->executables);
  graft_arena_release(&programs->arena);
  pthread_mutex_destroy(&programs->alarm_pages.mutex);
  free(programs);
}

static graft_status attach_device(graft_device *device) {
  return device->backend->tables.programs.version ? graft_compiler_create(device, &device->compiler)
                                                  : NULL;
}

static void detach_device(graft_device *device) {
  graft_compiler_release(device->compiler);
  device->compiler = NULL;
}

const graft_compiler_hooks *graft_programs_hooks(void) {
  static const graft_compiler_hooks hooks = {.start = start,
                                             .stop = stop,
                                             .attach_device = attach_device,
                                             .detach_device = detach_device,
                                             .add_rows = graft_programs_add_rows};
  return &hooks;
}
