#include "compiler/exec/translated.h"

#include <inttypes.h>

#include "compiler/emit/export.h"
#include "compiler/exec/compiler.h"
#include "compiler/exec/eager.h"
#include "compiler/exec/kernel_cache.h"
#include "runtime/base/dtype.h"
#include "runtime/base/settings.h"
#include "runtime/device/loss.h"
#include "runtime/device/state.h"
#include "runtime/device/stream.h"
#include "runtime/memory/allocator.h"

/* Where a buffer is. Both are 0 if it is unused. */
typedef struct place {
  uint64_t storage, storage_bytes;
} place;

/* The kernel for one assignment of buffers to storages, and one set of settings. */
typedef struct variant {
  struct variant *next;
  graft_kernel_ticket ticket;
  bool is_declined; /* It has no kernel then. */
  const graft_settings *settings;
  place places[]; /* By buffer. */
} variant;

struct graft_translated {
  graft_export program;
  bool has_ordered_scatter;
  pthread_mutex_t mutex; /* Guards the variants. */
  variant *variants;
};

/* The storages and scalar arguments of one run. */
typedef struct binding {
  place *places;
  int32_t *start_scalar_args; /* By buffer: -1 if it is known to start where its storage does. */
  graft_span *storages;
  uint64_t *scalar_args;
  size_t storage_count, scalar_arg_count;
} binding;

graft_status graft_translated_create(graft_program *program, graft_arena *arena,
                                     graft_translated **out_translated) {
  graft_translated *translated = *out_translated = GRAFT_ARENA_NEW(arena, graft_translated, 1);
  if (!translated) return graft_status_no_memory();
  pthread_mutex_init(&translated->mutex, NULL);
  translated->variants = NULL;
  translated->has_ordered_scatter = false;
  for (const graft_node *node = program->first; node; node = node->next)
    translated->has_ordered_scatter |= node->is_ordered;
  return graft_export_make(program, arena, &translated->program);
}

void graft_translated_release(graft_translated *translated) {
  if (!translated) return;
  for (variant *each = translated->variants, *next; each; each = next) {
    next = each->next;
    free(each);
  }
  pthread_mutex_destroy(&translated->mutex);
  free(translated->program.messages.texts);
}

/* ------------------------------------------------------------------------ Binding */

/* Returns the number of the storage with this handle, and adds it if it is new. `index` is an
 * open-addressed hash table of storage numbers plus one, which is never full. */
static size_t find_storage(binding *bound, size_t *index, size_t index_size, void *handle) {
  size_t at = (uintptr_t)handle / sizeof(void *) % index_size;
  while (index[at] && bound->storages[index[at] - 1].handle != handle) at = (at + 1) % index_size;
  if (!index[at]) {
    bound->storages[bound->storage_count++] = (graft_span){.handle = handle};
    index[at] = bound->storage_count;
  }
  return index[at] - 1;
}

static void bind_buffer(binding *bound, int32_t buffer_index, const graft_buffer_use *use,
                        const graft_view *view, size_t number) {
  graft_span *storage = &bound->storages[number];
  const uint32_t element_bytes = graft_dtype_size_bytes(use->dtype);
  storage->size_bytes = graft_buffer_size_bytes(view->buffer);
  const bool is_typed = (!storage->access || storage->dtype == use->dtype) &&
                        storage->size_bytes % element_bytes == 0;
  storage->dtype = is_typed ? use->dtype : GRAFT_DTYPE_UINT8;
  const bool is_all = use->reach_bytes == storage->size_bytes;
  storage->access |= is_all ? use->access : use->access & ~(graft_access)GRAFT_ACCESS_REPLACE;
  bound->places[buffer_index] = (place){number, storage->size_bytes};
  if (is_all) return;
  bound->start_scalar_args[buffer_index] = (int32_t)bound->scalar_arg_count;
  bound->scalar_args[bound->scalar_arg_count++] = view->tensor.offset_bytes / element_bytes;
}

