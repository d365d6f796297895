/* One matrix of a batch in device memory, as a kernel template sees it. */
#ifndef GRAFT_TEMPLATES_MATRIX_DENSE_H
#define GRAFT_TEMPLATES_MATRIX_DENSE_H

#include "compiler/templates/matrix/element.h"

/* The start and the strides count real numbers. An imaginary part follows its real part. */
typedef struct graft_dense {
  const graft_kir_variable *memory;
  graft_kir_value start, row_stride, column_stride;
  bool is_complex;
} graft_dense;

/* The matrix with that number, of a tensor that is [batch, rows, columns]. In [batch, rows] it is
 * one column, and in [batch] one element. Integers count as real numbers.
 *
 * An operand's strides are arguments. A result is row-major, or column-major if it
 * `is_channels_last`, and its unit stride is a constant. */
graft_dense graft_dense_of_operand(graft_template *state, int32_t operand, graft_kir_value number);
graft_dense graft_dense_of_result(graft_template *state, int32_t result, graft_kir_value number);

/* The same of column-major matrices that follow each other in graft_template_scratch. */
graft_dense graft_dense_of_scratch(graft_template *state, const graft_place *place,
                                   graft_dtype dtype, int64_t rows, int64_t columns,
                                   graft_kir_value number);

graft_dense graft_dense_transposed(graft_dense matrix);

/* In real numbers, for graft_kir_load_vector and the like. `column` may be NULL for 0. */
graft_kir_value graft_dense_offset(graft_kir_builder *kir, const graft_dense *matrix,
                                   graft_kir_value row, graft_kir_value column);

/* Loads here, and returns what was loaded. */
graft_element graft_dense_load(graft_kir_builder *kir, const graft_dense *matrix,
                               graft_kir_value row, graft_kir_value column);

/* A real value gets an imaginary part of 0 if the matrix is complex. */
void graft_dense_store(graft_kir_builder *kir, const graft_dense *matrix, graft_kir_value row,
                       graft_kir_value column, graft_element value);

#endif
