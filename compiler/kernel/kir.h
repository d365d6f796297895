/* Kernel IR: what one lane of one group does, as structured statements over typed expressions.
 *
 * It is a tree, as C is, because its loops and scopes are tuned for the compilers that read the
 * source. It has no pointers and no text, so that it does not depend on the language. */
#ifndef GRAFT_KERNEL_KIR_H
#define GRAFT_KERNEL_KIR_H

#include <graft/program.h>
#include <stdio.h>

#include "compiler/ir/primitive.h"

enum { GRAFT_MAX_SCALAR_ARGS = 512, GRAFT_KIR_MAX_OPERANDS = 3 };

/* A scalar, or a vector of float32, float64 or int32. Vectors are only for a target that has
 * `vector_bytes`. They can be held in variables, loaded, stored, added, subtracted and multiplied,
 * and have three ops of their own. */
typedef struct graft_kir_type {
  graft_dtype dtype;
  int32_t width; /* 0 for a scalar, and otherwise a power of two from 2 on. */
} graft_kir_type;

static inline bool graft_kir_type_equal(graft_kir_type a, graft_kir_type b) {
  return a.dtype == b.dtype && a.width == b.width;
}

/* ------------------------------------------------------------------------ Variables */

typedef enum graft_kir_storage {
  /* These hold one value. */
  GRAFT_KIR_ARGUMENT,  /* The low bits of the scalar argument numbered `scalar_arg`. */
  GRAFT_KIR_IMMUTABLE, /* Set where it is declared. A `for` loop's counter is one. */
  GRAFT_KIR_MUTABLE,

  /* These are memory, which is loaded from and stored to by index. */
  GRAFT_KIR_GLOBAL,    /* `buffer`, from the element that the scalar argument `scalar_arg` names. */
  GRAFT_KIR_PRIVATE,   /* `length` elements of the lane's own. */
  GRAFT_KIR_WORKGROUP, /* `length` elements for each lane, which the whole group shares. */
} graft_kir_storage;

typedef struct graft_kir_variable {
  graft_kir_storage storage;
  graft_kir_type type; /* For memory, that of an element. */
  int32_t id;          /* Below graft_kir_kernel.variable_count, and no other variable's. */
  const char *name;    /* For readers. Printed as <name>_<id>. */
  int32_t scalar_arg, buffer, length;
  bool is_for_group;       /* Workgroup memory has `length` elements in all, not for each lane. */
  int32_t alignment_bytes; /* If not 0, of an array that is accessed in vectors or chunks. */
} graft_kir_variable;

static inline bool graft_kir_is_memory(const graft_kir_variable *variable) {
  return variable->storage >= GRAFT_KIR_GLOBAL;
}

/* ------------------------------------------------------------------------ Expressions */

/* Functions that the emitter defines ahead of a kernel that calls them. */
typedef enum graft_kir_function {
  /* Of float32, in a form that compilers vectorise. They need graft_dialect.multiply_add. */
  GRAFT_KIR_EXP,
  GRAFT_KIR_LOG,
  GRAFT_KIR_TANH,
  GRAFT_KIR_ERF,

  GRAFT_KIR_DIVIDE,        /* Rounds correctly where the device's division does not. */
  GRAFT_KIR_CORRECT_SQRT,  /* (x, the device's square root of x). Likewise. */
  GRAFT_KIR_RANDOM,        /* (seed, offset, counter). Philox. */
  GRAFT_KIR_QUOTIENT,      /* (dividend, reciprocal). See graft_lower_reciprocal. */
  GRAFT_KIR_WIDE_QUOTIENT, /* Likewise, of an int64. */

  /* (bits, mask). See graft_dialect.subgroup_exchange. It must be the whole value of a declaration
   * that all lanes reach. */
  GRAFT_KIR_EXCHANGE,

  /* (x, whether NaN is the lowest). An integer that is ordered as the floats are, and back. */
  GRAFT_KIR_RANK32,
  GRAFT_KIR_RANK64,
  GRAFT_KIR_UNRANK32,
  GRAFT_KIR_UNRANK64,
  GRAFT_KIR_FUNCTION_COUNT,
} graft_kir_function;

typedef struct graft_kir_signature {
  const char *name;
  graft_dtype result;
  int32_t operand_count;
  graft_dtype operands[GRAFT_KIR_MAX_OPERANDS];
} graft_kir_signature;

extern const graft_kir_signature graft_kir_signatures[GRAFT_KIR_FUNCTION_COUNT];

