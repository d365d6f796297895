/* Fusion: what a value needs of the kernel that computes it, and which region its store joins. */
#include <assert.h>

#include "compiler/ir/high_level.h"
#include "compiler/schedule/partitioner.h"

enum { MAX_FUSED_DEPTH = 256 }; /* Keeps the recursion shallow. */

/* ------------------------------------------------------------------------ Fusion analysis */

/* Whether a kernel's arguments would fit the device's limit. A strided access takes a buffer, a
 * start and its strides. The loops take about as many as two accesses. */
static bool has_room(const graft_partitioner *state, const graft_shape *shape, int32_t access_count,
                     int32_t scalar_arg_count) {
  int32_t rank = 1;
  for (int32_t d = 0; d < shape->rank; d++) rank += shape->sizes[d] > 1;
  return access_count <= GRAFT_MAX_FUSED_ACCESSES &&
         (uint32_t)((access_count + 2) * (rank + 2) + scalar_arg_count) <=
             state->program->capabilities.max_scalar_args;
}

static void note_access(graft_fusion_analysis *found, const graft_node *node,
                        int32_t buffer_index) {
  found->access_count++;
  if (found->buffer_count < GRAFT_MAX_FUSED_ACCESSES &&
      graft_shape_count(&node->shape) >= graft_shape_count(&found->shape))
    found->buffer_indices[found->buffer_count++] = buffer_index;
}

static void read_from_memory(graft_partitioner *state, graft_fusion_analysis *found,
                             const graft_node *node, bool may_share_region) {
  const graft_buffer_assignment *assignment = &state->partition->assignments[node->id];
  graft_fuse_materialize(state, node);
  int32_t *last = may_share_region ? &found->last_used : &found->last_awaited;
  *last = max_of(*last, assignment->region);
  note_access(found, node, assignment->place.buffer_index);
}

static bool fits(const graft_shape *own_shape, const graft_shape *shape, graft_dims mask) {
  graft_shape rows = graft_shape_reduced(shape, mask);
  return graft_shape_equal(own_shape, shape) || graft_shape_equal(own_shape, &rows);
}

static bool try_add_reduction(graft_fusion_analysis *found, const graft_node *reduction) {
  const graft_shape *shape = &reduction->operands[0]->shape;
  if (found->reduction_count == GRAFT_MAX_REDUCTIONS ||
      !(found->mask ? found->mask == reduction->mask && graft_shape_equal(&found->shape, shape)
                    : fits(found->own_shape, shape, reduction->mask)))
    return false;
  found->shape = *shape;
  found->mask = reduction->mask;
  found->reduction_count++;
  if (!found->first_reduction) found->first_reduction = reduction;
  return true;
}

static int32_t count_scalar_args(const graft_node *node) {
  switch (node->primitive) {
    case GRAFT_PRIMITIVE_parameter: return 1;
    case GRAFT_PRIMITIVE_random:
    case GRAFT_PRIMITIVE_check: return 3;
    case GRAFT_PRIMITIVE_gather: return 2 * node->operand_count;
    default: return 0;
  }
}

/* A contraction shares its kernel with no other reduction, and its terms never go to memory. */
static void visit_contraction(graft_partitioner *state, graft_fusion_analysis *found,
                              const graft_node *sum, int32_t depth) {
  enum { MAX_EARLIER_ACCESSES = 3 };
  const bool is_crowded = found->reduction_count || found->access_count > MAX_EARLIER_ACCESSES;
  if ((depth && is_crowded) || !try_add_reduction(found, sum)) {
    read_from_memory(state, found, sum, false);
    return;
  }
  found->contraction = sum;
  found->reduction_count = GRAFT_MAX_REDUCTIONS;
  for (int32_t i = 0; i < 2; i++)
    graft_fuse_visit(state, found, sum->operands[0]->operands[i], depth + 1);
}

void graft_fuse_visit(graft_partitioner *state, graft_fusion_analysis *found,
                      const graft_node *node, int32_t depth) {
  if (state->visited_by[node->id] == found->number || state->program->failure) return;
  /* Leave a quarter of the room for the remaining operands of the nodes above this one. */
  const int32_t accesses = found->access_count * 5 / 4 + 2;
  const bool is_out_of_arguments =
      depth > MAX_FUSED_DEPTH ||
      !has_room(state, &found->shape, accesses, found->scalar_arg_count) ||
      (found->contraction && !graft_tiles_have_room(state->program->capabilities.max_scalar_args,
                                                    accesses, found->scalar_arg_count));
  if (node->primitive == GRAFT_PRIMITIVE_view) {
    read_from_memory(state, found, node->operands[0], false);
  } else if (node->primitive == GRAFT_PRIMITIVE_input) {
    note_access(found, node, node->buffer_index);
  } else if (!node->operand_count) {
    found->access_count += node->primitive == GRAFT_PRIMITIVE_iota;
    found->scalar_arg_count += count_scalar_args(node);
  } else if (state->partition->assignments[node->id].is_materialized ||
             graft_node_is_standalone(node) || (depth && graft_node_is_always_materialized(node))) {
    read_from_memory(state, found, node, !graft_node_is_standalone(node));
  } else if (graft_node_is_contraction(node) && (!depth || state->fuses)) {
    visit_contraction(state, found, node, depth);
  } else if ((depth && (!state->fuses || is_out_of_arguments)) ||
             (node->primitive == GRAFT_PRIMITIVE_reduce && !try_add_reduction(found, node))) {
    read_from_memory(state, found, node, false);
  } else {
    found->scalar_arg_count += count_scalar_args(node);
    for (int32_t i = 0; i < node->operand_count; i++)
      graft_fuse_visit(state, found, node->operands[i], depth + 1);
  }
  state->visited_by[node->id] = found->number;
}

