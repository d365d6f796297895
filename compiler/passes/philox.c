/* Spells out each `random` in plain arithmetic, so that no plugin that translates has to know
 * Philox. The bits are those of emit/support.c. Each 32-bit word of Philox is kept in a uint64. */
#include "compiler/passes/pass.h"

enum { ROUND_COUNT = 10 };

/* What is the same for all random numbers of one rank. */
typedef struct invariants {
  graft_expr low_mask, half_width, upper_flag, zero;
  graft_expr factors[2], offset[2], keys[ROUND_COUNT][2];
} invariants;

#define APPLY(primitive, left, right) \
  graft_build_apply(program, GRAFT_PRIMITIVE_##primitive, left, right)

static graft_expr leaf(graft_program *program, graft_primitive primitive, graft_dtype dtype,
                       int32_t rank, uint64_t bits) {
  const graft_shape ones = graft_shape_reduced(&(graft_shape){.rank = rank}, ~0U);
  return graft_program_add(
      program, &(graft_node){.primitive = primitive, .dtype = dtype, .shape = ones, .bits = bits});
}

static graft_expr number(graft_program *program, int32_t rank, uint64_t bits) {
  return leaf(program, GRAFT_PRIMITIVE_constant, GRAFT_DTYPE_UINT64, rank, bits);
}

static graft_expr draw_word(graft_program *program, graft_expr low_mask, int32_t rank,
                            int32_t index) {
  graft_expr word = leaf(program, GRAFT_PRIMITIVE_draw, GRAFT_DTYPE_INT32, rank, (uint64_t)index);
  return APPLY(bit_and, graft_build_convert(program, word, GRAFT_DTYPE_UINT64), low_mask);
}

static void build_invariants(graft_program *program, int32_t rank, invariants *out) {
  static const uint64_t factors[] = {0xcd9e8d57, 0xd2511f53},
                        key_steps[] = {0x9e3779b9, 0xbb67ae85};
  out->low_mask = number(program, rank, UINT32_MAX);
  out->half_width = number(program, rank, 32);
  out->upper_flag = number(program, rank, 1U << 30);
  out->zero = number(program, rank, 0);
  for (int32_t i = 0; i < 2; i++) {
    out->factors[i] = number(program, rank, factors[i]);
    out->offset[i] = draw_word(program, out->low_mask, rank, GRAFT_DRAW_OFFSET + i);
    out->keys[0][i] = draw_word(program, out->low_mask, rank, GRAFT_DRAW_SEED + i);
    graft_expr step = number(program, rank, key_steps[i]);
    for (int32_t round = 1; round < ROUND_COUNT; round++)
      out->keys[round][i] =
          APPLY(bit_and, APPLY(add, out->keys[round - 1][i], step), out->low_mask);
  }
}

static graft_expr build_philox(graft_program *program, const invariants *in, graft_expr counter) {
  counter = graft_build_convert(program, counter, GRAFT_DTYPE_UINT64);
  graft_expr counter_high = APPLY(shift_right, counter, in->half_width);
  graft_expr upper = APPLY(bit_and, counter_high, in->upper_flag);
  graft_expr lows[] = {APPLY(bit_and, counter, in->low_mask), in->offset[0]};
  graft_expr highs[] = {APPLY(bit_xor, counter_high, upper), in->offset[1]};
  for (int32_t round = 0; round < ROUND_COUNT; round++) {
    graft_expr products[2];
    for (int32_t i = 0; i < 2; i++) products[i] = APPLY(mul, lows[1 - i], in->factors[i]);
    for (int32_t i = 0; i < 2; i++) {
      graft_expr mixed = APPLY(bit_xor, APPLY(shift_right, products[i], in->half_width), highs[i]);
      lows[i] = APPLY(bit_xor, mixed, in->keys[round][i]);
      highs[i] = APPLY(bit_and, products[i], in->low_mask);
    }
  }
  graft_expr halves[2];
  for (int32_t i = 0; i < 2; i++)
    halves[i] = APPLY(bit_or, APPLY(shift_left, highs[i], in->half_width), lows[i]);
  return graft_build_select(program, APPLY(eq, upper, in->zero), halves[0], halves[1]);
}

graft_status graft_pass_philox(graft_rewrite *rewrite) {
  bool has_work = false;
  for (const graft_node *node = rewrite->from->first; node; node = node->next)
    has_work |= rewrite->is_used[node->id] && node->primitive == GRAFT_PRIMITIVE_random;
  if (!has_work) return NULL;
  graft_program *to = rewrite->to;
  invariants *by_rank = graft_program_take(to, GRAFT_MAX_RANK + 1, sizeof *by_rank);
  for (const graft_node *node = rewrite->from->first; node && !to->failure; node = node->next) {
    if (!rewrite->is_used[node->id]) continue;
    to->origin = node->origin;
    if (node->primitive != GRAFT_PRIMITIVE_random) {
      graft_rewrite_copy(rewrite, node);
      continue;
    }
    invariants *shared = &by_rank[node->shape.rank];
    if (!shared->low_mask) build_invariants(to, node->shape.rank, shared);
    rewrite->values[node->id] = build_philox(to, shared, rewrite->values[node->operands[0]->id]);
  }
  return NULL;
}
