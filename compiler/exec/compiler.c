#include "compiler/exec/compiler.h"

#include <ctype.h>
#include <sched.h>

#include "compiler/buckets/series.h"
#include "compiler/emit/target.h"
#include "compiler/exec/disk_cache.h"
#include "compiler/exec/eager.h"
#include "compiler/exec/kernel_cache.h"
#include "compiler/ir/listing.h"
#include "compiler/kernel/kir.h"
#include "runtime/device/device.h"
#include "runtime/device/loss.h"
#include "runtime/device/state.h"

enum { BUCKET_COUNT = 1024, MAX_BUILDERS = 16, LABEL_BYTES = 64 };

/* Sources are only ever added, at the head of a bucket, so a lookup takes no lock. */
struct graft_source {
  graft_source *next;
  atomic_bool is_built;
  pthread_mutex_t mutex; /* Held while it is being built. */
  bool is_declined;
  void *kernel;
  const char *origin;
  char source[];
};

struct graft_compiler {
  graft_device *device;
  graft_target target;
  graft_dialect dialect;
  graft_kernel_cache *kernel_cache;
  graft_series_table *series;
  graft_listing listing;
  _Atomic(graft_source *) buckets[BUCKET_COUNT];
};

static const graft_program_ops *ops_of(const graft_compiler *compiler) {
  return &compiler->device->backend->tables.programs;
}

static bool dialect_lacks_int64(const graft_device *device) {
  return graft_dialect_lacks_int64(&device->backend->tables.plugin, device->emulated_dtypes);
}

static graft_status complete_target(graft_compiler *compiler) {
  graft_target *target = &compiler->target;
  graft_dialect *dialect = &compiler->dialect;
  if (ops_of(compiler)->translate) {
    graft_listing_read(target, &compiler->listing);
    const graft_device *device = compiler->device;
    if (device->emulated_dtypes && !device->backend->tables.plugin.abi_minor)
      graft_listing_drop_indices(&compiler->listing); /* In ABI 1.0, every index is an int64. */
    return device->info.flags & GRAFT_DEVICE_UNPOOLED
               ? NULL
               : graft_status_make(GRAFT_CODE_INVALID, "it translates, but is not unpooled");
  }
  if (!target->dialect) return graft_status_make(GRAFT_CODE_INVALID, "it gives no dialect");
  size_t given_bytes = target->dialect->struct_size;
  memcpy(dialect, target->dialect, given_bytes < sizeof *dialect ? given_bytes : sizeof *dialect);
  target->dialect = dialect;
  graft_dialect_fill_in(dialect);
  GRAFT_TRY(graft_target_complete(target, ops_of(compiler)));
  if (target->argument_bytes > 8 * GRAFT_MAX_SCALAR_ARGS)
    target->argument_bytes = 8 * GRAFT_MAX_SCALAR_ARGS;
  /* An int must count the groups, even where the plugin launches one for each lane. */
  const uint64_t countable = INT32_MAX / target->lanes;
  if (dialect_lacks_int64(compiler->device) &&
      (!target->max_groups || target->max_groups > countable))
    target->max_groups = countable;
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
  if (!status && ops_of(compiler)->translate) {
    compiler->kernel_cache = graft_kernel_cache_create(compiler);
    compiler->series = graft_series_table_create(device);
    if (!compiler->kernel_cache || !compiler->series) status = graft_status_no_memory();
  }
  if (status) {
    graft_compiler_release(compiler);
    return graft_status_note(status, "asking what programs it takes");
  }
  *out_compiler = compiler;
  return NULL;
}

graft_source *graft_source_create(const char *source, const char *origin) {
  size_t size_bytes = strlen(source) + 1;
  graft_source *code = graft_heap_zeroed(sizeof *code + size_bytes);
  if (!code) return NULL;
  pthread_mutex_init(&code->mutex, NULL);
  code->origin = origin;
  memcpy(code->source, source, size_bytes);
  return code;
}

void graft_source_release(const graft_compiler *compiler, graft_source *code) {
  if (!code) return;
  if (code->is_built) ops_of(compiler)->release(compiler->device->impl, code->kernel);
  pthread_mutex_destroy(&code->mutex);
  free(code);
}

