#include "pjrt/types.h"

#define TYPE(name, code, size_bytes, family) \
  const pjrt_type pjrt_##name = {#name, PJRT_Buffer_Type_##code, size_bytes, PJRT_##family}

TYPE(i1, PRED, 1, BOOL);
TYPE(i8, S8, 1, SIGNED);
TYPE(i16, S16, 2, SIGNED);
TYPE(i32, S32, 4, SIGNED);
TYPE(i64, S64, 8, SIGNED);
TYPE(ui8, U8, 1, UNSIGNED);
TYPE(ui16, U16, 2, UNSIGNED);
TYPE(ui32, U32, 4, UNSIGNED);
TYPE(ui64, U64, 8, UNSIGNED);
TYPE(f16, F16, 2, FLOAT);
TYPE(bf16, BF16, 2, FLOAT);
TYPE(f32, F32, 4, FLOAT);
TYPE(f64, F64, 8, FLOAT);

const pjrt_type pjrt_c64 = {.name = "complex<f32>", .size_bytes = 8, .family = PJRT_COMPLEX};
const pjrt_type pjrt_c128 = {.name = "complex<f64>", .size_bytes = 16, .family = PJRT_COMPLEX};

const pjrt_type *pjrt_type_stored(graft_dtype dtype) {
  switch (dtype) {
    case GRAFT_DTYPE_INT8: return &pjrt_i8;
    case GRAFT_DTYPE_INT16: return &pjrt_i16;
    case GRAFT_DTYPE_INT32: return &pjrt_i32;
    case GRAFT_DTYPE_INT64: return &pjrt_i64;
    case GRAFT_DTYPE_COMPLEX64: /* Programs see its parts. */
    case GRAFT_DTYPE_FLOAT32: return &pjrt_f32;
    case GRAFT_DTYPE_COMPLEX128:
    case GRAFT_DTYPE_FLOAT64: return &pjrt_f64;
    case GRAFT_DTYPE_UINT16:
    case GRAFT_DTYPE_FLOAT16:
    case GRAFT_DTYPE_BFLOAT16: return &pjrt_ui16;
    case GRAFT_DTYPE_UINT32:
    case GRAFT_DTYPE_COMPLEX32: return &pjrt_ui32;
    case GRAFT_DTYPE_UINT64: return &pjrt_ui64;
    default: return &pjrt_ui8;
  }
}

const pjrt_type *pjrt_type_unsigned(uint32_t size_bytes) {
  return size_bytes == pjrt_ui32.size_bytes ? &pjrt_ui32 : &pjrt_ui64;
}
