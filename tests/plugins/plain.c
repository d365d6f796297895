/* A device whose programs are plain C, compiled by $PLAIN_CC or cc, and run on the calling thread.
 * With $PLAIN_CUDA set, it asks for CUDA C instead, which it prints and cannot run. */
#include <dlfcn.h>
#include <graft/program.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef void kernel_function(void *const *buffers, const void *words, long long first,
                             long long end);

static const graft_host *host;

static const graft_dialect plain_c = {
    .struct_size = sizeof plain_c,
    .prelude =
        "#include <math.h>\n#define SWAP(at, old, new) (*(at) == (old) ? (*(at) = (new), (old)) : "
        "*(at))",
    .multiply_add = "fmaf",
    .compare_and_swap32 = "SWAP",
    .compare_and_swap64 = "SWAP",
};

static const graft_dialect cuda_c = {
    .struct_size = sizeof cuda_c,
    .kernel = "extern \"C\" __global__",
    .function = "static __device__ inline",
    .group_index = "blockIdx.x",
    .lane_index = "threadIdx.x",
    .shared = "__shared__",
    .barrier = "__syncthreads()",
    .compare_and_swap32 = "atomicCAS",
    .compare_and_swap64 = "atomicCAS",
};

static graft_status probe(void *context, const graft_option *options, size_t option_count,
                          int32_t *out_device_count) {
  *out_device_count = 1;
  return NULL;
}

/* Each storage has its exact size, so that a sanitizer would see a stray access. */
static graft_status open_device(void *context, int32_t index, graft_device_info *info,
                                void **out_device) {
  info->flags = GRAFT_DEVICE_UNPOOLED;
  return NULL;
}

static graft_status allocate(void *device, uint64_t size_bytes, void **out_handle) {
  *out_handle = malloc(size_bytes);
  if (*out_handle) memset(*out_handle, 0xFF, size_bytes);
  return *out_handle ? NULL : host->fail(GRAFT_CODE_OUT_OF_MEMORY, "malloc failed");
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
  target->dialect = getenv("PLAIN_CUDA") ? &cuda_c : &plain_c;
  target->lanes = getenv("PLAIN_CUDA") ? 256 : 1;
  target->busy_groups = 4;
  return NULL;
}

static graft_status compile(void *device, const char *source, void **out_kernel) {
  *out_kernel = NULL;
  if (getenv("PLAIN_CUDA"))
    return printf("%s\f", source) < 0 ? host->fail(GRAFT_CODE_FAILED, "printf") : NULL;
  char library[] = "/tmp/plain-XXXXXX", command[200];
  close(mkstemp(library));
  snprintf(command, sizeof command,
           "${PLAIN_CC:-cc -std=c11 -pedantic-errors} -shared -fPIC -x c - -lm -o %s", library);
  FILE *compiler = popen(command, "w"); /* NOLINT(cert-env33-c) */
  if (compiler) fputs(source, compiler);
  void *loaded = compiler && !pclose(compiler) ? dlopen(library, RTLD_NOW) : NULL;
  unlink(library);
  *out_kernel = loaded ? dlsym(loaded, GRAFT_PROGRAM_ENTRY) : NULL;
  return *out_kernel ? NULL : host->fail(GRAFT_CODE_FAILED, "the compiler refused:\n%s", source);
}

static void forget_kernel(void *device, void *kernel) {}

static graft_status launch(const graft_launch *request) {
  kernel_function *kernel;
  memcpy(&kernel, &request->kernel, sizeof kernel);
  if (kernel) kernel(request->handles, request->words, 0, (long long)request->group_count);
  return NULL;
}

static const graft_memory_ops memory = {sizeof memory, allocate, release, upload, .read = download};
static const graft_program_ops programs = {
    sizeof programs, GRAFT_PROGRAM_VERSION, describe, compile, forget_kernel, .launch = launch};

static const graft_plugin plugin = {
    .struct_size = sizeof plugin,
    .abi_major = GRAFT_ABI_MAJOR,
    .abi_minor = GRAFT_ABI_MINOR,
    .name = "plain",
    .probe = probe,
    .open = open_device,
    .memory = &memory,
    .programs = &programs,
};

const graft_plugin *graft_plugin_entry(const graft_host *services) {
  host = services;
  return &plugin;
}
