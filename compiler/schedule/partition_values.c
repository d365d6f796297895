/* Fusion: puts a value in memory, by a kernel, a scatter, a concatenation or a high-level op. */
#include <stdlib.h>

#include "compiler/ir/high_level.h"
#include "compiler/schedule/partitioner.h"

static int32_t count_scratch(const graft_node *node) {
  return node->implementation == GRAFT_IMPLEMENTATION_TEMPLATE ? GRAFT_MAX_SCRATCH : 0;
}

size_t graft_fuse_count_buffers(const graft_program *program) {
  size_t count = (size_t)program->buffer_count;
  for (const graft_node *node = program->first; node; node = node->next)
    count += 1 + (size_t)count_scratch(node);
  return count;
}

int32_t graft_fuse_compute_into(graft_partitioner *state, const graft_node *value,
                                const graft_place *place) {
  if (!graft_shape_count(&value->shape)) return -1;
  graft_fusion_analysis found = graft_fuse_begin_analysis(state, &value->shape);
  graft_fuse_visit(state, &found, value, 0);
  return graft_fuse_add_store(state, &found, (graft_kernel_store){value, *place, .scatters = false},
                              true);
}

bool graft_fuse_is_already_at(const graft_node *node, const graft_place *place) {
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

/* Whether all elements of the value are known to have the same high 32 bits. */
static bool has_one_high_half(const graft_node *value) {
  if (value->primitive != GRAFT_PRIMITIVE_iota)
    return value->primitive == GRAFT_PRIMITIVE_constant ||
           value->primitive == GRAFT_PRIMITIVE_parameter;
  double lowest = (double)value->layout.offset, highest = lowest;
  for (int32_t d = 0; d < value->shape.rank; d++) {
    const double reach = (double)(value->shape.sizes[d] - 1) * (double)value->layout.strides[d];
    *(reach < 0 ? &lowest : &highest) += reach;
  }
  return lowest >= 0 && highest <= UINT32_MAX;
}

/* A device with no int64 updates 64 bits in two halves. If two lanes did so at once, the element
 * might get a half from each. */
static bool may_mix_halves(const graft_program *program, const graft_node *scatter) {
  if (!program->capabilities.lacks_int64 || graft_dtype_size_bytes(scatter->dtype) != 8)
    return false;
  if (scatter->combiner == GRAFT_PRIMITIVE_select) return !has_one_high_half(scatter->operands[1]);
  return scatter->combiner != GRAFT_PRIMITIVE_add || !graft_dtype_is_integer(scatter->dtype);
}

static bool needs_order(const graft_program *program, const graft_node *scatter) {
  const bool order_shows =
      scatter->combiner == GRAFT_PRIMITIVE_select || graft_dtype_is_floating(scatter->dtype);
  return (order_shows && (program->is_deterministic || scatter->is_ordered)) ||
         may_mix_halves(program, scatter);
}

/* The dimensions along which two updates of a scatter may hit the same element. */
static graft_dims dims_to_order(const graft_node *scatter) {
  const graft_shape *shape = &scatter->operands[1]->shape;
  graft_dims found = 0;
  for (int32_t d = 0; d < shape->rank; d++) found |= (graft_dims)(shape->sizes[d] > 1) << d;
  for (int32_t i = 2; i < scatter->operand_count; i++)
    found &= ~dims_told_apart(scatter->operands[i]);
  return found;
}

int32_t graft_fuse_store_scatter(graft_partitioner *state, const graft_node *node,
                                 const graft_place *place) {
  if (!graft_fuse_is_already_at(node->operands[0], place))
    graft_fuse_compute_into(state, node->operands[0], place);
  graft_fusion_analysis found = graft_fuse_begin_analysis(state, &node->operands[1]->shape);
  found.scalar_arg_count = 2 * node->operand_count;
  const graft_dims ordered = needs_order(state->program, node) ? dims_to_order(node) : 0;
  if (ordered) {
    found.mask = ordered;
    found.reduction_count = GRAFT_MAX_REDUCTIONS; /* So that it takes in none. */
  }
  for (int32_t i = 1; i < node->operand_count; i++)
    graft_fuse_visit(state, &found, node->operands[i], 1);
  const graft_kernel_store store = {node, *place, .scatters = true, .is_ordered = ordered};
  return graft_fuse_add_store(state, &found, store, false);
}

const bool *graft_fuse_find_nested(graft_program *program, const bool *is_used) {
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

static int32_t store_concatenation(graft_partitioner *state, const graft_node *node,
                                   graft_place place) {
  int32_t dim = __builtin_ctz(node->mask), last = -1;
  for (int32_t i = 0; i < node->operand_count; i++) {
    const graft_node *part = node->operands[i];
    last = max_of(last, state->is_nested[part->id] ? store_concatenation(state, part, place)
                                                   : graft_fuse_compute_into(state, part, &place));
    place.layout.offset += node->operands[i]->shape.sizes[dim] * place.layout.strides[dim];
  }
  return last;
}

/* Stores the node in its destination, or else in a new temporary. The layout is row-major, which
 * views rely on. */
static graft_place assign_place(graft_partitioner *state, const graft_node *node) {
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
static void materialize_op(graft_partitioner *state, const graft_node *op) {
  for (int32_t i = 0; i < op->operand_count; i++)
    if (op->operands[i]->primitive == GRAFT_PRIMITIVE_view)
      graft_fuse_materialize(state, op->operands[i]->operands[0]);
  graft_region *region = graft_fuse_add_region(state, &op->shape);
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

void graft_fuse_materialize(graft_partitioner *state, const graft_node *node) {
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
    region = graft_fuse_store_scatter(state, node, &place);
  else
    region = graft_fuse_compute_into(state, node, &place);
  partition->assignments[node->id] = (graft_buffer_assignment){true, region, place};
}