graft_fusion_analysis graft_fuse_begin_analysis(graft_partitioner *state,
                                                const graft_shape *shape) {
  return (graft_fusion_analysis){.number = ++state->analysis_count,
                                 .own_shape = shape,
                                 .shape = *shape,
                                 .last_awaited = -1,
                                 .last_used = -1,
                                 .access_count = 1};
}

/* ------------------------------------------------------------------------ Regions */

graft_region *graft_fuse_add_region(graft_partitioner *state, const graft_shape *shape) {
  graft_partition *partition = state->partition;
  if (partition->region_count == 2 * state->program->node_count)
    graft_program_fail(state->program, "it has too many regions");
  graft_region *region = graft_program_take(state->program, 1, sizeof *region);
  if (!region) return NULL;
  *region = (graft_region){.number = partition->region_count++, .shape = *shape};
  if (region->number == 0)
    partition->first = region;
  else
    state->regions[region->number - 1]->next = region;
  if (graft_shape_count(shape) == 1) state->scalar_regions[shape->rank] = region->number + 1;
  return state->regions[region->number] = region;
}

static bool can_fuse(const graft_partitioner *state, int32_t number,
                     const graft_fusion_analysis *found) {
  if (number <= found->last_awaited || number < max_of(found->last_used, state->first_fusible))
    return false;
  const graft_region *region = state->regions[number];
  const int32_t accesses = region->access_count + found->access_count;
  const int32_t scalar_args = region->scalar_arg_count + found->scalar_arg_count;
  if (region->op || region->stores[0].scatters ||
      region->store_count + (found->second_store != NULL) >= GRAFT_MAX_STORES ||
      !has_room(state, &region->shape, accesses, scalar_args))
    return false;
  if (region->contraction || found->contraction) {
    const graft_shape rows = graft_shape_reduced(&region->shape, region->mask);
    const bool is_epilogue = found->mask ? found->contraction == region->contraction
                                         : graft_shape_equal(found->own_shape, &rows);
    return is_epilogue && graft_tiles_have_room(state->program->capabilities.max_scalar_args,
                                                accesses, scalar_args);
  }
  if (region->reduction_count + found->reduction_count > GRAFT_MAX_REDUCTIONS) return false;
  if (!found->mask) return fits(found->own_shape, &region->shape, region->mask);
  return (!region->mask || region->mask == found->mask) &&
         graft_shape_equal(&region->shape, &found->shape);
}

/* Prefers a region that produces or reads the value's operands, so that memory is traversed once. A
 * single number, of which an optimizer has several for each parameter, can go with any others. */
static graft_region *region_to_fuse_into(const graft_partitioner *state,
                                         const graft_fusion_analysis *found) {
  int32_t number = state->partition->region_count - 1;
  if (state->program->has_own_outputs) {
    number = found->last_used;
    for (int32_t i = 0; i < found->buffer_count && !can_fuse(state, number, found); i++)
      number = state->readers[found->buffer_indices[i]] - 1;
    if (graft_shape_count(&found->shape) == 1 && !state->keeps_scalars_apart &&
        !can_fuse(state, number, found))
      number = state->scalar_regions[found->shape.rank] - 1;
  }
  return can_fuse(state, number, found) ? state->regions[number] : NULL;
}

int32_t graft_fuse_add_store(graft_partitioner *state, const graft_fusion_analysis *found,
                             graft_kernel_store store, bool may_fuse) {
  if (state->program->failure) return 0;
  graft_region *region = may_fuse && state->fuses ? region_to_fuse_into(state, found) : NULL;
  if (!region) region = graft_fuse_add_region(state, &found->shape);
  if (!region) return 0;
  if (!region->reduction_count)
    region->origin = (found->first_reduction ? found->first_reduction : store.value)->origin;
  region->mask |= found->mask;
  if (found->contraction) region->contraction = found->contraction;
  assert(region->store_count < GRAFT_MAX_STORES);
  region->stores[region->store_count++] = store;
  if (found->second_store) region->stores[region->store_count++] = *found->second_store;
  region->access_count += found->access_count;
  region->scalar_arg_count += found->scalar_arg_count;
  region->reduction_count += found->reduction_count;
  for (int32_t i = 0; i < found->buffer_count; i++)
    state->readers[found->buffer_indices[i]] =
        max_of(state->readers[found->buffer_indices[i]], region->number + 1);
  return region->number;
}
