/* Checks are expanded into plain arithmetic here, so that no plugin has to know them. */
#include "compiler/emit/export.h"

#include "compiler/ir/high_level.h"
#include "runtime/base/heap.h"

enum { MAX_FOR_CHECK = 7, MAX_FOR_FLAG = 3, MAX_FOR_WHOLE_OP = 2 };

typedef struct exporter {
  graft_program *program;
  graft_arena *arena;
  graft_export *out;
  int32_t *numbers;     /* By node. */
  bool *is_in_float;    /* By node: an integer from which a float is made. */
  int32_t failed_check; /* The number of a failed check so far, or -1 before the first check. */
  uint64_t check_count;
  FILE *messages;
} exporter;

static const graft_shape single = {1, {1}};

static const void *copy_to_arena(exporter *state, const void *items, int32_t count,
                                 size_t size_bytes) {
  void *copy = graft_arena_take(state->arena, (size_t)count * size_bytes);
  if (copy) return count ? memcpy(copy, items, (size_t)count * size_bytes) : copy;
  state->program->is_out_of_memory = true;
  return graft_program_fail(state->program, "the host is out of memory");
}

static graft_instruction *at(const exporter *state, int32_t number) {
  return &state->out->instructions[number];
}

static int32_t add(exporter *state, const char *primitive, graft_dtype dtype,
                   const graft_shape *shape, const int32_t *operands, int32_t operand_count) {
  *at(state, state->out->instruction_count) = (graft_instruction){
      primitive,     dtype,
      shape->rank,   copy_to_arena(state, shape->sizes, shape->rank, sizeof(int64_t)),
      operand_count, copy_to_arena(state, operands, operand_count, sizeof(int32_t)),
      .storage = -1, .word = -1};
  state->out->attributes[state->out->instruction_count] = NULL;
  return state->out->instruction_count++;
}

static int32_t add_constant(exporter *state, graft_dtype dtype, const graft_shape *shape,
                            uint64_t bits) {
  int32_t number = add(state, "constant", dtype, shape, NULL, 0);
  at(state, number)->bits = bits;
  return number;
}

static int32_t add_parameter(exporter *state, graft_dtype dtype, const graft_shape *shape,
                             graft_scalar_arg scalar_arg) {
  int32_t number = add(state, "parameter", dtype, shape, NULL, 0);
  state->out->scalar_args[state->out->scalar_arg_count] = scalar_arg;
  at(state, number)->word = state->out->scalar_arg_count++;
  return number;
}

static int32_t add_draw(exporter *state, const graft_node *node) {
  const graft_scalar_arg word = {
      .kind = node->bits < GRAFT_DRAW_OFFSET ? GRAFT_SCALAR_ARG_SEED : GRAFT_SCALAR_ARG_OFFSET,
      .shift_bits = node->bits % 2 ? 32 : 0};
  return add_parameter(state, node->dtype, &node->shape, word);
}

/* ------------------------------------------------------------------------ Checks */

static void add_check(exporter *state, const graft_node *check) {
  graft_assert_messages_write(state->messages, check->origin, check->message);
  const graft_node *condition = check->operands[1];
  const graft_shape ones = graft_shape_reduced(&condition->shape, ~0U);
  int32_t holds = state->numbers[condition->id];
  if (graft_shape_count(&condition->shape) > 1) {
    holds = add(state, "reduce", GRAFT_DTYPE_BOOL, &ones, &holds, 1);
    at(state, holds)->combiner = "min";
    at(state, holds)->dims = (1U << ones.rank) - 1;
  }
  holds = add(state, "view", GRAFT_DTYPE_BOOL, &single, &holds, 1);
  at(state, holds)->strides = single.sizes;
  const graft_dtype dtype = GRAFT_DTYPE_INT32;
  if (state->failed_check < 0)
    state->failed_check = add_constant(state, dtype, &single, UINT64_MAX);
  const int32_t choice[] = {holds, state->failed_check,
                            add_constant(state, dtype, &single, state->check_count++)};
  state->failed_check = add(state, "select", dtype, &single, choice, 3);
}

/* The flag is written in halves, since a device may have no 64-bit type. */
static void add_assert_flag(exporter *state) {
  const graft_dtype dtype = GRAFT_DTYPE_INT32;
  const graft_shape both = {1, {2}};
  const int32_t halves[] = {state->failed_check, add_constant(state, dtype, &single, 0)};
  const int32_t flag = add(state, "concatenate", dtype, &both, halves, 2);
  at(state, flag)->dims = 1;
  graft_export *out = state->out;
  graft_instruction *output = at(state, add(state, "output", dtype, &both, &flag, 1));
  output->strides = single.sizes;
  output->storage = out->buffer_count;
  out->buffers[out->buffer_count++] =
      (graft_buffer_use){GRAFT_ACCESS_WRITE | GRAFT_ACCESS_REPLACE, dtype, sizeof(uint64_t)};
}

