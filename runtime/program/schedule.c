#include "schedule.h"

/* Keeps the recursion shallow, and a kernel's arguments within a device's limit. */
enum { MOST_FUSED_DEPTH = 96 };

typedef struct scheduler {
  graft_program *program;
  graft_schedule *schedule;
  bool fuses;
  graft_step *last;
  int32_t *visited_by; /* By node: the survey that saw it last. */
  int32_t survey_count;
} scheduler;

/* What a value needs of the kernel that computes it. */
typedef struct survey {
  int32_t number;
  const graft_shape *own_shape;
  graft_shape shape;
  graft_dims mask;
  int32_t last_step_read; /* Of those whose stores it cannot compute again by itself. */
} survey;

static void store_node(scheduler *state, const graft_node *node, const graft_place *place);

static bool is_whole_step(const graft_node *node) {
  return node->primitive == GRAFT_PRIMITIVE_matmul || node->primitive == GRAFT_PRIMITIVE_scatter ||
         node->primitive == GRAFT_PRIMITIVE_concatenate;
}

static void read_from_memory(scheduler *state, survey *found, const graft_node *node) {
  const graft_residence *residence = &state->schedule->residences[node->id];
  if (!residence->is_stored) store_node(state, node, NULL);
  if (residence->step > found->last_step_read) found->last_step_read = residence->step;
}

static bool fits(const graft_shape *own_shape, const graft_shape *shape, graft_dims mask) {
  graft_shape rows = graft_shape_reduced(shape, mask);
  return graft_shape_equal(own_shape, shape) || graft_shape_equal(own_shape, &rows);
}

static bool takes_in(survey *found, const graft_node *reduction) {
  const graft_shape *shape = &reduction->operands[0]->shape;
  if (found->mask) return found->mask == reduction->mask && graft_shape_equal(&found->shape, shape);
  if (!fits(found->own_shape, shape, reduction->mask)) return false;
  found->shape = *shape;
  found->mask = reduction->mask;
  return true;
}

static void visit(scheduler *state, survey *found, const graft_node *node, int32_t depth) {
  if (state->visited_by[node->id] == found->number || state->program->failure) return;
  state->visited_by[node->id] = found->number;
  if (node->primitive == GRAFT_PRIMITIVE_view) {
    read_from_memory(state, found, node->operands[0]);
    return;
  }
  if (!node->operand_count) return;
  if (state->schedule->residences[node->id].is_stored && !is_whole_step(node)) return;
  if (is_whole_step(node) || (depth && !state->fuses) || depth > MOST_FUSED_DEPTH ||
      (node->primitive == GRAFT_PRIMITIVE_reduce && !takes_in(found, node))) {
    read_from_memory(state, found, node);
    return;
  }
  for (int32_t i = 0; i < node->operand_count; i++)
    visit(state, found, node->operands[i], depth + 1);
}

static graft_step *add_step(scheduler *state) {
  graft_step *step = graft_program_take(state->program, 1, sizeof *step);
  if (!step) return NULL;
  step->number = state->schedule->step_count++;
  *(state->last ? &state->last->next : &state->schedule->first) = step;
  return state->last = step;
}

static bool can_join(const graft_step *step, const survey *found) {
  if (!step || step->is_matmul || step->stores[0].scatters ||
      step->store_count == GRAFT_MAX_STORES || found->last_step_read == step->number)
    return false;
  if (!found->mask) return fits(found->own_shape, &step->shape, step->mask);
  return (!step->mask || step->mask == found->mask) &&
         graft_shape_equal(&step->shape, &found->shape);
}

static survey begin_survey(scheduler *state, const graft_shape *shape) {
  return (survey){++state->survey_count, shape, *shape, 0, -1};
}

static void add_store(scheduler *state, const survey *found, graft_store store, bool may_join) {
  bool joins = may_join && state->fuses && can_join(state->last, found);
  graft_step *step = joins ? state->last : add_step(state);
  if (!step) return;
  if (!joins) step->shape = found->shape;
  step->mask |= found->mask;
  step->stores[step->store_count++] = store;
}

static void compute_into(scheduler *state, const graft_node *value, const graft_place *place) {
  if (!graft_shape_count(&value->shape)) return;
  survey found = begin_survey(state, &value->shape);
  visit(state, &found, value, 0);
  add_store(state, &found, (graft_store){value, *place, false}, true);
}

static bool is_row_major(const graft_node *node) {
  graft_layout packed = graft_layout_row_major(&node->shape);
  for (int32_t d = 0; d < node->shape.rank; d++)
    if (node->shape.sizes[d] > 1 && node->layout.strides[d] != packed.strides[d]) return false;
  return true;
}

