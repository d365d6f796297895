/* The linear algebra of graft/program.h, as a textbook has it: one matrix, in double precision. The
 * interpreter uses it, and so does the library of the device `claiming`. */
#ifndef GRAFT_TESTS_LAPACK_H
#define GRAFT_TESTS_LAPACK_H

#include <complex.h>
#include <graft/program.h>
#include <math.h>
#include <stdbool.h>

/* The IR has a primitive of this name. */
#undef complex
typedef double _Complex lapack_number;

/* `x` is row-major, and starts as the op's last input. `steps` receives the pivots or tau. */
typedef struct lapack_problem {
  int64_t rows, columns;
  lapack_number *x, *steps;
  const lapack_number *triangle;
  int32_t info;
} lapack_problem;

#define X(i, j) p->x[(i)*p->columns + (j)]

static inline double lapack_abs1(lapack_number z) { return fabs(creal(z)) + fabs(cimag(z)); }

static inline void lapack_swap(lapack_number *a, lapack_number *b) {
  const lapack_number old = *a;
  *a = *b;
  *b = old;
}

static inline void lapack_fail(lapack_problem *p, int64_t step) {
  if (!p->info) p->info = (int32_t)step + 1;
}

static inline int64_t lapack_largest(const lapack_problem *p, int64_t column, int64_t first) {
  int64_t best = first;
  for (int64_t i = first; i < p->rows; i++)
    if (lapack_abs1(X(i, column)) > lapack_abs1(X(best, column))) best = i;
  return best;
}

static inline void lapack_solve(lapack_problem *p, const graft_triangular *settings) {
  const int64_t n = p->rows;
  for (int64_t j = 0; j < p->columns; j++)
    for (int64_t step = 0; step < n; step++) {
      const int64_t i = settings->is_upper ? n - 1 - step : step;
      for (int64_t k = 0; k < n; k++)
        if (settings->is_upper ? k > i : k < i) X(i, j) -= p->triangle[i * n + k] * X(k, j);
      if (!settings->is_unit) X(i, j) /= p->triangle[i * n + i];
    }
}

static inline void lapack_cholesky(lapack_problem *p) {
  for (int64_t j = 0; j < p->rows; j++) {
    for (int64_t i = 0; i < j; i++) X(i, j) = 0;
    for (int64_t i = j; i < p->rows; i++)
      for (int64_t k = 0; k < j; k++) X(i, j) -= X(i, k) * conj(X(j, k));
    if (!(creal(X(j, j)) > 0)) lapack_fail(p, j);
    X(j, j) = sqrt(creal(X(j, j)));
    for (int64_t i = j + 1; i < p->rows; i++) X(i, j) /= creal(X(j, j));
  }
}

static inline void lapack_lu(lapack_problem *p) {
  for (int64_t k = 0; k < p->rows && k < p->columns; k++) {
    const int64_t best = lapack_largest(p, k, k);
    p->steps[k] = (double)best + 1;
    for (int64_t j = 0; j < p->columns; j++) lapack_swap(&X(k, j), &X(best, j));
    if (X(k, k) == 0) lapack_fail(p, k);
    for (int64_t i = k + 1; X(k, k) != 0 && i < p->rows; i++) {
      X(i, k) /= X(k, k);
      for (int64_t j = k + 1; j < p->columns; j++) X(i, j) -= X(i, k) * X(k, j);
    }
  }
}

static inline void lapack_geqrf(lapack_problem *p) {
  for (int64_t k = 0; k < p->rows && k < p->columns; k++) {
    const lapack_number alpha = X(k, k);
    double rest = fabs(cimag(alpha));
    for (int64_t i = k + 1; i < p->rows; i++) rest = hypot(rest, cabs(X(i, k)));
    p->steps[k] = 0;
    if (rest == 0) continue;
    const double beta = -copysign(hypot(creal(alpha), rest), creal(alpha));
    p->steps[k] = (beta - alpha) / beta;
    X(k, k) = beta;
    for (int64_t i = k + 1; i < p->rows; i++) X(i, k) /= alpha - beta;
    for (int64_t j = k + 1; j < p->columns; j++) {
      lapack_number sum = X(k, j);
      for (int64_t i = k + 1; i < p->rows; i++) sum += conj(X(i, k)) * X(i, j);
      for (int64_t i = k; i < p->rows; i++)
        X(i, j) -= conj(p->steps[k]) * sum * (i == k ? 1 : X(i, k));
    }
  }
}

/* Returns how many columns the step takes, once it has exchanged their last with the pivot. */
static inline int64_t lapack_ldl_pivot(lapack_problem *p, int64_t k) {
  const double alpha = (1 + sqrt(17)) / 8, own = lapack_abs1(X(k, k));
  p->steps[k] = (double)k + 1;
  if (k + 1 == p->rows) return 1;
  const int64_t row = lapack_largest(p, k, k + 1);
  const double below = lapack_abs1(X(row, k));
  double in_row = 0;
  for (int64_t j = k; j < p->rows; j++)
    if (j != row) in_row = fmax(in_row, lapack_abs1(X(row, j)));
  if (own >= alpha * below || own * in_row >= alpha * below * below) return 1;
  const int64_t count = lapack_abs1(X(row, row)) >= alpha * in_row ? 1 : 2, last = k + count - 1;
  p->steps[k] = p->steps[last] = count == 1 ? (double)row + 1 : -(double)row - 1;
  for (int64_t j = k; j < p->rows; j++) lapack_swap(&X(last, j), &X(row, j));
  for (int64_t i = k; i < p->rows; i++) lapack_swap(&X(i, last), &X(i, row));
  return count;
}

/* It keeps both triangles of what is left. */
static inline void lapack_ldl(lapack_problem *p, const graft_ldl *settings) {
  const int64_t n = p->rows;
  for (int64_t i = 0; i < n; i++) {
    if (settings->is_hermitian) X(i, i) = creal(X(i, i));
    for (int64_t j = 0; j < i; j++) X(j, i) = settings->is_hermitian ? conj(X(i, j)) : X(i, j);
  }
  for (int64_t k = 0, count; k < n; k += count) {
    count = lapack_ldl_pivot(p, k);
    const int64_t l = k + count - 1;
    const lapack_number determinant = count == 1 ? X(k, k) : X(k, k) * X(l, l) - X(k, l) * X(l, k);
    if (determinant == 0) lapack_fail(p, k);
    for (int64_t i = l + 1; determinant != 0 && i < n; i++) {
      const lapack_number x = X(i, k), y = X(i, l);
      X(i, l) = (y * X(k, k) - x * X(k, l)) / determinant;
      X(i, k) = (count == 1 ? x : x * X(l, l) - y * X(l, k)) / determinant;
      for (int64_t j = l + 1; j < n; j++)
        for (int64_t t = k; t <= l; t++) X(i, j) -= X(i, t) * X(t, j);
    }
  }
  for (int64_t i = 0; i < n; i++)
    for (int64_t j = i + 1; j < n; j++) X(i, j) = 0;
}

#undef X

static inline void lapack_run(lapack_problem *p, graft_library_op op, const void *attributes) {
  p->info = 0;
  if (op == GRAFT_LIBRARY_TRIANGULAR_SOLVE) lapack_solve(p, attributes);
  if (op == GRAFT_LIBRARY_CHOLESKY) lapack_cholesky(p);
  if (op == GRAFT_LIBRARY_LU) lapack_lu(p);
  if (op == GRAFT_LIBRARY_GEQRF) lapack_geqrf(p);
  if (op == GRAFT_LIBRARY_LDL) lapack_ldl(p, attributes);
}

#endif