void graft_compiler_release(graft_compiler *compiler) {
  if (!compiler) return;
  graft_kernel_cache_release(compiler->kernel_cache);
  graft_series_table_release(compiler->series);
  for (size_t i = 0; i < BUCKET_COUNT; i++)
    for (graft_source *entry = compiler->buckets[i], *next; entry; entry = next) {
      next = entry->next;
      graft_source_release(compiler, entry);
    }
  free(compiler);
}

const graft_target *graft_compiler_target(const graft_compiler *compiler) {
  return &compiler->target;
}

graft_kernel_cache *graft_compiler_kernel_cache(const graft_compiler *compiler) {
  return compiler->kernel_cache;
}

graft_series_table *graft_compiler_series(const graft_compiler *compiler) {
  return compiler->series;
}

static graft_capabilities capabilities_of_translator(const graft_compiler *compiler) {
  const graft_device *device = compiler->device;
  return (graft_capabilities){
      .missing_dtypes = device->info.missing_dtypes,
      .matmul_dtypes = compiler->listing.matmul_dtypes,
      .narrow_matmul_dtypes = compiler->listing.narrow_matmul_dtypes,
      .listing = &compiler->listing,
      .has_cas32 = true,
      .has_cas64 = true,
      .busy_groups = 1,
      .translates = true,
      .lacks_int64 = device->emulated_dtypes,
  };
}

static graft_capabilities capabilities_of_dialect(const graft_compiler *compiler) {
  const graft_device *device = compiler->device;
  const graft_target *target = &compiler->target;
  const graft_dialect *dialect = &compiler->dialect;
  const bool lacks_int64 = dialect_lacks_int64(device);
  return (graft_capabilities){
      .missing_dtypes = device->info.missing_dtypes,
      .matmul_dtypes = target->matmul_dtypes,
      .has_cas32 = *dialect->compare_and_swap32,
      .has_cas64 = *(lacks_int64 ? dialect->compare_and_swap32 : dialect->compare_and_swap64),
      .max_scalar_args = target->argument_bytes / 8,
      .busy_groups = target->busy_groups,
      .narrow_matmul_dtypes = target->narrow_matmul_dtypes,
      .has_claims = ops_of(compiler)->claim,
      .has_vectors = target->vector_bytes,
      .has_lanes = target->lanes > 1,
      .fragment_dtypes = target->fragment_dtypes,
      .batches_launches = *dialect->group_index,
      .lacks_int64 = lacks_int64,
      .device_description = device->info.description,
      .device_index = graft_device_index(device),
  };
}

graft_capabilities graft_compiler_capabilities(const graft_compiler *compiler) {
  graft_capabilities capabilities = ops_of(compiler)->translate
                                        ? capabilities_of_translator(compiler)
                                        : capabilities_of_dialect(compiler);
  capabilities.solve_saves_transpose = compiler->device->backend->programs->solve_saves_transpose;
  return capabilities;
}

static bool load(const graft_compiler *compiler, const graft_disk_key *key, void **out_kernel) {
  size_t size_bytes;
  void *code = graft_disk_cache_read(key, &size_bytes);
  if (!code) return false;
  graft_status status = GRAFT_DEVICE_CALL(
      compiler->device,
      ops_of(compiler)->load(compiler->device->impl, code, size_bytes, out_kernel));
  bool is_loaded = !status;
  graft_status_free(status);
  free(code);
  return is_loaded;
}

static void write_code(void *key, const void *code, size_t size_bytes) {
  graft_disk_cache_write(key, code, size_bytes);
}

/* "aten::add.Tensor" gives "graft_add_3fa2c1". The suffix is a hash of the source, so a kernel has
 * the same label in every process. */
static void write_label(const graft_source *code, char label[LABEL_BYTES]) {
  const char *name = strstr(code->origin, "::");
  name = name ? name + 2 : code->origin;
  name += strspn(name, "_"); /* C++ reserves names with two underscores in a row. */
  const int max_length = LABEL_BYTES - (int)sizeof "graft__3fa2c1";
  int length = (int)strcspn(name, ".");
  if (length > max_length) length = max_length;
  while (length && name[length - 1] == '_') length--;
  const uint64_t hash = graft_hash_bytes(0, code->source, strlen(code->source));
  snprintf(label, LABEL_BYTES, "graft_%.*s_%06x", length, name, (unsigned)(hash >> 16) & 0xffffff);
  for (char *at = label; *at; at++)
    if ((unsigned char)*at > 127 || !isalnum((unsigned char)*at)) *at = '_';
}

