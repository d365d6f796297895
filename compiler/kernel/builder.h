/* Builds kernel IR, statement by statement. It checks nothing: graft_kir_verify does. */
#ifndef GRAFT_KERNEL_BUILDER_H
#define GRAFT_KERNEL_BUILDER_H

#include "compiler/kernel/kir.h"
#include "runtime/base/arena.h"

enum { GRAFT_KIR_MAX_DEPTH = 24, GRAFT_KIR_MAX_WIDTH = 16 };

/* Names a block, so that one can ask later whether what it declared is still in scope. */
typedef struct graft_kir_scope {
  int32_t depth, serial;
} graft_kir_scope;

/* No function here returns NULL. When memory runs out, they set `is_out_of_memory` and hand out the
 * spare objects, so a long construction needs one check, at its end. */
typedef struct graft_kir_builder {
  graft_kir_kernel *kernel;
  graft_arena *arena;
  bool is_out_of_memory;

  graft_kir_statement **prologue_end;
  struct {
    graft_kir_statement **end; /* Where the next statement goes. */
    int32_t serial;
  } blocks[GRAFT_KIR_MAX_DEPTH]; /* Those that are open. The first is the kernel's body. */
  int32_t depth, block_count;

  graft_kir_variable spare_variable;
  graft_kir_expr spare_expr;
  graft_kir_statement spare_statement;
} graft_kir_builder;

/* Starts an empty kernel. Ownership: all that is built lives in `arena`, and names are borrowed as
 * long as that. */
void graft_kir_begin(graft_kir_builder *builder, graft_arena *arena, uint32_t lanes,
                     graft_dtype index_dtype, graft_kir_kernel *out_kernel);

/* ------------------------------------------------------------------------ The prologue */

/* Returns its number. */
int32_t graft_kir_add_buffer(graft_kir_builder *builder, graft_dtype dtype);

/* Each of these two takes the next scalar argument. */
graft_kir_value graft_kir_argument(graft_kir_builder *builder, const char *name, graft_dtype dtype);
const graft_kir_variable *graft_kir_global(graft_kir_builder *builder, const char *name,
                                           graft_dtype dtype, int32_t buffer);

/* Private or workgroup memory that is in scope everywhere. */
const graft_kir_variable *graft_kir_kernel_array(graft_kir_builder *builder,
                                                 graft_kir_storage storage, const char *name,
                                                 graft_dtype dtype, int32_t length);

/* Workgroup memory of that length, however many lanes there are. */
const graft_kir_variable *graft_kir_group_array(graft_kir_builder *builder, const char *name,
                                                graft_dtype dtype, int32_t length);

/* The same, from a multiple of 16 bytes. */
const graft_kir_variable *graft_kir_aligned_group_array(graft_kir_builder *builder,
                                                        const char *name, graft_dtype dtype,
                                                        int32_t length);

/* ------------------------------------------------------------------------ Expressions */

graft_kir_value graft_kir_constant(graft_kir_builder *builder, graft_dtype dtype, int64_t integer);

/* A constant of the kernel's index dtype. */
graft_kir_value graft_kir_number(graft_kir_builder *builder, int64_t integer);

graft_kir_value graft_kir_read(graft_kir_builder *builder, const graft_kir_variable *variable);
graft_kir_value graft_kir_load(graft_kir_builder *builder, const graft_kir_variable *memory,
                               graft_kir_value index);

/* GRAFT_KIR_GROUP_INDEX, GRAFT_KIR_LANE_INDEX or GRAFT_KIR_LANE_COUNT. */
graft_kir_value graft_kir_builtin(graft_kir_builder *builder, graft_kir_op op);

/* `right` is NULL for a unary primitive. */
graft_kir_value graft_kir_apply(graft_kir_builder *builder, graft_primitive primitive,
                                graft_kir_value left, graft_kir_value right);
graft_kir_value graft_kir_less(graft_kir_builder *builder, graft_kir_value left,
                               graft_kir_value right);

