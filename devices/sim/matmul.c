#include "sim/kernels.h"
#include "sim/launch.h"

enum {
  MAX_MULTIPLY_ADDS = 1 << 25, /* Past this, the host's BLAS wins even after the transfers. */
  TILE_ROWS = 32,              /* A tile's sums fit in the first-level cache. */
  TILE_COLUMNS = 64,
};

typedef struct matrix_strides {
  int64_t row, column;
} matrix_strides;

/* out[rows, columns] = a[rows, depth] b[depth, columns] */
typedef struct product {
  int64_t rows, columns, depth;
  matrix_strides out, a, b;
} product;

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

/* Sums in double, so that accuracy does not fall with depth. Gathering a row of `b` first lets the
 * inner loop vectorise whatever the strides are. */
static void multiply_tile(const product *shape, float *out, const float *a, const float *b,
                          int64_t top, int64_t left) {
  const int64_t height = smaller(TILE_ROWS, shape->rows - top);
  const int64_t width = smaller(TILE_COLUMNS, shape->columns - left);
  double sums[TILE_ROWS][TILE_COLUMNS] = {{0}}, b_row[TILE_COLUMNS];
  for (int64_t k = 0; k < shape->depth; k++) {
    for (int64_t j = 0; j < width; j++) {
      b_row[j] = b[k * shape->b.row + (left + j) * shape->b.column];
    }
    for (int64_t i = 0; i < height; i++) {
      const double factor = a[(top + i) * shape->a.row + k * shape->a.column];
      for (int64_t j = 0; j < width; j++) sums[i][j] += factor * b_row[j];
    }
  }
  for (int64_t i = 0; i < height; i++) {
    for (int64_t j = 0; j < width; j++) {
      out[(top + i) * shape->out.row + (left + j) * shape->out.column] = (float)sums[i][j];
    }
  }
}

static graft_status run_mm(char *const data[SIM_JOB_EXTENTS], const void *arguments) {
  const product *shape = arguments;
  for (int64_t left = 0; left < shape->columns; left += TILE_COLUMNS) {
    for (int64_t top = 0; top < shape->rows; top += TILE_ROWS) {
      multiply_tile(shape, (float *)data[0], (float *)data[1], (float *)data[2], top, left);
    }
  }
  return NULL;
}

static graft_status run_packing(char *const data[SIM_JOB_EXTENTS], const void *arguments) {
  const product *shape = arguments;
  float *packed = (float *)data[0];
  const float *b = (float *)data[1];
  for (int64_t k = 0; k < shape->depth; k++) {
    for (int64_t j = 0; j < shape->columns; j++) {
      *packed++ = b[k * shape->b.row + j * shape->b.column];
    }
  }
  return NULL;
}

/* Each row of tiles gathers all of `b`. If there are several and that is a strided read, it is done
 * once, into scratch memory. Declines if there is no room for that. */
static graft_status multiply_packed(graft_call *call, product shape) {
  const graft_tensor *b = call->args[1].tensor;
  graft_span span;
  graft_status status =
      sim_host->allocate_scratch(call->scratch, (uint64_t)b->element_count * sizeof(float), &span);
  if (status) {
    sim_host->discard(status);
    return GRAFT_DECLINED;
  }
  graft_tensor packed = *b;
  packed.handle = span.handle;
  packed.offset_bytes = span.offset_bytes;
  packed.strides = (const int64_t[]){shape.columns, 1};
  const sim_job packing = {
      .name = call->name,
      .run = run_packing,
      .extents = {sim_launch_extent(call, &packed), sim_launch_extent(call, b)},
      .arguments = &shape,
      .arguments_size_bytes = sizeof shape,
  };
  status = sim_stream_submit(call->device, call->stream, &packing);
  if (status) return status;
  shape.b = (matrix_strides){shape.columns, 1};
  const graft_tensor *tensors[] = {call->results[0].tensor, call->args[0].tensor, &packed};
  return sim_launch(call, run_mm, tensors, &shape, sizeof shape);
}

graft_status sim_kernel_mm(graft_call *call) {
  const graft_tensor *out = call->results[0].tensor;
  const graft_tensor *a = call->args[0].tensor, *b = call->args[1].tensor;
  if (out->rank != 2 || a->rank != 2 || b->rank != 2 || a->sizes[0] != out->sizes[0] ||
      a->sizes[1] != b->sizes[0] || b->sizes[1] != out->sizes[1]) {
    return sim_launch_refuse(call, "the shapes do not form a matrix product");
  }
  const product shape = {
      .rows = out->sizes[0],
      .columns = out->sizes[1],
      .depth = a->sizes[1],
      .out = {out->strides[0], out->strides[1]},
      .a = {a->strides[0], a->strides[1]},
      .b = {b->strides[0], b->strides[1]},
  };
  if (shape.depth && out->element_count > MAX_MULTIPLY_ADDS / shape.depth) return GRAFT_DECLINED;
  if (shape.rows > TILE_ROWS && shape.b.column > 1 && b->element_count) {
    graft_status status = multiply_packed(call, shape);
    if (status != GRAFT_DECLINED) return status;
  }
  return sim_launch(call, run_mm, (const graft_tensor *[]){out, a, b}, &shape, sizeof shape);
}
