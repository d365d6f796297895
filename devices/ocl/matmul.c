/* Matrix products through CLBlast, which is found at run time. */
#include <dlfcn.h>
#include <string.h>

#include "common/libraries.h"
#include "ocl/ocl.h"

/* CLBlast's numbers. */
enum { ROW_MAJOR = 101, AS_STORED = 111, TRANSPOSED = 112, TOO_LITTLE_LOCAL_MEMORY = -2046 };

/* A matrix is a buffer, an offset and a leading dimension, and in a batch also a stride. */
#define SHAPE int, int, int, size_t, size_t, size_t
#define MATRIX cl_mem, size_t, size_t
#define GEMM(real)                                                                                 \
  struct {                                                                                         \
    int (*measure)(SHAPE, size_t, size_t, size_t, size_t, size_t, size_t, cl_command_queue *,      \
                   size_t *);                                                                      \
    int (*one)(SHAPE, real, MATRIX, MATRIX, real, MATRIX, cl_command_queue *, cl_event *, cl_mem); \
    int (*many)(SHAPE, real, MATRIX, size_t, MATRIX, size_t, real, MATRIX, size_t, size_t,         \
                cl_command_queue *, cl_event *);                                                   \
  }
static GEMM(float) sgemm;
static GEMM(double) dgemm;

typedef struct operand {
  cl_mem buffer;
  int form;
  size_t offset, lead, stride; /* In elements. */
} operand;

/* c = a b, where a is m by k and b is k by n. With a beta of 0, CLBlast ignores what c holds. */
typedef struct gemm {
  ocl_stream *stream;
  bool is_single;
  size_t m, n, k;
  operand a, b, c;
} gemm;

#define CALL(g, function, ...)                                                                    \
  ((g)->is_single                                                                                 \
       ? sgemm.function(ROW_MAJOR, (g)->a.form, (g)->b.form, (g)->m, (g)->n, (g)->k, __VA_ARGS__) \
       : dgemm.function(ROW_MAJOR, (g)->a.form, (g)->b.form, (g)->m, (g)->n, (g)->k, __VA_ARGS__))
#define AT(x) (x).buffer, (x).offset, (x).lead

/* A stride of 1 alone does not say whether the matrix is transposed, since a dimension of size 1
 * may have one too. */
static operand operand_of(const graft_tensor *x) {
  const bool has_rows = x->strides[2] == 1 && x->strides[1] >= x->sizes[2];
  return (operand){x->handle, has_rows ? AS_STORED : TRANSPOSED,
                   x->offset_bytes / x->element_size_bytes, (size_t)x->strides[has_rows ? 1 : 2],
                   (size_t)x->strides[0]};
}

static void skip(operand *x, size_t rows, size_t columns) {
  x->offset += x->form == AS_STORED ? rows * x->lead + columns : columns * x->lead + rows;
}

/* CLBlast's kernels count in 32 bits, and its host code does not check that. */
static bool is_in_reach(const graft_tensor *x) {
  int64_t last = (int64_t)(x->offset_bytes / x->element_size_bytes);
  for (int dim = 0; dim < 3; dim++) last += (x->sizes[dim] - 1) * x->strides[dim];
  return last < INT32_MAX;
}

/* Whether the error says that a kernel, or its scratch buffer, is too large for the device. */
static bool is_misfit(cl_int error) {
  return error == CL_INVALID_WORK_GROUP_SIZE || error == CL_INVALID_WORK_ITEM_SIZE ||
         error == TOO_LITTLE_LOCAL_MEMORY || error == CL_OUT_OF_RESOURCES ||
         error == CL_MEM_OBJECT_ALLOCATION_FAILURE;
}

/* ------------------------------------------------------------------------ Scratch memory */

/* From a size that is tuned for each device, CLBlast copies the matrices to a scratch buffer. It
 * ends the process if it cannot allocate one, so it is always given ours. The queue is in order, so
 * one buffer serves all calls of a product. */
typedef struct scratch {
  cl_mem buffer;
  size_t size_bytes;
} scratch;

static graft_status measure(const gemm *g, size_t *out_scratch_bytes) {
  const int error = CALL(g, measure, g->a.offset, g->a.lead, g->b.offset, g->b.lead, g->c.offset,
                         g->c.lead, &g->stream->queue, out_scratch_bytes);
  return ocl_check(g->stream->device, error, "sizing CLBlast's scratch buffer");
}

/* The driver keeps the memory until queued work is done with it. */
static void release_scratch(scratch *memory) {
  if (memory->buffer) cl.ReleaseMemObject(memory->buffer);
  *memory = (scratch){0};
}

static bool reserve(const gemm *g, scratch *memory, size_t size_bytes) {
  if (size_bytes <= memory->size_bytes) return true;
  const ocl_device *device = g->stream->device;
  if (size_bytes > device->max_allocation_bytes ||
      size_bytes + device->used_bytes > device->total_bytes ||
      size_bytes / (g->is_single ? sizeof(float) : sizeof(double)) >= INT32_MAX) {
    return false;
  }
  release_scratch(memory);
  memory->buffer = cl.CreateBuffer(device->context, CL_MEM_READ_WRITE, size_bytes, NULL, NULL);
  if (memory->buffer) memory->size_bytes = size_bytes;
  return memory->buffer;
}

