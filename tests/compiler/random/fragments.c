#include "tests/compiler/random/fragments.h"

#include <string.h>

#include "runtime/base/testing.h"
#include "tests/compiler/interpreter/scalar.h"
#include "tests/compiler/random/lanes.h"

/* Subgroups take turns between barriers, so one copy of each matrix serves them all. */
static double left[16][16], right[8][16];
static unsigned short squares[4][8][8];

static double widen(int is_bfloat16, unsigned pair, int half) {
  const graft_dtype dtype = is_bfloat16 ? GRAFT_DTYPE_BFLOAT16 : GRAFT_DTYPE_FLOAT16;
  return scalar_to_real(dtype, scalar_load(dtype, &pair, half));
}

void fragments_multiply(int is_bfloat16, float *c, const unsigned *a, const unsigned *b) {
  const int g = lanes_current % 32 / 4, t = lanes_current % 4;
  for (int half = 0; half < 2; half++) {
    for (int i = 0; i < 4; i++)
      left[i % 2 * 8 + g][i / 2 * 8 + 2 * t + half] = widen(is_bfloat16, a[i], half);
    for (int i = 0; i < 2; i++) right[g][i * 8 + 2 * t + half] = widen(is_bfloat16, b[i], half);
  }
  lanes_wait_for_subgroup();
  for (int i = 0; i < 4; i++) {
    double sum = c[i];
    for (int k = 0; k < 16; k++) sum += left[i / 2 * 8 + g][k] * right[2 * t + i % 2][k];
    c[i] = (float)sum;
  }
  lanes_wait_for_subgroup();
}

void fragments_load(int transposes, unsigned *out, const unsigned short *row) {
  const int lane = lanes_current % 32, g = lane / 4, t = lane % 4;
  GRAFT_EXPECT((uintptr_t)row % 16 == 0);
  memcpy(squares[lane / 8][lane % 8], row, 16);
  lanes_wait_for_subgroup();
  for (int i = 0; i < 4; i++)
    out[i] = transposes ? squares[i][2 * t][g] | (unsigned)squares[i][2 * t + 1][g] << 16
                        : squares[i][g][2 * t] | (unsigned)squares[i][g][2 * t + 1] << 16;
  lanes_wait_for_subgroup();
}
