#include "compiler/schedule/partition.h"

#include <assert.h>
#include <stdlib.h>

#include "compiler/ir/high_level.h"

enum {
  MAX_FUSED_DEPTH = 256, /* Keeps the recursion shallow. */
  MAX_ACCESSES = 36,
};

/* Fusion is greedy, and starts from the outputs. To store a value, visit() goes through its
 * operands and decides for each whether to compute it in the same kernel or to materialize it
 * first. The store then joins an existing region if one fits, and otherwise starts a new one. */
typedef struct partitioner {
  graft_program *program;
  graft_partition *partition;
  bool fuses;
  graft_region **regions;
  const graft_node **destinations; /* By node: the output that it can be stored straight into. */
  int32_t *visited_by;             /* By node: the analysis that saw it last. */
  const bool *is_nested;           /* By node. See find_nested. */
  int32_t *readers;                /* By buffer: one more than the last region that reads it. */
  int32_t analysis_count, first_fusible;
  /* By rank: the number of the last region of one element, plus one. */
  int32_t scalar_regions[GRAFT_MAX_RANK + 1];
  struct buffer_use *uses; /* By buffer, from the first output that overwrites. */
} partitioner;

/* What a value needs of the kernel that computes it. */
typedef struct fusion_analysis {
  int32_t number;
  const graft_shape *own_shape;
  graft_shape shape;
  graft_dims mask;
  int32_t last_awaited; /* The last region that has to end first. */
  /* The last region that produces an operand. The value may share that region. */
  int32_t last_used;
  int32_t access_count, scalar_arg_count, reduction_count;
  /* The buffers of which it reads at least as many elements as it has. */
  int32_t buffer_indices[MAX_ACCESSES], buffer_count;
  const graft_node *first_reduction, *contraction;
  const graft_kernel_store *second_store; /* One that has to be in the same kernel, or NULL. */
} fusion_analysis;

static void materialize(partitioner *state, const graft_node *node);

static int32_t max_of(int32_t a, int32_t b) { return a > b ? a : b; }

static int32_t count_scratch(const graft_node *node) {
  return node->implementation == GRAFT_IMPLEMENTATION_TEMPLATE ? GRAFT_MAX_SCRATCH : 0;
}

/* An upper bound, with the temporaries. */
static size_t count_buffers(const graft_program *program) {
  size_t count = (size_t)program->buffer_count;
  for (const graft_node *node = program->first; node; node = node->next)
    count += 1 + (size_t)count_scratch(node);
  return count;
}

/* ------------------------------------------------------------------------ Fusion analysis */

/* Whether a kernel's arguments would fit the device's limit. A strided access takes a buffer, a
 * start and its strides. The loops take about as many as two accesses. */
static bool has_room(const partitioner *state, const graft_shape *shape, int32_t access_count,
                     int32_t scalar_arg_count) {
  int32_t rank = 1;
  for (int32_t d = 0; d < shape->rank; d++) rank += shape->sizes[d] > 1;
  return access_count <= MAX_ACCESSES &&
         (uint32_t)((access_count + 2) * (rank + 2) + scalar_arg_count) <=
             state->program->capabilities.max_scalar_args;
}

static void note_access(fusion_analysis *found, const graft_node *node, int32_t buffer_index) {
  found->access_count++;
  if (found->buffer_count < MAX_ACCESSES &&
      graft_shape_count(&node->shape) >= graft_shape_count(&found->shape))
    found->buffer_indices[found->buffer_count++] = buffer_index;
}

static void read_from_memory(partitioner *state, fusion_analysis *found, const graft_node *node,
                             bool may_share_region) {
  const graft_buffer_assignment *assignment = &state->partition->assignments[node->id];
  materialize(state, node);
  int32_t *last = may_share_region ? &found->last_used : &found->last_awaited;
  *last = max_of(*last, assignment->region);
  note_access(found, node, assignment->place.buffer_index);
}

static bool fits(const graft_shape *own_shape, const graft_shape *shape, graft_dims mask) {
  graft_shape rows = graft_shape_reduced(shape, mask);
  return graft_shape_equal(own_shape, shape) || graft_shape_equal(own_shape, &rows);
}