/* ------------------------------------------------------------------------ Multiplying */

/* Cuts the longer side of the result in two, and leaves the first half in `first`. Returns the
 * second. No sum is cut, so that its rounding does not depend on how much memory is free. */
static gemm halve(gemm *first) {
  gemm second = *first;
  if (first->m >= first->n) {
    first->m /= 2;
    second.m -= first->m;
    skip(&second.a, first->m, 0);
    skip(&second.c, first->m, 0);
  } else {
    first->n /= 2;
    second.n -= first->n;
    skip(&second.b, 0, first->n);
    skip(&second.c, 0, first->n);
  }
  return second;
}

/* Halves a product until its scratch buffer fits, or it is too small to need one.
 * Declines if the device cannot run CLBlast's kernels. */
static graft_status multiply_one(gemm g, scratch *memory) {
  size_t scratch_bytes = 0;
  graft_status status = measure(&g, &scratch_bytes);
  if (status) return status;
  if (reserve(&g, memory, scratch_bytes)) {
    cl_event event = NULL;
    const int error = CALL(&g, one, 1, AT(g.a), AT(g.b), 0, AT(g.c), &g.stream->queue, &event,
                           scratch_bytes ? memory->buffer : NULL);
    if (!is_misfit(error)) return ocl_stream_track(g.stream, error, event, "CLBlast's GEMM");
    release_scratch(memory); /* A driver may allocate a buffer only at its first use. */
  }
  if (!scratch_bytes || (g.m == 1 && g.n == 1)) return GRAFT_DECLINED;
  const gemm second = halve(&g);
  status = multiply_one(g, memory);
  return status ? status : multiply_one(second, memory);
}

/* At sizes for which it uses scratch memory, CLBlast's batched GEMM can ignore offsets and batch
 * strides. To detect those sizes, this asks about a matrix with an offset, which CLBlast then
 * always copies. */
static graft_status can_batch(gemm g, bool *out_can) {
  size_t scratch_bytes = 0;
  g.a.offset = 1;
  graft_status status = measure(&g, &scratch_bytes);
  *out_can = !status && !scratch_bytes;
  return status;
}

static graft_status multiply(gemm g, size_t count) {
  bool is_one_call = false;
  graft_status status = count > 1 ? can_batch(g, &is_one_call) : NULL;
  if (is_one_call) {
    cl_event event = NULL;
    const int error = CALL(&g, many, 1, AT(g.a), g.a.stride, AT(g.b), g.b.stride, 0, AT(g.c),
                           g.c.stride, count, &g.stream->queue, &event);
    if (is_misfit(error)) return GRAFT_DECLINED;
    return ocl_stream_track(g.stream, error, event, "CLBlast's batched GEMM");
  }
  scratch memory = {0};
  for (size_t i = 0; i < count && !status; i++) {
    status = multiply_one(g, &memory);
    g.a.offset += g.a.stride;
    g.b.offset += g.b.stride;
    g.c.offset += g.c.stride;
  }
  release_scratch(&memory);
  return status;
}

graft_status ocl_matmul(const graft_matmul *product) {
  const graft_tensor *out = product->out;
  if (!is_in_reach(out) || !is_in_reach(product->left) || !is_in_reach(product->right)) {
    return ocl_plain_matmul(product);
  }
  gemm g = {
      .stream = product->stream,
      .is_single = out->dtype == GRAFT_DTYPE_FLOAT32,
      .m = (size_t)out->sizes[1],
      .n = (size_t)out->sizes[2],
      .k = (size_t)product->left->sizes[2],
      .a = operand_of(product->left),
      .b = operand_of(product->right),
      .c = operand_of(out),
  };
  if (g.c.form == TRANSPOSED) { /* One row, whose stride does not matter. */
    g.c.form = AS_STORED;
    g.c.lead = g.n;
  }
  graft_status status = multiply(g, (size_t)out->sizes[0]);
  return status == GRAFT_DECLINED ? ocl_plain_matmul(product) : status;
}

graft_dtype_set ocl_matmul_dtypes(const ocl_device *device) {
  const bool is_cpu = !strcmp(ocl_api_type(device->id), "cpu");
  const bool is_wanted = is_cpu ? ocl_settings.clblast_on_cpus : ocl_settings.clblast;
  void *library = is_wanted ? dlopen("libclblast.so.1", RTLD_LAZY | RTLD_LOCAL) : NULL;
  const bool is_found = library &&
                        library_find(library, "CLBlastSGemmTempBufferSize", &sgemm.measure) &&
                        library_find(library, "CLBlastDGemmTempBufferSize", &dgemm.measure) &&
                        library_find(library, "CLBlastSgemmWithTempBuffer", &sgemm.one) &&
                        library_find(library, "CLBlastDgemmWithTempBuffer", &dgemm.one) &&
                        library_find(library, "CLBlastSgemmStridedBatched", &sgemm.many) &&
                        library_find(library, "CLBlastDgemmStridedBatched", &dgemm.many);
  return is_found ? GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32) | GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT64) : 0;
}
