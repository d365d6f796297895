/* Builds reductions. If the rows are long, and too few to keep the device busy, each is cut into
 * pieces: one pass reduces the pieces, and a second combines their results. */
#include "compiler/ir/build.h"

enum { MIN_SPLIT_ROW = 1 << 16, MIN_PIECE = 1 << 12, PIECES_PER_GROUP = 4 };

static graft_expr reduce_at_once(graft_program *program, graft_primitive combiner, graft_expr value,
                                 graft_dims mask) {
  if (program->failure) return NULL;
  graft_shape shape = graft_shape_reduced(&value->shape, mask);
  if (graft_shape_equal(&shape, &value->shape)) return value;
  return graft_program_add(program, &(graft_node){.primitive = GRAFT_PRIMITIVE_reduce,
                                                  .dtype = value->dtype,
                                                  .shape = shape,
                                                  .operand_count = 1,
                                                  .operands = &value,
                                                  .mask = mask,
                                                  .combiner = combiner});
}

/* Cuts `dim` into that many pieces, and reduces each, with the other dimensions in `mask`. */
static graft_expr reduce_pieces(graft_program *program, graft_primitive combiner, graft_expr value,
                                graft_dims mask, int32_t dim, int64_t piece_count) {
  const graft_dims before = (1U << dim) - 1;
  graft_shape cut = {.rank = value->shape.rank + 1},
              pieces = graft_shape_reduced(&value->shape, mask);
  for (int32_t d = 0; d < cut.rank; d++) cut.sizes[d] = value->shape.sizes[d - (d > dim)];
  cut.sizes[dim + 1] /= piece_count;
  cut.sizes[dim] = pieces.sizes[dim] = piece_count;
  value = graft_build_slice(program, value, dim, 0, piece_count * cut.sizes[dim + 1], 1);
  value = reduce_at_once(program, combiner, graft_build_reshape(program, value, &cut),
                         (mask & before) | (mask & ~before) << 1);
  return graft_build_reshape(program, value, &pieces);
}

/* Combines those pieces, and what is left over of `dim`. */
static graft_expr reduce_by_pieces(graft_program *program, graft_primitive combiner,
                                   graft_expr value, graft_dims mask, int32_t dim,
                                   int64_t piece_count) {
  const int64_t *sizes = value->shape.sizes;
  graft_expr combined = reduce_at_once(
      program, combiner, reduce_pieces(program, combiner, value, mask, dim, piece_count), mask);
  int64_t left = sizes[dim] % piece_count;
  if (!left) return combined;
  graft_expr rest = graft_build_slice(program, value, dim, sizes[dim] - left, left, 1);
  return graft_build_apply(program, combiner, combined,
                           reduce_at_once(program, combiner, rest, mask));
}

static graft_expr reduce_in_two_passes(graft_program *program, graft_primitive combiner,
                                       graft_expr value, graft_dims mask, int64_t piece_count) {
  const int64_t *sizes = value->shape.sizes;
  int32_t dim = __builtin_ctz(mask);
  for (int32_t d = dim; d < value->shape.rank && sizes[dim] < piece_count; d++)
    if (mask >> d & 1 && sizes[d] > sizes[dim]) dim = d;
  graft_shape across = graft_shape_reduced(&value->shape, ~mask | 1U << dim);
  if (sizes[dim] < piece_count || graft_shape_count(&across) >= MIN_PIECE / 16)
    return reduce_at_once(program, combiner,
                          reduce_at_once(program, combiner, value, mask & ~(1U << dim)), mask);
  return reduce_by_pieces(program, combiner, value, mask, dim, piece_count);
}

/* A GPU's tiles add up their whole depth in one sum each, so its rounding error grows with the
 * depth. Returns how many pieces keep that error small, as far as there is room for their sums. */
static int64_t count_accurate_pieces(const graft_program *program, graft_dtype dtype,
                                     int64_t result_count, int64_t depth) {
  enum { MAX_WHOLE_DEPTH = 1 << 14, PIECE_DEPTH = 1 << 12, MAX_SUMS = 1 << 24 };
  const graft_capabilities *device = &program->capabilities;
  if (dtype != GRAFT_DTYPE_FLOAT32 || depth <= MAX_WHOLE_DEPTH || device->has_vectors ||
      device->translates)
    return 1;
  const int64_t wanted = depth / PIECE_DEPTH, room = MAX_SUMS / result_count;
  return wanted < room ? wanted : room;
}