/* ------------------------------------------------------------------------ Nodes */

static uint64_t reach_bytes(const graft_node *node) {
  int64_t last = node->layout.offset;
  for (int32_t d = 0; d < node->shape.rank; d++)
    if (node->layout.strides[d] > 0) last += (node->shape.sizes[d] - 1) * node->layout.strides[d];
  return (uint64_t)(last + 1) * graft_dtype_size_bytes(node->dtype);
}

static void note_use(exporter *state, const graft_node *node) {
  graft_buffer_use *use = &state->out->buffers[node->buffer_index];
  if (use->access && use->dtype != node->dtype)
    graft_program_fail(state->program, "a tensor is used with two dtypes");
  use->dtype = node->dtype;
  const uint64_t reach = reach_bytes(node);
  if (reach > use->reach_bytes) {
    use->reach_bytes = reach;
    use->access &= ~(graft_access)GRAFT_ACCESS_REPLACE;
  }
  const bool writes = node->primitive == GRAFT_PRIMITIVE_output;
  use->access |= writes ? GRAFT_ACCESS_WRITE : GRAFT_ACCESS_READ;
  /* An output writes no element twice. */
  if (writes && use->reach_bytes ==
                    (uint64_t)graft_shape_count(&node->shape) * graft_dtype_size_bytes(node->dtype))
    use->access |= GRAFT_ACCESS_REPLACE;
}

static int32_t add_as_it_is(exporter *state, const graft_node *node) {
  int32_t *operands =
      graft_program_take(state->program, (size_t)node->operand_count, sizeof(int32_t));
  if (state->program->failure) return 0;
  for (int32_t i = 0; i < node->operand_count; i++)
    operands[i] = state->numbers[node->operands[i]->id];
  const bool is_matmul = node->implementation == GRAFT_IMPLEMENTATION_MATMUL;
  int32_t number = add(state, is_matmul ? "matmul" : graft_primitive_name(node->primitive),
                       node->dtype, &node->shape, operands, node->operand_count);
  graft_instruction *made = at(state, number);
  const bool has_buffer =
      node->primitive == GRAFT_PRIMITIVE_input || node->primitive == GRAFT_PRIMITIVE_output;
  if (has_buffer || graft_primitive_is_strided(node->primitive)) {
    made->offset = node->layout.offset;
    made->strides = copy_to_arena(state, node->layout.strides, node->shape.rank, sizeof(int64_t));
  }
  if (has_buffer) {
    made->storage = node->buffer_index;
    note_use(state, node);
  }
  made->dims = node->mask;
  if (graft_node_has_combiner(node)) made->combiner = graft_primitive_name(node->combiner);
  return number;
}

/* The sizes of an op's instruction, and how its node sees that. A node may have its channels last,
 * and that of a reduce_window keeps the reduced dimensions. */
static graft_shape shape_of_instruction(const graft_node *op, graft_layout *out_view) {
  graft_shape shape;
  graft_node_logical_result(op, &shape, out_view);
  *out_view = graft_layout_row_major(&shape);
  if (op->is_channels_last) {
    const int64_t channel_stride = out_view->strides[1];
    for (int32_t d = 1; d < shape.rank - 1; d++) out_view->strides[d] = out_view->strides[d + 1];
    out_view->strides[shape.rank - 1] = channel_stride;
  }
  const int32_t rank = op->operands[0]->shape.rank, window_rank = shape.rank - rank;
  for (int32_t d = rank; d < shape.rank; d++) shape.sizes[d - window_rank] = shape.sizes[d];
  shape.rank = rank;
  return shape;
}

static int32_t add_whole_op(exporter *state, const graft_node *op) {
  graft_layout layout;
  graft_node plain = *op;
  plain.shape = shape_of_instruction(op, &layout);
  const int32_t number = add_as_it_is(state, &plain);
  const size_t attribute_bytes = graft_high_level_find(op->primitive)->attribute_bytes;
  if (op->attributes)
    state->out->attributes[number] = copy_to_arena(state, op->attributes, 1, attribute_bytes);
  if (!op->is_channels_last && plain.shape.rank == op->shape.rank) return number;
  const int32_t view = add(state, "view", op->dtype, &op->shape, &number, 1);
  at(state, view)->strides = copy_to_arena(state, layout.strides, op->shape.rank, sizeof(int64_t));
  return view;
}

/* The node's operand, which may still have to be broadcast. */
static int32_t add_same(exporter *state, const graft_node *node) {
  int32_t value = state->numbers[node->operands[0]->id];
  if (graft_shape_equal(&node->shape, &node->operands[0]->shape)) return value;
  const int32_t choice[] = {add_constant(state, GRAFT_DTYPE_BOOL, &node->shape, 1), value, value};
  return add(state, "select", node->dtype, &node->shape, choice, 3);
}