static graft_status compile(const graft_compiler *compiler, graft_source *code) {
  const graft_program_ops *ops = ops_of(compiler);
  void *device = compiler->device->impl;
  if (!ops->build) return ops->compile(device, code->source, &code->kernel);
  char label[LABEL_BYTES];
  write_label(code, label);
  const graft_compilation request = {
      .struct_size = sizeof request, .device = device, .source = code->source, .label = label};
  return ops->build(&request, &code->kernel);
}

static graft_status make_kernel(const graft_compiler *compiler, graft_source *code) {
  if (code->is_declined) return GRAFT_DECLINED;
  const graft_program_ops *ops = ops_of(compiler);
  void *device = compiler->device->impl;
  graft_programs *programs = compiler->device->backend->programs;
  graft_disk_key key = {&programs->disk_cache, compiler->target.identity, code->source};
  bool uses_disk = key.cache->folder && key.identity && ops->load;
  if (uses_disk && load(compiler, &key, &code->kernel)) {
    programs->loaded_count++;
    return NULL;
  }
  graft_status status = GRAFT_DEVICE_CALL(compiler->device, compile(compiler, code));
  code->is_declined = status == GRAFT_DECLINED && ops->translate;
  if (code->is_declined) return status;
  GRAFT_TRY(graft_status_note(
      status, "compiling a kernel for %s, which GRAFT_PRINT_PROGRAMS=1 shows", code->origin));
  programs->compiled_count++;
  if (uses_disk)
    graft_status_free(
        GRAFT_DEVICE_CALL(compiler->device, ops->save(device, code->kernel, write_code, &key)));
  return NULL;
}

graft_status graft_compiler_find(graft_compiler *compiler, const char *source, const char *origin,
                                 graft_source **out_code) {
  size_t size_bytes = strlen(source) + 1;
  _Atomic(graft_source *) *bucket =
      &compiler->buckets[graft_hash_bytes(0, source, size_bytes) % BUCKET_COUNT];
  graft_source *code = *bucket;
  while (code && strcmp(code->source, source) != 0) code = code->next;
  if (!code) {
    code = graft_source_create(source, origin);
    if (!code) return graft_status_no_memory();
    code->next = *bucket;
    while (!atomic_compare_exchange_weak(bucket, &code->next, code)) {
    }
  }
  *out_code = code;
  return NULL;
}

const char *graft_source_text(const graft_source *code) { return code->source; }

void *graft_source_kernel(const graft_source *code) { return code->kernel; }

typedef struct batch {
  const graft_compiler *compiler;
  graft_source *const *codes;
  size_t count;
  atomic_size_t next;
  _Atomic(graft_status) failure;
} batch;

static void *build_some(void *given) {
  batch *work = given;
  for (size_t i; !work->failure && (i = work->next++) < work->count;) {
    graft_source *code = work->codes[i];
    pthread_mutex_lock(&code->mutex);
    graft_status status = code->is_built ? NULL : make_kernel(work->compiler, code), none = NULL;
    code->is_built = !status;
    pthread_mutex_unlock(&code->mutex);
    if (status && !atomic_compare_exchange_strong(&work->failure, &none, status))
      graft_status_free(status);
  }
  return NULL;
}

static size_t count_cores(void) {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : (size_t)CPU_COUNT(&allowed);
}

graft_status graft_compiler_build(graft_compiler *compiler, graft_source **codes, size_t count) {
  batch work = {compiler, codes, .count = 0};
  for (size_t i = 0; i < count; i++) {
    size_t seen = 0;
    while (seen < work.count && codes[seen] != codes[i]) seen++;
    if (seen == work.count && !codes[i]->is_built) codes[work.count++] = codes[i];
  }
  pthread_t helpers[MAX_BUILDERS];
  size_t helper_count = 0, cores = work.count > 1 ? count_cores() : 1;
  while (helper_count + 1 < work.count && helper_count + 1 < cores && helper_count < MAX_BUILDERS &&
         !pthread_create(&helpers[helper_count], NULL, build_some, &work))
    helper_count++;
  build_some(&work);
  while (helper_count) pthread_join(helpers[--helper_count], NULL);
  return work.failure;
}
