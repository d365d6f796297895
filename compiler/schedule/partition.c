#include "compiler/schedule/partition.h"

#include <stdlib.h>

enum {
  MOST_FUSED_DEPTH = 256, /* Keeps the recursion shallow. */
  MOST_ACCESSES = 36,
};

typedef struct partitioner {
  graft_program *program;
  graft_partition *partition;
  bool fuses;
  graft_step **steps;
  const graft_node **homes; /* By node: the output in which it can be stored. */
  int32_t *visited_by;      /* By node: the survey that saw it last. */
  int32_t *readers;         /* By slot: one more than the last step that reads it. */
  int32_t survey_count, first_joinable;
  int32_t scalar_steps[GRAFT_MAX_RANK + 1]; /* By rank: one more than the last of one element. */
  struct slot_use *uses;                    /* By slot, from the first output that overwrites. */
} partitioner;

/* What a value needs of the kernel that computes it. */
typedef struct survey {
  int32_t number;
  const graft_shape *own_shape;
  graft_shape shape;
  graft_dims mask;
  int32_t last_awaited; /* The last step that has to end first. */
  int32_t last_used;    /* The last step that stores what it needs, and that it may share. */
  int32_t access_count, word_count, reduction_count;
  int32_t slots[MOST_ACCESSES], slot_count; /* That it reads much of. */
  const graft_node *first_reduction;
} survey;

static void store_node(partitioner *state, const graft_node *node);

static int32_t later(int32_t a, int32_t b) { return a > b ? a : b; }

/* ------------------------------------------------------------------------ Surveying */

/* A strided access takes a buffer, a start and its strides. The loops take about as much as two. */
static bool has_room(const partitioner *state, const graft_shape *shape, int32_t access_count,
                     int32_t word_count) {
  int32_t rank = 1;
  for (int32_t d = 0; d < shape->rank; d++) rank += shape->sizes[d] > 1;
  return access_count <= MOST_ACCESSES &&
         (uint32_t)((access_count + 2) * (rank + 2) + word_count) <=
             state->program->abilities.argument_words;
}

static void note_access(survey *found, const graft_node *node, int32_t slot) {
  found->access_count++;
  if (found->slot_count < MOST_ACCESSES &&
      graft_shape_count(&node->shape) >= graft_shape_count(&found->shape))
    found->slots[found->slot_count++] = slot;
}

static void read_from_memory(partitioner *state, survey *found, const graft_node *node,
                             bool may_share_step) {
  const graft_residence *residence = &state->partition->residences[node->id];
  store_node(state, node);
  int32_t *last = may_share_step ? &found->last_used : &found->last_awaited;
  *last = later(*last, residence->step);
  note_access(found, node, residence->place.slot);
}

static bool fits(const graft_shape *own_shape, const graft_shape *shape, graft_dims mask) {
  graft_shape rows = graft_shape_reduced(shape, mask);
  return graft_shape_equal(own_shape, shape) || graft_shape_equal(own_shape, &rows);
}

