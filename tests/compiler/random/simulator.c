#include "tests/compiler/random/simulator.h"

#include <string.h>

#include "runtime/base/testing.h"
#include "tests/compiler/interpreter/scalar.h"
#include "tests/compiler/random/batch.h"
#include "tests/compiler/random/guarded.h"
#include "tests/compiler/random/lanes.h"

/* ------------------------------------------------------------------------ Targets */

#define PRELUDE                                                                          \
  "#include <math.h>\n"                                                                  \
  "#define SWAP(at, old, new) (*(at) == (old) ? (*(at) = (new), (old)) : *(at))\n"       \
  "extern int simulator_group, lanes_current;\n"                                         \
  "#define FLUSH(x) ((x) && (x) > -0x1p-126 && (x) < 0x1p-126 ? (x) * 0 : (x))\n"        \
  "#define ADD(at, value) (*(at) = FLUSH(*(at)) + FLUSH(value), *(at) = FLUSH(*(at)))\n" \
  "unsigned lanes_exchange(unsigned bits, int mask);\n"                                  \
  "void fragments_multiply(int, float *, const unsigned *, const unsigned *);\n"         \
  "void fragments_load(int, unsigned *, const unsigned short *);\n"                      \
  "void lanes_barrier(void);\n"

#define ANY_DIALECT                                                                       \
  .struct_size = sizeof(graft_dialect), .prelude = PRELUDE, .compare_and_swap32 = "SWAP", \
  .compare_and_swap64 = "SWAP"

#define LANES_DIALECT                                                           \
  ANY_DIALECT, .group_index = "simulator_group", .lane_index = "lanes_current", \
               .shared = BATCH_SHARED, .barrier = "lanes_barrier()",            \
               .global_barrier = "lanes_barrier()"

static const graft_dialect plain_loops = {ANY_DIALECT};

static const graft_dialect vector_loops = {
    ANY_DIALECT,
    .vector_loop = "#pragma omp simd",
    .vector_total = " reduction",
    .multiply_add = "fmaf",
};

static const graft_dialect plain_lanes = {
    LANES_DIALECT,
    .multiply_add = "fmaf",
    .flags = GRAFT_DIALECT_APPROXIMATE_DIVISION,
};

static const graft_dialect gpu_lanes = {
    LANES_DIALECT,
    .atomic_add = "ADD", /* It takes subnormals for 0, as NVIDIA's does. */
    .subgroup_exchange = "return lanes_exchange(bits, mask);",
    .multiply_float16_fragments = "fragments_multiply(0, c, a, b)",
    .multiply_bfloat16_fragments = "fragments_multiply(1, c, a, b)",
    .load_fragments = "fragments_load(0, out, row)",
    .load_transposed_fragments = "fragments_load(1, out, row)",
};

#define LIBRARY                                          \
  .matmul_dtypes = GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32), \
  .narrow_matmul_dtypes = GRAFT_DTYPE_BIT(GRAFT_DTYPE_BFLOAT16)

typedef struct device {
  const char *name;
  graft_target target;
  uint32_t lowered_lanes; /* If not 0, kernels are compiled with this GRAFT_LANES. */
  batch *batch;
} device;

static device devices[SIMULATOR_DEVICES] = {
    {"cpu", .target = {.dialect = &vector_loops,
                       .busy_groups = 4,
                       .argument_bytes = 4096,
                       .vector_bytes = 32,
                       .vector_registers = 16,
                       .private_bytes = 1 << 18}},
    {"cpu with a library", .target = {.dialect = &vector_loops,
                                      .busy_groups = 2,
                                      .vector_bytes = 16,
                                      .vector_registers = 32,
                                      LIBRARY}},
    {"plain cpu", .target = {.dialect = &plain_loops, .busy_groups = 7, .max_groups = 3}},
    {"gpu", .target = {.dialect = &gpu_lanes,
                       .lanes = 256,
                       .subgroup_lanes = LANES_IN_SUBGROUP,
                       .access_bytes = 16,
                       .fragment_dtypes = GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT16) |
                                          GRAFT_DTYPE_BIT(GRAFT_DTYPE_BFLOAT16),
                       .busy_groups = 8,
                       .argument_bytes = 4096}},
    {"gpu with a library", .target = {.dialect = &gpu_lanes,
                                      .lanes = 64,
                                      .subgroup_lanes = LANES_IN_SUBGROUP / 2,
                                      .busy_groups = 2,
                                      LIBRARY}},
    {"plain gpu",
     .target = {.dialect = &plain_lanes,
                .lanes = 32,
                .access_bytes = 8,
                .busy_groups = 16,
                .max_groups = 5},
     .lowered_lanes = 8},
};

