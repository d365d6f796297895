/* Times one product with one tiling, for compiler/tuning.h. */
#include <math.h>

#include "compiler/exec/compiler.h"
#include "compiler/exec/executable.h"
#include "compiler/ir/build.h"
#include "compiler/schedule/tunables.h"
#include "compiler/tuning.h"
#include "runtime/base/clock.h"
#include "runtime/base/settings.h"
#include "runtime/base/status.h"
#include "runtime/device/device.h"
#include "runtime/device/state.h"
#include "runtime/device/stream.h"
#include "runtime/memory/allocator.h"

enum { MATRIX_COUNT = 3, RESULT = 2, MIN_ROUNDS = 2 };

/* A wait costs some microseconds, so each round has enough runs to take about this long. */
#define ROUND_SECONDS 1e-3

typedef struct trial {
  const graft_bare_product *product;
  graft_device *device;
  graft_arena arena;
  graft_view views[MATRIX_COUNT];
  const graft_tensor *tensors[MATRIX_COUNT];
  graft_run run;
} trial;

/* The input or the output of one matrix, placed so that its lowest element starts the buffer. */
static graft_node matrix_node(const graft_bare_product *product, int32_t matrix,
                              int64_t *out_buffer_length) {
  graft_node node = {
      .primitive = matrix == RESULT ? GRAFT_PRIMITIVE_output : GRAFT_PRIMITIVE_input,
      .dtype = product->dtypes[matrix],
      .shape = graft_shape_reduced(&product->shape, matrix == RESULT ? product->mask : 0),
      .buffer_index = matrix,
  };
  *out_buffer_length = 1;
  for (int32_t d = 0; d < node.shape.rank; d++) {
    node.layout.strides[d] = product->layouts[matrix].strides[d];
    const int64_t reach = (node.shape.sizes[d] - 1) * node.layout.strides[d];
    if (reach < 0) node.layout.offset -= reach;
    *out_buffer_length += reach < 0 ? -reach : reach;
  }
  return node;
}

static graft_program new_program(trial *t) {
  return (graft_program){
      .arena = &t->arena,
      .capabilities = graft_compiler_capabilities(t->device->compiler),
      .name = t->run.name,
      .has_own_outputs = true,
  };
}

static graft_status compile(trial *t, graft_program *program, graft_executable **out_executable) {
  GRAFT_TRY(graft_program_status(program));
  GRAFT_TRY(graft_executable_create(t->device, program, true, NULL, out_executable));
  return graft_executables_build(t->device, out_executable, 1);
}

/* The factors are zeroed, since stale bits could be slow subnormals. */
static graft_status allocate_matrices(trial *t) {
  graft_program program = new_program(t);
  for (int32_t i = 0; i < MATRIX_COUNT; i++) {
    graft_node whole = {
        .primitive = GRAFT_PRIMITIVE_output,
        .dtype = t->product->dtypes[i],
        .shape.rank = 1,
        .layout.strides = {1},
        .buffer_index = i,
    };
    matrix_node(t->product, i, &whole.shape.sizes[0]);
    const uint64_t size_bytes =
        (uint64_t)whole.shape.sizes[0] * graft_dtype_size_bytes(whole.dtype);
    graft_buffer *buffer;
    GRAFT_TRY(graft_buffer_allocate(t->run.stream, size_bytes, &buffer));
    t->views[i] = (graft_view){.stream = t->run.stream};
    graft_view_place(&t->views[i], buffer, 0);
    t->tensors[i] = &t->views[i].tensor;
    graft_build_output(&program, whole, graft_build_zeros(&program, whole.dtype, &whole.shape));
  }
  graft_executable *executable = NULL;
  graft_status status = compile(t, &program, &executable);
  if (!status) status = graft_executable_run(executable, &t->run);
  graft_executable_release(executable);
  return status;
}

/* The sum is added as it is, since the builder might split it. */
static graft_program build_product(trial *t) {
  const graft_bare_product *product = t->product;
  graft_program program = new_program(t);
  graft_expr factors[2];
  int64_t length;
  for (int32_t i = 0; i < 2; i++) {
    const graft_node input = matrix_node(product, i, &length);
    factors[i] =
        graft_build_convert(&program, graft_program_add(&program, &input), product->sum_dtype);
  }
  graft_expr terms = graft_build_apply(&program, GRAFT_PRIMITIVE_mul, factors[0], factors[1]);
  const graft_node output = matrix_node(product, RESULT, &length);
  const graft_node sum = {
      .primitive = GRAFT_PRIMITIVE_reduce,
      .dtype = product->sum_dtype,
      .shape = output.shape,
      .operand_count = 1,
      .operands = &terms,
      .mask = product->mask,
      .combiner = GRAFT_PRIMITIVE_add,
  };
  graft_build_output(&program, output, graft_program_add(&program, &sum));
  return program;
}

static graft_status time_round(trial *t, const graft_executable *executable, int64_t runs,
                               double *out_seconds) {
  const int64_t start = graft_clock_nanoseconds();
  for (int64_t i = 0; i < runs; i++) GRAFT_TRY(graft_executable_run(executable, &t->run));
  GRAFT_TRY(graft_stream_synchronize(t->run.stream));
  *out_seconds = (double)(graft_clock_nanoseconds() - start) * 1e-9;
  return NULL;
}

static graft_status time_rounds(trial *t, const graft_executable *executable, double budget_seconds,
                                double *out_seconds) {
  double seconds;
  GRAFT_TRY(time_round(t, executable, 1, &seconds)); /* A driver may compile at the first launch. */
  GRAFT_TRY(time_round(t, executable, 1, &seconds));
  const int64_t runs = 1 + (int64_t)(ROUND_SECONDS / fmax(seconds, 1e-6));
  *out_seconds = INFINITY;
  for (int32_t round = 0; round < MIN_ROUNDS || budget_seconds > 0; round++) {
    GRAFT_TRY(time_round(t, executable, runs, &seconds));
    *out_seconds = fmin(*out_seconds, seconds / (double)runs);
    budget_seconds -= seconds;
  }
  return NULL;
}

graft_status graft_tuning_time(graft_backend *backend, const char *device, const char *key,
                               graft_tiling tiling, double budget_seconds, double *out_seconds) {
  const graft_tunable *tunable = graft_tunables_find_noted(device, key);
  if (!tunable) return graft_status_make(GRAFT_CODE_INVALID, "%s has not run %s", device, key);
  trial t = {.product = &tunable->product};
  t.run = (graft_run){
      .name = "graft tune",
      .tensors = t.tensors,
      .settings = graft_settings_get(false, GRAFT_PRECISION_HIGHEST),
  };
  GRAFT_TRY(graft_device_get(backend, tunable->device_index, &t.device));
  GRAFT_TRY(graft_stream_get(t.device, 0, &t.run.stream));
  graft_arena_init(&t.arena);
  graft_executable *executable = NULL;
  graft_status status = allocate_matrices(&t);
  if (!status) {
    graft_program program = build_product(&t);
    program.trial_tiling = &tiling;
    status = compile(&t, &program, &executable);
  }
  if (!status) status = time_rounds(&t, executable, budget_seconds, out_seconds);
  graft_executable_release(executable);
  for (int32_t i = 0; i < MATRIX_COUNT; i++) graft_buffer_release(t.views[i].buffer);
  graft_arena_release(&t.arena);
  if (status != GRAFT_DECLINED) return status;
  return graft_status_make(GRAFT_CODE_FAILED, "the device does not take this product by itself");
}
