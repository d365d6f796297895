/* The high-level ops: primitives for which hardware or libraries have special implementations. One
 * table describes them, and drives printing, common subexpression elimination, expansion and
 * claiming. See docs/internals/tensor-ir.md. */
#ifndef GRAFT_IR_HIGH_LEVEL_H
#define GRAFT_IR_HIGH_LEVEL_H

#include "compiler/ir/program.h"

enum { GRAFT_MAX_OPERANDS = 10, GRAFT_MAX_RESULTS = 4, GRAFT_MAX_ATTRIBUTES = 6 };

/* A field of an op's struct of attributes. Such structs are compared as bytes, so all their fields
 * have 8 bytes, and the unused items of a list are 0. */
typedef struct graft_attribute {
  const char *name;
  enum { GRAFT_ATTRIBUTE_INTEGER, GRAFT_ATTRIBUTE_REAL, GRAFT_ATTRIBUTE_LIST } kind;
  size_t offset_bytes; /* Of an int64_t, a double or an array of int64_t. */
} graft_attribute;

typedef struct graft_high_level_op {
  const char *operands[GRAFT_MAX_OPERANDS]; /* Their names. Those that are optional come last. */
  int32_t required_count;

  /* For an op that may leave out an operand and still have later ones. */
  bool (*has_operand)(const graft_node *op, int32_t name_index);

  size_t attribute_bytes;
  graft_attribute attributes[GRAFT_MAX_ATTRIBUTES];
  int32_t (*list_length)(const graft_node *op);

  /* Returns why the op is illegal, or NULL. May assume a valid operand count, and that the op is
   * not empty. */
  const char *(*verify)(const graft_node *op);

  graft_library_op library_op;                /* 0 if no plugin can claim it. */
  bool (*is_claimable)(const graft_node *op); /* Default: always. */
} graft_high_level_op;

const graft_high_level_op *graft_high_level_find(graft_primitive primitive);

/* As graft_node_verify. */
const char *graft_high_level_verify(const graft_node *op);

static inline const void *graft_attribute_of(const graft_node *op, const graft_attribute *field) {
  return (const char *)op->attributes + field->offset_bytes;
}

/* The op itself for index 0, and otherwise one of the `result` nodes that follow it. */
const graft_node *graft_node_result(const graft_node *op, int32_t index);

/* For graft_build_permute: to and from the shape of a node that `has_heads_inside`. */
extern const int32_t graft_heads_inside_order[4];

/* A result's sizes in the order that its op defines, and its strides in memory. These are the
 * node's own sizes and row-major strides, unless it `is_channels_last` or `has_heads_inside`. */
void graft_node_logical_result(const graft_node *result, graft_shape *out_shape,
                               graft_layout *out_layout);

/* How many points one side of a transform has. Opposite a real signal, that is half a spectrum. */
static inline int64_t graft_fft_count(const graft_fft *fft, graft_dtype side, graft_dtype other) {
  return side == other || !graft_dtype_is_complex(side) ? fft->length : fft->length / 2 + 1;
}

/* Whether graft_program_ops.matmul, or a plugin that translates, takes a product of factors of
 * this dtype with so many rows and columns. */
bool graft_capabilities_have_matmul(const graft_capabilities *capabilities, graft_dtype dtype,
                                    int64_t rows, int64_t columns);

#endif
