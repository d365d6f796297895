#include "gemm.h"

#include <string.h>

#include "checked.h"
#include "memory.h"
#include "narrow.h"

u64 gemm_element_bytes(cudaDataType dtype) {
  return dtype == CUDA_R_64F ? 8 : dtype == CUDA_R_32F ? 4 : 2;
}

static f64 load(cudaDataType dtype, const void *elements, u64 index) {
  switch (dtype) {
    case CUDA_R_64F: return ((const f64 *)elements)[index];
    case CUDA_R_32F: return ((const f32 *)elements)[index];
    case CUDA_R_16F: return from_f16(((const u16 *)elements)[index]);
    default: return from_bf16(((const u16 *)elements)[index]);
  }
}

static void store(cudaDataType dtype, void *elements, u64 index, f64 value) {
  switch (dtype) {
    case CUDA_R_64F: ((f64 *)elements)[index] = value; break;
    case CUDA_R_32F: ((f32 *)elements)[index] = (f32)value; break;
    case CUDA_R_16F: ((u16 *)elements)[index] = to_f16((f32)value); break;
    default: ((u16 *)elements)[index] = to_bf16((f32)value);
  }
}

static f64 rounded(cudaDataType dtype, f64 value) {
  reg element;
  store(dtype, &element, 0, value);
  return load(dtype, &element, 0);
}

/* TF32 has 10 bits of mantissa. */
static f64 to_tf32(f64 value) {
  const u32 bits = (reg){.f32 = (f32)value}.u32;
  return value == value ? (reg){.u32 = (bits + 0x1000) & ~0x1fffU}.f32 : value;
}

static void *locate(CUcontext context, const matrix *m, s32 batch) {
  const u64 element_bytes = gemm_element_bytes(m->dtype);
  return memory_locate(context, m->address + (u64)(batch * m->batch_stride) * element_bytes,
                       ((m->columns - 1) * (u64)m->column_stride + m->rows) * element_bytes);
}

/* Widens a factor, and lays it out with its columns, or else its rows, one after another. */
static void pack(const gemm *g, const matrix *m, const void *elements, bool by_columns,
                 f64 *out_packed) {
  for (u64 column = 0; column < m->columns; column++)
    for (u64 row = 0; row < m->rows; row++) {
      const f64 value = load(m->dtype, elements, column * (u64)m->column_stride + row);
      const u64 index = by_columns ? column * m->rows + row : row * m->columns + column;
      out_packed[index] = g->is_tf32 ? to_tf32(value) : value;
    }
}

/* Sums are kept in float32 unless the factors are float64, in several parts as a GPU's are. */
static f64 dot(const gemm *g, const f64 *a, const f64 *b, u64 length) {
  enum { PART_LENGTH = 64 };
  const bool is_wide = g->a.dtype == CUDA_R_64F;
  f64 sum = 0;
  for (u64 start = 0; start < length; start += PART_LENGTH) {
    f64 part = 0;
    for (u64 i = start; i < length && i < start + PART_LENGTH; i++)
      part = is_wide ? part + a[i] * b[i] : (f32)(part + a[i] * b[i]);
    if (g->rounds_partial_sums) part = rounded(g->d.dtype, part);
    sum = is_wide ? sum + part : (f32)(sum + part);
  }
  return sum;
}

static bool multiply(CUcontext context, const gemm *g, s32 batch, f64 *rows, f64 *columns) {
  const void *a = locate(context, &g->a, batch), *b = locate(context, &g->b, batch);
  const void *c = g->beta != 0 ? locate(context, &g->c, batch) : NULL;
  void *d = locate(context, &g->d, batch);
  const u64 bias_bytes = g->d.rows * gemm_element_bytes(g->d.dtype);
  const void *bias = g->bias ? memory_locate(context, g->bias, bias_bytes) : NULL;
  if (!a || !b || !d || (g->beta != 0 && !c) || (g->bias && !bias)) return false;
  pack(g, &g->a, a, g->a.is_transposed, rows);
  pack(g, &g->b, b, !g->b.is_transposed, columns);
  const u64 depth = g->a.is_transposed ? g->a.rows : g->a.columns;
  for (u64 j = 0; j < g->d.columns; j++)
    for (u64 i = 0; i < g->d.rows; i++) {
      f64 value = g->alpha * dot(g, rows + i * depth, columns + j * depth, depth);
      if (c) value += g->beta * load(g->c.dtype, c, j * (u64)g->c.column_stride + i);
      if (bias) value += load(g->d.dtype, bias, i);
      store(g->d.dtype, d, j * (u64)g->d.column_stride + i, value);
    }
  return true;
}

/* So that whatever else lies there is lost. */
static bool scribble(CUcontext context, const gemm *g) {
  if (!g->workspace_bytes) return true;
  void *workspace = memory_locate(context, g->workspace, g->workspace_bytes);
  if (workspace) memset(workspace, JUNK_BYTE, g->workspace_bytes);
  return workspace;
}

void gemm_run(CUcontext context, void *work) {
  const gemm *g = work;
  f64 *rows = checked(calloc(g->a.rows * g->a.columns, sizeof *rows));
  f64 *columns = checked(calloc(g->b.rows * g->b.columns, sizeof *columns));
  bool is_in_bounds = scribble(context, g);
  for (s32 batch = 0; is_in_bounds && batch < g->d.batch_count; batch++)
    is_in_bounds = multiply(context, g, batch, rows, columns);
  if (!is_in_bounds || !scribble(context, g))
    context_fail(context, CUDA_ERROR_ILLEGAL_ADDRESS, "a product's memory is out of bounds");
  free(rows);
  free(columns);
}