static bool is_already_at(const graft_node *node, const graft_place *place) {
  return node->primitive == GRAFT_PRIMITIVE_input && node->slot == place->slot &&
         node->layout.offset == place->layout.offset && is_row_major(node);
}

static void store_scatter(scheduler *state, const graft_node *node, const graft_place *place) {
  if (!is_already_at(node->operands[0], place)) compute_into(state, node->operands[0], place);
  survey found = begin_survey(state, &node->operands[1]->shape);
  for (int32_t i = 1; i < node->operand_count; i++) visit(state, &found, node->operands[i], 1);
  add_store(state, &found, (graft_store){node, *place, true}, false);
}

static void store_matmul(scheduler *state, const graft_node *node, const graft_place *place) {
  survey found = begin_survey(state, &node->shape);
  for (int32_t i = 0; i < node->operand_count; i++) visit(state, &found, node->operands[i], 1);
  add_store(state, &found, (graft_store){node, *place, false}, false);
  if (state->last) state->last->is_matmul = true;
}

static void store_parts(scheduler *state, const graft_node *node, graft_place place) {
  int32_t dim = __builtin_ctz(node->mask);
  for (int32_t i = 0; i < node->operand_count; i++) {
    compute_into(state, node->operands[i], &place);
    place.layout.offset += node->operands[i]->shape.sizes[dim] * place.layout.strides[dim];
  }
}

/* In row-major order, which views count on: at `place`, or else in a temporary. */
static void store_node(scheduler *state, const graft_node *node, const graft_place *place) {
  graft_schedule *schedule = state->schedule;
  graft_place temporary = {schedule->slot_count, graft_layout_row_major(&node->shape)};
  if (!place) {
    uint64_t count = (uint64_t)graft_shape_count(&node->shape);
    if (__builtin_mul_overflow(count, graft_dtype_size_bytes(node->dtype),
                               &schedule->temporary_bytes[schedule->slot_count++]))
      graft_program_fail(state->program, "a temporary is too large");
    place = &temporary;
  }
  switch (node->primitive) {
    case GRAFT_PRIMITIVE_matmul: store_matmul(state, node, place); break;
    case GRAFT_PRIMITIVE_scatter: store_scatter(state, node, place); break;
    case GRAFT_PRIMITIVE_concatenate: store_parts(state, node, *place); break;
    default: compute_into(state, node, place);
  }
  schedule->residences[node->id] = (graft_residence){true, schedule->step_count - 1, *place};
}

static void store_output(scheduler *state, const graft_node *output) {
  const graft_node *value = output->operands[0];
  /* A view that only reshapes need not be a copy. */
  if (value->primitive == GRAFT_PRIMITIVE_view && is_row_major(value) &&
      graft_shape_count(&value->shape) == graft_shape_count(&value->operands[0]->shape))
    value = value->operands[0];
  if (is_row_major(output) && !state->schedule->residences[value->id].is_stored &&
      value->operand_count && value->primitive != GRAFT_PRIMITIVE_view) {
    graft_place place = {output->slot, graft_layout_row_major(&value->shape)};
    place.layout.offset = output->layout.offset;
    store_node(state, value, &place);
  } else {
    compute_into(state, output->operands[0], &(graft_place){output->slot, output->layout});
  }
}

graft_status graft_schedule_make(graft_program *program, bool fuses, graft_schedule *out_schedule) {
  size_t count = (size_t)program->node_count;
  *out_schedule = (graft_schedule){
      .slot_count = program->slot_count,
      .residences = graft_program_take(program, count, sizeof(graft_residence)),
      .temporary_bytes =
          graft_program_take(program, (size_t)program->slot_count + count, sizeof(uint64_t)),
  };
  scheduler state = {program, out_schedule, fuses,
                     .visited_by = graft_program_take(program, count, sizeof(int32_t))};
  for (const graft_node *node = program->first; node && !program->failure; node = node->next)
    if (node->primitive == GRAFT_PRIMITIVE_output) store_output(&state, node);
  return graft_program_status(program);
}

bool graft_schedule_locate(const graft_schedule *schedule, const graft_step *step,
                           const graft_node *node, graft_place *out_place) {
  const graft_residence *residence = &schedule->residences[node->id];
  if (node->primitive == GRAFT_PRIMITIVE_input) {
    *out_place = (graft_place){node->slot, node->layout};
  } else if (node->primitive == GRAFT_PRIMITIVE_view) {
    const graft_place *whole = &schedule->residences[node->operands[0]->id].place;
    *out_place = (graft_place){whole->slot, node->layout};
    out_place->layout.offset += whole->layout.offset;
  } else if (residence->is_stored && residence->step < step->number) {
    *out_place = residence->place;
  } else {
    return false;
  }
  return true;
}
