/* Builds arithmetic on limbs: the int32 values of which a 64-bit integer is a pair. A limb that
 * stands for an unsigned number is an int32 too, so a device needs only that one type.
 *
 * Constants are folded, which is what makes a pair cheap when one of its limbs is known. So a
 * result may have a size of 1 where an operand has more. Operands have one rank. */
#ifndef GRAFT_PASSES_LIMBS_H
#define GRAFT_PASSES_LIMBS_H

#include "compiler/ir/build.h"

enum { GRAFT_LIMB_BITS = 32, GRAFT_LIMB_CACHED_CONSTANTS = 509 };

/* Set `program`, and zero the rest. */
typedef struct graft_limbs {
  graft_program *program;
  graft_expr constants[GRAFT_LIMB_CACHED_CONSTANTS];
} graft_limbs;

/* The low 32 bits of `bits`, with the rank of `like` and one element. */
graft_expr graft_limb_constant(graft_limbs *limbs, graft_expr like, int64_t bits);

/* Each element's index along `dim`. */
graft_expr graft_limb_iota(graft_limbs *limbs, const graft_shape *shape, int32_t dim);

/* These two also take bools. */
graft_expr graft_limb_apply(graft_limbs *limbs, graft_primitive primitive, graft_expr left,
                            graft_expr right);
graft_expr graft_limb_select(graft_limbs *limbs, graft_expr condition, graft_expr then,
                             graft_expr otherwise);

/* Flips the top bit, so that signed order becomes unsigned order, and the reverse. */
graft_expr graft_limb_biased(graft_limbs *limbs, graft_expr value);

/* These three take limbs as unsigned. The count is from 0 to 32. */
graft_expr graft_limb_is_below(graft_limbs *limbs, graft_expr left, graft_expr right);
graft_expr graft_limb_shift_logical(graft_limbs *limbs, graft_expr value, graft_expr count);
graft_expr graft_limb_multiply_high(graft_limbs *limbs, graft_expr left, graft_expr right);

/* Broadcasts a value of any dtype. Unlike graft_build_expand, it repeats no arithmetic. */
graft_expr graft_limb_expand(graft_limbs *limbs, graft_expr value, const graft_shape *shape);

/* For a function that has `limbs`. */
#define LIMB(primitive, left, right) \
  graft_limb_apply(limbs, GRAFT_PRIMITIVE_##primitive, left, right)
#define LIMB_WITH(primitive, left, bits) \
  graft_limb_apply_constant(limbs, GRAFT_PRIMITIVE_##primitive, left, bits)

static inline graft_expr graft_limb_apply_constant(graft_limbs *limbs, graft_primitive primitive,
                                                   graft_expr left, int64_t bits) {
  return graft_limb_apply(limbs, primitive, left, graft_limb_constant(limbs, left, bits));
}

/* `width` bits of a limb, from bit `first` on. */
graft_expr graft_limb_field(graft_limbs *limbs, graft_expr value, int32_t first, int32_t width);

#endif