static bool is_zero_or_one(const graft_node *constant) {
  const bool is_real = graft_dtype_is_floating(constant->dtype);
  return !constant->bits || constant->bits == (is_real ? graft_real_bits(constant->dtype, 1) : 1);
}

static int32_t add_node(exporter *state, const graft_node *node) {
  if (!graft_shape_count(&node->shape)) return add_constant(state, node->dtype, &node->shape, 0);
  if (node->implementation == GRAFT_IMPLEMENTATION_INSTRUCTION) return add_whole_op(state, node);
  switch (node->primitive) {
    case GRAFT_PRIMITIVE_check: add_check(state, node); return add_same(state, node);
    case GRAFT_PRIMITIVE_materialize: return add_same(state, node);
    case GRAFT_PRIMITIVE_draw: return add_draw(state, node);
    case GRAFT_PRIMITIVE_parameter:
      /* A graph is planned for fixed numbers, so its integers can be constants. Floats stay
       * parameters: a graph compiler would fold constants, which loses the epsilon in 1 - p + 1e-8,
       * and would turn a division into an inexact multiplication. */
      if (!state->program->has_own_outputs || graft_dtype_is_floating(node->dtype) ||
          state->is_in_float[node->id])
        return add_parameter(state, node->dtype, &node->shape,
                             (graft_scalar_arg){.value = node->bits});
      return add_constant(state, node->dtype, &node->shape, node->bits);
    case GRAFT_PRIMITIVE_constant:
      /* A graph compiler would fold `zeros` and `ones`, but -0 + 0 is 0 and x + 1 - 1 is not x. */
      if (state->program->has_own_outputs && is_zero_or_one(node) &&
          (graft_dtype_is_floating(node->dtype) || state->is_in_float[node->id]))
        return add_parameter(state, node->dtype, &node->shape,
                             (graft_scalar_arg){.value = node->bits});
      return add_constant(state, node->dtype, &node->shape, node->bits);
    default: return add_as_it_is(state, node);
  }
}

static void mark_as_in_float(exporter *state, const graft_node *node) {
  const bool is_number = graft_dtype_is_integer(node->dtype) || !node->operand_count;
  if (!is_number || state->is_in_float[node->id]) return;
  state->is_in_float[node->id] = true;
  for (int32_t i = 0; i < node->operand_count; i++) mark_as_in_float(state, node->operands[i]);
}

static void add_nodes(exporter *state, const bool *is_used) {
  graft_program *program = state->program;
  for (const graft_node *node = program->first; node; node = node->next)
    if (is_used[node->id] && node->primitive == GRAFT_PRIMITIVE_convert &&
        graft_dtype_is_floating(node->dtype))
      mark_as_in_float(state, node->operands[0]);
  for (const graft_node *node = program->first; node && !program->failure; node = node->next)
    if (is_used[node->id]) state->numbers[node->id] = add_node(state, node);
  if (state->failed_check >= 0 && !program->failure) add_assert_flag(state);
}

graft_status graft_export_make(graft_program *program, graft_arena *arena, graft_export *out) {
  *out = (graft_export){.buffer_count = program->buffer_count};
  const bool *is_used = graft_program_find_used(program);
  exporter state = {program,
                    arena,
                    out,
                    graft_program_take(program, (size_t)program->node_count, sizeof(int32_t)),
                    graft_program_take(program, (size_t)program->node_count, sizeof(bool)),
                    .failed_check = -1};
  GRAFT_TRY(graft_program_status(program));
  size_t most = MAX_FOR_FLAG, max_scalar_args = 0,
         uses_bytes = ((size_t)out->buffer_count + 1) * sizeof *out->buffers;
  for (const graft_node *node = program->first; node; node = node->next) {
    if (!is_used[node->id]) continue;
    most += node->primitive == GRAFT_PRIMITIVE_check         ? MAX_FOR_CHECK
            : graft_primitive_is_high_level(node->primitive) ? MAX_FOR_WHOLE_OP
                                                             : 1;
    max_scalar_args += !node->operand_count;
  }
  out->instructions = GRAFT_ARENA_NEW(arena, graft_instruction, most);
  out->attributes = GRAFT_ARENA_NEW(arena, const void *, most);
  out->scalar_args = GRAFT_ARENA_NEW(arena, graft_scalar_arg, max_scalar_args);
  out->buffers = graft_arena_take(arena, uses_bytes);
  if (!out->instructions || !out->attributes || !out->scalar_args || !out->buffers)
    return graft_status_no_memory();
  state.messages = open_memstream(&out->messages.texts, &out->messages.size_bytes);
  if (!state.messages) return graft_status_no_memory();
  memset(out->buffers, 0, uses_bytes);
  add_nodes(&state, is_used);
  return fclose(state.messages) ? graft_status_no_memory() : graft_program_status(program);
}
