/* Fusion: which regions load from each buffer, and so when it may be written over or left out. */
#include "compiler/schedule/partitioner.h"

typedef struct buffer_use {
  int32_t last_load;         /* One more than the last region that loads from it. */
  const graft_node *pattern; /* How that region does, or NULL if in several ways, or by indices. */
  int32_t last_input_load;   /* As `last_load`, for what the buffer held at the start. */
} buffer_use;

static void note_load(buffer_use *use, const graft_region *region, const graft_node *node,
                      const graft_node *pattern) {
  if (node->primitive == GRAFT_PRIMITIVE_input)
    use->last_input_load = max_of(use->last_input_load, region->number + 1);
  if (use->last_load > region->number + 1) return;
  bool differs = use->last_load == region->number + 1 &&
                 !(use->pattern && pattern && graft_node_same_geometry(use->pattern, pattern));
  use->last_load = region->number + 1;
  use->pattern = differs ? NULL : pattern;
}

static void note_loads(graft_partitioner *state, const graft_region *region, const graft_node *node,
                       buffer_use *uses) {
  if (state->visited_by[node->id] == state->analysis_count) return;
  state->visited_by[node->id] = state->analysis_count;
  graft_place place;
  if (graft_partition_locate(state->partition, region, node, &place)) {
    note_load(&uses[place.buffer_index], region, node, node);
    return;
  }
  if (node->primitive == GRAFT_PRIMITIVE_gather &&
      graft_partition_locate(state->partition, region, node->operands[0], &place))
    note_load(&uses[place.buffer_index], region, node->operands[0], NULL);
  for (int32_t i = graft_node_first_aligned(node); i < node->operand_count; i++)
    note_loads(state, region, node->operands[i], uses);
}

static buffer_use *no_uses(const graft_partitioner *state) {
  return graft_program_take(state->program, graft_fuse_count_buffers(state->program),
                            sizeof(buffer_use));
}

static buffer_use *uses_so_far(graft_partitioner *state) {
  buffer_use *uses = no_uses(state);
  for (const graft_region *region = state->partition->first; uses && region;
       region = region->next) {
    state->analysis_count++;
    for (int32_t i = 0; i < region->store_count; i++)
      note_loads(state, region, region->stores[i].value, uses);
  }
  return uses;
}

bool graft_fuse_loads_too_late(graft_partitioner *state) {
  const buffer_use *uses = uses_so_far(state);
  for (const graft_region *region = state->partition->first; uses && region; region = region->next)
    for (int32_t i = 0; i < region->store_count; i++)
      if (uses[region->stores[i].place.buffer_index].last_input_load > region->number + 1)
        return true;
  return false;
}

/* Stores an output over an input. The store may share the last kernel that reads that buffer, if
 * that kernel reads each element at the same index at which it is stored. Otherwise it has to come
 * later. */
void graft_fuse_store_over_input(graft_partitioner *state, const graft_node *output) {
  if (!state->uses) state->uses = uses_so_far(state);
  if (!state->uses) return;
  const buffer_use *use = &state->uses[output->buffer_index];
  graft_fusion_analysis found = graft_fuse_begin_analysis(state, &output->shape);
  graft_fuse_visit(state, &found, output->operands[0], 1);
  const graft_region *last = use->last_load ? state->regions[use->last_load - 1] : NULL;
  bool may_share =
      last && !last->mask && use->pattern && graft_node_same_geometry(use->pattern, output);
  int32_t *bound = may_share ? &found.last_used : &found.last_awaited;
  *bound = max_of(*bound, use->last_load - 1);
  graft_fuse_add_store(state, &found, store_of(output), true);
}

void graft_fuse_drop_unread_stores(graft_partitioner *state) {
  buffer_use *uses = no_uses(state);
  for (int32_t number = state->partition->region_count - 1; uses && number >= 0; number--) {
    graft_region *region = state->regions[number];
    state->analysis_count++;
    int32_t count = 0;
    for (int32_t i = 0; i < region->store_count; i++) {
      const graft_kernel_store *store = &region->stores[i];
      if (!region->op && store->place.buffer_index >= state->program->buffer_count &&
          !uses[store->place.buffer_index].last_load && (count || i + 1 < region->store_count))
        continue;
      note_loads(state, region, store->value, uses);
      region->stores[count++] = *store;
    }
    region->store_count = count;
  }
}
