#include "runtime/device/device.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>
#include "runtime/base/dtype.h"

#include "runtime/device/deferred.h"
#include "runtime/device/failures.h"
#include "runtime/device/loss.h"
#include "runtime/device/state.h"
#include "runtime/device/stream.h"

enum { DEFAULT_ALIGNMENT_BYTES = 64, WIDEST_ELEMENT_BYTES = 16 };

void graft_device_init(graft_device *device, graft_backend *backend, int32_t index) {
  device->backend = backend;
  device->index = index;
  snprintf(device->name, sizeof device->name, "%s:%d", graft_backend_name(backend), index);
  pthread_mutex_init(&device->polling_mutex, NULL);
  for (int32_t id = 0; id < GRAFT_MAX_STREAMS; id++) {
    device->streams[id].device = device;
    device->streams[id].id = id;
    pthread_mutex_init(&device->streams[id].mutex, NULL);
  }
}

void graft_device_destroy(graft_device *device) {
  graft_status_free(device->loss);
  pthread_mutex_destroy(&device->polling_mutex);
  for (int32_t id = 0; id < GRAFT_MAX_STREAMS; id++)
    pthread_mutex_destroy(&device->streams[id].mutex);
}

void graft_device_close(graft_device *device) {
  const graft_tables *tables = &device->backend->tables;
  device->backend->detach_device(device);
  device->is_open = false;
  for (int32_t id = 0; id < GRAFT_MAX_STREAMS; id++)
    if (graft_device_is_async(device) && device->streams[id].is_created)
      tables->streams.release(device->impl, device->streams[id].impl);
  if (tables->plugin.close) tables->plugin.close(device->impl);
}

static graft_status complete_info(graft_device *device) {
  graft_device_info *info = &device->info;
  if (!info->description) info->description = graft_backend_name(device->backend);
  info->missing_dtypes &= ~GRAFT_DTYPE_BIT(GRAFT_DTYPE_UINT8); /* Storages are copied as uint8. */
  device->emulated_dtypes = graft_dtypes_emulated(info->missing_dtypes);
  info->missing_dtypes &= ~device->emulated_dtypes;
  if (!info->max_allocation_bytes) info->max_allocation_bytes = UINT64_MAX;
  if (!info->alignment_bytes) info->alignment_bytes = DEFAULT_ALIGNMENT_BYTES;
  if (info->alignment_bytes & (info->alignment_bytes - 1))
    return graft_status_make(GRAFT_CODE_INVALID, "its alignment %" PRIu64 " is not a power of two",
                             info->alignment_bytes);
  if (info->alignment_bytes < WIDEST_ELEMENT_BYTES) info->alignment_bytes = WIDEST_ELEMENT_BYTES;
  if (graft_device_is_visible(device) && !device->backend->tables.memory.address)
    return graft_status_make(GRAFT_CODE_INVALID, "it is host-visible but lacks memory.address");
  if (info->dlpack_device_type && !graft_device_is_visible(device) &&
      !device->backend->tables.memory.device_address)
    return graft_status_make(GRAFT_CODE_INVALID,
                             "it has a DLPack device type but lacks memory.device_address");
  return NULL;
}

static graft_status open_device(graft_device *device) {
  const graft_plugin *plugin = &device->backend->tables.plugin;
  device->info = (graft_device_info){.struct_size = sizeof device->info};
  graft_backend_note_open(device->backend);
  if (plugin->open)
    GRAFT_TRY(GRAFT_PLUGIN_CALL(
        plugin->open(plugin->context, device->index, &device->info, &device->impl)));
  graft_status status = complete_info(device);
  if (!status) status = device->backend->attach_device(device);
  if (status) graft_device_close(device);
  device->is_open = !status;
  return status;
}

static void lock_mutex(void *mutex) { pthread_mutex_lock(mutex); }

static graft_status open_once(graft_device *device) {
  graft_backend *backend = device->backend;
  if (pthread_mutex_trylock(&backend->open_mutex))
    GRAFT_TRY(graft_backend_block(backend, lock_mutex, &backend->open_mutex));
  graft_backend *outer = graft_backend_set_starting(backend);
  graft_status status = device->is_open ? NULL : open_device(device);
  graft_backend_set_starting(outer);
  pthread_mutex_unlock(&backend->open_mutex);
  return status;
}

