#include "runtime/base/dtype.h"

static const struct {
  const char *name;
  uint32_t size_bytes;
} dtypes[GRAFT_DTYPE_END] = {
    [GRAFT_DTYPE_UNKNOWN] = {"unknown", 0},
    [GRAFT_DTYPE_BOOL] = {"bool", 1},
    [GRAFT_DTYPE_UINT8] = {"uint8", 1},
    [GRAFT_DTYPE_UINT16] = {"uint16", 2},
    [GRAFT_DTYPE_UINT32] = {"uint32", 4},
    [GRAFT_DTYPE_UINT64] = {"uint64", 8},
    [GRAFT_DTYPE_INT8] = {"int8", 1},
    [GRAFT_DTYPE_INT16] = {"int16", 2},
    [GRAFT_DTYPE_INT32] = {"int32", 4},
    [GRAFT_DTYPE_INT64] = {"int64", 8},
    [GRAFT_DTYPE_FLOAT16] = {"float16", 2},
    [GRAFT_DTYPE_BFLOAT16] = {"bfloat16", 2},
    [GRAFT_DTYPE_FLOAT32] = {"float32", 4},
    [GRAFT_DTYPE_FLOAT64] = {"float64", 8},
    [GRAFT_DTYPE_COMPLEX32] = {"complex32", 4},
    [GRAFT_DTYPE_COMPLEX64] = {"complex64", 8},
    [GRAFT_DTYPE_COMPLEX128] = {"complex128", 16},
    [GRAFT_DTYPE_FLOAT8_E4M3FN] = {"float8_e4m3fn", 1},
    [GRAFT_DTYPE_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", 1},
    [GRAFT_DTYPE_FLOAT8_E5M2] = {"float8_e5m2", 1},
    [GRAFT_DTYPE_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", 1},
    [GRAFT_DTYPE_FLOAT8_E8M0FNU] = {"float8_e8m0fnu", 1},
};

static bool is_listed(graft_dtype dtype) { return (uint32_t)dtype < GRAFT_DTYPE_END; }

uint32_t graft_dtype_size_bytes(graft_dtype dtype) {
  return is_listed(dtype) ? dtypes[dtype].size_bytes : 0;
}

const char *graft_dtype_name(graft_dtype dtype) {
  return dtypes[is_listed(dtype) ? dtype : GRAFT_DTYPE_UNKNOWN].name;
}