/* Compares it with 0, by GRAFT_PRIMITIVE_eq or another comparison. */
graft_kir_value graft_kir_compare_zero(graft_kir_builder *builder, graft_primitive comparison,
                                       graft_kir_value value);

/* GRAFT_KIR_INDEX, and its commonest primitives. */
graft_kir_value graft_kir_index(graft_kir_builder *builder, graft_primitive primitive,
                                graft_kir_value left, graft_kir_value right);
#define GRAFT_KIR_SHORTHAND(name)                                                                  \
  static inline graft_kir_value graft_kir_##name(graft_kir_builder *builder, graft_kir_value left, \
                                                 graft_kir_value right) {                          \
    return graft_kir_index(builder, GRAFT_PRIMITIVE_##name, left, right);                          \
  }
GRAFT_KIR_SHORTHAND(add)
GRAFT_KIR_SHORTHAND(sub)
GRAFT_KIR_SHORTHAND(mul)
GRAFT_KIR_SHORTHAND(div)
GRAFT_KIR_SHORTHAND(rem)
#undef GRAFT_KIR_SHORTHAND

/* The same with a constant, for an index of the kernel's index dtype. */
#define GRAFT_KIR_SHORTHAND(name, primitive)                                                \
  static inline graft_kir_value graft_kir_##name(graft_kir_builder *builder,                \
                                                 graft_kir_value index, int64_t constant) { \
    return graft_kir_##primitive(builder, index, graft_kir_number(builder, constant));      \
  }
GRAFT_KIR_SHORTHAND(times, mul)
GRAFT_KIR_SHORTHAND(over, div)
GRAFT_KIR_SHORTHAND(modulo, rem)
#undef GRAFT_KIR_SHORTHAND

/* For an index of any dtype. */
static inline graft_kir_value graft_kir_plus(graft_kir_builder *builder, graft_kir_value index,
                                             int64_t constant) {
  if (!constant) return index;
  return graft_kir_add(builder, index, graft_kir_constant(builder, index->type.dtype, constant));
}

/* These two return a value that already has the dtype as it is. */
graft_kir_value graft_kir_convert(graft_kir_builder *builder, graft_kir_value value,
                                  graft_dtype dtype);
graft_kir_value graft_kir_bitcast(graft_kir_builder *builder, graft_kir_value value,
                                  graft_dtype dtype);

/* `operands` has as many as the function's signature. */
graft_kir_value graft_kir_call(graft_kir_builder *builder, graft_kir_function function,
                               const graft_kir_value *operands);
graft_kir_value graft_kir_select(graft_kir_builder *builder, graft_kir_value condition,
                                 graft_kir_value then, graft_kir_value otherwise);
graft_kir_value graft_kir_least(graft_kir_builder *builder, graft_kir_value a, graft_kir_value b);
graft_kir_value graft_kir_and(graft_kir_builder *builder, graft_kir_value left,
                              graft_kir_value right);

/* ------------------------------------------------------------------------ Vectors
 * A width of 1 gives a scalar, so that one lowering serves targets with and without vectors. */

graft_kir_value graft_kir_load_vector(graft_kir_builder *builder, const graft_kir_variable *memory,
                                      graft_kir_value index, int32_t width);
graft_kir_value graft_kir_splat(graft_kir_builder *builder, graft_kir_value scalar, int32_t width);
graft_kir_value graft_kir_multiply_add(graft_kir_builder *builder, graft_kir_value a,
                                       graft_kir_value b, graft_kir_value c);

/* Private memory that is aligned for such vectors, until the end of the block. */
const graft_kir_variable *graft_kir_vector_array(graft_kir_builder *builder, const char *name,
                                                 graft_dtype dtype, int32_t length, int32_t width);

/* Replaces the rows of a square, which are `width` vectors of that width, with its columns. */
void graft_kir_transpose(graft_kir_builder *builder, graft_kir_value *rows, int32_t width);

/* ------------------------------------------------------------------------ Statements */

/* Evaluates the value here, and returns a read of the immutable variable that holds it. */
graft_kir_value graft_kir_let(graft_kir_builder *builder, const char *name, graft_kir_value value);

