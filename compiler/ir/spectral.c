#include "compiler/ir/spectral.h"

#include "compiler/ir/verify.h"

static graft_node column_major(graft_dtype dtype, int64_t batch, int64_t rows, int64_t columns) {
  return (graft_node){
      .dtype = dtype, .shape = {3, {batch, columns, rows}}, .is_channels_last = true};
}

static int32_t describe_results(graft_primitive primitive, const graft_node *matrix,
                                int64_t vector_count, graft_node *out_results) {
  const graft_dtype dtype = matrix->dtype;
  const int64_t batch = matrix->shape.sizes[0], rows = matrix->shape.sizes[1];
  const int64_t columns = matrix->shape.sizes[2];
  out_results[GRAFT_SPECTRAL_VALUES] =
      primitive == GRAFT_PRIMITIVE_schur
          ? column_major(dtype, batch, rows, columns)
          : (graft_node){.dtype = graft_dtype_real(dtype), .shape = {2, {batch, columns}}};
  out_results[GRAFT_SPECTRAL_INFO] =
      (graft_node){.dtype = GRAFT_DTYPE_INT32, .shape = {1, {batch}}};
  out_results[GRAFT_SPECTRAL_VECTORS] = column_major(dtype, batch, rows, vector_count);
  out_results[GRAFT_SPECTRAL_RIGHT_VECTORS] =
      (graft_node){.dtype = dtype, .shape = {3, {batch, columns, columns}}};
  return !vector_count ? 2 : primitive == GRAFT_PRIMITIVE_svd ? 4 : 3;
}

int32_t graft_build_spectral(graft_program *program, graft_primitive primitive, graft_expr matrix,
                             int64_t vector_count, graft_expr *out_results) {
  if (program->failure) return 0;
  graft_node results[GRAFT_MAX_RESULTS];
  const int32_t count = describe_results(primitive, matrix, vector_count, results);
  results[0].primitive = primitive;
  results[0].operand_count = 1;
  results[0].operands = &matrix;
  graft_expr op = graft_build_high_level(program, results[0], results + 1, count - 1);
  for (int32_t i = 0; op && i < count; i++) {
    out_results[i] = graft_node_result(op, i);
    if (results[i].is_channels_last)
      out_results[i] = graft_build_permute(program, out_results[i], (const int32_t[]){0, 2, 1});
  }
  return program->failure ? 0 : count;
}

const char *graft_spectral_verify(const graft_node *op) {
  const graft_node *matrix = op->operands[0];
  const int64_t rows = matrix->shape.sizes[1], columns = matrix->shape.sizes[2];
  REQUIRE(graft_dtype_family(graft_dtype_real(matrix->dtype)) == GRAFT_FAMILY_REAL,
          "a factorisation does not take that dtype");
  REQUIRE(matrix->shape.rank == 3 &&
              (op->primitive == GRAFT_PRIMITIVE_svd ? rows >= columns : rows == columns),
          "a factorisation does not take that shape");
  REQUIRE(op->result_count > GRAFT_SPECTRAL_INFO, "it has the wrong number of results");
  return NULL;
}