typedef enum graft_kir_op {
  /* `integer`. For a dtype that kernels only move, such as float16, that is the bits. A float32 or
   * float64 that is no whole number is a BITCAST of a constant. */
  GRAFT_KIR_CONSTANT,
  GRAFT_KIR_READ, /* The value of `variable`. */

  /* (index). That element of `variable`, or a vector of those from there on, at any alignment. A
   * bool in memory may be any byte. */
  GRAFT_KIR_LOAD,

  GRAFT_KIR_GROUP_INDEX, /* Within the launch. */
  GRAFT_KIR_LANE_INDEX,
  GRAFT_KIR_LANE_COUNT, /* graft_kir_kernel.lanes, unless the plugin lowers GRAFT_LANES. */

  GRAFT_KIR_APPLY, /* `primitive`, as in the tensor IR: integers wrap, and x / 0 is 0. */

  /* `primitive` of int32 or int64, which is add, sub, mul, div, rem or bit_and. It must neither
   * overflow nor divide by 0. That promise lets a compiler reason about loops and addresses. */
  GRAFT_KIR_INDEX,

  GRAFT_KIR_CONVERT, /* As in the tensor IR. */
  GRAFT_KIR_BITCAST, /* To or from uint32 or uint64, or from a 16-bit float to uint16. */
  GRAFT_KIR_CALL,    /* Of `function`. */

  GRAFT_KIR_MULTIPLY_ADD, /* (a, b, c). a * b + c of scalars or vectors, fused or not. */
  GRAFT_KIR_SPLAT,        /* A vector with the operand in each element. */

  /* (a, b). a[0], b[0], a[1], b[1], ... if `integer` is 0, and if it is 1, the same from the middle
   * of each. */
  GRAFT_KIR_INTERLEAVE,

  /* (a LOAD, which is not done). Whether that element's address is a multiple of `integer` bytes.
   */
  GRAFT_KIR_IS_ALIGNED,

  /* These two evaluate only the operands that they need, so they can guard a load. */
  GRAFT_KIR_SELECT, /* (condition, then, otherwise) */
  GRAFT_KIR_AND,
} graft_kir_op;

/* It has no side effects, and is evaluated anew by each statement that has it. */
typedef struct graft_kir_expr {
  graft_kir_op op;
  graft_kir_type type;
  int32_t operand_count;
  const struct graft_kir_expr *operands[GRAFT_KIR_MAX_OPERANDS];
  union {
    int64_t integer;
    const graft_kir_variable *variable;
    graft_primitive primitive;
    graft_kir_function function;
  };
} graft_kir_expr;

typedef const graft_kir_expr *graft_kir_value;

/* ------------------------------------------------------------------------ Statements */

typedef enum graft_kir_statement_kind {
  /* Brings `variable` into scope until the end of the block. An immutable or mutable one starts as
   * `value`, and an array's elements start undefined. */
  GRAFT_KIR_DECLARE,
  GRAFT_KIR_ASSIGN, /* variable = value */
  GRAFT_KIR_STORE,  /* variable[index] = value. A vector goes to the elements from there on. */

  /* Atomically: if the bits of variable[index] are `expected`, they become `value`. Declares
   * `result` as the bits that were there. All three are unsigned integers of the element's size. */
  GRAFT_KIR_COMPARE_AND_SWAP,

  GRAFT_KIR_ATOMIC_ADD, /* variable[index] += value. See graft_dialect.atomic_add. */

  /* Copies `count` elements in one access, from where `value`, a LOAD, is to variable[index]. Both
   * addresses are multiples of the size of them all. Only for a target that has `access_bytes`.
   * If the two differ in dtype, the bytes are copied, and `count` counts the elements of
   * `variable`. */
  GRAFT_KIR_COPY,

  /* `fragment_op`, on the memory that starts at `elements`, which are LOADs that are not done. All
   * lanes have to reach it. */
  GRAFT_KIR_FRAGMENTS,

  /* Waits for all lanes of the group, and shows each the others' stores to workgroup memory, and
   * if it `is_global`, to device memory. That needs graft_dialect.global_barrier. */
  GRAFT_KIR_BARRIER,

  /* These have a `body`. */
  GRAFT_KIR_BLOCK,
  GRAFT_KIR_IF,    /* On `condition`. */
  GRAFT_KIR_FOR,   /* for (variable = value; condition; variable = successor) */
  GRAFT_KIR_WHILE, /* On `condition`. */

  GRAFT_KIR_BREAK, /* Leaves the innermost loop, which is a WHILE. */
} graft_kir_statement_kind;

