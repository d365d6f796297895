#include "compiler/ir/loop.h"

#include "compiler/ir/verify.h"

static const graft_shape scalar = {0};

/* With the dtype and the shape of its first operand. */
static graft_expr add_like_first(graft_program *program, graft_primitive primitive,
                                 const graft_expr *operands, int32_t count, uint64_t bits) {
  if (program->failure || !operands[0]) return NULL;
  return graft_program_add(program, &(graft_node){.primitive = primitive,
                                                  .dtype = operands[0]->dtype,
                                                  .shape = operands[0]->shape,
                                                  .operand_count = count,
                                                  .operands = operands,
                                                  .bits = bits});
}

graft_expr graft_build_turn(graft_program *program) {
  graft_expr zero = graft_build_zeros(program, GRAFT_DTYPE_INT64, &scalar);
  return add_like_first(program, GRAFT_PRIMITIVE_turn, &zero, 1, 0);
}

/* An empty value is not carried, and stays as it is. */
graft_expr graft_build_carried(graft_program *program, graft_expr initial, graft_expr turn) {
  if (initial && !graft_shape_count(&initial->shape)) return initial;
  return add_like_first(program, GRAFT_PRIMITIVE_carried, (graft_expr[]){initial, turn}, 2, 0);
}

void graft_build_loop(graft_program *program, graft_expr turn, int64_t most_turns,
                      graft_expr goes_on, graft_expr *carried, const graft_expr *next,
                      int32_t count) {
  graft_expr *operands =
      graft_program_take(program, GRAFT_LOOP_FIRST_CARRIED + 2 * (size_t)count, sizeof(graft_expr));
  if (!operands) return;
  const graft_value yes = {.kind = GRAFT_KIND_BOOL, .boolean = true};
  operands[GRAFT_LOOP_TURN] = turn;
  operands[GRAFT_LOOP_GOES_ON] = goes_on ? graft_build_reshape(program, goes_on, &scalar)
                                         : graft_build_number(program, GRAFT_DTYPE_BOOL, yes, true);
  int32_t operand_count = GRAFT_LOOP_FIRST_CARRIED;
  for (int32_t i = 0; i < count; i++) {
    if (!graft_shape_count(&carried[i]->shape)) continue;
    graft_expr converted = graft_build_convert(program, next[i], carried[i]->dtype);
    operands[operand_count++] = carried[i];
    operands[operand_count++] = graft_build_expand(program, converted, &carried[i]->shape);
  }
  graft_expr loop =
      add_like_first(program, GRAFT_PRIMITIVE_loop, operands, operand_count, (uint64_t)most_turns);
  for (int32_t i = 0; i < count; i++)
    if (graft_shape_count(&carried[i]->shape))
      carried[i] = add_like_first(program, GRAFT_PRIMITIVE_loop_result,
                                  (graft_expr[]){carried[i], loop}, 2, 0);
}

static bool are_alike(const graft_node *a, const graft_node *b) {
  return a->dtype == b->dtype && graft_shape_equal(&a->shape, &b->shape);
}

static bool is_carried_by(const graft_node *carried, const graft_node *loop) {
  return carried->primitive == GRAFT_PRIMITIVE_carried &&
         carried->operands[1] == loop->operands[GRAFT_LOOP_TURN];
}

static const char *verify_loop(const graft_node *loop) {
  const graft_node *const *in = loop->operands;
  REQUIRE(loop->operand_count % 2 == 0 && in[GRAFT_LOOP_TURN]->primitive == GRAFT_PRIMITIVE_turn &&
              (int64_t)loop->bits > 0,
          "a loop is malformed");
  REQUIRE(in[GRAFT_LOOP_GOES_ON]->dtype == GRAFT_DTYPE_BOOL && !in[GRAFT_LOOP_GOES_ON]->shape.rank,
          "a loop's condition is not one bool");
  for (int32_t i = GRAFT_LOOP_FIRST_CARRIED; i < loop->operand_count; i += 2)
    REQUIRE(is_carried_by(in[i], loop) && are_alike(in[i], in[i + 1]),
            "a loop's next value does not fit its carried one");
  return NULL;
}

const char *graft_loop_verify(const graft_node *node) {
  const graft_node *const *in = node->operands;
  REQUIRE(node->operand_count && are_alike(node, in[0]), "it is not like its first operand");
  if (node->primitive == GRAFT_PRIMITIVE_loop) return verify_loop(node);
  if (node->primitive == GRAFT_PRIMITIVE_turn)
    return node->dtype == GRAFT_DTYPE_INT64 && !node->shape.rank ? NULL : "a turn is one int64";
  REQUIRE(node->operand_count == 2, "it has the wrong number of operands");
  REQUIRE(node->primitive == GRAFT_PRIMITIVE_carried
              ? in[1]->primitive == GRAFT_PRIMITIVE_turn
              : in[1]->primitive == GRAFT_PRIMITIVE_loop && is_carried_by(in[0], in[1]),
          "it belongs to no loop");
  return NULL;
}

bool graft_program_has_loops(graft_program *program) {
  const bool *is_used = NULL;
  for (const graft_node *node = program->first; node; node = node->next) {
    if (node->primitive != GRAFT_PRIMITIVE_loop) continue;
    if (!is_used) is_used = graft_program_find_used(program);
    if (!is_used || is_used[node->id]) return true;
  }
  return false;
}
