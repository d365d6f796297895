/* eigh, svd and schur. Their vectors are not unique, so tests compare what those multiply to. */
#include "compiler/ir/spectral.h"

#include "tests/compiler/interpreter/naive_spectra.h"
#include "tests/compiler/interpreter/points.h"

/* T = G^H T G, and Z = Z G. */
static void turn(naive_matrix t, naive_matrix z, naive_rotation g) {
  naive_rotate_rows(t, g);
  naive_rotate_columns(t, g);
  naive_rotate_columns(z, g);
}

static void make_hessenberg(naive_matrix t, naive_matrix z) {
  for (int64_t j = 0; j < t.columns; j++)
    for (int64_t i = j + 2; i < t.rows; i++) {
      turn(t, z, naive_rotation_along(j + 1, i, NAIVE_AT(t, j + 1, j), NAIVE_AT(t, i, j)));
      NAIVE_AT(t, i, j) = 0;
    }
}

/* Turns the block's first row towards the first column of T^2 - trace T + determinant. */
static void francis_step(naive_matrix t, naive_matrix z, int64_t first, naive_number trace,
                         naive_number determinant) {
  naive_number column[3] = {determinant};
  for (int64_t i = 0; i < 3; i++) {
    column[i] -= trace * NAIVE_AT(t, first + i, first);
    for (int64_t k = first; k < first + 2; k++)
      column[i] += NAIVE_AT(t, first + i, k) * NAIVE_AT(t, k, first);
  }
  const naive_rotation g = naive_rotation_along(first + 1, first + 2, column[1], column[2]);
  turn(t, z, g);
  turn(t, z,
       naive_rotation_along(first, first + 1, column[0],
                            conj(g.x) * column[1] + conj(g.y) * column[2]));
  make_hessenberg(t, z);
}

static bool schur(naive_matrix t, naive_matrix z) {
  make_hessenberg(t, z);
  int64_t last = t.rows - 1;
  for (int64_t step = 1; last > 1 && step < NAIVE_MAX_SWEEPS * t.rows; step++) {
    int64_t first = last;
    while (first && cabs(NAIVE_AT(t, first, first - 1)) > 0x1p-50) first--;
    if (first) NAIVE_AT(t, first, first - 1) = 0;
    if (last - first < 2) {
      last = first - 1;
      continue;
    }
    const naive_number upper = NAIVE_AT(t, last - 1, last - 1);
    const naive_number lower = NAIVE_AT(t, last, last) + (step % 10 == 0); /* Against cycles. */
    francis_step(t, z, first, upper + lower,
                 upper * lower - NAIVE_AT(t, last, last - 1) * NAIVE_AT(t, last - 1, last));
  }
  return last <= 1;
}

/* T and U are stored column by column and V^H row by row, so each has the order of `matrices`. */
static void store_result(const graft_node *result, const double *values, bool has_converged,
                         const naive_matrix *matrices, scalar *out) {
  const int32_t index = result->result_index;
  const int64_t count = graft_shape_count(&result->shape) / result->shape.sizes[0];
  const graft_dtype part = graft_dtype_real(result->dtype);
  for (int64_t i = 0; i < count; i++) {
    naive_number z = index == GRAFT_SPECTRAL_INFO ? !has_converged
                     : result->shape.rank == 2    ? values[i]
                                                  : matrices[index].elements[i];
    if (index == GRAFT_SPECTRAL_RIGHT_VECTORS) z = conj(z);
    out[i] = scalar_of_real(part, creal(z));
    if (part != result->dtype)
      out[i] = scalar_of_parts(result->dtype, out[i], scalar_of_real(part, cimag(z)));
  }
}

static naive_number number_of(graft_dtype dtype, scalar value) {
  const graft_dtype part = graft_dtype_real(dtype);
  if (part == dtype) return scalar_to_real(dtype, value);
  return scalar_to_real(part, scalar_part(dtype, value, 0)) +
         scalar_to_real(part, scalar_part(dtype, value, 1)) * (naive_number)_Complex_I;
}

void interpret_spectral(const interpreter *state, const graft_node *op, const graft_node *result,
                        scalar *out) {
  const graft_node *operand = op->operands[0];
  const int64_t batch = operand->shape.sizes[0];
  const int64_t rows = operand->shape.sizes[1], columns = operand->shape.sizes[2];
  double *values = interpreter_allocate(columns, sizeof *values);
  for (int64_t number = 0; number < batch; number++) {
    const naive_matrix a = naive_identity(rows, columns), u = naive_identity(rows, rows);
    const naive_matrix v = naive_identity(columns, columns);
    for (int64_t i = 0; i < rows; i++)
      for (int64_t j = 0; j < columns; j++)
        NAIVE_AT(a, i, j) =
            number_of(operand->dtype, operand_at(state, op, 0, &(point){.at = {number, i, j}}));
    const bool has_converged = op->primitive == GRAFT_PRIMITIVE_eigh  ? naive_eigh(a, values, u)
                               : op->primitive == GRAFT_PRIMITIVE_svd ? naive_svd(a, values, u, v)
                                                                      : schur(a, u);
    const naive_matrix matrices[] = {[GRAFT_SPECTRAL_VALUES] = a,
                                     [GRAFT_SPECTRAL_VECTORS] = u,
                                     [GRAFT_SPECTRAL_RIGHT_VECTORS] = v};
    store_result(result, values, has_converged, matrices,
                 out + number * (graft_shape_count(&result->shape) / batch));
    free(a.elements);
    free(u.elements);
    free(v.elements);
  }
  free(values);
}