/* See graft_target.fragment_dtypes. Fragments are in private arrays. */
typedef enum graft_kir_fragment_op {
  GRAFT_KIR_MULTIPLY_FLOAT16, /* (c, a, b) */
  GRAFT_KIR_MULTIPLY_BFLOAT16,
  GRAFT_KIR_LOAD_PLAIN, /* (out, row) */
  GRAFT_KIR_LOAD_TRANSPOSED,
  GRAFT_KIR_FRAGMENT_OP_COUNT,
} graft_kir_fragment_op;

extern const char *const graft_kir_fragment_op_names[GRAFT_KIR_FRAGMENT_OP_COUNT];

/* What a FOR loop asks of the device's compiler. */
typedef enum graft_kir_vectorization {
  GRAFT_KIR_ANY,      /* Nothing. */
  GRAFT_KIR_SCALAR,   /* It is an innermost loop that need not be vectorised. */
  GRAFT_KIR_VECTOR,   /* No iteration reads memory that another writes. It counts up by 1. */
  GRAFT_KIR_UNROLLED, /* Its count is a small constant, and private arrays should become registers.
                       */
} graft_kir_vectorization;

/* A mutable variable that a vector loop combines terms into, in any grouping. */
typedef struct graft_kir_reduction {
  const graft_kir_variable *accumulator;
  graft_primitive combiner;
  struct graft_kir_reduction *next;
} graft_kir_reduction;

typedef struct graft_kir_statement {
  graft_kir_statement_kind kind;
  graft_kir_vectorization vectorization;
  const graft_kir_variable *variable, *result;
  graft_kir_value value, index, expected, condition, successor;
  int32_t count;
  bool is_global;
  graft_kir_fragment_op fragment_op;
  graft_kir_value elements[GRAFT_KIR_MAX_OPERANDS]; /* NULL after the last. */
  graft_kir_reduction *reductions;
  struct graft_kir_statement *body; /* The first of a list, or NULL. */
  struct graft_kir_statement *next;
} graft_kir_statement;

/* ------------------------------------------------------------------------ Kernels */

typedef struct graft_kir_kernel {
  uint32_t lanes;
  graft_dtype index_dtype; /* Of the group's and the lane's index. */

  /* The emitter then prints each 64-bit integer as a pair of words. All ops take those, but for
   * compare-and-swap and the two quotients, and an atomic add needs only compare_and_swap32. */
  bool lacks_int64;

  int32_t buffer_count, scalar_arg_count, variable_count;
  graft_dtype buffer_dtypes[GRAFT_MAX_SCALAR_ARGS];

  /* If not 0, one launch does the work of so many runs of the kernel, each with arguments of its
   * own. It takes the buffers of each run in turn, and for each run the number of its first group
   * and then its scalar arguments. The statements see only their own run. */
  int32_t batch_size;

  /* The prologue only declares arguments and memory. Arguments, global memory and workgroup memory
   * are declared nowhere else. */
  graft_kir_statement *prologue, *body;
} graft_kir_kernel;

/* Fails with GRAFT_CODE_FAILED, and names the rule, if the kernel is ill-formed. The printer and
 * the emitter take a verified kernel. */
graft_status graft_kir_verify(const graft_kir_kernel *kernel);

void graft_kir_print(const graft_kir_kernel *kernel, FILE *file);

/* What a FOR loop adds to its counter, or NULL if its successor is no such sum. */
graft_kir_value graft_kir_loop_step(const graft_kir_statement *loop);

static inline bool graft_kir_is_constant(graft_kir_value value, int64_t integer) {
  return value && value->op == GRAFT_KIR_CONSTANT && value->integer == integer;
}

static inline bool graft_kir_adds_atomically(graft_dtype dtype) {
  return dtype == GRAFT_DTYPE_FLOAT32 ||
         (graft_dtype_is_integer(dtype) && graft_dtype_size_bytes(dtype) >= 4);
}

/* uint32 or uint64, for a dtype of 4 or 8 bytes. */
static inline graft_dtype graft_kir_bits_dtype(graft_dtype dtype) {
  return graft_dtype_size_bytes(dtype) == 8 ? GRAFT_DTYPE_UINT64 : GRAFT_DTYPE_UINT32;
}

#endif