/* A contraction has a group for each block of its result, so with few blocks its depth is cut into
 * pieces that become a batch. For speed alone, only a cut that leaves nothing over is worth the
 * second kernel. */
static graft_expr reduce_contraction(graft_program *program, graft_expr terms, graft_dims mask) {
  enum { BLOCK_ELEMENTS = 64 * 64, MIN_PIECE_DEPTH = 512 };
  const graft_shape result = graft_shape_reduced(&terms->shape, mask);
  const int64_t count = graft_shape_count(&result);
  const int64_t depth = graft_shape_count(&terms->shape) / count;
  int64_t wanted = program->capabilities.busy_groups / ((count - 1) / BLOCK_ELEMENTS + 1);
  if (wanted > depth / MIN_PIECE_DEPTH) wanted = depth / MIN_PIECE_DEPTH;
  const int64_t needed = count_accurate_pieces(program, terms->dtype, count, depth);
  if (wanted < needed) wanted = needed;

  const int64_t *sizes = terms->shape.sizes;
  int32_t dim = 0, longest = __builtin_ctz(mask);
  int64_t piece_count = 1;
  for (int32_t d = 0; d < result.rank && result.rank < GRAFT_MAX_RANK; d++) {
    if (!(mask >> d & 1)) continue;
    if (sizes[d] > sizes[longest]) longest = d;
    int64_t divisor = wanted;
    while (divisor > piece_count && sizes[d] % divisor) divisor--;
    if (divisor <= piece_count) continue;
    dim = d;
    piece_count = divisor;
  }
  if (2 * piece_count < needed && result.rank < GRAFT_MAX_RANK) {
    dim = longest;
    piece_count = sizes[dim] / ((sizes[dim] - 1) / wanted + 1); /* Less than a piece is left. */
  }
  const graft_primitive add = GRAFT_PRIMITIVE_add;
  return piece_count > 1 ? reduce_by_pieces(program, add, terms, mask, dim, piece_count)
                         : reduce_at_once(program, add, terms, mask);
}

graft_expr graft_build_reduce(graft_program *program, graft_primitive combiner, graft_expr value,
                              graft_dims mask) {
  if (program->failure) return NULL;
  graft_shape shape = graft_shape_reduced(&value->shape, mask);
  if (graft_shape_equal(&shape, &value->shape)) return value;
  if (!graft_shape_count(&value->shape)) {
    if (combiner != GRAFT_PRIMITIVE_add && combiner != GRAFT_PRIMITIVE_mul &&
        graft_shape_count(&shape))
      return graft_program_fail(program, "nothing has an extreme");
    const graft_value identity = {.kind = GRAFT_KIND_INT,
                                  .integer = combiner == GRAFT_PRIMITIVE_mul};
    return graft_build_expand(program, graft_build_number(program, value->dtype, identity, true),
                              &shape);
  }
  if (combiner == GRAFT_PRIMITIVE_mul && graft_dtype_is_complex(value->dtype))
    return graft_build_complex_product(program, value, mask);
  if (combiner == GRAFT_PRIMITIVE_add && graft_terms_contract(value, mask))
    return reduce_contraction(program, value, mask);
  int64_t rows = graft_shape_count(&shape), length = graft_shape_count(&value->shape) / rows;
  int64_t busy = program->capabilities.busy_groups, piece_count = 2;
  if (rows >= busy || length < MIN_SPLIT_ROW || shape.rank == GRAFT_MAX_RANK)
    return reduce_at_once(program, combiner, value, mask);
  while (piece_count * rows < PIECES_PER_GROUP * busy && length / piece_count > MIN_PIECE)
    piece_count *= 2;
  /* Materialize the result, so that a later reduction that uses it, as a variance does, can be cut
   * too. */
  return graft_build_packed(program,
                            reduce_in_two_passes(program, combiner, value, mask, piece_count));
}
