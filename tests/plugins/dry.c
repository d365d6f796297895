/* Devices that take every program and run none, so that a test sees routes, launches and sources
 * without compiling. Results are zeros. Device 0 is like a CPU with no library, and device 1 like a
 * GPU whose library multiplies 16-bit floats too. */
#include <graft/program.h>
#include <stdlib.h>
#include <string.h>

static const graft_host *host;

static const graft_dialect plain_c = {
    .struct_size = sizeof plain_c,
    .multiply_add = "fmaf",
    .compare_and_swap32 = "swap32",
    .compare_and_swap64 = "swap64",
};

static const graft_dialect cuda_c = {
    .struct_size = sizeof cuda_c,
    .kernel = "extern \"C\" __global__",
    .function = "static __device__ inline",
    .group_index = "blockIdx.x",
    .lane_index = "threadIdx.x",
    .shared = "__shared__",
    .barrier = "__syncthreads()",
    .global_barrier = "__syncthreads()",
    .compare_and_swap32 = "atomicCAS",
    .compare_and_swap64 = "atomicCAS",
};

static char cpu, gpu; /* Their addresses are the devices' handles. */

static graft_status probe(void *context, const graft_option *options, size_t option_count,
                          int32_t *out_device_count) {
  *out_device_count = 2;
  return NULL;
}

/* Unpooled, so that no result holds an earlier tensor's values. */
static graft_status open_device(void *context, int32_t index, graft_device_info *info,
                                void **out_device) {
  info->flags = GRAFT_DEVICE_UNPOOLED;
  *out_device = index ? &gpu : &cpu;
  return NULL;
}

static graft_status allocate(void *device, uint64_t size_bytes, void **out_handle) {
  *out_handle = calloc(1, size_bytes);
  return *out_handle ? NULL : host->fail(GRAFT_CODE_OUT_OF_MEMORY, "calloc failed");
}

static void release(void *device, void *handle) { free(handle); }

static graft_status upload(void *device, void *stream, const graft_span *dst, const void *src) {
  memcpy((char *)dst->handle + dst->offset_bytes, src, dst->size_bytes);
  return NULL;
}

static graft_status download(void *device, void *stream, void *dst, const graft_span *src) {
  memcpy(dst, (const char *)src->handle + src->offset_bytes, src->size_bytes);
  return NULL;
}

static graft_status describe(void *device, graft_target *target) {
  target->dialect = device == &gpu ? &cuda_c : &plain_c;
  target->lanes = device == &gpu ? 256 : 1;
  target->busy_groups = device == &gpu ? 128 : 4;
  if (device == &gpu) {
    target->matmul_dtypes =
        GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32) | GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT64);
    target->narrow_matmul_dtypes =
        GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT16) | GRAFT_DTYPE_BIT(GRAFT_DTYPE_BFLOAT16);
  }
  return NULL;
}

static graft_status compile(void *device, const char *source, void **out_kernel) {
  *out_kernel = device;
  return NULL;
}

static void forget_kernel(void *device, void *kernel) {}
static graft_status launch(const graft_launch *request) { return NULL; }
static graft_status matmul(const graft_matmul *request) { return NULL; }

static const graft_memory_ops memory = {sizeof memory, allocate, release, upload, .read = download};
static const graft_program_ops programs = {
    .struct_size = sizeof programs,
    .version = GRAFT_PROGRAM_VERSION,
    .describe = describe,
    .compile = compile,
    .release = forget_kernel,
    .launch = launch,
    .matmul = matmul,
};

static const graft_plugin plugin = {
    .struct_size = sizeof plugin,
    .abi_major = GRAFT_ABI_MAJOR,
    .abi_minor = GRAFT_ABI_MINOR,
    .name = "dry",
    .probe = probe,
    .open = open_device,
    .memory = &memory,
    .programs = &programs,
};

const graft_plugin *graft_plugin_entry(const graft_host *services) {
  host = services;
  return &plugin;
}
