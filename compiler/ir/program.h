/* A program: a graph of primitives on tensors of known sizes, from input buffers to output buffers.
 */
#ifndef GRAFT_PROGRAM_PROGRAM_H
#define GRAFT_PROGRAM_PROGRAM_H

#include <graft/program.h>
#include <stdio.h>

#include "compiler/ir/primitive.h"

enum { GRAFT_MAX_RANK = GRAFT_PROGRAM_MAX_RANK, GRAFT_MAX_NODES = 1 << 16 };

typedef struct graft_shape {
  int32_t rank;
  int64_t sizes[GRAFT_MAX_RANK];
} graft_shape;

/* In elements. A stride may be negative. */
typedef struct graft_layout {
  int64_t offset;
  int64_t strides[GRAFT_MAX_RANK];
} graft_layout;

typedef uint32_t graft_dims; /* A bit for each dimension. */

/* How a high-level op is run. passes/select.c decides. */
typedef enum graft_implementation {
  GRAFT_IMPLEMENTATION_UNDECIDED,
  GRAFT_IMPLEMENTATION_CLAIM,       /* By graft_program_ops.call. */
  GRAFT_IMPLEMENTATION_MATMUL,      /* By graft_program_ops.matmul, or as that instruction. */
  GRAFT_IMPLEMENTATION_INSTRUCTION, /* As an instruction for a plugin that translates. */
  GRAFT_IMPLEMENTATION_TEMPLATE,    /* By Graft's own kernels for the op. */
  GRAFT_IMPLEMENTATION_EXPANSION,   /* By simpler ops, which are yet to replace it. */
} graft_implementation;

/* Never changes once it is in a program. primitive.h says which fields each primitive has. */
typedef struct graft_node {
  graft_primitive primitive;
  graft_dtype dtype;
  graft_shape shape;
  int32_t id; /* Its operands have lower ids. */
  int32_t operand_count;
  const struct graft_node *const *operands;

  int32_t buffer_index;
  bool overwrites;
  bool is_first_of_pair; /* An output of real parts. The next node is that of the imaginary ones. */
  bool is_ordered;       /* A scatter that keeps to row-major order in any mode. */
  graft_layout layout;
  uint64_t bits; /* Of the value as it is stored, or for a signed integer, as an int64. */
  graft_dims mask;
  graft_primitive combiner;
  const char *message; /* Of a check. */
  const char *origin;  /* The op that it stems from, in a program of several. */

  /* For a check: the id of the original check. Pushing a view through a check copies it. A copy
   * that drops some of the elements has -1, since it no longer checks them all. */
  int32_t first_check;

  /* Of a high-level op. */
  graft_dtype accumulator; /* Of a product or a scan: the dtype in which terms are combined. */
  const void *attributes;  /* The struct that high_level.c names for it, or NULL. */
  bool is_channels_last;   /* Dimension 1 of the op's result is the last of the node's shape. */
  bool has_heads_inside;   /* Dimensions 1 and 2 of the result are exchanged in the node's shape. */
  graft_implementation implementation;
  int32_t result_count;
  int32_t result_index; /* Of a `result`. */

  struct graft_node *next;
} graft_node;

typedef uint64_t graft_primitive_set; /* A bit for each high-level op. */

/* What the device can do, as far as building a program has to know. */
typedef struct graft_capabilities {
  graft_dtype_set missing_dtypes; /* What the tensor IR may not use. */
  graft_dtype_set matmul_dtypes;
  bool has_cas32, has_cas64;             /* Whether it can compare and swap that many bits. */
  uint32_t max_scalar_args, busy_groups; /* See graft_target. */
  bool translates;                       /* Whether it takes programs whole. */
  const struct graft_listing *listing;   /* If it translates. See listing.h for these two. */
  graft_primitive_set withdrawn_ops;
  graft_dtype_set narrow_matmul_dtypes;
  bool has_claims;  /* Whether the plugin has graft_program_ops.claim. */
  bool has_vectors; /* Whether it is a CPU that has graft_target.vector_bytes. */
  bool has_lanes;   /* Whether a group has several, as on a GPU. */
  graft_dtype_set fragment_dtypes;
  bool batches_launches; /* Whether a launch costs enough for a graph to batch equal kernels. */

  /* The device's own arithmetic has no 64-bit integers. The tensor IR may use them all the same,
   * and they reach the device as pairs of 32-bit words. */
  bool lacks_int64;

  /* Whether this PyTorch's solve, like its det, factors the transpose of a real, contiguous matrix.
   */
  bool solve_saves_transpose;

  /* Under which tuning knows the device. Borrowed while that is open. */
  const char *device_description;
  int32_t device_index;
} graft_capabilities;

typedef struct graft_program {
  graft_arena *arena;
  graft_capabilities capabilities;
  graft_node *first, *last;
  int32_t node_count, buffer_count;
  const char *name;      /* The op, in a program of one. Borrowed for good. */
  const char *origin;    /* For the nodes that are added next. */
  bool is_deterministic; /* Its scatters combine their updates in row-major order. */
  const struct graft_tiling *trial_tiling; /* If not NULL, its contraction gets this one. */
  bool has_exact_products;                 /* No library may round its float32 factors. */
  bool has_own_outputs; /* No output overlaps an input, unless it has `overwrites`. */

  /* The first thing that went wrong. From then on nothing is added, and builders return NULL, which
   * they also accept. So a long construction needs one check, at its end. */
  const char *failure;
  bool is_out_of_memory;
} graft_program;