graft_status graft_device_check_index(const graft_backend *backend, int64_t index) {
  if (index >= 0 && index < backend->device_count) return NULL;
  GRAFT_TRY(graft_backend_start(backend));
  int32_t count = backend->device_count;
  if (index >= 0 && index < count) return NULL;
  return graft_status_make(GRAFT_CODE_INVALID,
                           "invalid device ordinal: there is no %s:%" PRId64
                           ", as the plugin found %d device%s",
                           graft_backend_name(backend), index, count, count == 1 ? "" : "s");
}

graft_status graft_device_get(graft_backend *backend, int64_t index, graft_device **out_device) {
  *out_device = NULL;
  GRAFT_TRY(graft_device_check_index(backend, index));
  graft_device *device = &backend->devices[index];
  if (graft_backend_is_forked(backend))
    return graft_status_make(GRAFT_CODE_FAILED,
                             "cannot use %s in a process that was forked after the device had "
                             "started; use the 'spawn' start method, or fork before its first use",
                             device->name);
  if (!device->is_open)
    GRAFT_TRY(graft_status_note(open_once(device), "cannot open %s", device->name));
  *out_device = device;
  return NULL;
}

bool graft_device_is_open(const graft_backend *backend, int64_t index) {
  return index >= 0 && index < backend->device_count && backend->devices[index].is_open &&
         !graft_backend_is_forked(backend);
}

int32_t graft_device_index(const graft_device *device) { return device->index; }

const graft_device_info *graft_device_get_info(const graft_device *device) { return &device->info; }

bool graft_device_holds(const graft_device *device, graft_dtype dtype) {
  /* PyTorch makes doubles without asking, as in GradScaler. */
  return dtype == GRAFT_DTYPE_FLOAT64 || dtype == GRAFT_DTYPE_COMPLEX128 ||
         !(device->info.missing_dtypes & GRAFT_DTYPE_BIT(dtype));
}

graft_status graft_device_query_memory(graft_device *device, uint64_t *out_free_bytes,
                                       uint64_t *out_total_bytes) {
  const graft_memory_ops *memory = &device->backend->tables.memory;
  if (memory->query)
    return graft_status_note(
        GRAFT_DEVICE_CALL(device, memory->query(device->impl, out_free_bytes, out_total_bytes)),
        "querying the memory of %s", device->name);
  uint64_t page_bytes = (uint64_t)sysconf(_SC_PAGESIZE);
  *out_free_bytes = (uint64_t)sysconf(_SC_AVPHYS_PAGES) * page_bytes;
  *out_total_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * page_bytes;
  return NULL;
}

/* Waits for all streams before it takes a failure, so that an early one does not hide later
 * ones. */
static graft_status for_each_stream(graft_device *device, graft_status (*wait)(graft_stream *),
                                    graft_wait_kind kind) {
  const uint64_t outer_hold = graft_failures_hold();
  graft_status status = NULL;
  for (int32_t id = 0; id < GRAFT_MAX_STREAMS; id++)
    if (device->streams[id].is_created)
      status = graft_status_first(status, wait(&device->streams[id]));
  graft_failures_release(outer_hold);
  status = graft_status_first(graft_loss_check(device), status);
  return graft_status_first(graft_failures_take(kind), status);
}

static void flush_releases(const graft_device *device) {
  if (device->backend->interpreter) device->backend->interpreter->flush();
}

graft_status graft_device_synchronize(graft_device *device) {
  graft_status status = for_each_stream(device, graft_stream_synchronize, GRAFT_WAIT_FOR_ALL_WORK);
  flush_releases(device);
  return status;
}

graft_status graft_device_drain(graft_device *device) {
  graft_status status = for_each_stream(device, graft_stream_drain, GRAFT_WAIT_FOR_OWN_WORK);
  /* A deferred action may have moved on to a stream that had been visited already. */
  graft_deferred_poll(device);
  flush_releases(device);
  return status;
}
