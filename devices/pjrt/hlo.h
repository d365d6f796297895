/* Writes StableHLO as text, in MLIR's generic form, which changes least between versions. */
#ifndef GRAFT_DEVICES_PJRT_HLO_H
#define GRAFT_DEVICES_PJRT_HLO_H

#include <stdio.h>

#include "pjrt/types.h"

enum { HLO_MAX_RANK = GRAFT_PROGRAM_MAX_RANK + 1 };

typedef struct hlo_shape {
  int32_t rank;
  int64_t sizes[HLO_MAX_RANK];
} hlo_shape;

typedef struct hlo_value {
  const pjrt_type *type;
  hlo_shape shape;
  int32_t id;
} hlo_value;

typedef struct hlo {
  FILE *file;
  char *text;
  size_t length;
  int32_t value_count;
} hlo;

/* The text of an attribute. It is returned by value, so it is valid until the end of the
 * expression. */
typedef struct hlo_text {
  char text[24 * HLO_MAX_RANK];
} hlo_text;

#define HLO_SCALAR ((hlo_shape){0})
#define HLO_VECTOR(length) ((hlo_shape){1, {length}})
#define HLO_OPERANDS(...)           \
  (const hlo_value[]){__VA_ARGS__}, \
      (int32_t)(sizeof((hlo_value[]){__VA_ARGS__}) / sizeof(hlo_value))

int64_t hlo_count(const hlo_shape *shape);
hlo_text hlo_array(const int64_t *items, int32_t count);

/* ------------------------------------------------------------------ The function */

/* Call these in order, with an argument or result at a time. */
graft_status hlo_open(hlo *code);
hlo_value hlo_argument(hlo *code, const pjrt_type *type, int64_t length, int32_t donated_to);
void hlo_start_body(hlo *code, const hlo_value *like_results, int32_t count);

/* May come first in the body, with all the arguments. Puts the rest of the body in a second
 * function, which starts only when the custom call `target` has returned. */
void hlo_start_with_custom_call(hlo *code, const char *target, const hlo_value *arguments,
                                int32_t count, const hlo_value *like_results, int32_t result_count);

/* The text goes to free(). It is NULL if the host ran out of memory. */
char *hlo_close(hlo *code, const hlo_value *results, int32_t count);

/* ------------------------------------------------------------------ Ops */

/* The result has the type and shape of `like`. An op with no dialect is StableHLO's. */
hlo_value hlo_op(hlo *code, const char *op, hlo_value like, const hlo_value *operands,
                 int32_t count, const char *attributes, ...) GRAFT_PRINTF(6);

/* An op whose region combines two elements by the op `combiner_op`, or with NULL, takes the second.
 */
hlo_value hlo_combining_op(hlo *code, const char *op, hlo_value like, const hlo_value *operands,
                           int32_t count, const char *combiner_op, const char *attributes);

/* Each element's own index along `dim`, as an int64. */
hlo_value hlo_iota(hlo *code, hlo_shape shape, int32_t dim);

/* The indices that sort it stably, by a comparison of two scalars. */
hlo_value hlo_argsort(hlo *code, hlo_value keys, int32_t dim,
                      hlo_value (*is_before)(hlo *code, hlo_value a, hlo_value b));

/* The low bits of `bits` are the element, as it is stored. */
hlo_value hlo_constant(hlo *code, const pjrt_type *type, hlo_shape shape, uint64_t bits);
hlo_value hlo_number_like(hlo *code, hlo_value like, double number);

hlo_value hlo_unary(hlo *code, const char *op, hlo_value operand);
hlo_value hlo_binary(hlo *code, const char *op, hlo_value left, hlo_value right);
hlo_value hlo_compare(hlo *code, const char *direction, hlo_value left, hlo_value right);
hlo_value hlo_select(hlo *code, hlo_value condition, hlo_value then, hlo_value otherwise);
hlo_value hlo_convert(hlo *code, hlo_value value, const pjrt_type *type);

/* The same bytes. Where the elements' sizes differ, it takes and gives a vector. */
hlo_value hlo_bitcast(hlo *code, hlo_value value, const pjrt_type *type);

hlo_value hlo_reshape(hlo *code, hlo_value value, hlo_shape shape);
hlo_value hlo_flatten(hlo *code, hlo_value value);

/* From a scalar, or from the same rank. */
hlo_value hlo_broadcast(hlo *code, hlo_value value, hlo_shape shape);

/* A slice of `length` elements of the last dimension, from `first`, padded with zeros past the
 * end. */
hlo_value hlo_window(hlo *code, hlo_value value, int64_t first, int64_t length);

/* dynamic_update_slice: `vector` with `part` written at the scalar index `start`. */
hlo_value hlo_update(hlo *code, hlo_value vector, hlo_value part, hlo_value start);

#endif
