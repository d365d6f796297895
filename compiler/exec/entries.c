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

static bool is_pytorchs_own(const graft_lowering *lowering) {
  return !strncmp(lowering->op, "aten::", strlen("aten::"));
}

/* The schema of a lowering that has no entry yet, if the frontend knows its op by now. Another
 * library's op may appear at any time. */
static graft_status find_new_schema(graft_backend *backend, uint32_t index,
                                    const char **out_schema) {
  graft_programs *programs = backend->programs;
  const graft_lowering *lowering = &graft_op_formulas.lowerings[index];
  *out_schema = NULL;
  if (lowering->use != GRAFT_USE_ANYWHERE || programs->has_entry[index] ||
      (programs->has_own_entries && is_pytorchs_own(lowering)))
    return NULL;
  return backend->frontend->find_schema(lowering->op, &programs->arena, out_schema);
}

/* `entries` has room for all that there can be. */
static graft_status list_new_entries(graft_backend *backend, graft_kernel *entries,
                                     size_t *out_count) {
  *out_count = 0;
  if (!backend->programs->has_own_entries && !backend->tables.programs.translate)
    GRAFT_TRY(graft_foreach_list_entries(backend, program_dtypes(), entries, out_count));
  for (uint32_t i = 0; i < graft_op_formulas.lowering_count; i++) {
    const char *schema;
    GRAFT_TRY(find_new_schema(backend, i, &schema));
    if (schema) entries[(*out_count)++] = entry_for(&graft_op_formulas.lowerings[i], schema);
  }
  return NULL;
}

static graft_status add_to_table(graft_backend *backend, const graft_kernel *entries,
                                 size_t count) {
  graft_programs *programs = backend->programs;
  graft_kernel *kept = GRAFT_ARENA_NEW(&programs->arena, graft_kernel, count);
  if (!kept) return graft_status_no_memory();
  memcpy(kept, entries, count * sizeof *kept);
  const graft_kernel_ops kernels = {sizeof kernels, kept, count, sizeof *kept, GRAFT_ABI_MINOR};
  GRAFT_TRY(graft_kernel_table_add(
      backend, &kernels,
      &(graft_entry_source){"Graft's programs", GRAFT_PRECEDENCE_LAST, GRAFT_ROUTE_PROGRAM, 0}));
  programs->has_own_entries = true;
  for (const graft_kernel *entry = kept; entry < kept + count; entry++)
    if (entry->run == graft_eager_run || entry->run == graft_sizing_run)
      programs->has_entry[(const graft_lowering *)entry->user_data - graft_op_formulas.lowerings] =
          true;
  return NULL;
}

graft_status graft_programs_add_entries(graft_backend *backend) {
  if (!backend->frontend || !backend->tables.programs.version ||
      graft_routes_prefer_fallback(backend))
    return NULL;
  graft_kernel *entries = graft_heap_zeroed(
      (GRAFT_MAX_FOREACH_ENTRIES + graft_op_formulas.lowering_count) * sizeof *entries);
  if (!entries) return graft_status_no_memory();
  pthread_mutex_lock(&backend->programs->entries_mutex);
  size_t count;
  graft_status status = list_new_entries(backend, entries, &count);
  if (!status && count) status = add_to_table(backend, entries, count);
  pthread_mutex_unlock(&backend->programs->entries_mutex);
  free(entries);
  return status;
}

graft_status graft_programs_configure(graft_backend *backend, const char *cache_folder,
                                      uint64_t cache_bytes, bool prints,
                                      bool solve_saves_transpose) {
  graft_programs *programs = backend->programs;
  programs->prints = prints;
  programs->solve_saves_transpose = solve_saves_transpose;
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
  pthread_mutex_init(&programs->entries_mutex, NULL);
  graft_arena_init(&programs->arena);
  programs->has_entry = graft_heap_zeroed(graft_op_formulas.lowering_count * sizeof(bool));
  if (!programs->has_entry) return graft_status_no_memory();
  return graft_signature_cache_create(release_executable, &programs->executables);
}

static void stop(graft_backend *backend) {
  graft_programs *programs = backend->programs;
  if (!programs) return;
  graft_signature_cache_release(programs->executables);
  graft_arena_release(&programs->arena);
  pthread_mutex_destroy(&programs->assert_pages.mutex);
  pthread_mutex_destroy(&programs->entries_mutex);
  free(programs->has_entry);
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
