/* What the parts of the lowering share. lower_loops.c, lower_lanes.c and lower_ordered.c each build
 * a kind of loop nest. lower_sweep.c and lower_value.c fill in its body, and lower.c gives it its
 * arguments. */
#ifndef GRAFT_KERNEL_LOWERER_H
#define GRAFT_KERNEL_LOWERER_H

#include "compiler/kernel/builder.h"
#include "compiler/kernel/lower.h"

/* A strided access, as the kernel computes it. */
typedef struct graft_lowered_access {
  const graft_kir_variable *memory;        /* NULL for an iota... */
  graft_kir_value start;                   /* ...which has this instead. */
  graft_kir_value strides[GRAFT_MAX_RANK]; /* By loop. NULL if it does not move with that loop. */
  graft_kir_value offset; /* A contraction sets this, and has no strides or coordinates here. */
} graft_lowered_access;

/* What the kernel that is being built has of a node. */
typedef struct graft_lowered_node {
  /* The region's number plus one. If it is any other value, the other fields are stale. */
  int32_t stamp;
  int32_t visit; /* The last traversal that saw it. */
  bool varies;   /* In the innermost loop. */

  graft_kir_value value; /* Valid for as long as `scope` is open. */
  graft_kir_scope scope;

  /* Where later sweeps find it, or NULL: a mutable variable, or an array that is indexed by
   * graft_lowerer.position. */
  const graft_kir_variable *saved;

  /* Of a reduction, during its sweep. Each is a mutable variable or such an array. Terms may be
   * combined into `partial` first, and reach the accumulator from there. */
  const graft_kir_variable *accumulator, *partial;

  /* Its scalar arguments and memory. They are declared once, however often it is computed. */
  graft_kir_value *arguments;
  const graft_kir_variable *memory;
} graft_lowered_node;

struct graft_lowerer {
  const graft_analysis *analysis;
  graft_lowered_node *nodes; /* By node. */
  int32_t visit_count, check_count;
  bool lacks_int64; /* See graft_capabilities. */

  /* The rest is of the kernel that is being built. */
  const graft_schedule *schedule;
  const graft_region *region;
  graft_lowered_region *out;
  graft_kir_builder builder;
  graft_lowered_access accesses[GRAFT_MAX_ACCESSES];
  graft_kir_value group;
  graft_kir_value sizes[GRAFT_MAX_RANK], reciprocals[GRAFT_MAX_RANK]; /* By loop. */

  /* Element i of chunk c has the coordinate c * spacing + i * step, if that is below loop_size. */
  struct {
    graft_kir_value spacing, step, loop_size;
  } chunk;

  /* The loop nest keeps these up to date for its body. */
  graft_kir_value coordinates[GRAFT_MAX_RANK]; /* By loop. */
  graft_kir_value position;                    /* In the arrays of accumulators or saved values. */
  graft_kir_value is_active; /* NULL, unless lanes with no row run too, on meaningless values. */
  int32_t free_cache_count;  /* How many more costly values may be saved for a whole row. */
};

/* ------------------------------------------------------------------------ lower.c */

/* Starts an empty kernel with the schedule's lanes, groups and index dtype, and sets `group`. The
 * other gives the status of graft_lower_region. */
void graft_lower_begin(graft_lowerer *lowerer, const graft_schedule *schedule, graft_arena *arena,
                       graft_lowered_region *out_region);
graft_status graft_lower_end(const graft_lowerer *lowerer);

graft_kir_value graft_lower_argument(graft_lowerer *lowerer, const char *name, graft_dtype dtype,
                                     graft_scalar_arg scalar_arg);

/* A scalar argument of the index dtype. */
graft_kir_value graft_lower_size(graft_lowerer *lowerer, const char *name, int64_t size);

/* The memory that starts at the place's offset. */
const graft_kir_variable *graft_lower_memory(graft_lowerer *lowerer, const graft_place *place,
                                             graft_dtype dtype);

/* The same through an argument of its own, so that the source does not depend on whether two places
 * are in one buffer. */
const graft_kir_variable *graft_lower_separate_memory(graft_lowerer *lowerer,
                                                      const graft_place *place, graft_dtype dtype);

/* A GPU has no integer division, and takes some 20 instructions over one. The first of these gives
 * a scalar argument with which the second multiplies instead, or NULL where dividing is as good.
 * The dividend is not negative, and `out_remainder` may be NULL. */
graft_kir_value graft_lower_reciprocal(graft_lowerer *lowerer, int64_t divisor);
graft_kir_value graft_lower_divide(graft_lowerer *lowerer, graft_kir_value dividend,
                                   graft_kir_value divisor, graft_kir_value reciprocal,
                                   graft_kir_value *out_remainder);

