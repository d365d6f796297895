/* Fusion: stores a program's outputs, in its own order. */
#include <assert.h>

#include "compiler/ir/high_level.h"
#include "compiler/schedule/partitioner.h"

/* ------------------------------------------------------------------------ Outputs */

/* The output of the imaginary parts, which follows that of the real ones. */
static const graft_node *second_of_pair(const graft_node *output) {
  assert(output->is_first_of_pair && output->next);
  return output->next;
}

static bool is_row_major(const graft_node *node) {
  return graft_layout_is_row_major(&node->layout, &node->shape);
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
  const graft_node *second = second_of_pair(output)->operands[0];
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
static const graft_node *offer_destination(graft_partitioner *state, const graft_node *output) {
  const graft_node *producer = producer_of(output);
  if (!producer) return NULL;
  if (!state->destinations[producer->id] &&
      !state->partition->assignments[producer->id].is_materialized)
    state->destinations[producer->id] = output;
  return state->destinations[producer->id] == output ? producer : NULL;
}

/* Whether the value is a scatter into what the place holds already, at whatever strides. */
static bool scatters_in_place(const graft_partitioner *state, const graft_node *value,
                              const graft_place *place) {
  return value->primitive == GRAFT_PRIMITIVE_scatter &&
         graft_fuse_is_already_at(value->operands[0], place) &&
         !state->partition->assignments[value->id].is_materialized;
}

/* Both parts of a complex output. It may lie over an input of which each part needs both parts, so
 * one kernel stores them, after it has loaded all that they need. */
static void store_pair(graft_partitioner *state, const graft_node *output) {
  const graft_kernel_store real = store_of(output), imag = store_of(second_of_pair(output));
  if (scatters_in_place(state, real.value, &real.place) &&
      scatters_in_place(state, imag.value, &imag.place)) {
    graft_fuse_store_scatter(state, real.value, &real.place);
    graft_fuse_store_scatter(state, imag.value, &imag.place);
    return;
  }
  graft_fusion_analysis found = graft_fuse_begin_analysis(state, &output->shape);
  found.second_store = &imag;
  found.access_count++;
  graft_fuse_visit(state, &found, real.value, 1);
  graft_fuse_visit(state, &found, imag.value, 1);
  graft_fuse_add_store(state, &found, real, true);
}

/* Returns the last output that it has stored. */
static const graft_node *store_output(graft_partitioner *state, const graft_node *output) {
  const graft_node *producer = offer_destination(state, output);
  const graft_place place = {output->buffer_index, output->layout};
  if (producer)
    graft_fuse_materialize(state, producer);
  else if (output->is_first_of_pair)
    store_pair(state, output);
  else if (scatters_in_place(state, output->operands[0], &place))
    graft_fuse_store_scatter(state, output->operands[0], &place);
  else
    graft_fuse_compute_into(state, output->operands[0], &place);
  return output->is_first_of_pair ? second_of_pair(output) : output;
}

/* ------------------------------------------------------------------------ The program */

/* Stores the single numbers that follow from single numbers alone, as an optimizer's step sizes do.
 * Stored later, one would split the kernel of the tensors that it scales. If they are too many for
 * one kernel, and launches are batched, each chain gets a kernel, so that those are equal. */
static void materialize_scalars(graft_partitioner *state, const bool *is_used) {
  graft_program *program = state->program;
  bool *is_scalar = graft_program_take(program, (size_t)program->node_count, sizeof *is_scalar);
  int32_t stored_count = 0;
  for (const graft_node *node = program->first; is_scalar && node; node = node->next) {
    bool *own = &is_scalar[node->id];
    *own = is_used[node->id] && graft_shape_count(&node->shape) == 1 &&
           (!node->operand_count || graft_primitive_is_elementwise(node->primitive));
    for (int32_t i = 0; i < node->operand_count; i++) *own &= is_scalar[node->operands[i]->id];
    stored_count += *own && node->primitive == GRAFT_PRIMITIVE_materialize;
  }

  state->keeps_scalars_apart =
      stored_count > GRAFT_MAX_STORES && graft_program_batches_launches(program);
  for (const graft_node *node = program->first; stored_count && node; node = node->next)
    if (is_scalar[node->id] && node->primitive == GRAFT_PRIMITIVE_materialize)
      graft_fuse_materialize(state, node);
  state->keeps_scalars_apart = false;
}

/* With `defers_outputs`, no output is written until the values of all are in temporaries. False if
 * an input would be loaded too late. */
static bool try_partition(graft_program *program, bool fuses, bool defers_outputs,
                          graft_partition *out_partition) {
  size_t count = (size_t)program->node_count, max_buffers = graft_fuse_count_buffers(program);
  *out_partition = (graft_partition){
      .buffer_count = program->buffer_count,
      .assignments = graft_program_take(program, count, sizeof(graft_buffer_assignment)),
      .temporary_bytes = graft_program_take(program, max_buffers, sizeof(uint64_t)),
  };
  const bool *is_used = graft_program_find_used(program);
  graft_partitioner state = {
      .program = program,
      .partition = out_partition,
      .fuses = fuses,
      .regions = graft_program_take(program, 2 * count, sizeof(graft_region *)),
      .destinations = graft_program_take(program, count, sizeof(graft_node *)),
      .visited_by = graft_program_take(program, count, sizeof(int32_t)),
      .is_nested = graft_fuse_find_nested(program, is_used),
      .readers = graft_program_take(program, max_buffers, sizeof(int32_t)),
  };
  if (program->failure) return true;
  for (const graft_node *node = program->first; node && defers_outputs; node = node->next)
    if (node->primitive == GRAFT_PRIMITIVE_output && node->operands[0]->operand_count &&
        node->operands[0]->primitive != GRAFT_PRIMITIVE_view)
      graft_fuse_materialize(&state, node->operands[0]);
  state.first_fusible = out_partition->region_count;
  /* Outputs that may overlap inputs are written in turn. But an op writes all its results at once.
   */
  for (const graft_node *node = program->first; node; node = node->next) {
    const graft_node *producer =
        node->primitive == GRAFT_PRIMITIVE_output ? producer_of(node) : NULL;
    if (producer &&
        (program->has_own_outputs || producer->result_count > 1 || producer->result_index))
      offer_destination(&state, node);
    if (node->is_first_of_pair) node = second_of_pair(node);
  }
  if (program->has_own_outputs) materialize_scalars(&state, is_used);
  /* In the program's own order, the recursion is shallow and values die as early as its author let
   * them. */
  for (const graft_node *node = program->first; node && !program->failure; node = node->next) {
    if (node->overwrites)
      graft_fuse_store_over_input(&state, node);
    else if (node->primitive == GRAFT_PRIMITIVE_output)
      node = store_output(&state, node);
    else if (program->has_own_outputs && is_used[node->id] && !state.is_nested[node->id] &&
             graft_node_is_always_materialized(node))
      graft_fuse_materialize(&state, node);
  }
  graft_fuse_drop_unread_stores(&state);
  return program->failure || !graft_fuse_loads_too_late(&state);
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
