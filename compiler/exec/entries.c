/* Turns the lowerings into kernel entries, and holds a backend's settings for them. */
#include "compiler/exec/compiler.h"
#include "compiler/exec/eager.h"
#include "compiler/exec/executable.h"
#include "compiler/exec/foreach.h"
#include "compiler/exec/sizing.h"
#include "compiler/ops/lowering.h"
#include "runtime/device/state.h"
#include "runtime/dispatch/kernel_table.h"

static graft_dtype_set program_dtypes(void) {
  graft_dtype_set dtypes = 0;
  for (graft_dtype dtype = 0; dtype < 64; dtype++)
    if (graft_dtype_family(dtype)) dtypes |= GRAFT_DTYPE_BIT(dtype);
  return dtypes;
}

static graft_kernel entry_for(const graft_lowering *lowering, const char *schema) {
  uint32_t flags = GRAFT_KERNEL_TAKES_STRIDES | GRAFT_KERNEL_TAKES_NUMBERS;
  if (lowering->shapes) flags |= GRAFT_KERNEL_SIZES_RESULTS;
  bool has_stages = lowering->shapes || lowering->counts;
  return (graft_kernel){schema, has_stages ? graft_sizing_run : graft_eager_run, program_dtypes(),
                        flags, (void *)lowering};
}

static graft_status add_entries(graft_backend *backend) {
  const graft_formulas *formulas = &graft_op_formulas;
  graft_kernel *entries = GRAFT_ARENA_NEW(&backend->programs->arena, graft_kernel,
                                          GRAFT_MAX_FOREACH_ENTRIES + formulas->lowering_count);
  if (!entries) return graft_status_no_memory();
  size_t count = 0;
  if (!backend->tables.programs.translate)
    GRAFT_TRY(graft_foreach_list_entries(backend, program_dtypes(), entries, &count));
  for (uint32_t i = 0; i < formulas->lowering_count; i++) {
    const graft_lowering *lowering = &formulas->lowerings[i];
    const char *schema = NULL;
    if (lowering->use == GRAFT_USE_ANYWHERE)
      GRAFT_TRY(backend->frontend->find_schema(lowering->op, &backend->programs->arena, &schema));
    if (schema) entries[count++] = entry_for(lowering, schema);
  }
  const graft_kernel_ops kernels = {sizeof kernels, entries, count, sizeof *entries,
                                    GRAFT_ABI_MINOR};
  return graft_kernel_table_add(
      backend, &kernels,
      &(graft_entry_source){"Graft's programs", GRAFT_PRECEDENCE_LAST, GRAFT_ROUTE_PROGRAM, 0});
}

graft_status graft_programs_add_entries(graft_backend *backend) {
  if (!backend->tables.programs.version || graft_routes_prefer_fallback(backend) ||
      atomic_exchange(&backend->programs->has_entries, true))
    return NULL;
  graft_status status = add_entries(backend);
  if (status) backend->programs->has_entries = false;
  return status;
}

graft_status graft_programs_configure(graft_backend *backend, const char *cache_folder,
                                      uint64_t cache_bytes, bool prints) {
  graft_programs *programs = backend->programs;
  programs->prints = prints;
  programs->disk_cache.max_bytes = cache_bytes;
  programs->disk_cache.folder =
      graft_arena_string(&programs->arena, cache_folder, strlen(cache_folder));
  return programs->disk_cache.folder ? NULL : graft_status_no_memory();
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
  pthread_mutex_init(&programs->assert_pages.mutex, NULL);
  graft_arena_init(&programs->arena);
  return graft_signature_cache_create(release_executable, &programs->executables);
}

static void stop(graft_backend *backend) {
  graft_programs *programs = backend->programs;
  if (!programs) return;
  graft_signature_cache_release(programs->executables);
  graft_arena_release(&programs->arena);
  pthread_mutex_destroy(&programs->assert_pages.mutex);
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
                                             .add_entries = graft_programs_add_entries};
  return &hooks;
}
