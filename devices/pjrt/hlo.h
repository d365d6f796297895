/* Writes StableHLO as text, in MLIR's generic form, which changes least between versions. */
#ifndef GRAFT_DEVICES_PJRT_HLO_H
#define GRAFT_DEVICES_PJRT_HLO_H

#include <stdio.h>

#include "pjrt/types.h"

enum { HLO_MAX_RANK = GRAFT_PROGRAM_MAX_RANK + 1, HLO_RECENT_CONSTANTS = 32 };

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

  /* A ring of the current block's latest constants. Repeating them would slow the compiler. */
  struct hlo_known_constant {
    hlo_value value;
    uint64_t bits;
  } constants[HLO_RECENT_CONSTANTS];
  size_t constant_count;
} hlo;

/* The text of an attribute. It is returned by value, so it is valid until the end of the
 * expression. */
typedef struct hlo_text {
  char text[48 * HLO_MAX_RANK];
} hlo_text;

#define HLO_SCALAR ((hlo_shape){0})
#define HLO_VECTOR(length) ((hlo_shape){1, {length}})
#define HLO_OPERANDS(...)           \
  (const hlo_value[]){__VA_ARGS__}, \
      (int32_t)(sizeof((hlo_value[]){__VA_ARGS__}) / sizeof(hlo_value))

int64_t hlo_count(const hlo_shape *shape);
hlo_text hlo_array(const int64_t *items, int32_t count);
hlo_text hlo_pairs(const int64_t *firsts, const int64_t *seconds, int32_t count);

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

hlo_value hlo_plain_op(hlo *code, const char *op, hlo_value like, const hlo_value *operands,
                       int32_t count);

/* An op with regions or several results, while it is being written. It borrows both lists. */
typedef struct hlo_nest {
  const hlo_value *operands, *results;
  int32_t operand_count, result_count, region_count;
} hlo_nest;

/* Call these in order, with the middle two for each region. The results and a region's arguments
 * come with their types and shapes, and get their ids. */
hlo_nest hlo_begin_nest(hlo *code, const char *op, const hlo_value *operands, int32_t count,
                        hlo_value *results, int32_t result_count);
void hlo_begin_region(hlo *code, hlo_nest *nest, hlo_value *arguments, int32_t count);
void hlo_end_region(hlo *code, const hlo_value *returned, int32_t count);
void hlo_end_nest(hlo *code, const hlo_nest *nest, const char *attributes);

/* An op whose region combines two elements by the op `combiner_op`, or with NULL, takes the second.
 */
hlo_value hlo_combining_op(hlo *code, const char *op, hlo_value like, const hlo_value *operands,
                           int32_t count, const char *combiner_op, const char *attributes);

/* Each element's own index along `dim`. */
hlo_value hlo_iota(hlo *code, const pjrt_type *type, hlo_shape shape, int32_t dim);

/* The low bits of `bits` are the element, as it is stored. */
hlo_value hlo_constant(hlo *code, const pjrt_type *type, hlo_shape shape, uint64_t bits);
hlo_value hlo_number_like(hlo *code, hlo_value like, double number);

hlo_value hlo_unary(hlo *code, const char *op, hlo_value operand);
hlo_value hlo_binary(hlo *code, const char *op, hlo_value left, hlo_value right);
hlo_value hlo_compare(hlo *code, const char *direction, hlo_value left, hlo_value right);
hlo_value hlo_select(hlo *code, hlo_value condition, hlo_value then, hlo_value otherwise);
hlo_value hlo_convert(hlo *code, hlo_value value, const pjrt_type *type);
hlo_value hlo_is_finite(hlo *code, hlo_value value);

/* Whether all hold, as a scalar. */
hlo_value hlo_all(hlo *code, hlo_value conditions);

/* The same bytes. Where the elements' sizes differ, it takes and gives a vector. */
hlo_value hlo_bitcast(hlo *code, hlo_value value, const pjrt_type *type);

hlo_value hlo_reshape(hlo *code, hlo_value value, hlo_shape shape);
hlo_value hlo_flatten(hlo *code, hlo_value value);

/* From a scalar, or from the same rank. */
hlo_value hlo_broadcast(hlo *code, hlo_value value, hlo_shape shape);

/* Dimension d of the result is dimension order[d] of the value. */
hlo_value hlo_transpose(hlo *code, hlo_value value, const int64_t *order);
hlo_value hlo_reverse(hlo *code, hlo_value value, const int64_t *dims, int32_t count);

/* These two give a value of that shape. NULL stands for `starts` and `before` of 0, and `steps` of
 * 1. Padding may be negative. */
hlo_value hlo_slice(hlo *code, hlo_value value, const int64_t *starts, const int64_t *steps,
                    hlo_shape shape);
hlo_value hlo_pad(hlo *code, hlo_value value, hlo_value filler, const int64_t *before,
                  hlo_shape shape);

/* A slice of `length` elements of the last dimension, from `first`, padded with zeros past the
 * end. */
hlo_value hlo_window(hlo *code, hlo_value value, int64_t first, int64_t length);

/* dynamic_update_slice: `vector` with `part` written at the scalar index `start`. */
hlo_value hlo_update(hlo *code, hlo_value vector, hlo_value part, hlo_value start);

#endif
