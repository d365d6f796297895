/* How a kernel's scalar arguments get their values. The ABI calls each a word. */
#ifndef GRAFT_KERNEL_SCALAR_ARG_H
#define GRAFT_KERNEL_SCALAR_ARG_H

#include <stdint.h>

/* What is known only at launch is added to `value`. */
typedef struct graft_scalar_arg {
  uint64_t value;
  enum {
    GRAFT_SCALAR_ARG_FIXED,
    GRAFT_SCALAR_ARG_START, /* Where `buffer_index` starts in its allocation, in elements. */
    GRAFT_SCALAR_ARG_SEED,
    GRAFT_SCALAR_ARG_OFFSET,
    GRAFT_SCALAR_ARG_ASSERT_TOKEN, /* The token, which a failed device-side assert writes to the
                                      last buffer. */
  } kind;
  int32_t buffer_index;
  uint32_t element_bytes;
  uint32_t shift_bits; /* By which the seed or the offset is shifted right. */
} graft_scalar_arg;

#endif
