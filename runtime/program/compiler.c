#include "compiler.h"

#include "../objects.h"
#include "disk_cache.h"
#include "eager.h"

enum { BUCKET_COUNT = 1024, ROWS_OF_A_PLAIN_GROUP = 256, LEAST_ARGUMENT_BYTES = 1024 };

/* Kernels are only ever added, at the head of a bucket, so finding one takes no lock. */
typedef struct compiled {
  struct compiled *next;
  void *kernel;
  char source[];
} compiled;

struct graft_compiler {
  graft_device *device;
  graft_target target;
  graft_dialect dialect;
  _Atomic(compiled *) buckets[BUCKET_COUNT];
};

static const graft_program_ops *ops_of(const graft_compiler *compiler) {
  return &compiler->device->backend->tables.programs;
}

static void fill_in(graft_dialect *dialect) {
  if (!dialect->function) dialect->function = "static inline";
  if (!dialect->int64) dialect->int64 = "long long";
  if (!dialect->float_suffix) dialect->float_suffix = "f";
  const char **texts[] = {&dialect->prelude,
                          &dialect->kernel,
                          &dialect->global,
                          &dialect->group_index,
                          &dialect->lane_index,
                          &dialect->shared,
                          &dialect->barrier,
                          &dialect->compare_and_swap32,
                          &dialect->compare_and_swap64};
  for (size_t i = 0; i < GRAFT_COUNT_OF(texts); i++)
    if (!*texts[i]) *texts[i] = "";
}

static graft_status complete_target(graft_compiler *compiler) {
  graft_target *target = &compiler->target;
  graft_dialect *dialect = &compiler->dialect;
  if (!target->dialect) return graft_status_make(GRAFT_CODE_INVALID, "it gives no dialect");
  size_t given_bytes = target->dialect->struct_size;
  memcpy(dialect, target->dialect, given_bytes < sizeof *dialect ? given_bytes : sizeof *dialect);
  target->dialect = dialect;
  fill_in(dialect);
  if (!*dialect->lane_index) target->lanes = ROWS_OF_A_PLAIN_GROUP;
  if (*dialect->lane_index && !*dialect->group_index)
    return graft_status_make(GRAFT_CODE_INVALID, "its dialect has lane_index but no group_index");
  if (!target->lanes || target->lanes & (target->lanes - 1))
    return graft_status_make(GRAFT_CODE_INVALID, "its lanes, %u, are no power of two",
                             target->lanes);
  if (target->matmul_dtypes && !ops_of(compiler)->matmul)
    return graft_status_make(GRAFT_CODE_INVALID, "it has matmul_dtypes but no matmul");
  if (!target->row_lanes || target->row_lanes > target->lanes) target->row_lanes = target->lanes;
  if (!*dialect->lane_index || !*dialect->shared || !*dialect->barrier) target->row_lanes = 1;
  if (!target->argument_bytes) target->argument_bytes = LEAST_ARGUMENT_BYTES;
  return NULL;
}

graft_status graft_compiler_create(graft_device *device, graft_compiler **out_compiler) {
  *out_compiler = NULL;
  graft_compiler *compiler = graft_heap_zeroed(sizeof *compiler);
  if (!compiler) return graft_status_no_memory();
  compiler->device = device;
  compiler->target.struct_size = sizeof compiler->target;
  graft_status status =
      GRAFT_PLUGIN_CALL(ops_of(compiler)->describe(device->impl, &compiler->target));
  if (!status) status = complete_target(compiler);
  if (status) {
    free(compiler);
    return graft_status_note(status, "asking what programs it takes");
  }
  *out_compiler = compiler;
  return NULL;
}

void graft_compiler_release(graft_compiler *compiler) {
  for (size_t i = 0; compiler && i < BUCKET_COUNT; i++)
    for (compiled *entry = compiler->buckets[i], *next; entry; entry = next) {
      next = entry->next;
      ops_of(compiler)->release(compiler->device->impl, entry->kernel);
      free(entry);
    }
  free(compiler);
}

const graft_target *graft_compiler_target(const graft_compiler *compiler) {
  return &compiler->target;
}

graft_abilities graft_compiler_abilities(const graft_compiler *compiler) {
  return (graft_abilities){compiler->device->info.missing_dtypes, compiler->target.matmul_dtypes,
                           *compiler->dialect.compare_and_swap32,
                           *compiler->dialect.compare_and_swap64};
}

static bool load(const graft_compiler *compiler, const graft_disk_key *key, void **out_kernel) {
  size_t size_bytes;
  void *code = graft_disk_cache_read(key, &size_bytes);
  if (!code) return false;
  graft_status status = GRAFT_PLUGIN_CALL(
      ops_of(compiler)->load(compiler->device->impl, code, size_bytes, out_kernel));
  bool is_loaded = !status;
  graft_status_free(status);
  free(code);
  return is_loaded;
}

static void write_code(void *key, const void *code, size_t size_bytes) {
  graft_disk_cache_write(key, code, size_bytes);
}

static graft_status make_kernel(const graft_compiler *compiler, const char *source,
                                void **out_kernel) {
  const graft_program_ops *ops = ops_of(compiler);
  graft_programs *programs = compiler->device->backend->programs;
  graft_disk_key key = {programs->cache_folder, compiler->target.identity, source};
  bool uses_disk = key.folder && key.identity && ops->load;
  if (uses_disk && load(compiler, &key, out_kernel)) {
    programs->loaded_count++;
    return NULL;
  }
  GRAFT_TRY(
      graft_status_note(GRAFT_PLUGIN_CALL(ops->compile(compiler->device->impl, source, out_kernel)),
                        "compiling a kernel, which GRAFT_PRINT_PROGRAMS=1 shows"));
  programs->compiled_count++;
  if (uses_disk)
    graft_status_free(
        GRAFT_PLUGIN_CALL(ops->save(compiler->device->impl, *out_kernel, write_code, &key)));
  return NULL;
}

/* Two threads may both compile a source, which costs less than making all others wait. */
graft_status graft_compiler_get(graft_compiler *compiler, const char *source, void **out_kernel) {
  size_t size_bytes = strlen(source) + 1;
  _Atomic(compiled *) *bucket =
      &compiler->buckets[graft_hash_bytes(0, source, size_bytes) % BUCKET_COUNT];
  compiled *entry = *bucket;
  while (entry && strcmp(entry->source, source) != 0) entry = entry->next;
  if (!entry) {
    entry = graft_heap_resize(NULL, sizeof *entry + size_bytes);
    if (!entry) return graft_status_no_memory();
    entry->kernel = NULL;
    graft_status status = make_kernel(compiler, source, &entry->kernel);
    if (status) {
      free(entry);
      return status;
    }
    memcpy(entry->source, source, size_bytes);
    entry->next = *bucket;
    while (!atomic_compare_exchange_weak(bucket, &entry->next, entry)) {
    }
  }
  *out_kernel = entry->kernel;
  return NULL;
}