static bool try_add_reduction(fusion_analysis *found, const graft_node *reduction) {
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

static void visit(partitioner *state, fusion_analysis *found, const graft_node *node,
                  int32_t depth);

/* A contraction shares its kernel with no other reduction, and its terms never go to memory. */
static void visit_contraction(partitioner *state, fusion_analysis *found, const graft_node *sum,
                              int32_t depth) {
  enum { MAX_EARLIER_ACCESSES = 3 };
  const bool is_crowded = found->reduction_count || found->access_count > MAX_EARLIER_ACCESSES;
  if ((depth && is_crowded) || !try_add_reduction(found, sum)) {
    read_from_memory(state, found, sum, false);
    return;
  }
  found->contraction = sum;
  found->reduction_count = GRAFT_MAX_REDUCTIONS;
  for (int32_t i = 0; i < 2; i++) visit(state, found, sum->operands[0]->operands[i], depth + 1);
}

static void visit(partitioner *state, fusion_analysis *found, const graft_node *node,
                  int32_t depth) {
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
      visit(state, found, node->operands[i], depth + 1);
  }
  state->visited_by[node->id] = found->number;
}

static fusion_analysis begin_analysis(partitioner *state, const graft_shape *shape) {
  return (fusion_analysis){.number = ++state->analysis_count,
                           .own_shape = shape,
                           .shape = *shape,
                           .last_awaited = -1,
                           .last_used = -1,
                           .access_count = 1};
}

/* ------------------------------------------------------------------------ Regions */

