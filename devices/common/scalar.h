/* Turns a number that an op was given into a tensor's element. */
#ifndef GRAFT_DEVICES_SCALAR_H
#define GRAFT_DEVICES_SCALAR_H

#include <graft/plugin.h>

/* One element of any dtype. `= {0}` clears all of it. */
typedef union scalar_element {
  unsigned char bytes[16];
  uint8_t u8;
  uint16_t u16;
  uint32_t u32;
  uint64_t u64;
  float f32;
  double f64;
} scalar_element;

/* Converts as PyTorch does, to bool, uint8, a signed integer, float32 or float64.
 * Failure: returns false for other dtypes, a complex value, a value that the dtype's range does not
 * hold, and a fraction for an integer. The kernel then declines, and PyTorch converts or raises. */
bool scalar_convert(const graft_value *value, graft_dtype dtype, scalar_element *out_element);

#endif
