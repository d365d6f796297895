/* A plugin with the faults that its macros choose. With none, it is a working device. */
#include <graft/plugin.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef NAME
#define NAME "acme"
#endif
#ifndef MAJOR
#define MAJOR GRAFT_ABI_MAJOR
#endif
#ifndef MINOR
#define MINOR GRAFT_ABI_MINOR
#endif
#ifndef DEVICES
#define DEVICES 1
#endif

/* Statements, run at the start of probe, open and graft_plugin_entry. */
#ifndef IN_PROBE
#define IN_PROBE (void)0
#endif
#ifndef IN_OPEN
#define IN_OPEN (void)0
#endif
#ifndef IN_ENTRY
#define IN_ENTRY (void)0
#endif

#define FAIL(text) return host->fail(GRAFT_CODE_FAILED, "%s", text)

static const graft_host *host;

static graft_status probe(void *context, const graft_option *options, size_t option_count,
                          int32_t *out_device_count) {
  IN_PROBE;
  *out_device_count = DEVICES;
  return NULL;
}

static graft_status open_device(void *context, int32_t index, graft_device_info *info,
                                void **out_device) {
  IN_OPEN;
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

static graft_memory_ops memory = {
    .struct_size = sizeof memory,
    .allocate = allocate,
    .free = release,
    .write = upload,
    .read = download,
};

static graft_plugin plugin = {
    .struct_size = sizeof plugin,
    .abi_major = MAJOR,
    .abi_minor = MINOR,
    .name = NAME,
    .probe = probe,
    .open = open_device,
    .memory = &memory,
};

const graft_plugin *graft_plugin_entry(const graft_host *services) {
  host = services;
  IN_ENTRY;
  return &plugin;
}