static graft_region *add_region(partitioner *state, const graft_shape *shape) {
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

static bool can_fuse(const partitioner *state, int32_t number, const fusion_analysis *found) {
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
static graft_region *region_to_fuse_into(const partitioner *state, const fusion_analysis *found) {
  int32_t number = state->partition->region_count - 1;
  if (state->program->has_own_outputs) {
    number = found->last_used;
    for (int32_t i = 0; i < found->buffer_count && !can_fuse(state, number, found); i++)
      number = state->readers[found->buffer_indices[i]] - 1;
    if (graft_shape_count(&found->shape) == 1 && !can_fuse(state, number, found))
      number = state->scalar_regions[found->shape.rank] - 1;
  }
  return can_fuse(state, number, found) ? state->regions[number] : NULL;
}

/* Returns the number of its region. */
static int32_t add_store(partitioner *state, const fusion_analysis *found, graft_kernel_store store,
                         bool may_fuse) {
  if (state->program->failure) return 0;
  graft_region *region = may_fuse && state->fuses ? region_to_fuse_into(state, found) : NULL;
  if (!region) region = add_region(state, &found->shape);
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

static int32_t compute_into(partitioner *state, const graft_node *value, const graft_place *place) {
  if (!graft_shape_count(&value->shape)) return -1;
  fusion_analysis found = begin_analysis(state, &value->shape);
  visit(state, &found, value, 0);
  return add_store(state, &found, (graft_kernel_store){value, *place, .scatters = false}, true);
}

/* ------------------------------------------------------------------------ Storing */

static bool is_row_major(const graft_node *node) {
  return graft_layout_is_row_major(&node->layout, &node->shape);
}

static bool is_already_at(const graft_node *node, const graft_place *place) {
  if (node->primitive != GRAFT_PRIMITIVE_input || node->buffer_index != place->buffer_index)
    return false;
  graft_node placed = *node;
  placed.layout = place->layout;
  return graft_node_same_geometry(node, &placed);
}

/* The dimensions along which an index is known never to repeat. Only an iota has any. */
static graft_dims dims_told_apart(const graft_node *index) {
  if (index->primitive != GRAFT_PRIMITIVE_iota) return 0;
  const int64_t *sizes = index->shape.sizes, *strides = index->layout.strides;
  graft_dims found = 0;
  for (int32_t d = 0; d < index->shape.rank; d++) {
    if (sizes[d] == 1 || !strides[d]) continue;
    int64_t inner_reach = 0;
    for (int32_t inner = 0; inner < index->shape.rank; inner++)
      if (inner != d && llabs(strides[inner]) <= llabs(strides[d]))
        inner_reach += llabs(strides[inner]) * (sizes[inner] - 1);
    if (inner_reach >= llabs(strides[d])) return 0;
    found |= 1U << d;
  }
  return found;
}

/* The dimensions along which two updates of a scatter may hit the same element. 0 if their order
 * cannot change the result. */
static graft_dims dims_to_order(const graft_node *scatter) {
  if (scatter->combiner != GRAFT_PRIMITIVE_select && !graft_dtype_is_floating(scatter->dtype))
    return 0;
  const graft_shape *shape = &scatter->operands[1]->shape;
  graft_dims found = 0;
  for (int32_t d = 0; d < shape->rank; d++) found |= (graft_dims)(shape->sizes[d] > 1) << d;
  for (int32_t i = 2; i < scatter->operand_count; i++)
    found &= ~dims_told_apart(scatter->operands[i]);
  return found;
}

static int32_t store_scatter(partitioner *state, const graft_node *node, const graft_place *place) {
  if (!is_already_at(node->operands[0], place)) compute_into(state, node->operands[0], place);
  fusion_analysis found = begin_analysis(state, &node->operands[1]->shape);
  found.scalar_arg_count = 2 * node->operand_count;
  const graft_dims ordered = state->program->is_deterministic ? dims_to_order(node) : 0;
  if (ordered) {
    found.mask = ordered;
    found.reduction_count = GRAFT_MAX_REDUCTIONS; /* So that it takes in none. */
  }
  for (int32_t i = 1; i < node->operand_count; i++) visit(state, &found, node->operands[i], 1);
  const graft_kernel_store store = {node, *place, .scatters = true, .is_ordered = ordered};
  return add_store(state, &found, store, false);
}

/* By node: whether it is a concatenation whose only use is as a part of another. Its own parts then
 * go straight to their final places. */
static const bool *find_nested(graft_program *program, const bool *is_used) {
  bool *is_nested = graft_program_take(program, (size_t)program->node_count, sizeof(bool));
  bool *has_user = graft_program_take(program, (size_t)program->node_count, sizeof(bool));
  for (const graft_node *node = program->first; node && !program->failure; node = node->next) {
    for (int32_t i = 0; is_used[node->id] && i < node->operand_count; i++) {
      const graft_node *part = node->operands[i];
      is_nested[part->id] = !has_user[part->id] && node->primitive == part->primitive &&
                            part->primitive == GRAFT_PRIMITIVE_concatenate;
      has_user[part->id] = true;
    }
  }
  return is_nested;
}

static int32_t store_concatenation(partitioner *state, const graft_node *node, graft_place place) {
  int32_t dim = __builtin_ctz(node->mask), last = -1;
  for (int32_t i = 0; i < node->operand_count; i++) {
    const graft_node *part = node->operands[i];
    last = max_of(last, state->is_nested[part->id] ? store_concatenation(state, part, place)
                                                   : compute_into(state, part, &place));
    place.layout.offset += node->operands[i]->shape.sizes[dim] * place.layout.strides[dim];
  }
  return last;
}

/* Stores the node in its destination, or else in a new temporary. The layout is row-major, which
 * views rely on. */
static graft_place assign_place(partitioner *state, const graft_node *node) {
  graft_partition *partition = state->partition;
  const graft_node *destination = state->destinations[node->id];
  graft_place place = {destination ? destination->buffer_index : partition->buffer_count++,
                       graft_layout_row_major(&node->shape)};
  if (destination)
    place.layout.offset =
        graft_dtype_recount(destination->layout.offset, destination->dtype, node->dtype);
  else if (__builtin_mul_overflow((uint64_t)graft_shape_count(&node->shape),
                                  graft_dtype_size_bytes(node->dtype),
                                  &partition->temporary_bytes[place.buffer_index]))
    graft_program_fail(state->program, "a temporary is too large");
  return place;
}

/* Its operands are inputs and views, and it stores all its results, used or not. */
static void materialize_op(partitioner *state, const graft_node *op) {
  for (int32_t i = 0; i < op->operand_count; i++)
    if (op->operands[i]->primitive == GRAFT_PRIMITIVE_view)
      materialize(state, op->operands[i]->operands[0]);
  graft_region *region = add_region(state, &op->shape);
  if (!region) return;
  region->op = op;
  region->first_scratch = state->partition->buffer_count;
  state->partition->buffer_count += count_scratch(op);
  region->origin = op->origin;
  for (int32_t i = 0; i < op->result_count; i++) {
    const graft_node *result = graft_node_result(op, i);
    const graft_place place = assign_place(state, result);
    region->stores[region->store_count++] = (graft_kernel_store){.value = result, .place = place};
    state->partition->assignments[result->id] = (graft_buffer_assignment){
        .is_materialized = true, .region = region->number, .place = place};
  }
}

static void materialize(partitioner *state, const graft_node *node) {
  graft_partition *partition = state->partition;
  if (partition->assignments[node->id].is_materialized) return;
  if (node->primitive == GRAFT_PRIMITIVE_result) node = node->operands[0];
  if (graft_primitive_is_high_level(node->primitive)) {
    materialize_op(state, node);
    return;
  }
  const graft_place place = assign_place(state, node);
  int32_t region;
  if (node->primitive == GRAFT_PRIMITIVE_concatenate)
    region = store_concatenation(state, node, place);
  else if (node->primitive == GRAFT_PRIMITIVE_scatter)
    region = store_scatter(state, node, &place);
  else
    region = compute_into(state, node, &place);
  partition->assignments[node->id] = (graft_buffer_assignment){true, region, place};
}

/* Whether the output puts each of the view's elements where it was, if the view's operand were
 * stored from `offset` on. */
static bool keeps_places(const graft_node *view, const graft_node *output, int64_t offset) {
  graft_node placed = *view;
  placed.layout.offset += offset;
  return view->primitive == GRAFT_PRIMITIVE_view && graft_node_same_geometry(&placed, output);
}

/* Whether the output, or the pair that it starts, is all of one value's elements in their order. */
static bool keeps_order(const graft_node *output) {
  const graft_node *view = output->operands[0];
  if (!keeps_places(view, output, output->layout.offset) || view->layout.offset) return false;
  const graft_node *whole = view->operands[0];
  const int64_t count =
      graft_dtype_recount(graft_shape_count(&whole->shape), whole->dtype, view->dtype);
  if (!output->is_first_of_pair) return graft_shape_count(&view->shape) == count;
  const graft_node *second = output->next->operands[0];
  return 2 * graft_shape_count(&view->shape) == count &&
         keeps_places(second, output->next, output->layout.offset) && second->operands[0] == whole;
}

/* The node that can be stored straight into the output, if there is one. */
static const graft_node *producer_of(const graft_node *output) {
  const graft_node *value = output->operands[0];
  if (keeps_order(output))
    value = value->operands[0];
  else if (!is_row_major(output) || output->is_first_of_pair)
    return NULL;
  const bool is_computed = value->operand_count && value->primitive != GRAFT_PRIMITIVE_view;
  return is_computed && !output->overwrites ? value : NULL;
}

/* Returns the output's producer, if that will be stored in it. */
static const graft_node *offer_destination(partitioner *state, const graft_node *output) {
  const graft_node *producer = producer_of(output);
  if (!producer) return NULL;
  if (!state->destinations[producer->id] &&
      !state->partition->assignments[producer->id].is_materialized)
    state->destinations[producer->id] = output;
  return state->destinations[producer->id] == output ? producer : NULL;
}

/* Whether the value is a scatter into what the place holds already, at whatever strides. */
static bool scatters_in_place(const partitioner *state, const graft_node *value,
                              const graft_place *place) {
  return value->primitive == GRAFT_PRIMITIVE_scatter && is_already_at(value->operands[0], place) &&
         !state->partition->assignments[value->id].is_materialized;
}

static graft_kernel_store store_of(const graft_node *output) {
  return (graft_kernel_store){.value = output->operands[0],
                              .place = {output->buffer_index, output->layout}};
}

/* Both parts of a complex output. It may lie over an input of which each part needs both parts, so
 * one kernel stores them, after it has loaded all that they need. */
static void store_pair(partitioner *state, const graft_node *output) {
  const graft_kernel_store real = store_of(output), imag = store_of(output->next);
  if (scatters_in_place(state, real.value, &real.place) &&
      scatters_in_place(state, imag.value, &imag.place)) {
    store_scatter(state, real.value, &real.place);
    store_scatter(state, imag.value, &imag.place);
    return;
  }
  fusion_analysis found = begin_analysis(state, &output->shape);
  found.second_store = &imag;
  found.access_count++;
  visit(state, &found, real.value, 1);
  visit(state, &found, imag.value, 1);
  add_store(state, &found, real, true);
}

/* Returns the last output that it has stored. */
static const graft_node *store_output(partitioner *state, const graft_node *output) {
  const graft_node *producer = offer_destination(state, output);
  const graft_place place = {output->buffer_index, output->layout};
  if (producer)
    materialize(state, producer);
  else if (output->is_first_of_pair)
    store_pair(state, output);
  else if (scatters_in_place(state, output->operands[0], &place))
    store_scatter(state, output->operands[0], &place);
  else
    compute_into(state, output->operands[0], &place);
  return output->is_first_of_pair ? output->next : output;
}

/* ------------------------------------------------------------------------ Loads */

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

static void note_loads(partitioner *state, const graft_region *region, const graft_node *node,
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

static buffer_use *no_uses(const partitioner *state) {
  return graft_program_take(state->program, count_buffers(state->program), sizeof(buffer_use));
}

static buffer_use *uses_so_far(partitioner *state) {
  buffer_use *uses = no_uses(state);
  for (const graft_region *region = state->partition->first; uses && region;
       region = region->next) {
    state->analysis_count++;
    for (int32_t i = 0; i < region->store_count; i++)
      note_loads(state, region, region->stores[i].value, uses);
  }
  return uses;
}

/* Whether a kernel would load an input after an earlier one has written over it. */
static bool loads_too_late(partitioner *state) {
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
static void store_over_input(partitioner *state, const graft_node *output) {
  if (!state->uses) state->uses = uses_so_far(state);
  if (!state->uses) return;
  const buffer_use *use = &state->uses[output->buffer_index];
  fusion_analysis found = begin_analysis(state, &output->shape);
  visit(state, &found, output->operands[0], 1);
  const graft_region *last = use->last_load ? state->regions[use->last_load - 1] : NULL;
  bool may_share =
      last && !last->mask && use->pattern && graft_node_same_geometry(use->pattern, output);
  int32_t *bound = may_share ? &found.last_used : &found.last_awaited;
  *bound = max_of(*bound, use->last_load - 1);
  add_store(state, &found, store_of(output), true);
}

/* A materialized value whose users all came into its own kernel needs no memory after all. */
static void drop_unread_stores(partitioner *state) {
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

/* With `defers_outputs`, no output is written until the values of all are in temporaries. False if
 * an input would be loaded too late. */
static bool try_partition(graft_program *program, bool fuses, bool defers_outputs,
                          graft_partition *out_partition) {
  size_t count = (size_t)program->node_count, max_buffers = count_buffers(program);
  *out_partition = (graft_partition){
      .buffer_count = program->buffer_count,
      .assignments = graft_program_take(program, count, sizeof(graft_buffer_assignment)),
      .temporary_bytes = graft_program_take(program, max_buffers, sizeof(uint64_t)),
  };
  const bool *is_used = graft_program_find_used(program);
  partitioner state = {
      .program = program,
      .partition = out_partition,
      .fuses = fuses,
      .regions = graft_program_take(program, 2 * count, sizeof(graft_region *)),
      .destinations = graft_program_take(program, count, sizeof(graft_node *)),
      .visited_by = graft_program_take(program, count, sizeof(int32_t)),
      .is_nested = find_nested(program, is_used),
      .readers = graft_program_take(program, max_buffers, sizeof(int32_t)),
  };
  if (program->failure) return true;
  for (const graft_node *node = program->first; node && defers_outputs; node = node->next)
    if (node->primitive == GRAFT_PRIMITIVE_output && node->operands[0]->operand_count &&
        node->operands[0]->primitive != GRAFT_PRIMITIVE_view)
      materialize(&state, node->operands[0]);
  state.first_fusible = out_partition->region_count;
  /* Outputs that may overlap inputs are written in turn. But an op writes all its results at once.
   */
  for (const graft_node *node = program->first; node; node = node->next) {
    const graft_node *producer =
        node->primitive == GRAFT_PRIMITIVE_output ? producer_of(node) : NULL;
    if (producer &&
        (program->has_own_outputs || producer->result_count > 1 || producer->result_index))
      offer_destination(&state, node);
    if (node->is_first_of_pair) node = node->next;
  }
  /* In the program's own order, the recursion is shallow and values die as early as its author let
   * them. */
  for (const graft_node *node = program->first; node && !program->failure; node = node->next) {
    if (node->overwrites)
      store_over_input(&state, node);
    else if (node->primitive == GRAFT_PRIMITIVE_output)
      node = store_output(&state, node);
    else if (program->has_own_outputs && is_used[node->id] && !state.is_nested[node->id] &&
             graft_node_is_always_materialized(node))
      materialize(&state, node);
  }
  drop_unread_stores(&state);
  return program->failure || !loads_too_late(&state);
}

graft_status graft_partition_make(graft_program *program, bool fuses,
                                  graft_partition *out_partition) {
  if (!try_partition(program, fuses, false, out_partition) &&
      !try_partition(program, fuses, true, out_partition))
    graft_program_fail(program, "an input is needed after it is overwritten");
  return graft_program_status(program);
}

bool graft_partition_locate(const graft_partition *partition, const graft_region *region,
                            const graft_node *node, graft_place *out_place) {
  const graft_buffer_assignment *assignment = &partition->assignments[node->id];
  if (node->primitive == GRAFT_PRIMITIVE_input) {
    *out_place = (graft_place){node->buffer_index, node->layout};
  } else if (node->primitive == GRAFT_PRIMITIVE_view) {
    const graft_place *whole = &partition->assignments[node->operands[0]->id].place;
    *out_place = (graft_place){whole->buffer_index, node->layout};
    out_place->layout.offset +=
        graft_dtype_recount(whole->layout.offset, node->operands[0]->dtype, node->dtype);
  } else if (assignment->is_materialized && assignment->region < region->number) {
    *out_place = assignment->place;
  } else {
    return false;
  }
  return true;
}
