/* Hand-written for an OpenCL device that is a CPU with 256-bit vectors, and for sizes that are
 * multiples of 32. Each takes (a, b, out, rows, columns), and each work-item a share of the work. */
#define KERNEL(name)                                                                              \
  __kernel void name(__global const float8 *a, __global const float8 *b, __global float8 *out, \
                     int rows, int columns)
#define EACH_OF_MINE(i, count)                                  \
  for (int i = get_global_id(0) * ((count) / get_global_size(0)), \
           end = i + (count) / get_global_size(0);              \
       i < end; i++)

static float sum_of(float8 v) {
  float4 halves = v.lo + v.hi;
  return halves.x + halves.y + halves.z + halves.w;
}

static float total_of(__global const float8 *row, int width) {
  float8 w = 0, x = 0, y = 0, z = 0;
  for (int i = 0; i < width; i += 4) w += row[i], x += row[i + 1], y += row[i + 2], z += row[i + 3];
  return sum_of(w + x + y + z);
}

KERNEL(add) { EACH_OF_MINE(i, rows * columns / 8) out[i] = a[i] + b[i]; }

KERNEL(accumulate) { EACH_OF_MINE(i, rows * columns / 8) out[i] += a[i]; }

static void transpose_block(__global const float8 *in, int in_step, __global float8 *out,
                            int out_step) {
  float8 v[8], t[8];
#pragma unroll
  for (int i = 0; i < 8; i++) v[i] = in[i * in_step];
#pragma unroll
  for (int turn = 0; turn < 3; turn++) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
      t[i] = (float8)(v[2 * i].even, v[2 * i + 1].even);
      t[i + 4] = (float8)(v[2 * i].odd, v[2 * i + 1].odd);
    }
#pragma unroll
    for (int i = 0; i < 8; i++) v[i] = t[i];
  }
#pragma unroll
  for (int i = 0; i < 8; i++) out[i * out_step] = v[i];
}

/* Blocks of 16 by 16, so that each line of the cache is used whole. */
KERNEL(transpose) {
  EACH_OF_MINE(band, columns / 16)
  for (int i = 0; i < rows / 8; i += 2)
    for (int j = 2 * band; j < 2 * band + 2; j++)
      for (int k = i; k < i + 2; k++)
        transpose_block(a + k * columns + j, columns / 8, out + j * rows + k, rows / 8);
}

KERNEL(row_sum) {
  EACH_OF_MINE(row, rows)
  ((__global float *)out)[row] = total_of(a + row * columns / 8, columns / 8);
}

KERNEL(column_sum) {
  int width = columns / 8;
  EACH_OF_MINE(i, width) out[i] = 0;
  for (__global const float8 *at = a; at < a + rows * width; at += 4 * width)
    EACH_OF_MINE(i, width) out[i] += at[i] + at[i + width] + (at[i + 2 * width] + at[i + 3 * width]);
}

KERNEL(softmax) {
  int width = columns / 8;
  EACH_OF_MINE(row, rows) {
    __global const float8 *in = a + row * width;
    __global float8 *to = out + row * width;
    float8 x = in[0], y = in[1], total = 0;
    for (int i = 2; i < width; i += 2) x = max(x, in[i]), y = max(y, in[i + 1]);
    float4 tops = max(max(x, y).lo, max(x, y).hi);
    float top = max(max(tops.x, tops.y), max(tops.z, tops.w));
    for (int i = 0; i < width; i++) total += to[i] = exp(in[i] - top);
    float share = 1 / sum_of(total);
    for (int i = 0; i < width; i++) to[i] *= share;
  }
}

/* The weight and the bias are the first two rows of b. */
KERNEL(layer_norm) {
  int width = columns / 8;
  EACH_OF_MINE(row, rows) {
    __global const float8 *in = a + row * width;
    float mean = total_of(in, width) / columns;
    float8 x = 0, y = 0;
    for (int i = 0; i < width; i += 2) {
      x = fma(in[i] - mean, in[i] - mean, x);
      y = fma(in[i + 1] - mean, in[i + 1] - mean, y);
    }
    float scale = rsqrt(sum_of(x + y) / columns + 1e-5f);
    for (int i = 0; i < width; i++) out[row * width + i] = fma((in[i] - mean) * scale, b[i], b[width + i]);
  }
}
