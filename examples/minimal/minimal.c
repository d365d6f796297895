/* A complete PyTorch device. Its "hardware" is malloc and memcpy: put your driver's calls in their
 * place. Graft never reads a handle, so it need not be an address.
 *
 *   cc -shared -fPIC -I include examples/minimal/minimal.c -o minimal.so
 *   GRAFT_DEVICE=./minimal.so python -c "import torch; print(torch.ones(3, device='minimal'))" */
#include <graft/plugin.h>
#include <stdlib.h>
#include <string.h>

static const graft_host *host;

static graft_status probe(void *context, const graft_option *options, size_t option_count,
                          int32_t *out_device_count) {
  *out_device_count = 1;
  return NULL;
}

static graft_status allocate(void *device, uint64_t size_bytes, void **out_handle) {
  *out_handle = malloc(size_bytes);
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

static const graft_memory_ops memory = {
    .struct_size = sizeof memory,
    .allocate = allocate,
    .free = release,
    .write = upload,
    .read = download,
};

static const graft_plugin plugin = {
    .struct_size = sizeof plugin,
    .abi_major = GRAFT_ABI_MAJOR,
    .abi_minor = GRAFT_ABI_MINOR,
    .name = "minimal",
    .probe = probe,
    .memory = &memory,
};

const graft_plugin *graft_plugin_entry(const graft_host *services) {
  host = services;
  return &plugin;
}
