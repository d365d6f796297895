#include "compiler/exec/translated.h"

#include <inttypes.h>

#include "compiler/buckets/series.h"
#include "compiler/exec/compiler.h"
#include "compiler/exec/eager.h"
#include "compiler/exec/kernel_cache.h"
#include "compiler/exec/placement.h"
#include "runtime/base/dtype.h"
#include "runtime/base/settings.h"
#include "runtime/device/loss.h"
#include "runtime/device/state.h"
#include "runtime/device/stream.h"
#include "runtime/memory/allocator.h"
#include "runtime/memory/size_classes.h"

/* The kernel for one assignment of buffers to storages, and one set of settings. */
typedef struct variant {
  struct variant *next;
  graft_kernel_ticket ticket;
  bool is_padded;
  bool is_declined; /* It has no kernel then. */
  const graft_settings *settings;

  /* What bucketing has made of the launch, or NULL. Both lie after the places. */
  graft_span *storages;
  uint64_t *added_words;
  size_t added_word_count;

  graft_storage_place places[]; /* By buffer. */
} variant;

struct graft_translated {
  graft_export program;
  graft_program_hashes hashes;
  bool has_ordered_scatter;
  pthread_mutex_t mutex; /* Guards the variants. */
  variant *variants;
};

/* One run, as it is being prepared. */
typedef struct attempt {
  graft_translated *translated;
  const graft_run *run;
  graft_device *device;
  graft_arena *arena;
  const graft_view **views; /* By buffer. */
  bool has_slack, is_padded;
  graft_series_ticket series;
  graft_placement placement;
} attempt;