/* For offsets that are added up in an innermost loop. A CPU does that best in an address's width.
 */
static inline graft_dtype graft_lower_address_dtype(const graft_lowerer *lowerer) {
  return lowerer->lacks_int64 ? lowerer->schedule->index_dtype : GRAFT_DTYPE_INT64;
}

/* How many groups a plugin launches for each of the schedule's: 1, unless it lowers GRAFT_LANES. */
graft_kir_value graft_lower_group_factor(graft_lowerer *lowerer);

/* Declares the sizes that graft_lower_coordinates needs for loops `first` up to `end`. */
void graft_lower_loop_sizes(graft_lowerer *lowerer, int32_t first, int32_t end);

/* Sets the coordinates of those loops, from a position in their row-major order. */
void graft_lower_coordinates(graft_lowerer *lowerer, graft_kir_value position, int32_t first,
                             int32_t end);

/* The current element's offset from the start of a strided access. */
graft_kir_value graft_lower_offset(graft_lowerer *lowerer, int32_t access);

static inline graft_lowered_node *graft_lower_node(graft_lowerer *lowerer, const graft_node *node) {
  return &lowerer->nodes[node->id];
}

/* ------------------------------------------------------------------------ lower_value.c */

/* Computes the node and all that it needs, unless it is in scope. Its reductions have been saved.
 */
graft_kir_value graft_lower_value(graft_lowerer *lowerer, const graft_node *node);

/* An element of memory. A bool comes back as 0 or 1. */
graft_kir_value graft_lower_load(graft_kir_builder *kir, const graft_kir_variable *memory,
                                 graft_kir_value index);

/* The region's store with that number. */
void graft_lower_store(graft_lowerer *lowerer, int32_t store);

/* A constant with exactly these bits, for any dtype. */
graft_kir_value graft_lower_bits(graft_lowerer *lowerer, graft_dtype dtype, uint64_t bits);

/* These two take a mutable variable, or an array, of which they use the element at `position`. */
graft_kir_value graft_lower_get(graft_lowerer *lowerer, const graft_kir_variable *variable);
void graft_lower_set(graft_lowerer *lowerer, const graft_kir_variable *variable,
                     graft_kir_value value);

/* ------------------------------------------------------------------------ lower_sweep.c */

typedef void graft_lower_visitor(graft_lowerer *lowerer, const graft_node *node,
                                 const void *context);

/* Calls `visit` on the terms of the sweep's reductions and on the values of its stores, as one
 * traversal, in which graft_lower_is_first_visit is true once for each node. */
void graft_lower_visit_roots(graft_lowerer *lowerer, const graft_sweep *sweep,
                             graft_lower_visitor *visit, const void *context);
bool graft_lower_is_first_visit(graft_lowerer *lowerer, const graft_node *node);

/* Computes what the sweep needs and its innermost loop would only repeat. */
void graft_lower_hoist(graft_lowerer *lowerer, const graft_sweep *sweep);

/* `stores` has a bit for each. */
void graft_lower_stores(graft_lowerer *lowerer, uint32_t stores);

/* The value that changes nothing in the reduction. */
graft_kir_value graft_lower_identity(graft_lowerer *lowerer, const graft_node *reduction);

void graft_lower_combine(graft_lowerer *lowerer, graft_primitive combiner,
                         const graft_kir_variable *accumulator, graft_kir_value term);

/* Combines one term into each reduction: into its partial if it is compensated, and otherwise into
 * its accumulator. */
void graft_lower_terms(graft_lowerer *lowerer, const graft_sweep *sweep);

bool graft_lower_is_compensated(const graft_node *reduction);

/* Kahan's summation: adds the partial to the accumulator, and leaves in it what was lost. */
void graft_lower_compensate(graft_lowerer *lowerer, const graft_node *reduction);

/* ------------------------------------------------------------------------ lower_chunks.c */

/* Declares the arguments that graft_lower_chunk needs. */
void graft_lower_chunk_sizes(graft_lowerer *lowerer);

/* The sweep's terms and stores for each element of the chunk that the last coordinate counts. */
void graft_lower_chunk(graft_lowerer *lowerer, const graft_sweep *sweep);

/* ------------------------------------------------------------------------ The loop nests
 * Each may leave blocks open at its end. */

void graft_lower_loops(graft_lowerer *lowerer);
void graft_lower_squares(graft_lowerer *lowerer);
void graft_lower_lanes(graft_lowerer *lowerer);
void graft_lower_transposed(graft_lowerer *lowerer);
void graft_lower_ordered(graft_lowerer *lowerer);
void graft_lower_blocks(graft_lowerer *lowerer);
void graft_lower_tiles(graft_lowerer *lowerer);
void graft_lower_fragments(graft_lowerer *lowerer);

#endif