static bool lacks_int64;

const char *simulator_device_name(int32_t index) { return devices[index].name; }

/* ------------------------------------------------------------------------ Programs */

int simulator_group;
static const graft_launch *running;

static void run_lane(void) {
  const batch_kernel *kernel = running->kernel;
  kernel->function(running->handles, running->words, simulator_group, simulator_group + 1);
}

static graft_status launch(const graft_launch *request) {
  static bool is_reversed;
  const device *self = request->device;
  const batch_kernel *kernel = request->kernel;
  if (!kernel->function) batch_compile(self->batch);
  GRAFT_EXPECT(kernel->function);
  GRAFT_EXPECT(!self->target.max_groups || request->group_count <= self->target.max_groups);
  const uint32_t lanes = self->lowered_lanes ? self->lowered_lanes : self->target.lanes;
  const int count = (int)(request->group_count * (lanes ? self->target.lanes / lanes : 1));
  running = request;
  is_reversed = !is_reversed;
  for (int i = 0; i < count; i++) {
    simulator_group = is_reversed ? count - 1 - i : i;
    if (kernel->shared) memset(kernel->shared, GUARDED_POISON, kernel->shared_bytes);
    if (lanes)
      lanes_run((int)lanes, i % 2 != is_reversed, run_lane);
    else
      run_lane();
  }
  return NULL;
}

static char *address_of(const graft_tensor *matrices, int64_t b, int64_t i, int64_t j) {
  const int64_t *strides = matrices->strides;
  return (char *)matrices->handle + matrices->offset_bytes +
         (b * strides[0] + i * strides[1] + j * strides[2]) * matrices->element_size_bytes;
}

static double real_at(const graft_tensor *matrices, int64_t b, int64_t i, int64_t j) {
  return scalar_to_real(matrices->dtype,
                        scalar_load(matrices->dtype, address_of(matrices, b, i, j), 0));
}

static graft_status matmul(const graft_matmul *product) {
  const graft_tensor *out = product->out;
  for (int64_t b = 0; b < out->sizes[0]; b++)
    for (int64_t i = 0; i < out->sizes[1]; i++)
      for (int64_t j = 0; j < out->sizes[2]; j++) {
        double sum = 0;
        for (int64_t k = 0; k < product->left->sizes[2]; k++)
          sum += real_at(product->left, b, i, k) * real_at(product->right, b, k, j);
        scalar_store(out->dtype, address_of(out, b, i, j), 0, scalar_of_real(out->dtype, sum));
      }
  return NULL;
}

static graft_status describe(void *impl, graft_target *target) {
  *target = ((device *)impl)->target;
  target->struct_size = sizeof *target;
  return NULL;
}

static graft_status compile(void *impl, const char *source, void **out_kernel) {
  GRAFT_EXPECT(!lacks_int64 || !(strstr(source, "long ") || strstr(source, "int64")));
  *out_kernel = batch_add(((device *)impl)->batch, source);
  return NULL;
}

static void release_kernel(void *impl, void *kernel) {} /* The batch owns it. */

/* ------------------------------------------------------------------------ The plugin */

static graft_status probe(void *context, const graft_option *options, size_t option_count,
                          int32_t *out_device_count) {
  lacks_int64 = option_count && !strcmp(options->key, "lacks_int64");
  *out_device_count = SIMULATOR_DEVICES;
  return NULL;
}

static graft_status open_device(void *context, int32_t index, graft_device_info *info,
                                void **out_device) {
  devices[index].batch = batch_create(devices[index].lowered_lanes);
  *out_device = &devices[index];
  if (lacks_int64) info->missing_dtypes = GRAFT_DTYPE_BIT(GRAFT_DTYPE_INT64);
  return guarded_open(context, index, info, out_device);
}

static void close_device(void *impl) { batch_release(((device *)impl)->batch); }

const graft_plugin *simulator_entry(const graft_host *host) {
  static const graft_program_ops programs = {
      .struct_size = sizeof programs,
      .version = GRAFT_PROGRAM_VERSION,
      .describe = describe,
      .compile = compile,
      .release = release_kernel,
      .launch = launch,
      .matmul = matmul,
  };
  static const graft_plugin plugin = {
      .struct_size = sizeof plugin,
      .abi_major = GRAFT_ABI_MAJOR,
      .abi_minor = GRAFT_ABI_MINOR,
      .name = "simulator",
      .probe = probe,
      .open = open_device,
      .close = close_device,
      .memory = &guarded_memory,
      .programs = &programs,
  };
  return &plugin;
}
