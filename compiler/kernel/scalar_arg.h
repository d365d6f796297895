/* How a kernel's scalar arguments get their values. The ABI calls each a word. */
#ifndef GRAFT_KERNEL_WORD_H
#define GRAFT_KERNEL_WORD_H

#include <stdint.h>

/* What is known only at launch is added to `value`. */
typedef struct graft_word {
  uint64_t value;
  enum {
    GRAFT_WORD_FIXED,
    GRAFT_WORD_START, /* Where `slot` starts in its allocation, in elements. */
    GRAFT_WORD_SEED,
    GRAFT_WORD_OFFSET,
    GRAFT_WORD_ALARM, /* The token, which a failed device-side assert writes to the last slot. */
  } kind;
  int32_t slot;
  uint32_t element_bytes;
} graft_word;

#endif
