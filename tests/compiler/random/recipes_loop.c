/* A recipe for loops. Its arithmetic is on integers, which wrap alike in any order. */
#include "compiler/ir/loop.h"
#include "tests/compiler/random/recipes.h"

/* Two carried values feed each other. The body has a reduction, a view and an invariant, and
 * perhaps a scan, a condition and another loop. */
static graft_expr mix_in_loop(generator *g, graft_expr x, graft_expr invariant, int32_t depth) {
  graft_program *program = &g->program;
  const int32_t dim = draw(g, x->shape.rank);
  const int64_t size = x->shape.sizes[dim];
  graft_expr turn = graft_build_turn(program);
  graft_expr carried[] = {graft_build_carried(program, x, turn),
                          graft_build_carried(program, x, turn)};
  graft_expr flipped = graft_build_slice(program, carried[0], dim, size - 1, size, -1);
  graft_expr sums = graft_build_reduce(program, GRAFT_PRIMITIVE_add, carried[1], 1U << dim);
  graft_expr value = APPLY(add, APPLY(bit_xor, flipped, sums), APPLY(mul, invariant, invariant));
  if (one_in(g, 3)) value = graft_build_scan(program, GRAFT_PRIMITIVE_add, value, dim, x->dtype);
  if (depth && one_in(g, 2)) {
    graft_expr start = one_in(g, 4) ? x : value;
    graft_expr inner = mix_in_loop(g, start, one_in(g, 2) ? sums : invariant, depth - 1);
    value = APPLY(sub, inner, flipped);
  }
  const graft_expr next[] = {APPLY(add, value, turn), carried[0]};
  graft_expr goes_on = one_in(g, 3) ? APPLY(lt, turn, number(g, turn->dtype, 1)) : NULL;
  graft_build_loop(program, turn, 1 + draw(g, 4), goes_on, carried, next, 2);
  return one_in(g, 2) ? carried[0] : APPLY(sub, carried[0], carried[1]);
}

graft_expr loop(generator *g, graft_expr x) {
  if (!count_of(x)) return x;
  x = graft_build_convert(&g->program, small_whole(g, x, 100), GRAFT_DTYPE_INT64);
  x = mix_in_loop(g, x, whole_input(g, x->dtype, &x->shape, -9, 10), 2);
  return APPLY(bit_and, x, number(g, x->dtype, 1023));
}
