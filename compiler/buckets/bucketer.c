/* Builds the instructions that bucketing adds. */
#include "compiler/buckets/bucketer.h"

#include <string.h>

#include "compiler/ir/listing.h"
#include "runtime/base/status.h"
#include "runtime/memory/size_classes.h"

enum { MAX_COARSE_SIZE = 256 };

graft_shape graft_padded_sizes(const graft_padded_shape *shape) {
  graft_shape padded = shape->exact;
  for (int32_t d = 0; d < padded.rank; d++)
    if (shape->varying >> d & 1)
      padded.sizes[d] = (int64_t)graft_round_to_class((uint64_t)padded.sizes[d], MAX_COARSE_SIZE);
  return padded;
}

graft_shape graft_instruction_shape(const graft_instruction *instruction) {
  graft_shape shape = {.rank = instruction->rank};
  for (int32_t d = 0; d < shape.rank; d++) shape.sizes[d] = instruction->sizes[d];
  return shape;
}

/* ------------------------------------------------------------------------ Instructions */

int32_t graft_bucketer_decline(graft_bucketer *state) {
  if (!state->status) state->status = GRAFT_DECLINED;
  return 0;
}

graft_instruction *graft_bucketer_at(graft_bucketer *state, int32_t number) {
  return state->status ? &state->spare : &state->to.instructions[number];
}

static graft_shape shape_at(graft_bucketer *state, int32_t number) {
  return graft_instruction_shape(graft_bucketer_at(state, number));
}

/* A copy of `count` items, with room for `capacity`. */
static void *copy_list(graft_bucketer *state, const void *items, size_t count, size_t capacity,
                       size_t item_bytes) {
  void *copy = state->status ? NULL : graft_arena_take(state->arena, capacity * item_bytes);
  if (!copy && !state->status) state->status = graft_status_no_memory();
  return copy && count ? memcpy(copy, items, count * item_bytes) : copy;
}

static void make_room(graft_bucketer *state) {
  graft_bound_program *to = &state->to;
  if (to->instruction_count < state->instruction_capacity) return;
  state->instruction_capacity = 2 * state->instruction_capacity + 64;
  const size_t count = (size_t)to->instruction_count,
               capacity = (size_t)state->instruction_capacity;
  to->instructions = copy_list(state, to->instructions, count, capacity, sizeof *to->instructions);
  to->attributes = (const void **)copy_list(state, (const void *)to->attributes, count, capacity,
                                            sizeof(void *));
}

int32_t graft_bucketer_copy(graft_bucketer *state, graft_instruction like,
                            const graft_shape *shape) {
  const int64_t count = graft_shape_count(shape);
  if (count < 0 || count > state->max_count) return graft_bucketer_decline(state);
  const size_t rank = (size_t)shape->rank, operand_count = (size_t)like.operand_count;
  like.rank = shape->rank;
  like.sizes = copy_list(state, shape->sizes, rank, rank, sizeof(int64_t));
  like.operands = copy_list(state, like.operands, operand_count, operand_count, sizeof(int32_t));
  if (like.strides) like.strides = copy_list(state, like.strides, rank, rank, sizeof(int64_t));
  make_room(state);
  if (state->status) return 0;
  graft_bound_program *to = &state->to;
  to->instructions[to->instruction_count] = like;
  to->attributes[to->instruction_count] = NULL;
  return to->instruction_count++;
}

static bool needs_listing(graft_primitive primitive) {
  switch (primitive) {
    case GRAFT_PRIMITIVE_input:
    case GRAFT_PRIMITIVE_output:
    case GRAFT_PRIMITIVE_view:
    case GRAFT_PRIMITIVE_constant:
    case GRAFT_PRIMITIVE_parameter:
    case GRAFT_PRIMITIVE_select: return false;
    default: return true;
  }
}

static graft_instruction describe(graft_bucketer *state, graft_primitive primitive,
                                  graft_dtype dtype, const int32_t *operands, int32_t count) {
  const graft_dtype listed = graft_primitive_compares(primitive) ? state->index_dtype : dtype;
  if (needs_listing(primitive) && !graft_capabilities_list(state->capabilities, primitive, listed))
    graft_bucketer_decline(state);
  return (graft_instruction){.primitive = graft_primitive_name(primitive),
                             .dtype = dtype,
                             .operand_count = count,
                             .operands = operands,
                             .storage = -1,
                             .word = -1};
}

int32_t graft_bucketer_add(graft_bucketer *state, graft_primitive primitive, graft_dtype dtype,
                           const graft_shape *shape, const int32_t *operands, int32_t count) {
  return graft_bucketer_copy(state, describe(state, primitive, dtype, operands, count), shape);
}

int32_t graft_bucketer_add_strided(graft_bucketer *state, graft_primitive primitive,
                                   graft_dtype dtype, const graft_shape *shape, int32_t operand,
                                   const graft_layout *layout) {
  const bool has_operand = primitive == GRAFT_PRIMITIVE_view || primitive == GRAFT_PRIMITIVE_output;
  graft_instruction like = describe(state, primitive, dtype, &operand, has_operand);
  like.offset = layout->offset;
  like.strides = layout->strides;
  return graft_bucketer_copy(state, like, shape);
}

/* ------------------------------------------------------------------------ Numbers */

/* Equal words are shared, so that the plugin's compiler can share their masks and indices too. Two
 * that are equal only by chance cost a compile. */
int32_t graft_bucketer_word(graft_bucketer *state, uint64_t value) {
  if (state->status) return 0;
  graft_bound_program *to = &state->to;
  size_t found = 0;
  while (found < to->added_word_count && to->added_words[found] != value) found++;
  if (found == state->word_capacity) {
    state->word_capacity = 2 * found + 8;
    to->added_words = copy_list(state, to->added_words, found, state->word_capacity, sizeof value);
    if (state->status) return 0;
  }
  if (found == to->added_word_count) to->added_words[to->added_word_count++] = value;
  return (int32_t)(to->word_count + found);
}

