/* A node belongs to the innermost loop on whose turn it depends, so invariants are hoisted. It goes
 * to the block of that loop's body that is open when its turn comes in the program's order. */
#include "compiler/passes/outline.h"

#include "compiler/ir/loop.h"

/* A set of turns, with the innermost first. */
typedef struct turns {
  const graft_node *turn;
  const struct turns *outer;
} turns;

/* A loop's body, or the whole program. */
typedef struct scope {
  graft_block *first, *open;
} scope;

typedef struct node_state {
  const turns *turns; /* Those that it depends on. */
  bool is_free;       /* Each block that needs it makes it anew. */
  graft_block *home;  /* Otherwise, the block that computes it, */
  graft_expr value;   /* as this node. */
  int32_t buffer;     /* Where it is stored, or -1. */

  const graft_block *user; /* The latest other block that needed it, */
  graft_expr copy;         /* and what it is there. */
  scope body;              /* Of a turn. */
} node_state;

typedef struct outliner {
  graft_program *program;
  graft_outline *outline;
  node_state *nodes;
  scope whole;
} outliner;

/* ------------------------------------------------------------------------ Scopes */

static const turns *with_turn(outliner *state, const graft_node *turn, const turns *outer) {
  turns *set = graft_program_take(state->program, 1, sizeof *set);
  if (set) *set = (turns){turn, outer};
  return set;
}

static const turns *united(outliner *state, const turns *a, const turns *b) {
  if (!a || !b || a == b) return a ? a : b;
  if (a->turn->id < b->turn->id) return united(state, b, a);
  const turns *outer = united(state, a->outer, a->turn == b->turn ? b->outer : b);
  return outer == a->outer ? a : with_turn(state, a->turn, outer);
}

static const turns *find_turns(outliner *state, const graft_node *node) {
  if (node->primitive == GRAFT_PRIMITIVE_turn) return with_turn(state, node, NULL);
  if (node->primitive == GRAFT_PRIMITIVE_loop_result)
    return state->nodes[node->operands[1]->id].turns;
  const turns *all = NULL;
  for (int32_t i = 0; i < node->operand_count; i++)
    all = united(state, all, state->nodes[node->operands[i]->id].turns);
  if (all && node->primitive == GRAFT_PRIMITIVE_loop &&
      all->turn == node->operands[GRAFT_LOOP_TURN])
    return all->outer;
  if (all && (node->primitive == GRAFT_PRIMITIVE_loop || node->primitive == GRAFT_PRIMITIVE_output))
    graft_program_fail(state->program, "a value of a loop's body is used outside it");
  return all;
}

static void open_block(outliner *state, scope *in) {
  graft_block *block = graft_program_take(state->program, 1, sizeof *block);
  if (!block) return;
  block->program = *state->program;
  block->program.first = block->program.last = NULL;
  block->program.node_count = 0;
  block->program.origin = NULL;
  if (in->open)
    in->open->next = block;
  else
    in->first = block;
  in->open = block;
}

static scope *scope_of(outliner *state, const graft_node *node) {
  const turns *set = state->nodes[node->id].turns;
  return set ? &state->nodes[set->turn->id].body : &state->whole;
}

/* ------------------------------------------------------------------------ Values */

static int32_t add_buffer(outliner *state, const graft_node *like) {
  graft_outline *outline = state->outline;
  graft_outlined_buffer *buffer = &outline->buffers[outline->buffer_count];
  *buffer = (graft_outlined_buffer){.first_block = -1};
  if (__builtin_mul_overflow((uint64_t)graft_shape_count(&like->shape),
                             graft_dtype_size_bytes(like->dtype), &buffer->size_bytes))
    graft_program_fail(state->program, "a temporary is too large");
  return outline->buffer_count++;
}

static void store(graft_block *block, graft_expr value, int32_t buffer) {
  if (!value) return;
  block->has_outputs = true;
  graft_program_add(&block->program,
                    &(graft_node){.primitive = GRAFT_PRIMITIVE_output,
                                  .dtype = value->dtype,
                                  .shape = value->shape,
                                  .operand_count = 1,
                                  .operands = &value,
                                  .buffer_index = buffer,
                                  .layout = graft_layout_row_major(&value->shape)});
}

