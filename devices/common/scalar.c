#include "common/scalar.h"

#include <float.h>
#include <math.h>

static bool convert_integer(int64_t value, graft_dtype dtype, scalar_element *out) {
  switch (dtype) {
    case GRAFT_DTYPE_BOOL: out->u8 = value != 0; return true;
    case GRAFT_DTYPE_UINT8: out->u8 = (uint8_t)value; return value >= 0 && value <= UINT8_MAX;
    case GRAFT_DTYPE_INT8: out->u8 = (uint8_t)value; return value >= INT8_MIN && value <= INT8_MAX;
    case GRAFT_DTYPE_INT16:
      out->u16 = (uint16_t)value;
      return value >= INT16_MIN && value <= INT16_MAX;
    case GRAFT_DTYPE_INT32:
      out->u32 = (uint32_t)value;
      return value >= INT32_MIN && value <= INT32_MAX;
    case GRAFT_DTYPE_INT64: out->u64 = (uint64_t)value; return true;
    /* Directly: going through double would round twice. */
    case GRAFT_DTYPE_FLOAT32: out->f32 = (float)value; return true;
    case GRAFT_DTYPE_FLOAT64: out->f64 = (double)value; return true;
    default: return false;
  }
}

static bool convert_real(double value, graft_dtype dtype, scalar_element *out) {
  switch (dtype) {
    case GRAFT_DTYPE_FLOAT32:
      if (isfinite(value) && fabs(value) > FLT_MAX) return false;
      out->f32 = (float)value;
      return true;
    case GRAFT_DTYPE_FLOAT64: out->f64 = value; return true;
    default:
      return fabs(value) < 0x1p63 && value == trunc(value) &&
             convert_integer((int64_t)value, dtype, out);
  }
}

bool scalar_convert(const graft_value *value, graft_dtype dtype, scalar_element *out_element) {
  switch (value->kind) {
    case GRAFT_KIND_BOOL: return convert_integer(value->boolean, dtype, out_element);
    case GRAFT_KIND_INT: return convert_integer(value->integer, dtype, out_element);
    case GRAFT_KIND_FLOAT: return convert_real(value->real, dtype, out_element);
    default: return false;
  }
}
