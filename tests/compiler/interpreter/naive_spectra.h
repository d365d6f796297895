/* Eigenvalues and singular values by one rotation at a time, in double precision. The interpreter
 * and the library of tests/plugins/claiming.c share these. Real matrices stay real. */
#ifndef GRAFT_TESTS_NAIVE_SPECTRA_H
#define GRAFT_TESTS_NAIVE_SPECTRA_H

#include <complex.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

enum { NAIVE_MAX_SWEEPS = 100 };

typedef double _Complex naive_number;

/* Column-major. */
typedef struct naive_matrix {
  int64_t rows, columns;
  naive_number *elements;
} naive_matrix;

#define NAIVE_AT(matrix, row, column) ((matrix).elements[(column) * (matrix).rows + (row)])

/* Its elements go to free(). */
static inline naive_matrix naive_identity(int64_t rows, int64_t columns) {
  naive_matrix made = {rows, columns, calloc((size_t)(rows * columns), sizeof(naive_number))};
  if (!made.elements) abort();
  for (int64_t i = 0; i < rows && i < columns; i++) NAIVE_AT(made, i, i) = 1;
  return made;
}

/* G is the identity but for [[x, -conj(y)], [y, conj(x)]] in rows and columns i and j. */
typedef struct naive_rotation {
  int64_t i, j;
  naive_number x, y;
} naive_rotation;

static inline naive_rotation naive_rotation_along(int64_t i, int64_t j, naive_number x,
                                                  naive_number y) {
  const double length = hypot(cabs(x), cabs(y));
  return y == 0 ? (naive_rotation){i, j, 1, 0} : (naive_rotation){i, j, x / length, y / length};
}

/* A = A G */
static inline void naive_rotate_columns(naive_matrix a, naive_rotation g) {
  for (int64_t k = 0; k < a.rows; k++) {
    const naive_number p = NAIVE_AT(a, k, g.i), q = NAIVE_AT(a, k, g.j);
    NAIVE_AT(a, k, g.i) = p * g.x + q * g.y;
    NAIVE_AT(a, k, g.j) = q * conj(g.x) - p * conj(g.y);
  }
}

/* A = G^H A */
static inline void naive_rotate_rows(naive_matrix a, naive_rotation g) {
  for (int64_t k = 0; k < a.columns; k++) {
    const naive_number p = NAIVE_AT(a, g.i, k), q = NAIVE_AT(a, g.j, k);
    NAIVE_AT(a, g.i, k) = p * conj(g.x) + q * conj(g.y);
    NAIVE_AT(a, g.j, k) = q * g.x - p * g.y;
  }
}

/* It makes [[upper, conj(off)], [off, lower]] diagonal. */
static inline naive_rotation naive_jacobi_rotation(int64_t i, int64_t j, double upper, double lower,
                                                   naive_number off) {
  const double half_gap = (upper - lower) / 2;
  const double far = half_gap + copysign(hypot(half_gap, cabs(off)), half_gap);
  return naive_rotation_along(i, j, far, off);
}

/* Sorts the values, and with them the columns of two matrices. */
static inline void naive_sort(double *values, bool is_descending, naive_matrix a, naive_matrix b) {
  for (int64_t i = 0; i < a.columns; i++)
    for (int64_t j = i + 1; j < a.columns; j++) {
      const double first = values[i];
      if (is_descending ? values[j] <= first : values[j] >= first) continue;
      values[i] = values[j];
      values[j] = first;
      naive_rotate_columns(a, (naive_rotation){i, j, 0, 1});
      naive_rotate_columns(b, (naive_rotation){i, j, 0, 1});
    }
}

/* These two overwrite `a`, take identities for the vectors, and return whether they converged. */
static inline bool naive_eigh(naive_matrix a, double *out_values, naive_matrix v) {
  bool has_turned = true;
  for (int sweep = 0; has_turned && sweep < NAIVE_MAX_SWEEPS; sweep++) {
    has_turned = false;
    for (int64_t i = 0; i < a.rows; i++)
      for (int64_t j = i + 1; j < a.rows; j++) {
        if (cabs(NAIVE_AT(a, j, i)) < 0x1p-60) continue;
        const naive_rotation g = naive_jacobi_rotation(i, j, creal(NAIVE_AT(a, i, i)),
                                                       creal(NAIVE_AT(a, j, j)), NAIVE_AT(a, j, i));
        naive_rotate_rows(a, g);
        naive_rotate_columns(a, g);
        naive_rotate_columns(v, g);
        NAIVE_AT(a, i, j) = NAIVE_AT(a, j, i) = 0;
        has_turned = true;
      }
  }
  for (int64_t i = 0; i < a.rows; i++) out_values[i] = creal(NAIVE_AT(a, i, i));
  naive_sort(out_values, false, a, v);
  return !has_turned;
}

static inline naive_number naive_inner_product(naive_matrix a, int64_t i, int64_t j) {
  naive_number sum = 0;
  for (int64_t k = 0; k < a.rows; k++) sum += conj(NAIVE_AT(a, k, i)) * NAIVE_AT(a, k, j);
  return sum;
}

/* `u` is square. */
static inline bool naive_svd(naive_matrix a, double *out_values, naive_matrix u, naive_matrix v) {
  bool has_turned = true;
  for (int sweep = 0; has_turned && sweep < NAIVE_MAX_SWEEPS; sweep++) {
    has_turned = false;
    for (int64_t i = 0; i < a.columns; i++)
      for (int64_t j = i + 1; j < a.columns; j++) {
        const double upper = creal(naive_inner_product(a, i, i));
        const double lower = creal(naive_inner_product(a, j, j));
        const naive_number off = naive_inner_product(a, j, i);
        if (fmin(upper, lower) < 0x1p-200 || cabs(off) <= 0x1p-50 * sqrt(upper * lower)) continue;
        naive_rotate_columns(a, naive_jacobi_rotation(i, j, upper, lower, off));
        naive_rotate_columns(v, naive_jacobi_rotation(i, j, upper, lower, off));
        has_turned = true;
      }
  }
  for (int64_t j = 0; j < a.columns; j++) out_values[j] = sqrt(creal(naive_inner_product(a, j, j)));
  naive_sort(out_values, true, a, v);
  for (int64_t j = 0; j < a.columns; j++) {
    for (int64_t i = j + 1; i < a.rows; i++) {
      const naive_rotation g = naive_rotation_along(j, i, NAIVE_AT(a, j, j), NAIVE_AT(a, i, j));
      naive_rotate_rows(a, g);
      naive_rotate_columns(u, g);
    }
    const naive_number corner = NAIVE_AT(a, j, j);
    for (int64_t i = 0; corner != 0 && i < u.rows; i++) NAIVE_AT(u, i, j) *= corner / cabs(corner);
  }
  return !has_turned;
}

#endif