/* Reads what `like` sees of a value that another block computes. */
static graft_expr load(outliner *state, graft_block *block, const graft_node *whole,
                       const graft_node *like, graft_layout layout) {
  node_state *stored = &state->nodes[whole->id];
  if (stored->buffer < 0) {
    stored->buffer = add_buffer(state, whole);
    store(stored->home, stored->value, stored->buffer);
  }
  return graft_program_add(&block->program, &(graft_node){.primitive = GRAFT_PRIMITIVE_input,
                                                          .dtype = like->dtype,
                                                          .shape = like->shape,
                                                          .buffer_index = stored->buffer,
                                                          .layout = layout});
}

static graft_expr value_in(outliner *state, graft_block *block, const graft_node *node);

static graft_expr copy_into(outliner *state, graft_block *block, const graft_node *node) {
  graft_expr *operands =
      graft_program_take(&block->program, (size_t)node->operand_count, sizeof(graft_expr));
  for (int32_t i = 0; operands && i < node->operand_count; i++)
    operands[i] = value_in(state, block, node->operands[i]);
  graft_node copy = *node;
  copy.operands = operands;
  return graft_program_add(&block->program, &copy);
}

static graft_expr import(outliner *state, graft_block *block, const graft_node *node) {
  if (!graft_shape_count(&node->shape))
    return graft_build_zeros(&block->program, node->dtype, &node->shape);
  if (node->primitive == GRAFT_PRIMITIVE_view) {
    const node_state *whole = &state->nodes[node->operands[0]->id];
    if (whole->is_free || whole->home == block) return copy_into(state, block, node);
    return load(state, block, node->operands[0], node, node->layout);
  }
  if (state->nodes[node->id].is_free) return copy_into(state, block, node);
  return load(state, block, node, node, graft_layout_row_major(&node->shape));
}

static graft_expr value_in(outliner *state, graft_block *block, const graft_node *node) {
  node_state *own = &state->nodes[node->id];
  if (own->home == block) return own->value;
  if (own->user != block) {
    own->copy = import(state, block, node);
    own->user = block;
  }
  return own->copy;
}

/* Strided nodes are, and arithmetic that reads no memory. */
static bool is_free(const outliner *state, const graft_node *node) {
  if (!node->operand_count || node->primitive == GRAFT_PRIMITIVE_view) return true;
  if (!graft_primitive_is_elementwise(node->primitive) || graft_node_is_always_materialized(node))
    return false;
  for (int32_t i = 0; i < node->operand_count; i++)
    if (!state->nodes[node->operands[i]->id].is_free || graft_node_is_in_memory(node->operands[i]))
      return false;
  return true;
}

/* ------------------------------------------------------------------------ Loops */

/* The body has been built by now, so a value got its buffers with its `turn`. */
static void carry(outliner *state, graft_block *before, graft_block *last,
                  const graft_node *carried, graft_expr next) {
  const int32_t buffer = state->nodes[carried->id].buffer;
  store(before, value_in(state, before, carried->operands[0]), buffer);
  store(last, next, buffer + 1);
}

static void begin_loop(outliner *state, const graft_node *turn) {
  const graft_node *loop = turn;
  while (loop && (loop->primitive != GRAFT_PRIMITIVE_loop || loop->operands[0] != turn))
    loop = loop->next;
  if (!loop) graft_program_fail(state->program, "a turn has no loop");
  for (int32_t i = GRAFT_LOOP_TURN; loop && i < loop->operand_count; i += 2) {
    state->nodes[loop->operands[i]->id].buffer = add_buffer(state, loop->operands[i]);
    add_buffer(state, loop->operands[i]);
  }
  open_block(state, &state->nodes[turn->id].body);
}

static void end_loop(outliner *state, const graft_node *loop) {
  const graft_node *const *in = loop->operands;
  const node_state *turn = &state->nodes[in[GRAFT_LOOP_TURN]->id];
  scope *outer = scope_of(state, loop);
  graft_block *before = outer->open, *last = turn->body.open;
  const graft_value one = {.kind = GRAFT_KIND_INT, .integer = 1};
  graft_expr step = graft_build_number(&last->program, GRAFT_DTYPE_INT64, one, true);
  graft_expr number = value_in(state, last, in[GRAFT_LOOP_TURN]);
  carry(state, before, last, in[GRAFT_LOOP_TURN],
        graft_build_apply(&last->program, GRAFT_PRIMITIVE_add, number, step));
  for (int32_t i = GRAFT_LOOP_FIRST_CARRIED; i < loop->operand_count; i += 2)
    carry(state, before, last, in[i], value_in(state, last, in[i + 1]));

  before->body = turn->body.first;
  before->most_turns = (int64_t)loop->bits;
  before->first_carried = state->nodes[loop->id].buffer = turn->buffer;
  before->carried_count = loop->operand_count / 2;
  before->condition = -1;
  if (graft_loop_has_condition(loop)) {
    before->condition = add_buffer(state, in[GRAFT_LOOP_GOES_ON]);
    store(last, value_in(state, last, in[GRAFT_LOOP_GOES_ON]), before->condition);
  }
  open_block(state, outer);
}

