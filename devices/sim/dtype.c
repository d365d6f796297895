#include "sim/dtype.h"

#include "sim/options.h"
#include "sim/sim.h"

const char *const sim_dtype_names[SIM_DTYPE_COUNT] = {
    [GRAFT_DTYPE_BOOL] = "bool",
    [GRAFT_DTYPE_UINT8] = "uint8",
    [GRAFT_DTYPE_UINT16] = "uint16",
    [GRAFT_DTYPE_UINT32] = "uint32",
    [GRAFT_DTYPE_UINT64] = "uint64",
    [GRAFT_DTYPE_INT8] = "int8",
    [GRAFT_DTYPE_INT16] = "int16",
    [GRAFT_DTYPE_INT32] = "int32",
    [GRAFT_DTYPE_INT64] = "int64",
    [GRAFT_DTYPE_FLOAT16] = "float16",
    [GRAFT_DTYPE_BFLOAT16] = "bfloat16",
    [GRAFT_DTYPE_FLOAT32] = "float32",
    [GRAFT_DTYPE_FLOAT64] = "float64",
    [GRAFT_DTYPE_COMPLEX32] = "complex32",
    [GRAFT_DTYPE_COMPLEX64] = "complex64",
    [GRAFT_DTYPE_COMPLEX128] = "complex128",
    [GRAFT_DTYPE_FLOAT8_E4M3FN] = "float8_e4m3fn",
    [GRAFT_DTYPE_FLOAT8_E4M3FNUZ] = "float8_e4m3fnuz",
    [GRAFT_DTYPE_FLOAT8_E5M2] = "float8_e5m2",
    [GRAFT_DTYPE_FLOAT8_E5M2FNUZ] = "float8_e5m2fnuz",
    [GRAFT_DTYPE_FLOAT8_E8M0FNU] = "float8_e8m0fnu",
};

uint32_t sim_dtype_size_bytes(graft_dtype dtype) {
  switch (dtype) {
    case GRAFT_DTYPE_UINT16:
    case GRAFT_DTYPE_INT16:
    case GRAFT_DTYPE_FLOAT16:
    case GRAFT_DTYPE_BFLOAT16: return 2;
    case GRAFT_DTYPE_UINT32:
    case GRAFT_DTYPE_INT32:
    case GRAFT_DTYPE_FLOAT32:
    case GRAFT_DTYPE_COMPLEX32: return 4;
    case GRAFT_DTYPE_UINT64:
    case GRAFT_DTYPE_INT64:
    case GRAFT_DTYPE_FLOAT64:
    case GRAFT_DTYPE_COMPLEX64: return 8;
    case GRAFT_DTYPE_COMPLEX128: return 16;
    default: return 1;
  }
}

graft_status sim_dtype_check(int32_t device_index, const char *name, graft_dtype dtype) {
  graft_dtype_set missing = sim_settings.missing_dtypes & ~GRAFT_DTYPE_BIT(GRAFT_DTYPE_UINT8);
  if (missing & GRAFT_DTYPE_BIT(GRAFT_DTYPE_INT64)) missing |= GRAFT_DTYPE_BIT(GRAFT_DTYPE_UINT64);
  if (dtype < 0 || dtype >= SIM_DTYPE_COUNT || !(missing & GRAFT_DTYPE_BIT(dtype))) return NULL;
  return sim_host->fail(GRAFT_CODE_INVALID, "sim:%d: %s: the device has no %s", device_index, name,
                        sim_dtype_names[dtype]);
}
