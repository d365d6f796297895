/* The types and functions that kernels are written with. */
#ifndef GRAFT_PROGRAM_SUPPORT_H
#define GRAFT_PROGRAM_SUPPORT_H

#include <graft/program.h>
#include <stdio.h>

#include "compiler/ir/dtype.h"

enum {
  GRAFT_SUPPORT_BITS32 = 1,   /* graft_float32, graft_bits32 */
  GRAFT_SUPPORT_BITS64 = 2,   /* graft_float64, graft_bits64 */
  GRAFT_SUPPORT_FLOAT16 = 4,  /* graft_from_float16, graft_to_float16 */
  GRAFT_SUPPORT_BFLOAT16 = 8, /* Likewise. */
  GRAFT_SUPPORT_RANDOM = 16,  /* graft_random */
  GRAFT_SUPPORT_RANK32 =
      32, /* graft_rank32 and graft_unrank32: integers ordered as the floats are. */
  GRAFT_SUPPORT_RANK64 = 64,         /* Likewise. */
  GRAFT_SUPPORT_QUOTIENT = 128,      /* graft_quotient */
  GRAFT_SUPPORT_EXCHANGE = 256,      /* graft_exchange */
  GRAFT_SUPPORT_WIDE_QUOTIENT = 512, /* graft_wide_quotient */
  GRAFT_SUPPORT_EXP = 1024, /* graft_exp, and so on. They need graft_dialect.multiply_add. */
  GRAFT_SUPPORT_TANH = 2048,
  GRAFT_SUPPORT_ERF = 4096,
  GRAFT_SUPPORT_LOG = 8192,
  GRAFT_SUPPORT_DIVIDE = 16384, /* graft_divide, which rounds correctly where `/` does not. */
  GRAFT_SUPPORT_SQRT = 32768,   /* graft_correct_sqrt, likewise. */
};

/* All but the qualifier and the closing brace. Tables end with a row of zeros. */
typedef struct graft_support_function {
  uint32_t serves;
  const char *text;
} graft_support_function;

extern const graft_support_function graft_support_maths[];

/* Writes the functions that are wanted. Some need graft_int64 and graft_uint64. */
void graft_support_write(const graft_dialect *dialect, uint32_t wanted, FILE *file);

/* The type that holds an element. */
const char *graft_support_type(graft_dtype dtype);

#endif
