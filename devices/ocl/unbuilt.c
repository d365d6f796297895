/* The whole plugin where there are no OpenCL headers to build it with. It says so. */
#include <graft/plugin.h>

static const graft_host *host;

static graft_status refuse(void) {
  return host->fail(GRAFT_CODE_FAILED,
                    "ocl: Graft was built without the OpenCL headers: install them (on Debian, "
                    "ocl-icd-opencl-dev), then build Graft again");
}

static graft_status probe(void *context, const graft_option *options, size_t count, int32_t *out) {
  return refuse();
}

/* A host checks for these before it probes. */
static graft_status allocate(void *device, uint64_t size_bytes, void **out) { return refuse(); }
static void free_buffer(void *device, void *handle) {}
static graft_status put(void *device, void *stream, const graft_span *dst, const void *src) {
  return refuse();
}
static graft_status get(void *device, void *stream, void *dst, const graft_span *src) {
  return refuse();
}

const graft_plugin *graft_plugin_entry(const graft_host *given) {
  static const graft_memory_ops memory = {sizeof memory, allocate, free_buffer, put, .read = get};
  static const graft_plugin plugin = {sizeof plugin, GRAFT_ABI_MAJOR, GRAFT_ABI_MINOR,
                                      "ocl",         .probe = probe,  .memory = &memory};
  host = given;
  return host->abi_major == GRAFT_ABI_MAJOR ? &plugin : NULL;
}
