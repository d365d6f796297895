/* What the files of bucketing share: building instructions, and indexing into padded values. */
#ifndef GRAFT_BUCKETS_BUCKETER_H
#define GRAFT_BUCKETS_BUCKETER_H

#include "compiler/buckets/bucketing.h"

/* Its functions take and return the numbers of instructions in `to`. After a failure they add
 * nothing, so a long construction needs one check, at its end. */
typedef struct graft_bucketer {
  graft_bound_program to;
  int32_t instruction_capacity;
  size_t word_capacity;
  const graft_capabilities *capabilities;
  graft_dtype index_dtype;
  int64_t max_count; /* Of one value's elements, so that indices reach them all. */
  graft_arena *arena;
  graft_status status;
  graft_instruction spare; /* Stands for every instruction after a failure. */
} graft_bucketer;

/* An integer, which is a word if it varies, and otherwise a constant. */
typedef struct graft_extent {
  int64_t value;
  bool varies;
} graft_extent;

/* A tensor's true sizes, of which some are padded. */
typedef struct graft_padded_shape {
  graft_shape exact;
  graft_dims varying;
} graft_padded_shape;

typedef struct graft_padded_value {
  int32_t number;
  graft_padded_shape shape;
} graft_padded_value;

/* Where the elements of an input, output, view or iota lie. */
typedef struct graft_strided_access {
  graft_padded_shape shape;
  graft_extent offset, strides[GRAFT_MAX_RANK];
  int32_t start_word; /* Adds to the offset, unless it is -1. */
} graft_strided_access;

/* ------------------------------------------------------------------------ bucketer.c */

/* With each varying size rounded up to its bucket. */
graft_shape graft_padded_sizes(const graft_padded_shape *shape);

graft_shape graft_instruction_shape(const graft_instruction *instruction);

/* Returns 0. */
int32_t graft_bucketer_decline(graft_bucketer *state);

/* Valid until the next instruction is added. */
graft_instruction *graft_bucketer_at(graft_bucketer *state, int32_t number);

/* Adds `like`, with these sizes and copies of its lists. */
int32_t graft_bucketer_copy(graft_bucketer *state, graft_instruction like,
                            const graft_shape *shape);

/* Declines if the plugin does not list the primitive. */
int32_t graft_bucketer_add(graft_bucketer *state, graft_primitive primitive, graft_dtype dtype,
                           const graft_shape *shape, const int32_t *operands, int32_t count);

/* An input, output, view or iota. `operand` is unused where there is none. */
int32_t graft_bucketer_add_strided(graft_bucketer *state, graft_primitive primitive,
                                   graft_dtype dtype, const graft_shape *shape, int32_t operand,
                                   const graft_layout *layout);

/* The number of a word with that value. */
int32_t graft_bucketer_word(graft_bucketer *state, uint64_t value);

/* These three have `rank` sizes of 1. */
int32_t graft_bucketer_constant(graft_bucketer *state, graft_dtype dtype, int32_t rank,
                                uint64_t bits);
int32_t graft_bucketer_index_from_word(graft_bucketer *state, int32_t word, int32_t rank);
int32_t graft_bucketer_index(graft_bucketer *state, graft_extent extent, int32_t rank);

/* 0, 1, ... along `dim` of the shape, whose other sizes become 1. */
int32_t graft_bucketer_iota(graft_bucketer *state, const graft_shape *shape, int32_t dim);

/* Arithmetic on indices, or `lt`. */
int32_t graft_bucketer_apply(graft_bucketer *state, graft_primitive primitive, int32_t left,
                             int32_t right);

/* `then` where `index` is below `limit`, which varies. */
int32_t graft_bucketer_select_below(graft_bucketer *state, int32_t index, int64_t limit,
                                    int32_t then, int32_t otherwise);

/* Puts `filler` in the padding of these dimensions, where they have any. */
int32_t graft_bucketer_mask(graft_bucketer *state, const graft_padded_value *value, graft_dims dims,
                            int32_t filler);

int32_t graft_bucketer_expand(graft_bucketer *state, int32_t value, const graft_shape *shape);

/* The first `count` elements in row-major order, as a vector, with zeros after the last. */
int32_t graft_bucketer_flatten(graft_bucketer *state, int32_t value, int64_t count);

/* ------------------------------------------------------------------------ access.c */

/* False if a stride or the offset varies. It does not look at the start word. */
bool graft_access_fixed_layout(const graft_strided_access *access, graft_layout *out_layout);

/* How many elements the padded access reaches, or -1 if it reaches before the first. */
int64_t graft_access_reach(const graft_strided_access *access);

/* The position of each element. The size is 1 where a stride is 0. */
int32_t graft_bucketer_positions(graft_bucketer *state, const graft_strided_access *access);

/* The access counts the elements of `source` as they are, padding included. */
int32_t graft_bucketer_read(graft_bucketer *state, int32_t source,
                            const graft_strided_access *access);

/* The access counts only the true elements of `source`. */
int32_t graft_bucketer_view(graft_bucketer *state, const graft_padded_value *source,
                            const graft_strided_access *access);

/* A vector of `count`: the true elements, where an access with no gaps puts them, and then zeros.
 */
int32_t graft_bucketer_pack(graft_bucketer *state, int32_t value,
                            const graft_strided_access *access, int64_t count);

#endif
