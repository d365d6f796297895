#include "compiler/ir/matrices.h"

#include "compiler/ir/verify.h"

static const int32_t exchanged[] = {0, 2, 1};

/* The op's results as they are stored, given the operand that the first is like. */
static int32_t describe_results(graft_primitive primitive, const graft_node *like,
                                graft_node *out_results) {
  const int64_t *sizes = like->shape.sizes;
  const graft_shape steps = {2, {sizes[0], sizes[1] < sizes[2] ? sizes[1] : sizes[2]}};
  int32_t count = 0;
  out_results[count++] = (graft_node){
      .dtype = like->dtype, .shape = {3, {sizes[0], sizes[2], sizes[1]}}, .is_channels_last = true};
  if (primitive == GRAFT_PRIMITIVE_triangular_solve) return count;
  if (primitive == GRAFT_PRIMITIVE_geqrf) {
    out_results[count++] = (graft_node){.dtype = like->dtype, .shape = steps};
    return count;
  }
  if (primitive != GRAFT_PRIMITIVE_cholesky)
    out_results[count++] = (graft_node){.dtype = GRAFT_DTYPE_INT32, .shape = steps};
  out_results[count++] = (graft_node){.dtype = GRAFT_DTYPE_INT32, .shape = {1, {sizes[0]}}};
  return count;
}

/* `b` is `a` again, unless the op solves. */
static const char *verify_operands(graft_primitive primitive, const graft_node *a,
                                   const graft_node *b) {
  REQUIRE(
      graft_dtype_family(graft_dtype_real(a->dtype)) == GRAFT_FAMILY_REAL && b->dtype == a->dtype,
      "linear algebra does not take those dtypes");
  const int64_t *sizes = a->shape.sizes;
  REQUIRE(a->shape.rank == 3 && b->shape.rank == 3 && sizes[0] == b->shape.sizes[0] &&
              sizes[1] == b->shape.sizes[1] && sizes[1] <= INT32_MAX,
          "the matrices do not match");
  REQUIRE(
      sizes[1] == sizes[2] || primitive == GRAFT_PRIMITIVE_lu || primitive == GRAFT_PRIMITIVE_geqrf,
      "a matrix is not square");
  return NULL;
}

const char *graft_matrix_op_verify(const graft_node *op) {
  const graft_node *like = op->operands[op->operand_count - 1];
  const char *fault = verify_operands(op->primitive, op->operands[0], like);
  if (fault) return fault;
  graft_node results[GRAFT_MAX_RESULTS];
  REQUIRE(op->result_count == describe_results(op->primitive, like, results) &&
              op->dtype == like->dtype && op->is_channels_last &&
              graft_shape_equal(&op->shape, &results->shape),
          "its results do not fit its operands");
  return NULL;
}

int32_t graft_build_matrix_op(graft_program *program, graft_primitive primitive, graft_expr a,
                              graft_expr b, const void *attributes, graft_expr *out_results) {
  if (program->failure) return 0;
  const graft_expr operands[] = {a, b ? b : a};
  const char *fault = verify_operands(primitive, a, operands[1]);
  if (fault) {
    graft_program_fail(program, fault);
    return 0;
  }
  graft_node results[GRAFT_MAX_RESULTS];
  const int32_t count = describe_results(primitive, operands[1], results);
  graft_node op = results[0];
  op.primitive = primitive;
  op.operand_count = b ? 2 : 1;
  op.operands = operands;
  op.attributes = attributes;
  graft_expr added = graft_shape_count(&op.shape)
                         ? graft_build_high_level(program, op, results + 1, count - 1)
                         : NULL;
  for (int32_t i = 0; i < count; i++)
    out_results[i] = added ? graft_node_result(added, i)
                           : graft_build_zeros(program, results[i].dtype, &results[i].shape);
  out_results[0] = graft_build_permute(program, out_results[0], exchanged);
  return count;
}

const char *graft_permutation_verify(const graft_node *op) {
  const graft_node *pivots = op->operands[0];
  REQUIRE(pivots->dtype == GRAFT_DTYPE_INT32 && op->dtype == GRAFT_DTYPE_INT64 &&
              pivots->shape.rank == 2 && op->shape.rank == 2 &&
              pivots->shape.sizes[0] == op->shape.sizes[0] &&
              pivots->shape.sizes[1] <= op->shape.sizes[1],
          "the pivots do not fit the rows");
  return NULL;
}

graft_expr graft_build_permutation(graft_program *program, graft_expr pivots, int64_t rows) {
  if (program->failure) return NULL;
  const graft_node op = {.primitive = GRAFT_PRIMITIVE_permutation,
                         .dtype = GRAFT_DTYPE_INT64,
                         .shape = {2, {pivots->shape.sizes[0], rows}},
                         .operand_count = 1,
                         .operands = &pivots};
  if (graft_shape_count(&pivots->shape)) return graft_build_high_level(program, op, NULL, 0);
  return graft_build_expand(program, graft_build_iota(program, &op.shape, 1, 0, 1), &op.shape);
}