static graft_status bind(const graft_export *program, const graft_run *run,
                         const graft_view *assert_flag, graft_arena *arena, binding *out) {
  const size_t count = (size_t)program->buffer_count, index_size = 2 * count + 1;
  *out = (binding){GRAFT_ARENA_NEW(arena, place, count), GRAFT_ARENA_NEW(arena, int32_t, count),
                   GRAFT_ARENA_NEW(arena, graft_span, count),
                   GRAFT_ARENA_NEW(arena, uint64_t, (size_t)program->scalar_arg_count + count),
                   .scalar_arg_count = (size_t)program->scalar_arg_count};
  size_t *index = GRAFT_ARENA_NEW(arena, size_t, index_size);
  if (!out->places || !out->start_scalar_args || !out->storages || !out->scalar_args || !index)
    return graft_status_no_memory();
  memset(index, 0, index_size * sizeof *index);
  for (int32_t i = 0; i < program->scalar_arg_count; i++)
    out->scalar_args[i] =
        graft_scalar_arg_value(&program->scalar_args[i], run, &assert_flag->tensor, 0);
  for (int32_t buffer_index = 0; buffer_index < program->buffer_count; buffer_index++) {
    out->places[buffer_index] = (place){0, 0};
    out->start_scalar_args[buffer_index] = -1;
    if (!program->buffers[buffer_index].access) continue;
    const bool is_assert_flag = assert_flag->buffer && buffer_index == program->buffer_count - 1;
    const graft_view *view =
        is_assert_flag ? assert_flag : (const graft_view *)run->tensors[buffer_index];
    bind_buffer(out, buffer_index, &program->buffers[buffer_index], view,
                find_storage(out, index, index_size, view->tensor.handle));
  }
  return NULL;
}

/* ------------------------------------------------------------------------ Translating */

static void write_source(void *file, const void *bytes, size_t size_bytes) {
  fwrite(bytes, 1, size_bytes, file);
}

static graft_status check_indexable(const graft_device *device, const graft_span *storage) {
  const uint64_t count = storage->size_bytes / graft_dtype_size_bytes(storage->dtype);
  if (!device->emulated_dtypes || count <= INT32_MAX) return NULL;
  return graft_status_make(GRAFT_CODE_INVALID,
                           "a storage has %" PRIu64
                           " elements of %s, and a device with no 64-bit "
                           "integers can index fewer than 2^31",
                           count, graft_dtype_name(storage->dtype));
}

static graft_status translate(const graft_export *program, const graft_run *run,
                              const binding *bound, graft_arena *arena, FILE *file) {
  graft_device *device = run->stream->device;
  const size_t count = (size_t)program->instruction_count;
  graft_instruction *instructions = GRAFT_ARENA_NEW(arena, graft_instruction, count);
  graft_span *storages = GRAFT_ARENA_NEW(arena, graft_span, bound->storage_count);
  if (!instructions || !storages) return graft_status_no_memory();
  for (size_t i = 0; i < count; i++) {
    instructions[i] = program->instructions[i];
    const int32_t buffer_index = instructions[i].storage;
    if (buffer_index < 0) continue;
    instructions[i].storage = (int32_t)bound->places[buffer_index].storage;
    instructions[i].word = bound->start_scalar_args[buffer_index];
  }
  for (size_t i = 0; i < bound->storage_count; i++) {
    GRAFT_TRY(check_indexable(device, &bound->storages[i]));
    storages[i] = bound->storages[i];
    storages[i].handle = NULL;
  }
  const graft_translation request = {sizeof request,
                                     device->impl,
                                     instructions,
                                     count,
                                     storages,
                                     bound->storage_count,
                                     bound->scalar_arg_count,
                                     write_source,
                                     file,
                                     run->settings,
                                     program->attributes};
  graft_status status =
      GRAFT_DEVICE_CALL(device, device->backend->tables.programs.translate(&request));
  return status == GRAFT_DECLINED ? status : graft_status_note(status, "translating a program");
}

static graft_status compile(const graft_export *program, const graft_run *run, const binding *bound,
                            graft_arena *arena, graft_kernel_ticket *out_ticket,
                            graft_cached_kernel **out_kernel) {
  graft_device *device = run->stream->device;
  char *source = NULL;
  size_t size_bytes;
  FILE *file = open_memstream(&source, &size_bytes);
  if (!file) return graft_status_no_memory();
  graft_status status = translate(program, run, bound, arena, file);
  if ((ferror(file) | fclose(file)) && !status) status = graft_status_no_memory();
  if (!status && device->backend->programs->prints)
    fprintf(stderr, "/* Kernel for %s */\n%s\n", run->name, source);
  graft_kernel_cache *cache = graft_compiler_kernel_cache(device->compiler);
  if (!status) status = graft_kernel_cache_build(cache, source, run->name, out_ticket, out_kernel);
  if (status == GRAFT_DECLINED && device->backend->programs->prints)
    fprintf(stderr, "declined: the plugin does not take the program of %s\n", run->name);
  free(source);
  return status;
}