/* An op brings all its results, used or not. */
static void compute(outliner *state, const graft_node *node) {
  graft_block *block = scope_of(state, node)->open;
  for (int32_t i = 0; i == 0 || i < node->result_count; i++) {
    const graft_node *result = i ? graft_node_result(node, i) : node;
    state->nodes[result->id].value = copy_into(state, block, result);
    state->nodes[result->id].home = block;
  }
}

static void place_node(outliner *state, const graft_node *node) {
  node_state *own = &state->nodes[node->id];
  own->turns = find_turns(state, node);
  own->is_free = is_free(state, node);
  if (state->program->failure || own->is_free) return;
  switch (node->primitive) {
    case GRAFT_PRIMITIVE_turn: begin_loop(state, node); break;
    case GRAFT_PRIMITIVE_loop: end_loop(state, node); break;
    case GRAFT_PRIMITIVE_loop_result:
      own->buffer = state->nodes[node->operands[0]->id].buffer;
      break;
    case GRAFT_PRIMITIVE_carried:
    case GRAFT_PRIMITIVE_result:
    case GRAFT_PRIMITIVE_output: break;
    default: compute(state, node);
  }
}

/* ------------------------------------------------------------------------ The whole */

static void note_use(outliner *state, int32_t buffer_index, int32_t number) {
  if (buffer_index < state->program->buffer_count) return;
  graft_outlined_buffer *buffer = &state->outline->buffers[buffer_index];
  if (buffer->first_block < 0) buffer->first_block = number;
  buffer->last_block = number;
}

/* `number` is that of the outermost block in whose loop it is. */
static void finish_block(outliner *state, graft_block *block, int32_t number) {
  graft_program *program = &block->program;
  state->program->is_out_of_memory |= program->is_out_of_memory;
  if (program->failure) graft_program_fail(state->program, program->failure);
  program->buffer_count = state->outline->buffer_count;
  /* Only the last block writes to the caller's memory. To a graph compiler, this flag would also
   * say that the numbers are fixed. */
  if (block != state->whole.open && !program->capabilities.translates)
    program->has_own_outputs = true;
  for (const graft_node *node = program->first; node; node = node->next)
    if (node->primitive == GRAFT_PRIMITIVE_input || node->primitive == GRAFT_PRIMITIVE_output)
      note_use(state, node->buffer_index, number);
  for (graft_block *inner = block->body; inner; inner = inner->next)
    finish_block(state, inner, number);
}

graft_status graft_outline_make(graft_program *program, graft_outline *out_outline) {
  const size_t count = (size_t)program->node_count;
  const bool *is_used = graft_program_find_used(program);
  *out_outline = (graft_outline){
      .buffer_count = program->buffer_count,
      .buffers = graft_program_take(program, (size_t)program->buffer_count + 2 * count,
                                    sizeof(graft_outlined_buffer))};
  outliner state = {.program = program,
                    .outline = out_outline,
                    .nodes = graft_program_take(program, count, sizeof(node_state))};
  open_block(&state, &state.whole);
  if (!state.whole.open) return graft_program_status(program);
  for (size_t id = 0; id < count; id++) state.nodes[id].buffer = -1;
  for (const graft_node *node = program->first; node && !program->failure; node = node->next)
    if (is_used[node->id]) place_node(&state, node);

  /* An output may lie over an input, so all come last. */
  for (const graft_node *node = program->first; node && !program->failure; node = node->next)
    if (node->primitive == GRAFT_PRIMITIVE_output) copy_into(&state, state.whole.open, node);
  state.whole.open->has_outputs = true;

  int32_t number = 0;
  for (graft_block *block = state.whole.first; block; block = block->next)
    finish_block(&state, block, number++);
  out_outline->first = state.whole.first;
  return graft_program_status(program);
}
