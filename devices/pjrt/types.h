/* The element types of buffers and values. A dtype that is only moved is held as an unsigned
 * integer, which XLA never widens or canonicalises. */
#ifndef GRAFT_DEVICES_PJRT_TYPES_H
#define GRAFT_DEVICES_PJRT_TYPES_H

#include "pjrt/api.h"

typedef enum pjrt_family {
  PJRT_FLOAT,
  PJRT_SIGNED,
  PJRT_UNSIGNED,
  PJRT_BOOL,
  PJRT_COMPLEX
} pjrt_family;

typedef struct pjrt_type {
  const char *name; /* In MLIR. */
  PJRT_Buffer_Type code;
  uint32_t size_bytes;
  pjrt_family family;
} pjrt_type;

extern const pjrt_type pjrt_i1, pjrt_i32, pjrt_i64, pjrt_ui8, pjrt_ui32, pjrt_ui64, pjrt_f16,
    pjrt_bf16, pjrt_f32, pjrt_f64;

extern const pjrt_type pjrt_c64, pjrt_c128; /* Only of values, and never of buffers. */

const pjrt_type *pjrt_type_stored(graft_dtype dtype);
const pjrt_type *pjrt_type_unsigned(uint32_t size_bytes); /* Of 4 or 8. */

/* What the stored bits of a 16-bit float mean. NULL for any other dtype. */
static inline const pjrt_type *pjrt_type_half(graft_dtype dtype) {
  return dtype == GRAFT_DTYPE_FLOAT16    ? &pjrt_f16
         : dtype == GRAFT_DTYPE_BFLOAT16 ? &pjrt_bf16
                                         : NULL;
}

/* That of a complex type's parts. Any other type stays. */
static inline const pjrt_type *pjrt_type_real(const pjrt_type *type) {
  return type == &pjrt_c64 ? &pjrt_f32 : type == &pjrt_c128 ? &pjrt_f64 : type;
}

/* For positions among that many elements. Many chips have no wider type, and the rest emulate it.
 */
static inline const pjrt_type *pjrt_type_index(int64_t count) {
  return count <= INT32_MAX ? &pjrt_i32 : &pjrt_i64;
}

static inline const pjrt_type *pjrt_type_computed(graft_dtype dtype) {
  return dtype == GRAFT_DTYPE_BOOL ? &pjrt_i1 : pjrt_type_stored(dtype);
}

#endif
