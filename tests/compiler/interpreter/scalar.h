/* The interpreter's elements, and what the elementwise primitives do to them. */
#ifndef GRAFT_TESTS_SCALAR_H
#define GRAFT_TESTS_SCALAR_H

#include "compiler/ir/primitive.h"

/* An element's bits as they are stored, but a signed integer is extended to 64 bits, and a bool is
 * 0 or 1. Its dtype is passed beside it. A complex128 does not fit. */
typedef uint64_t scalar;

/* Takes the low bits. */
scalar scalar_of_bits(graft_dtype dtype, uint64_t bits);

/* `index` is in elements, and may be negative. */
scalar scalar_load(graft_dtype dtype, const void *memory, int64_t index);
void scalar_store(graft_dtype dtype, void *memory, int64_t index, scalar value);

/* Exact, except for an integer of more than 53 bits. */
double scalar_to_real(graft_dtype dtype, scalar value);

/* Rounds once, to the nearest, or truncates to an integer as `convert` does. */
scalar scalar_of_real(graft_dtype dtype, double real);

scalar scalar_convert(graft_dtype from, graft_dtype to, scalar value);

/* Arithmetic, comparisons and the functions of math.h. `dtype` is that of the operands. */
scalar scalar_apply(graft_primitive primitive, graft_dtype dtype, scalar a, scalar b);

/* complex.c. `part` is 0 for the real part and 1 for the imaginary one. */
scalar scalar_part(graft_dtype dtype, scalar value, int32_t part);
scalar scalar_of_parts(graft_dtype dtype, scalar real, scalar imag);
scalar scalar_convert_complex(graft_dtype from, graft_dtype to, scalar value);
scalar scalar_apply_complex(graft_primitive primitive, graft_dtype dtype, scalar a, scalar b);

/* Aborts, and says that the primitive has no meaning yet. */
_Noreturn void scalar_refuse(graft_primitive primitive);

scalar scalar_random(uint64_t seed, uint64_t offset, uint64_t counter);

#endif