static int32_t add_number(graft_bucketer *state, graft_primitive primitive, graft_dtype dtype,
                          int32_t rank) {
  const graft_shape ones = graft_shape_reduced(&(graft_shape){.rank = rank}, ~0U);
  return graft_bucketer_add(state, primitive, dtype, &ones, NULL, 0);
}

int32_t graft_bucketer_constant(graft_bucketer *state, graft_dtype dtype, int32_t rank,
                                uint64_t bits) {
  const int32_t number = add_number(state, GRAFT_PRIMITIVE_constant, dtype, rank);
  graft_bucketer_at(state, number)->bits = bits;
  return number;
}

int32_t graft_bucketer_index_from_word(graft_bucketer *state, int32_t word, int32_t rank) {
  const int32_t number = add_number(state, GRAFT_PRIMITIVE_parameter, state->index_dtype, rank);
  graft_bucketer_at(state, number)->word = word;
  return number;
}

int32_t graft_bucketer_index(graft_bucketer *state, graft_extent extent, int32_t rank) {
  const uint64_t bits = (uint64_t)extent.value;
  if (!extent.varies) return graft_bucketer_constant(state, state->index_dtype, rank, bits);
  return graft_bucketer_index_from_word(state, graft_bucketer_word(state, bits), rank);
}

int32_t graft_bucketer_iota(graft_bucketer *state, const graft_shape *shape, int32_t dim) {
  const graft_shape along = graft_shape_reduced(shape, ~(1U << dim));
  graft_layout layout = {0};
  layout.strides[dim] = 1;
  return graft_bucketer_add_strided(state, GRAFT_PRIMITIVE_iota, state->index_dtype, &along, 0,
                                    &layout);
}

/* ------------------------------------------------------------------------ Elementwise */

static int32_t add_elementwise(graft_bucketer *state, graft_primitive primitive, graft_dtype dtype,
                               const int32_t *operands, int32_t count) {
  graft_shape shape = shape_at(state, operands[0]);
  for (int32_t i = 1; i < count; i++) {
    const graft_shape other = shape_at(state, operands[i]);
    if (!graft_shape_broadcast(&shape, &other)) return graft_bucketer_decline(state);
  }
  return graft_bucketer_add(state, primitive, dtype, &shape, operands, count);
}

int32_t graft_bucketer_apply(graft_bucketer *state, graft_primitive primitive, int32_t left,
                             int32_t right) {
  const graft_dtype dtype = graft_primitive_result(primitive, state->index_dtype);
  return add_elementwise(state, primitive, dtype, (int32_t[]){left, right}, 2);
}

int32_t graft_bucketer_select_below(graft_bucketer *state, int32_t index, int64_t limit,
                                    int32_t then, int32_t otherwise) {
  const int32_t rank = graft_bucketer_at(state, index)->rank;
  const int32_t end = graft_bucketer_index(state, (graft_extent){limit, true}, rank);
  const int32_t is_below = graft_bucketer_apply(state, GRAFT_PRIMITIVE_lt, index, end);
  return add_elementwise(state, GRAFT_PRIMITIVE_select, graft_bucketer_at(state, then)->dtype,
                         (int32_t[]){is_below, then, otherwise}, 3);
}

int32_t graft_bucketer_mask(graft_bucketer *state, const graft_padded_value *value, graft_dims dims,
                            int32_t filler) {
  const graft_shape padded = graft_padded_sizes(&value->shape);
  int32_t masked = value->number;
  for (int32_t d = 0; d < padded.rank; d++)
    if ((dims & value->shape.varying) >> d & 1)
      masked = graft_bucketer_select_below(state, graft_bucketer_iota(state, &padded, d),
                                           value->shape.exact.sizes[d], masked, filler);
  return masked;
}

/* ------------------------------------------------------------------------ Shapes */

/* `value` has the shape's rank, or rank 0. */
int32_t graft_bucketer_expand(graft_bucketer *state, int32_t value, const graft_shape *shape) {
  const graft_shape own = shape_at(state, value);
  if (graft_shape_equal(&own, shape)) return value;
  graft_layout layout = graft_layout_row_major(&own);
  for (int32_t d = 0; d < own.rank; d++)
    if (own.sizes[d] == 1) layout.strides[d] = 0;
  return graft_bucketer_add_strided(state, GRAFT_PRIMITIVE_view,
                                    graft_bucketer_at(state, value)->dtype, shape, value, &layout);
}

int32_t graft_bucketer_flatten(graft_bucketer *state, int32_t value, int64_t count) {
  const graft_dtype dtype = graft_bucketer_at(state, value)->dtype;
  const graft_shape own = shape_at(state, value);
  const int64_t own_count = graft_shape_count(&own);
  const graft_shape kept = {1, {own_count < count ? own_count : count}};
  value = graft_bucketer_add_strided(state, GRAFT_PRIMITIVE_view, dtype, &kept, value,
                                     &(graft_layout){.strides = {1}});
  if (count <= own_count) return value;
  const int32_t zeros = graft_bucketer_add(state, GRAFT_PRIMITIVE_constant, dtype,
                                           &(graft_shape){1, {count - own_count}}, NULL, 0);
  const int32_t longer =
      graft_bucketer_add(state, GRAFT_PRIMITIVE_concatenate, dtype, &(graft_shape){1, {count}},
                         (int32_t[]){value, zeros}, 2);
  graft_bucketer_at(state, longer)->dims = 1;
  return longer;
}