const graft_kir_variable *graft_kir_mutable(graft_kir_builder *builder, const char *name,
                                            graft_kir_value initial);

/* Private memory, until the end of the block. */
const graft_kir_variable *graft_kir_array(graft_kir_builder *builder, const char *name,
                                          graft_dtype dtype, int32_t length);

void graft_kir_assign(graft_kir_builder *builder, const graft_kir_variable *variable,
                      graft_kir_value value);
void graft_kir_store(graft_kir_builder *builder, const graft_kir_variable *memory,
                     graft_kir_value index, graft_kir_value value);

/* Returns the bits that were there. */
graft_kir_value graft_kir_compare_and_swap(graft_kir_builder *builder,
                                           const graft_kir_variable *memory, graft_kir_value index,
                                           graft_kir_value expected, graft_kir_value desired);
void graft_kir_atomic_add(graft_kir_builder *builder, const graft_kir_variable *memory,
                          graft_kir_value index, graft_kir_value value);

/* GRAFT_KIR_COPY, and the test that guards it. */
void graft_kir_copy(graft_kir_builder *builder, const graft_kir_variable *to,
                    graft_kir_value to_index, const graft_kir_variable *from,
                    graft_kir_value from_index, int32_t count);
graft_kir_value graft_kir_is_aligned(graft_kir_builder *builder, const graft_kir_variable *memory,
                                     graft_kir_value index, int32_t alignment_bytes);

/* GRAFT_KIR_EXCHANGE for a scalar of any dtype that kernels compute with. It adds statements. */
graft_kir_value graft_kir_exchange(graft_kir_builder *builder, graft_kir_value value,
                                   graft_kir_value mask);

/* Each operand is a graft_kir_load of its first element. `third` is NULL for a load of fragments.
 */
void graft_kir_fragments(graft_kir_builder *builder, graft_kir_fragment_op op,
                         graft_kir_value first, graft_kir_value second, graft_kir_value third);

void graft_kir_barrier(graft_kir_builder *builder);
void graft_kir_global_barrier(graft_kir_builder *builder);
void graft_kir_break(graft_kir_builder *builder);

/* ------------------------------------------------------------------------ Blocks
 * Each `open` is paired with a graft_kir_close. The statements in between are its body. */

void graft_kir_open_block(graft_kir_builder *builder);
void graft_kir_open_if(graft_kir_builder *builder, graft_kir_value condition);
void graft_kir_open_unless(graft_kir_builder *builder, graft_kir_value condition);
void graft_kir_open_while(graft_kir_builder *builder, graft_kir_value condition);

/* A read of a new variable, for the condition and the successor of graft_kir_open_for. */
graft_kir_value graft_kir_counter(graft_kir_builder *builder, const char *name, graft_dtype dtype);

/* Returns the loop, so that the caller can set its vectorization. */
graft_kir_statement *graft_kir_open_for(graft_kir_builder *builder, graft_kir_value counter,
                                        graft_kir_value first, graft_kir_value condition,
                                        graft_kir_value successor);

/* for (counter = first; counter < end; counter += step). Returns the counter. */
graft_kir_value graft_kir_open_range(graft_kir_builder *builder, const char *name,
                                     graft_kir_value first, graft_kir_value end, int64_t step);

/* A GRAFT_KIR_UNROLLED loop from 0 up to `count`. Returns the counter. */
graft_kir_value graft_kir_open_unrolled(graft_kir_builder *builder, const char *name,
                                        int64_t count);

void graft_kir_add_reduction(graft_kir_builder *builder, graft_kir_statement *loop,
                             const graft_kir_variable *accumulator, graft_primitive combiner);

void graft_kir_close(graft_kir_builder *builder);

/* The innermost block that is open. */
graft_kir_scope graft_kir_current_scope(const graft_kir_builder *builder);

/* A scope of zeros never is. */
bool graft_kir_scope_is_open(const graft_kir_builder *builder, graft_kir_scope scope);

#endif