/* An input or an output with the tensor's dtype and geometry, yet to be added. */
graft_node graft_node_like(graft_program *program, graft_primitive primitive, int32_t buffer_index,
                           const graft_tensor *tensor);

/* Verifies the node, and adds a copy of it and of its list of operands. */
const graft_node *graft_program_add(graft_program *program, const graft_node *node);

/* Why the node would be illegal, or NULL. */
const char *graft_node_verify(const graft_node *node, const graft_capabilities *capabilities);

/* The same for a whole program, in which each operand must be an earlier node. If there is no
 * memory for that check, the program fails. */
const char *graft_program_verify(graft_program *program);

/* Sets `failure`, which is borrowed for good, and returns NULL. */
const graft_node *graft_program_fail(graft_program *program, const char *failure);

/* Zeroed memory that lasts as long as the program, or NULL once it has failed. */
void *graft_program_take(graft_program *program, size_t count, size_t size_bytes);

/* GRAFT_DECLINED for a failure other than the heap's. */
graft_status graft_program_status(const graft_program *program);

/* Returns, by node id, whether an output depends on the node. Building leaves dead nodes behind. */
const bool *graft_program_find_used(graft_program *program);

/* Whether its equal kernels will share launches. An op's outputs may overlap its inputs, so only a
 * graph's launches can change their order. */
static inline bool graft_program_batches_launches(const graft_program *program) {
  return program->has_own_outputs && program->capabilities.batches_launches;
}

void graft_program_print(graft_program *program, FILE *file);

/* Whether the node needs a region of its own, and so cannot be fused into its consumer. */
static inline bool graft_node_is_standalone(const graft_node *node) {
  return node->primitive == GRAFT_PRIMITIVE_scatter ||
         node->primitive == GRAFT_PRIMITIVE_concatenate ||
         node->primitive == GRAFT_PRIMITIVE_result || graft_primitive_is_of_loop(node->primitive) ||
         graft_primitive_is_high_level(node->primitive);
}

/* No combiner is the first primitive, which is the field's default. */
static inline bool graft_node_has_combiner(const graft_node *node) {
  return node->combiner != GRAFT_PRIMITIVE_input;
}

/* Whether it is a strided access to a buffer. */
static inline bool graft_node_is_in_memory(const graft_node *node) {
  return node->primitive == GRAFT_PRIMITIVE_input || node->primitive == GRAFT_PRIMITIVE_view;
}

static inline bool graft_node_needs_operands_in_memory(const graft_node *node) {
  return node->implementation == GRAFT_IMPLEMENTATION_CLAIM ||
         node->implementation == GRAFT_IMPLEMENTATION_MATMUL ||
         node->implementation == GRAFT_IMPLEMENTATION_TEMPLATE;
}

/* Whether it is a view of all its operand's elements, in their order. */
bool graft_node_only_reshapes(const graft_node *node);

static inline bool graft_node_is_always_materialized(const graft_node *node) {
  return graft_node_is_standalone(node) || node->primitive == GRAFT_PRIMITIVE_materialize;
}

/* Whether it sums products in a dtype that tiles take. */
bool graft_node_sums_products(const graft_node *node);

/* Whether it does, and each factor is the same along some kept
 * dimension that the other varies along. See schedule/contraction.h. */
bool graft_node_is_contraction(const graft_node *node);

/* Whether it, or else the first tensor that it is computed from, has its channels next to each
 * other in memory. */
bool graft_node_lies_channels_last(const graft_node *node);

/* The first operand that is read elementwise. A gather's source and a scatter's base come before
 * it. */
static inline int32_t graft_node_first_aligned(const graft_node *node) {
  return node->primitive == GRAFT_PRIMITIVE_gather || node->primitive == GRAFT_PRIMITIVE_scatter;
}

/* Of two strided nodes, or outputs. */
bool graft_node_same_geometry(const graft_node *a, const graft_node *b);

/* -1 if it overflows. */
int64_t graft_shape_count(const graft_shape *shape);
bool graft_shape_equal(const graft_shape *a, const graft_shape *b);

/* With a size of 1 in these dimensions. */
graft_shape graft_shape_reduced(const graft_shape *shape, graft_dims mask);

/* Widens `shape` to cover `other` of the same rank. False if they do not broadcast. */
bool graft_shape_broadcast(graft_shape *shape, const graft_shape *other);

graft_layout graft_layout_row_major(const graft_shape *shape);

/* Where the real (0) or imaginary (1) parts of complex elements are, counted in parts. */
graft_layout graft_layout_of_part(const graft_layout *layout, int32_t part);

/* Whatever its offset. */
bool graft_layout_is_row_major(const graft_layout *layout, const graft_shape *shape);

/* Rewrites a layout for the same elements in another shape, if strides can say that. */
bool graft_layout_reshape(graft_layout *layout, const graft_shape *from, const graft_shape *to);

#endif
