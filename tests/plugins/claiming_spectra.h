/* The part of claiming.c's library that has eigh and the SVD, in real and complex dtypes. */
#ifndef GRAFT_TESTS_CLAIMING_SPECTRA_H
#define GRAFT_TESTS_CLAIMING_SPECTRA_H

#include <graft/program.h>

#include "../compiler/interpreter/naive_spectra.h"

/* For ctypes. If it is not 0, it is the info of a batch's last matrix. */
GRAFT_EXPORT int claiming_last_info;

static inline bool spectra_is_double(const graft_tensor *tensor) {
  return tensor->dtype == GRAFT_DTYPE_FLOAT64 || tensor->dtype == GRAFT_DTYPE_COMPLEX128;
}

/* Copies the matrix with that number from a tensor, or to it. A tensor of rank 2 has one column. */
static inline void spectra_copy(const graft_tensor *tensor, int64_t number, naive_matrix matrix) {
  const bool is_double = spectra_is_double(tensor);
  const int parts = (int)tensor->element_size_bytes / (is_double ? 8 : 4);
  const int64_t *strides = tensor->strides, columns = tensor->rank > 2 ? tensor->sizes[2] : 1;
  void *start = (char *)tensor->handle + tensor->offset_bytes;
  for (int64_t i = 0; i < tensor->sizes[1]; i++)
    for (int64_t j = 0; j < columns; j++)
      for (int part = 0; part < parts; part++) {
        const int64_t element = number * strides[0] + i * strides[1] + (j ? j * strides[2] : 0);
        double *ours = (double *)&NAIVE_AT(matrix, i, j) + part;
        const int64_t at = element * parts + part;
        if (tensor->access == GRAFT_ACCESS_READ)
          *ours = is_double ? ((double *)start)[at] : ((float *)start)[at];
        else if (is_double)
          ((double *)start)[at] = *ours;
        else
          ((float *)start)[at] = (float)*ours;
      }
}

/* Returns whether the matrix is as program.h promises. */
static inline bool spectra_factor(const graft_library_call *call, int64_t number) {
  const graft_tensor *given = call->inputs[0], *const *results = call->outputs;
  const int64_t rows = given->sizes[1], columns = given->sizes[2];
  const naive_matrix a = naive_identity(rows, columns), u = naive_identity(rows, rows);
  const naive_matrix v = naive_identity(columns, columns);
  double *values = calloc((size_t)columns, sizeof *values);
  if (!values) abort();
  spectra_copy(given, number, a);
  bool is_as_promised = rows >= columns;
  for (int64_t i = 0; i < rows * columns; i++) is_as_promised &= cabs(a.elements[i]) < 4;

  const bool is_eigh = call->op == GRAFT_LIBRARY_EIGH;
  const bool has_converged = is_eigh ? naive_eigh(a, values, u) : naive_svd(a, values, u, v);
  int32_t *info = (int32_t *)((char *)results[1]->handle + results[1]->offset_bytes);
  info[number] =
      number + 1 == given->sizes[0] && claiming_last_info ? claiming_last_info : !has_converged;
  for (int64_t i = 0; i < columns; i++) NAIVE_AT(a, i, 0) = values[i];
  spectra_copy(results[0], number, a);
  if (call->output_count > 2) {
    is_as_promised &= results[2]->strides[1] == 1;
    spectra_copy(results[2], number, u);
  }
  if (call->output_count > 3) {
    for (int64_t i = 0; i < columns; i++)
      for (int64_t j = 0; j < columns; j++) NAIVE_AT(a, i, j) = conj(NAIVE_AT(v, j, i));
    spectra_copy(results[3], number, a);
  }
  free(a.elements);
  free(u.elements);
  free(v.elements);
  free(values);
  return is_as_promised;
}

#endif
