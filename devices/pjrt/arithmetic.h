/* The elementwise primitives of graft/program.h. Operands have the shape of the result. */
#ifndef GRAFT_DEVICES_PJRT_ARITHMETIC_H
#define GRAFT_DEVICES_PJRT_ARITHMETIC_H

#include "pjrt/hlo.h"

/* False if there is no such primitive. */
bool hlo_arithmetic(hlo *code, const char *primitive, const hlo_value *operands, hlo_value *out);

hlo_value hlo_conversion(hlo *code, hlo_value value, graft_dtype from, graft_dtype to);

/* The same value, behind an optimization barrier if it is a float. */
hlo_value hlo_barrier(hlo *code, hlo_value value);

/* The same float, which no code generator can fuse with the op that follows. */
hlo_value hlo_rounded(hlo *code, hlo_value value);

/* The op for the combiner of a reduction or scatter, or NULL for `select`. */
const char *hlo_combiner(const char *combiner, const pjrt_type *type);

/* The scalar that such a reduction starts from. */
hlo_value hlo_identity(hlo *code, const char *combiner, const pjrt_type *type);

#endif