/* Also forgets the variants whose kernels have left the cache. */
static void add_variant(graft_translated *translated, graft_kernel_cache *cache, variant *added) {
  pthread_mutex_lock(&translated->mutex);
  for (variant **link = &translated->variants, *each; (each = *link);) {
    if (each->is_declined || graft_kernel_cache_has(cache, each->ticket)) {
      link = &each->next;
    } else {
      *link = each->next;
      free(each);
    }
  }
  added->next = translated->variants;
  translated->variants = added;
  pthread_mutex_unlock(&translated->mutex);
}

static graft_status find_kernel(graft_translated *translated, const graft_run *run,
                                const binding *bound, graft_arena *arena,
                                graft_cached_kernel **out_kernel) {
  graft_kernel_cache *cache = graft_compiler_kernel_cache(run->stream->device->compiler);
  const size_t key_bytes = (size_t)translated->program.buffer_count * sizeof(place);
  pthread_mutex_lock(&translated->mutex);
  const variant *found = translated->variants;
  while (found &&
         (found->settings != run->settings || memcmp(found->places, bound->places, key_bytes) != 0))
    found = found->next;
  const bool is_declined = found && found->is_declined;
  *out_kernel = found && !is_declined ? graft_kernel_cache_take(cache, found->ticket) : NULL;
  pthread_mutex_unlock(&translated->mutex);
  if (is_declined) return GRAFT_DECLINED;
  if (*out_kernel) return NULL;

  variant *added = graft_heap_resize(NULL, sizeof *added + key_bytes);
  if (!added) return graft_status_no_memory();
  added->settings = run->settings;
  memcpy(added->places, bound->places, key_bytes);
  graft_status status =
      compile(&translated->program, run, bound, arena, &added->ticket, out_kernel);
  added->is_declined = status == GRAFT_DECLINED;
  if (status && !added->is_declined)
    free(added);
  else
    add_variant(translated, cache, added);
  return status;
}

/* ------------------------------------------------------------------------ Running */

static graft_status launch(graft_translated *translated, const graft_run *run,
                           const graft_view *assert_flag, graft_arena *arena) {
  binding bound;
  graft_cached_kernel *kernel;
  GRAFT_TRY(bind(&translated->program, run, assert_flag, arena, &bound));
  if (!bound.storage_count) return NULL;
  GRAFT_TRY(find_kernel(translated, run, &bound, arena, &kernel));
  graft_stream *stream = run->stream;
  graft_backend *backend = stream->device->backend;
  const graft_launch request = {sizeof request,
                                stream->device->impl,
                                stream->impl,
                                graft_cached_kernel_impl(kernel),
                                run->name,
                                .words = bound.scalar_args,
                                .word_count = bound.scalar_arg_count,
                                .group_count = 1,
                                .storages = bound.storages,
                                .storage_count = bound.storage_count};
  graft_status status =
      GRAFT_DEVICE_CALL(stream->device, backend->tables.programs.launch(&request));
  graft_stream_note_work(stream);
  graft_kernel_cache_drop(graft_compiler_kernel_cache(stream->device->compiler), kernel);
  GRAFT_TRY(graft_status_note(status, "launching a program"));
  atomic_fetch_add_explicit(&backend->programs->launch_count, 1, memory_order_relaxed);
  if (!assert_flag->buffer) return NULL;
  return graft_device_assert_watch(stream, &assert_flag->tensor, 0, run->name,
                                   &translated->program.messages);
}

graft_status graft_translated_run(graft_translated *translated, const graft_run *run) {
  graft_run ordered;
  if (translated->has_ordered_scatter) { /* A plugin keeps the order only in deterministic mode. */
    ordered = *run;
    ordered.settings = graft_settings_get(true, run->settings->matmul_precision);
    run = &ordered;
  }
  graft_view assert_flag = {.stream = run->stream};
  if (translated->program.messages.size_bytes) {
    graft_buffer *buffer;
    GRAFT_TRY(graft_buffer_allocate(run->stream, sizeof(uint64_t), &buffer));
    graft_view_place(&assert_flag, buffer, 0);
  }
  graft_arena arena;
  graft_arena_init(&arena);
  graft_status status = launch(translated, run, &assert_flag, &arena);
  graft_arena_release(&arena);
  graft_buffer_release(assert_flag.buffer);
  return status;
}