graft_status graft_translated_create(graft_program *program, graft_arena *arena,
                                     graft_translated **out_translated) {
  graft_translated *translated = *out_translated = GRAFT_ARENA_NEW(arena, graft_translated, 1);
  if (!translated) return graft_status_no_memory();
  pthread_mutex_init(&translated->mutex, NULL);
  translated->variants = NULL;
  translated->has_ordered_scatter = false;
  for (const graft_node *node = program->first; node; node = node->next)
    translated->has_ordered_scatter |= node->is_ordered;
  GRAFT_TRY(graft_export_make(program, arena, &translated->program));
  translated->hashes = graft_series_hash(&translated->program);
  return NULL;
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

/* ------------------------------------------------------------------------ Translating */

static bool needs_bucketing(const attempt *state) { return state->is_padded || state->has_slack; }

static graft_status bind(const attempt *state, graft_bound_program *out) {
  const graft_export *program = &state->translated->program;
  const graft_compiler *compiler = state->device->compiler;
  GRAFT_TRY(graft_placement_bind(&state->placement, program, state->arena, out));
  if (!needs_bucketing(state)) return NULL;
  graft_variation *variations = NULL;
  if (state->is_padded) {
    variations = GRAFT_ARENA_NEW(state->arena, graft_variation, program->instruction_count);
    if (!variations) return graft_status_no_memory();
    GRAFT_TRY(graft_series_variations(graft_compiler_series(compiler), state->series, program,
                                      variations));
  }
  const graft_capabilities capabilities = graft_compiler_capabilities(compiler);
  return graft_bucket_program(out, variations, &capabilities, state->arena);
}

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

static graft_status translate(const attempt *state, const graft_bound_program *bound, FILE *file) {
  graft_device *device = state->device;
  for (size_t i = 0; i < bound->storage_count; i++)
    GRAFT_TRY(check_indexable(device, &bound->storages[i]));
  const graft_translation request = {sizeof request,
                                     device->impl,
                                     bound->instructions,
                                     (size_t)bound->instruction_count,
                                     bound->storages,
                                     bound->storage_count,
                                     bound->word_count + bound->added_word_count,
                                     write_source,
                                     file,
                                     state->run->settings,
                                     bound->attributes};
  graft_status status =
      GRAFT_DEVICE_CALL(device, device->backend->tables.programs.translate(&request));
  return status == GRAFT_DECLINED ? status : graft_status_note(status, "translating a program");
}

static uint64_t count_kernels_made(const graft_programs *programs) {
  return programs->compiled_count + programs->loaded_count;
}

static graft_status compile(const attempt *state, const graft_bound_program *bound,
                            graft_kernel_ticket *out_ticket, graft_cached_kernel **out_kernel) {
  const graft_programs *programs = state->device->backend->programs;
  const graft_compiler *compiler = state->device->compiler;
  const char *name = state->run->name;
  char *source = NULL;
  size_t size_bytes;
  FILE *file = open_memstream(&source, &size_bytes);
  if (!file) return graft_status_no_memory();
  graft_status status = translate(state, bound, file);
  if ((ferror(file) | fclose(file)) && !status) status = graft_status_no_memory();
  if (!status && programs->prints)
    fprintf(stderr, "/* Kernel for %s%s */\n%s\n", name, state->is_padded ? ", padded" : "",
            source);
  const uint64_t made_before = count_kernels_made(programs);
  if (!status)
    status = graft_kernel_cache_build(graft_compiler_kernel_cache(compiler), source, name,
                                      out_ticket, out_kernel);
  if (status == GRAFT_DECLINED && programs->prints)
    fprintf(stderr, "declined: the plugin does not take the program of %s\n", name);
  free(source);
  if (!status && count_kernels_made(programs) != made_before)
    graft_series_note_compile(graft_compiler_series(compiler), state->series, name);
  return status;
}

/* ------------------------------------------------------------------------ Variants */

static size_t key_bytes_of(const attempt *state) {
  return (size_t)state->translated->program.buffer_count * sizeof(graft_storage_place);
}

/* NULL if there is no memory. */
static variant *make_variant(const attempt *state, const graft_bound_program *bound) {
  const size_t storages_bytes = needs_bucketing(state) * bound->storage_count * sizeof(graft_span);
  const size_t words_bytes = bound->added_word_count * sizeof(uint64_t);
  variant *made =
      graft_heap_zeroed(sizeof *made + key_bytes_of(state) + storages_bytes + words_bytes);
  if (!made) return NULL;
  made->is_padded = state->is_padded;
  made->settings = state->run->settings;
  memcpy(made->places, state->placement.places, key_bytes_of(state));
  char *rest = (char *)made->places + key_bytes_of(state);
  if (storages_bytes) made->storages = memcpy(rest, bound->storages, storages_bytes);
  if (words_bytes)
    made->added_words = memcpy(rest + storages_bytes, bound->added_words, words_bytes);
  made->added_word_count = bound->added_word_count;
  return made;
}

/* Makes the placement into the launch that the variant's kernel expects. */
static graft_status adapt_launch(attempt *state, const variant *chosen) {
  graft_placement *placement = &state->placement;
  for (size_t i = 0; chosen->storages && i < placement->storage_count; i++) {
    placement->storages[i].dtype = chosen->storages[i].dtype;
    placement->storages[i].access = chosen->storages[i].access;
  }
  if (!chosen->added_words) return NULL;
  const size_t own_count = placement->word_count;
  uint64_t *words = GRAFT_ARENA_NEW(state->arena, uint64_t, own_count + chosen->added_word_count);
  if (!words) return graft_status_no_memory();
  memcpy(words, placement->words, own_count * sizeof *words);
  memcpy(words + own_count, chosen->added_words, chosen->added_word_count * sizeof *words);
  placement->words = words;
  placement->word_count += chosen->added_word_count;
  return NULL;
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

static graft_status build_variant(attempt *state, graft_cached_kernel **out_kernel) {
  graft_bound_program bound;
  GRAFT_TRY(bind(state, &bound));
  variant *added = make_variant(state, &bound);
  if (!added) return graft_status_no_memory();
  graft_status status = adapt_launch(state, added);
  if (!status) status = compile(state, &bound, &added->ticket, out_kernel);
  added->is_declined = status == GRAFT_DECLINED;
  if (status && !added->is_declined)
    free(added);
  else
    add_variant(state->translated, graft_compiler_kernel_cache(state->device->compiler), added);
  return status;
}

static bool serves(const variant *each, const attempt *state) {
  return each->settings == state->run->settings && each->is_padded == state->is_padded &&
         !memcmp(each->places, state->placement.places, key_bytes_of(state));
}

/* Also makes the placement. The kernel is NULL after a failure. */
static graft_status find_kernel(attempt *state, graft_cached_kernel **out_kernel) {
  *out_kernel = NULL;
  graft_translated *translated = state->translated;
  graft_kernel_cache *cache = graft_compiler_kernel_cache(state->device->compiler);
  GRAFT_TRY(graft_placement_make(&translated->program, state->run, state->views, state->is_padded,
                                 state->arena, &state->placement));
  pthread_mutex_lock(&translated->mutex);
  const variant *found = translated->variants;
  while (found && !serves(found, state)) found = found->next;
  graft_status status = found && found->is_declined ? GRAFT_DECLINED : NULL;
  graft_cached_kernel *kernel =
      found && !status ? graft_kernel_cache_take(cache, found->ticket) : NULL;
  if (kernel) status = adapt_launch(state, found);
  pthread_mutex_unlock(&translated->mutex);
  if (status) {
    graft_kernel_cache_drop(cache, kernel);
    return status;
  }
  *out_kernel = kernel;
  return kernel ? NULL : build_variant(state, out_kernel);
}

/* ------------------------------------------------------------------------ Running */

/* Finds the views, and from their storages whether to pad. */
static graft_status begin(attempt *state, const graft_view *assert_flag, bool *out_has_work) {
  const graft_export *program = &state->translated->program;
  const int32_t count = program->buffer_count;
  state->views = GRAFT_ARENA_NEW(state->arena, const graft_view *, count);
  uint64_t *storage_bytes = GRAFT_ARENA_NEW(state->arena, uint64_t, count);
  if (!state->views || !storage_bytes) return graft_status_no_memory();
  for (int32_t i = 0; i < count; i++) {
    storage_bytes[i] = 0;
    if (!program->buffers[i].access) continue;
    const bool is_assert_flag = assert_flag->buffer && i == count - 1;
    state->views[i] = is_assert_flag ? assert_flag : (const graft_view *)state->run->tensors[i];
    storage_bytes[i] = graft_buffer_size_bytes(state->views[i]->buffer);
    state->has_slack |= storage_bytes[i] != graft_buffer_allocation_bytes(state->views[i]->buffer);
    *out_has_work = true;
  }
  if (!*out_has_work) return NULL;
  const graft_sized_run sized = {program, state->translated->hashes, storage_bytes,
                                 state->has_slack};
  state->is_padded =
      graft_series_note_run(graft_compiler_series(state->device->compiler), &sized, &state->series);
  return NULL;
}

static graft_status choose_kernel(attempt *state, graft_cached_kernel **out_kernel) {
  graft_status status = find_kernel(state, out_kernel);
  if (status != GRAFT_DECLINED || !state->is_padded) return status;
  graft_series_keep_exact(graft_compiler_series(state->device->compiler), state->series);
  state->is_padded = false;
  return find_kernel(state, out_kernel);
}

static graft_status launch(graft_translated *translated, const graft_run *run,
                           const graft_view *assert_flag, graft_arena *arena) {
  attempt state = {translated, run, run->stream->device, .arena = arena};
  bool has_work = false;
  GRAFT_TRY(begin(&state, assert_flag, &has_work));
  if (!has_work) return NULL;
  graft_cached_kernel *kernel;
  GRAFT_TRY(choose_kernel(&state, &kernel));
  graft_stream *stream = run->stream;
  graft_backend *backend = stream->device->backend;
  const graft_launch request = {sizeof request,
                                stream->device->impl,
                                stream->impl,
                                graft_cached_kernel_impl(kernel),
                                run->name,
                                .words = state.placement.words,
                                .word_count = state.placement.word_count,
                                .group_count = 1,
                                .storages = state.placement.storages,
                                .storage_count = state.placement.storage_count};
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
