/* Eigenvalues and singular values by one rotation at a time, in double precision. The interpreter
 * and the library of tests/plugins/claiming.c share these. Real matrices stay real. */
#ifndef GRAFT_TESTS_PLAIN_SPECTRA_H
#define GRAFT_TESTS_PLAIN_SPECTRA_H

#include <complex.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

enum { PLAIN_MAX_SWEEPS = 100 };

/* Column-major. */
typedef struct plain_matrix {
  int64_t rows, columns;
  double complex *elements;
} plain_matrix;

#define PLAIN_AT(matrix, row, column) ((matrix).elements[(column) * (matrix).rows + (row)])

/* Its elements go to free(). */
static inline plain_matrix plain_identity(int64_t rows, int64_t columns) {
  plain_matrix made = {rows, columns, calloc((size_t)(rows * columns), sizeof(double complex))};
  if (!made.elements) abort();
  for (int64_t i = 0; i < rows && i < columns; i++) PLAIN_AT(made, i, i) = 1;
  return made;
}

/* G is the identity but for [[x, -conj(y)], [y, conj(x)]] in rows and columns i and j. */
typedef struct plain_rotation {
  int64_t i, j;
  double complex x, y;
} plain_rotation;

static inline plain_rotation plain_rotation_along(int64_t i, int64_t j, double complex x,
                                                  double complex y) {
  const double length = hypot(cabs(x), cabs(y));
  return y == 0 ? (plain_rotation){i, j, 1, 0} : (plain_rotation){i, j, x / length, y / length};
}

/* A = A G */
static inline void plain_rotate_columns(plain_matrix a, plain_rotation g) {
  for (int64_t k = 0; k < a.rows; k++) {
    const double complex p = PLAIN_AT(a, k, g.i), q = PLAIN_AT(a, k, g.j);
    PLAIN_AT(a, k, g.i) = p * g.x + q * g.y;
    PLAIN_AT(a, k, g.j) = q * conj(g.x) - p * conj(g.y);
  }
}

/* A = G^H A */
static inline void plain_rotate_rows(plain_matrix a, plain_rotation g) {
  for (int64_t k = 0; k < a.columns; k++) {
    const double complex p = PLAIN_AT(a, g.i, k), q = PLAIN_AT(a, g.j, k);
    PLAIN_AT(a, g.i, k) = p * conj(g.x) + q * conj(g.y);
    PLAIN_AT(a, g.j, k) = q * g.x - p * g.y;
  }
}

/* It makes [[upper, conj(off)], [off, lower]] diagonal. */
static inline plain_rotation plain_jacobi_rotation(int64_t i, int64_t j, double upper, double lower,
                                                   double complex off) {
  const double half_gap = (upper - lower) / 2;
  const double far = half_gap + copysign(hypot(half_gap, cabs(off)), half_gap);
  return plain_rotation_along(i, j, far, off);
}

/* Sorts the values, and with them the columns of two matrices. */
static inline void plain_sort(double *values, bool is_descending, plain_matrix a, plain_matrix b) {
  for (int64_t i = 0; i < a.columns; i++)
    for (int64_t j = i + 1; j < a.columns; j++) {
      const double first = values[i];
      if (is_descending ? values[j] <= first : values[j] >= first) continue;
      values[i] = values[j];
      values[j] = first;
      plain_rotate_columns(a, (plain_rotation){i, j, 0, 1});
      plain_rotate_columns(b, (plain_rotation){i, j, 0, 1});
    }
}

/* These two overwrite `a`, take identities for the vectors, and return whether they converged. */
static inline bool plain_eigh(plain_matrix a, double *out_values, plain_matrix v) {
  bool has_turned = true;
  for (int sweep = 0; has_turned && sweep < PLAIN_MAX_SWEEPS; sweep++) {
    has_turned = false;
    for (int64_t i = 0; i < a.rows; i++)
      for (int64_t j = i + 1; j < a.rows; j++) {
        if (cabs(PLAIN_AT(a, j, i)) < 0x1p-60) continue;
        const plain_rotation g = plain_jacobi_rotation(i, j, creal(PLAIN_AT(a, i, i)),
                                                       creal(PLAIN_AT(a, j, j)), PLAIN_AT(a, j, i));
        plain_rotate_rows(a, g);
        plain_rotate_columns(a, g);
        plain_rotate_columns(v, g);
        PLAIN_AT(a, i, j) = PLAIN_AT(a, j, i) = 0;
        has_turned = true;
      }
  }
  for (int64_t i = 0; i < a.rows; i++) out_values[i] = creal(PLAIN_AT(a, i, i));
  plain_sort(out_values, false, a, v);
  return !has_turned;
}

static inline double complex plain_inner_product(plain_matrix a, int64_t i, int64_t j) {
  double complex sum = 0;
  for (int64_t k = 0; k < a.rows; k++) sum += conj(PLAIN_AT(a, k, i)) * PLAIN_AT(a, k, j);
  return sum;
}

/* `u` is square. */
static inline bool plain_svd(plain_matrix a, double *out_values, plain_matrix u, plain_matrix v) {
  bool has_turned = true;
  for (int sweep = 0; has_turned && sweep < PLAIN_MAX_SWEEPS; sweep++) {
    has_turned = false;
    for (int64_t i = 0; i < a.columns; i++)
      for (int64_t j = i + 1; j < a.columns; j++) {
        const double upper = creal(plain_inner_product(a, i, i));
        const double lower = creal(plain_inner_product(a, j, j));
        const double complex off = plain_inner_product(a, j, i);
        if (fmin(upper, lower) < 0x1p-200 || cabs(off) <= 0x1p-50 * sqrt(upper * lower)) continue;
        plain_rotate_columns(a, plain_jacobi_rotation(i, j, upper, lower, off));
        plain_rotate_columns(v, plain_jacobi_rotation(i, j, upper, lower, off));
        has_turned = true;
      }
  }
  for (int64_t j = 0; j < a.columns; j++) out_values[j] = sqrt(creal(plain_inner_product(a, j, j)));
  plain_sort(out_values, true, a, v);
  for (int64_t j = 0; j < a.columns; j++) {
    for (int64_t i = j + 1; i < a.rows; i++) {
      const plain_rotation g = plain_rotation_along(j, i, PLAIN_AT(a, j, j), PLAIN_AT(a, i, j));
      plain_rotate_rows(a, g);
      plain_rotate_columns(u, g);
    }
    const double complex corner = PLAIN_AT(a, j, j);
    for (int64_t i = 0; corner != 0 && i < u.rows; i++) PLAIN_AT(u, i, j) *= corner / cabs(corner);
  }
  return !has_turned;
}

#endif