static bool takes_in(survey *found, const graft_node *reduction) {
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

static int32_t words_of(const graft_node *node) {
  switch (node->primitive) {
    case GRAFT_PRIMITIVE_parameter: return 1;
    case GRAFT_PRIMITIVE_random:
    case GRAFT_PRIMITIVE_check: return 3;
    case GRAFT_PRIMITIVE_gather: return 2 * node->operand_count;
    default: return 0;
  }
}

static void visit(partitioner *state, survey *found, const graft_node *node, int32_t depth) {
  if (state->visited_by[node->id] == found->number || state->program->failure) return;
  /* What is left of the room is for the operands of the nodes above. */
  bool is_crowded =
      depth > MOST_FUSED_DEPTH ||
      !has_room(state, &found->shape, found->access_count * 5 / 4 + 2, found->word_count);
  if (node->primitive == GRAFT_PRIMITIVE_view) {
    read_from_memory(state, found, node->operands[0], false);
  } else if (node->primitive == GRAFT_PRIMITIVE_input) {
    note_access(found, node, node->slot);
  } else if (!node->operand_count) {
    found->access_count += node->primitive == GRAFT_PRIMITIVE_iota;
    found->word_count += words_of(node);
  } else if (state->partition->residences[node->id].is_stored || graft_node_is_whole_step(node) ||
             (depth && graft_node_is_always_stored(node))) {
    read_from_memory(state, found, node, !graft_node_is_whole_step(node));
  } else if ((depth && (!state->fuses || is_crowded)) ||
             (node->primitive == GRAFT_PRIMITIVE_reduce && !takes_in(found, node))) {
    read_from_memory(state, found, node, false);
  } else {
    found->word_count += words_of(node);
    for (int32_t i = 0; i < node->operand_count; i++)
      visit(state, found, node->operands[i], depth + 1);
  }
  state->visited_by[node->id] = found->number;
}

static survey begin_survey(partitioner *state, const graft_shape *shape) {
  return (survey){++state->survey_count, shape, *shape, 0, -1, -1, .access_count = 1};
}

/* ------------------------------------------------------------------------ Steps */

static graft_step *add_step(partitioner *state, const graft_shape *shape) {
  graft_partition *partition = state->partition;
  if (partition->step_count == 2 * state->program->node_count)
    graft_program_fail(state->program, "it has too many steps");
  graft_step *step = graft_program_take(state->program, 1, sizeof *step);
  if (!step) return NULL;
  *step = (graft_step){.number = partition->step_count++, .shape = *shape};
  *(step->number ? &state->steps[step->number - 1]->next : &partition->first) = step;
  if (graft_shape_count(shape) == 1) state->scalar_steps[shape->rank] = step->number + 1;
  return state->steps[step->number] = step;
}

static bool can_join(const partitioner *state, int32_t number, const survey *found) {
  if (number <= found->last_awaited || number < later(found->last_used, state->first_joinable))
    return false;
  const graft_step *step = state->steps[number];
  if (step->is_matmul || step->stores[0].scatters || step->store_count == GRAFT_MAX_STORES ||
      step->reduction_count + found->reduction_count > GRAFT_MAX_REDUCTIONS ||
      !has_room(state, &step->shape, step->access_count + found->access_count,
                step->word_count + found->word_count))
    return false;
  if (!found->mask) return fits(found->own_shape, &step->shape, step->mask);
  return (!step->mask || step->mask == found->mask) &&
         graft_shape_equal(&step->shape, &found->shape);
}

/* A step that makes or reads what the value needs, so that memory is gone through once. A single
 * number, of which an optimizer has several for each parameter, goes with any others. */
static graft_step *step_to_join(const partitioner *state, const survey *found) {
  int32_t number = state->partition->step_count - 1;
  if (state->program->has_own_outputs) {
    number = found->last_used;
    for (int32_t i = 0; i < found->slot_count && !can_join(state, number, found); i++)
      number = state->readers[found->slots[i]] - 1;
    if (graft_shape_count(&found->shape) == 1 && !can_join(state, number, found))
      number = state->scalar_steps[found->shape.rank] - 1;
  }
  return can_join(state, number, found) ? state->steps[number] : NULL;
}

/* Returns the number of its step. */
static int32_t add_store(partitioner *state, const survey *found, graft_kernel_store store,
                         bool may_join) {
  if (state->program->failure) return 0;
  graft_step *step = may_join && state->fuses ? step_to_join(state, found) : NULL;
  if (!step) step = add_step(state, &found->shape);
  if (!step) return 0;
  step->is_matmul = store.value->primitive == GRAFT_PRIMITIVE_matmul && !may_join;
  if (!step->reduction_count)
    step->origin = (found->first_reduction ? found->first_reduction : store.value)->origin;
  step->mask |= found->mask;
  step->stores[step->store_count++] = store;
  step->access_count += found->access_count;
  step->word_count += found->word_count;
  step->reduction_count += found->reduction_count;
  for (int32_t i = 0; i < found->slot_count && !step->is_matmul; i++)
    state->readers[found->slots[i]] = later(state->readers[found->slots[i]], step->number + 1);
  return step->number;
}

static int32_t compute_into(partitioner *state, const graft_node *value, const graft_place *place) {
  if (!graft_shape_count(&value->shape)) return -1;
  survey found = begin_survey(state, &value->shape);
  visit(state, &found, value, 0);
  return add_store(state, &found, (graft_kernel_store){value, *place, .scatters = false}, true);
}

/* ------------------------------------------------------------------------ Storing */

static bool is_row_major(const graft_node *node) {
  return graft_layout_is_row_major(&node->layout, &node->shape);
}

static bool is_already_at(const graft_node *node, const graft_place *place) {
  return node->primitive == GRAFT_PRIMITIVE_input && node->slot == place->slot &&
         node->layout.offset == place->layout.offset && is_row_major(node);
}

/* The dimensions that an index tells apart: those of an iota with no repeats. */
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

/* Those along which updates may meet in one element, if their order could change the result. */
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

/* A matmul, or the updates of a scatter. */
static int32_t store_alone(partitioner *state, const graft_node *node, const graft_place *place) {
  bool scatters = node->primitive == GRAFT_PRIMITIVE_scatter;
  if (scatters && !is_already_at(node->operands[0], place))
    compute_into(state, node->operands[0], place);
  survey found = begin_survey(state, &node->operands[1]->shape);
  found.word_count = 2 * node->operand_count;
  const graft_dims ordered = scatters && state->program->is_deterministic ? dims_to_order(node) : 0;
  if (ordered) {
    found.mask = ordered;
    found.reduction_count = GRAFT_MAX_REDUCTIONS; /* So that it takes in none. */
  }
  for (int32_t i = scatters; i < node->operand_count; i++)
    visit(state, &found, node->operands[i], 1);
  const graft_kernel_store store = {node, *place, scatters, .is_ordered = ordered};
  return add_store(state, &found, store, false);
}

static int32_t store_parts(partitioner *state, const graft_node *node, graft_place place) {
  int32_t dim = __builtin_ctz(node->mask), last = -1;
  for (int32_t i = 0; i < node->operand_count; i++) {
    last = later(last, compute_into(state, node->operands[i], &place));
    place.layout.offset += node->operands[i]->shape.sizes[dim] * place.layout.strides[dim];
  }
  return last;
}

/* In row-major order, which views count on: in its home, or else in a temporary. */
static void store_node(partitioner *state, const graft_node *node) {
  graft_partition *partition = state->partition;
  if (partition->residences[node->id].is_stored) return;
  const graft_node *home = state->homes[node->id];
  graft_place place = {home ? home->slot : partition->slot_count++,
                       graft_layout_row_major(&node->shape)};
  if (home)
    place.layout.offset = home->layout.offset;
  else if (__builtin_mul_overflow((uint64_t)graft_shape_count(&node->shape),
                                  graft_dtype_size_bytes(node->dtype),
                                  &partition->temporary_bytes[place.slot]))
    graft_program_fail(state->program, "a temporary is too large");
  int32_t step = node->primitive == GRAFT_PRIMITIVE_concatenate ? store_parts(state, node, place)
                 : graft_node_is_whole_step(node)               ? store_alone(state, node, &place)
                                                                : compute_into(state, node, &place);
  partition->residences[node->id] = (graft_residence){true, step, place};
}

/* The node that can be stored straight into the output, if there is one. */
static const graft_node *tenant_of(const graft_node *output) {
  const graft_node *value = output->operands[0];
  /* A view that only reshapes need not be a copy. */
  if (value->primitive == GRAFT_PRIMITIVE_view && is_row_major(value) &&
      graft_shape_count(&value->shape) == graft_shape_count(&value->operands[0]->shape))
    value = value->operands[0];
  return is_row_major(output) && !output->overwrites && value->operand_count &&
                 value->primitive != GRAFT_PRIMITIVE_view
             ? value
             : NULL;
}

static void store_output(partitioner *state, const graft_node *output) {
  const graft_node *tenant = tenant_of(output);
  if (tenant && !state->homes[tenant->id] && !state->partition->residences[tenant->id].is_stored)
    state->homes[tenant->id] = output;
  if (tenant && state->homes[tenant->id] == output)
    store_node(state, tenant);
  else
    compute_into(state, output->operands[0], &(graft_place){output->slot, output->layout});
}

/* ------------------------------------------------------------------------ Loads */

typedef struct slot_use {
  int32_t last_load;       /* One more than the last step that loads from it. */
  const graft_node *way;   /* How that step does, or NULL if in several ways, or by indices. */
  int32_t last_input_load; /* As `last_load`, for what the slot held at the start. */
} slot_use;

static void note_load(slot_use *use, const graft_step *step, const graft_node *node,
                      const graft_node *way) {
  if (node->primitive == GRAFT_PRIMITIVE_input)
    use->last_input_load = later(use->last_input_load, step->number + 1);
  if (use->last_load > step->number + 1) return;
  bool differs = use->last_load == step->number + 1 &&
                 !(use->way && way && graft_node_same_geometry(use->way, way));
  use->last_load = step->number + 1;
  use->way = differs ? NULL : way;
}

static void note_loads(partitioner *state, const graft_step *step, const graft_node *node,
                       slot_use *uses) {
  if (state->visited_by[node->id] == state->survey_count) return;
  state->visited_by[node->id] = state->survey_count;
  graft_place place;
  if (graft_partition_locate(state->partition, step, node, &place)) {
    note_load(&uses[place.slot], step, node, node);
    return;
  }
  if (node->primitive == GRAFT_PRIMITIVE_gather &&
      graft_partition_locate(state->partition, step, node->operands[0], &place))
    note_load(&uses[place.slot], step, node->operands[0], NULL);
  for (int32_t i = graft_node_first_aligned(node); i < node->operand_count; i++)
    note_loads(state, step, node->operands[i], uses);
}

static slot_use *no_uses(const partitioner *state) {
  return graft_program_take(state->program,
                            (size_t)state->program->slot_count + (size_t)state->program->node_count,
                            sizeof(slot_use));
}

static slot_use *uses_so_far(partitioner *state) {
  slot_use *uses = no_uses(state);
  for (const graft_step *step = state->partition->first; uses && step; step = step->next) {
    state->survey_count++;
    for (int32_t i = 0; i < step->store_count; i++)
      note_loads(state, step, step->stores[i].value, uses);
  }
  return uses;
}

/* Whether a kernel would load an input after an earlier one has written over it. */
static bool loads_too_late(partitioner *state) {
  const slot_use *uses = uses_so_far(state);
  for (const graft_step *step = state->partition->first; uses && step; step = step->next)
    for (int32_t i = 0; i < step->store_count; i++)
      if (uses[step->stores[i].place.slot].last_input_load > step->number + 1) return true;
  return false;
}

/* It may share the last kernel that loads from its slot, if each element is loaded where it is
 * stored. */
static void store_over_input(partitioner *state, const graft_node *output) {
  if (!state->uses) state->uses = uses_so_far(state);
  if (!state->uses) return;
  const slot_use *use = &state->uses[output->slot];
  survey found = begin_survey(state, &output->shape);
  visit(state, &found, output->operands[0], 1);
  const graft_step *last = use->last_load ? state->steps[use->last_load - 1] : NULL;
  bool may_share = last && !last->mask && use->way && graft_node_same_geometry(use->way, output);
  int32_t *bound = may_share ? &found.last_used : &found.last_awaited;
  *bound = later(*bound, use->last_load - 1);
  add_store(
      state, &found,
      (graft_kernel_store){output->operands[0], {output->slot, output->layout}, .scatters = false},
      true);
}

/* A kept value whose users all came into its own kernel needs no memory after all. */
static void drop_unread_stores(partitioner *state) {
  slot_use *uses = no_uses(state);
  for (int32_t number = state->partition->step_count - 1; uses && number >= 0; number--) {
    graft_step *step = state->steps[number];
    state->survey_count++;
    int32_t count = 0;
    for (int32_t i = 0; i < step->store_count; i++) {
      const graft_kernel_store *store = &step->stores[i];
      if (store->place.slot >= state->program->slot_count && !uses[store->place.slot].last_load &&
          (count || i + 1 < step->store_count))
        continue;
      note_loads(state, step, store->value, uses);
      step->stores[count++] = *store;
    }
    step->store_count = count;
  }
}

/* With `is_wary`, no output is written until the values of all are in temporaries. False if an
 * input would be loaded too late. */
static bool attempt(graft_program *program, bool fuses, bool is_wary,
                    graft_partition *out_partition) {
  size_t count = (size_t)program->node_count, most_slots = (size_t)program->slot_count + count;
  *out_partition = (graft_partition){
      .slot_count = program->slot_count,
      .residences = graft_program_take(program, count, sizeof(graft_residence)),
      .temporary_bytes = graft_program_take(program, most_slots, sizeof(uint64_t)),
  };
  partitioner state = {program,
                       out_partition,
                       fuses,
                       graft_program_take(program, 2 * count, sizeof(graft_step *)),
                       graft_program_take(program, count, sizeof(graft_node *)),
                       graft_program_take(program, count, sizeof(int32_t)),
                       graft_program_take(program, most_slots, sizeof(int32_t)),
                       .uses = NULL};
  const bool *is_used = graft_program_find_used(program);
  if (program->failure) return true;
  for (const graft_node *node = program->first; node && is_wary; node = node->next)
    if (node->primitive == GRAFT_PRIMITIVE_output && node->operands[0]->operand_count &&
        node->operands[0]->primitive != GRAFT_PRIMITIVE_view)
      store_node(&state, node->operands[0]);
  state.first_joinable = out_partition->step_count;
  for (const graft_node *node = program->first; node && program->has_own_outputs;
       node = node->next) {
    const graft_node *tenant = node->primitive == GRAFT_PRIMITIVE_output ? tenant_of(node) : NULL;
    if (tenant && !state.homes[tenant->id]) state.homes[tenant->id] = node;
  }
  /* In the program's own order, the recursion is shallow and values die as early as its author let
   * them. */
  for (const graft_node *node = program->first; node && !program->failure; node = node->next) {
    if (node->overwrites)
      store_over_input(&state, node);
    else if (node->primitive == GRAFT_PRIMITIVE_output)
      store_output(&state, node);
    else if (program->has_own_outputs && is_used[node->id] && graft_node_is_always_stored(node))
      store_node(&state, node);
  }
  drop_unread_stores(&state);
  return program->failure || !loads_too_late(&state);
}

graft_status graft_partition_make(graft_program *program, bool fuses,
                                  graft_partition *out_partition) {
  if (!attempt(program, fuses, false, out_partition) &&
      !attempt(program, fuses, true, out_partition))
    graft_program_fail(program, "an input is needed after it is overwritten");
  return graft_program_status(program);
}

bool graft_partition_locate(const graft_partition *partition, const graft_step *step,
                            const graft_node *node, graft_place *out_place) {
  const graft_residence *residence = &partition->residences[node->id];
  if (node->primitive == GRAFT_PRIMITIVE_input) {
    *out_place = (graft_place){node->slot, node->layout};
  } else if (node->primitive == GRAFT_PRIMITIVE_view) {
    const graft_place *whole = &partition->residences[node->operands[0]->id].place;
    *out_place = (graft_place){whole->slot, node->layout};
    out_place->layout.offset += whole->layout.offset;
  } else if (residence->is_stored && residence->step < step->number) {
    *out_place = residence->place;
  } else {
    return false;
  }
  return true;
}
