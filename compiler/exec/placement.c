#include "compiler/exec/placement.h"

#include <string.h>

#include "runtime/base/status.h"
#include "runtime/memory/allocator.h"
#include "runtime/memory/size_classes.h"

/* Returns the number of the view's storage, and adds it if it is new. `index` is an open-addressed
 * hash table of storage numbers plus one, which is never full. */
static size_t find_storage(graft_placement *out, size_t *index, size_t index_size,
                           const graft_view *view) {
  void *handle = view->tensor.handle;
  size_t at = (uintptr_t)handle / sizeof(void *) % index_size;
  while (index[at] && out->storages[index[at] - 1].handle != handle) at = (at + 1) % index_size;
  if (!index[at]) {
    out->used_bytes[out->storage_count] = graft_buffer_size_bytes(view->buffer);
    out->storages[out->storage_count++] =
        (graft_span){.handle = handle, .size_bytes = graft_buffer_allocation_bytes(view->buffer)};
    index[at] = out->storage_count;
  }
  return index[at] - 1;
}

static graft_storage_place place_buffer(graft_placement *out, const graft_buffer_use *use,
                                        const graft_view *view, size_t number, bool is_padded) {
  graft_span *storage = &out->storages[number];
  const uint32_t element_bytes = graft_dtype_size_bytes(use->dtype);
  const bool is_typed = (!storage->access || storage->dtype == use->dtype) &&
                        storage->size_bytes % element_bytes == 0;
  storage->dtype = is_typed ? use->dtype : GRAFT_DTYPE_UINT8;
  const bool is_all = use->reach_bytes == out->used_bytes[number];
  storage->access |= is_all ? use->access : use->access & ~(graft_access)GRAFT_ACCESS_REPLACE;
  graft_storage_place place = {storage->size_bytes, (int32_t)number, -1, is_all};
  if (is_all || (is_padded && !view->tensor.offset_bytes)) return place;
  place.start_word = (int32_t)out->word_count;
  out->words[out->word_count++] = view->tensor.offset_bytes / element_bytes;
  return place;
}

graft_status graft_placement_make(const graft_export *program, const graft_run *run,
                                  const graft_view *const *views, bool is_padded,
                                  graft_arena *arena, graft_placement *out) {
  const size_t count = (size_t)program->buffer_count, index_size = 2 * count + 1;
  const size_t scalar_arg_count = (size_t)program->scalar_arg_count;
  *out = (graft_placement){.places = GRAFT_ARENA_NEW(arena, graft_storage_place, count),
                           .storages = GRAFT_ARENA_NEW(arena, graft_span, count),
                           .used_bytes = GRAFT_ARENA_NEW(arena, uint64_t, count),
                           .words = GRAFT_ARENA_NEW(arena, uint64_t, scalar_arg_count + count),
                           .word_count = scalar_arg_count};
  size_t *index = GRAFT_ARENA_NEW(arena, size_t, index_size);
  if (!out->places || !out->storages || !out->used_bytes || !out->words || !index)
    return graft_status_no_memory();
  memset(index, 0, index_size * sizeof *index);
  for (size_t i = 0; i < scalar_arg_count; i++) /* None is the start of a buffer. */
    out->words[i] = graft_scalar_arg_value(&program->scalar_args[i], run, &(graft_tensor){0}, 0);
  for (size_t i = 0; i < count; i++) {
    const graft_buffer_use *use = &program->buffers[i];
    out->places[i] = use->access
                         ? place_buffer(out, use, views[i],
                                        find_storage(out, index, index_size, views[i]), is_padded)
                         : (graft_storage_place){0};
  }
  return NULL;
}

graft_status graft_placement_bind(const graft_placement *placement, const graft_export *program,
                                  graft_arena *arena, graft_bound_program *out) {
  *out = (graft_bound_program){
      .instructions = GRAFT_ARENA_NEW(arena, graft_instruction, program->instruction_count),
      .attributes = program->attributes,
      .instruction_count = program->instruction_count,
      .storages = GRAFT_ARENA_NEW(arena, graft_span, placement->storage_count),
      .used_bytes = placement->used_bytes,
      .storage_count = placement->storage_count,
      .word_count = placement->word_count};
  if (!out->instructions || !out->storages) return graft_status_no_memory();
  for (int32_t i = 0; i < program->instruction_count; i++) {
    graft_instruction *bound = &out->instructions[i];
    *bound = program->instructions[i];
    if (bound->storage < 0) continue;
    const graft_storage_place *place = &placement->places[bound->storage];
    bound->storage = place->storage;
    bound->word = place->start_word;
  }
  for (size_t i = 0; i < placement->storage_count; i++) {
    out->storages[i] = placement->storages[i];
    out->storages[i].handle = NULL;
  }
  return NULL;
}
