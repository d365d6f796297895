/* Reads part of a storage without downloading all of it.
 *
 * PJRT's only partial read gives the bytes as they lie on the device, and a TPU interleaves narrow
 * elements and splits wide ones. So each element type is tried first, on known contents. Where the
 * bytes come back in another order, a program slices the buffer instead. */
#include <stdlib.h>
#include <string.h>

#include "pjrt/hlo.h"
#include "pjrt/pjrt.h"

enum {
  SAMPLE_LENGTH = 8200, /* More than the largest tile, and no multiple of one. */
  MIN_WINDOW_LENGTH = 1 << 12,
  MIN_SLICED_BYTES = 1 << 20, /* A smaller buffer is downloaded sooner than a program is run. */
};

/* XLA's CopyRawToHost does not wait for the buffer to be ready, so this does. */
static bool read_raw(PJRT_Buffer *buffer, void *dst, uint64_t offset_bytes, uint64_t size_bytes) {
  if (!pjrt_api.PJRT_Buffer_CopyRawToHost || !pjrt_api.PJRT_Buffer_ReadyEvent) return false;
  PJRT_ARGS(Buffer_ReadyEvent, ready, .buffer = buffer);
  PJRT_ARGS(Buffer_CopyRawToHost, copy, .buffer = buffer, .dst = dst,
            .offset = (int64_t)offset_bytes, .transfer_size = (int64_t)size_bytes);
  graft_status status = PJRT_CALL(Buffer_ReadyEvent, ready);
  if (!status) status = pjrt_event_await(ready->event);
  if (!status) status = PJRT_CALL(Buffer_CopyRawToHost, copy);
  if (!status) status = pjrt_event_await(copy->event);
  pjrt_host->discard(status);
  return !status;
}

/* The read starts at an odd byte, in case the library takes only aligned ones. */
static bool sample_comes_back(pjrt_device *device, const pjrt_type *type) {
  const size_t size_bytes = (size_t)SAMPLE_LENGTH * type->size_bytes;
  unsigned char *sample = calloc(2, size_bytes);
  if (!sample) return false;
  unsigned char *found = sample + size_bytes;
  uint32_t random = 1;
  for (size_t i = 0; i < size_bytes; i++) {
    random = random * 1664525 + 1013904223;
    sample[i] = (unsigned char)(random >> 26); /* No float of such bytes is a NaN. */
  }
  PJRT_Buffer *buffer = NULL;
  pjrt_host->discard(pjrt_buffer_upload(device, sample, size_bytes, type, &buffer));
  const bool is_same = buffer && read_raw(buffer, found, 1, size_bytes - 1) &&
                       !memcmp(found, sample + 1, size_bytes - 1);
  pjrt_buffer_release(buffer);
  free(sample);
  return is_same;
}

static bool lies_in_order(pjrt_device *device, const pjrt_type *type) {
  const uint64_t bit = UINT64_C(1) << type->code;
  if (!(device->sampled_types & bit) && sample_comes_back(device, type))
    device->ordered_types |= bit;
  device->sampled_types |= bit;
  return device->ordered_types & bit;
}

static char *slicing_source(const pjrt_type *type, int64_t length, int64_t window_length) {
  hlo code;
  graft_status status = hlo_open(&code);
  pjrt_host->discard(status);
  if (status) return NULL;
  const hlo_value all = hlo_argument(&code, type, length, -1);
  const hlo_value start = hlo_argument(&code, &pjrt_i32, 1, -1);
  const hlo_value like = {type, HLO_VECTOR(window_length), 0};
  hlo_start_body(&code, &like, 1);
  const hlo_value window =
      hlo_op(&code, "dynamic_slice", like, HLO_OPERANDS(all, hlo_reshape(&code, start, HLO_SCALAR)),
             "slice_sizes = %s", hlo_array(&window_length, 1).text);
  return hlo_close(&code, &window, 1);
}

/* Downloads a window around the part. Its length is a power of two, so few programs serve all. */
static bool read_window(pjrt_device *device, void *dst, const graft_span *src) {
  const pjrt_storage *storage = src->handle;
  const uint64_t width = storage->type->size_bytes, length = storage->size_bytes / width;
  const uint64_t first = src->offset_bytes / width;
  const uint64_t end = (src->offset_bytes + src->size_bytes + width - 1) / width;
  uint64_t window_length = MIN_WINDOW_LENGTH;
  while (window_length < end - first) window_length *= 2;
  if (storage->size_bytes < MIN_SLICED_BYTES || window_length > length / 2 || length > INT32_MAX)
    return false;
  const int32_t start = (int32_t)(first < length - window_length ? first : length - window_length);

  char *bytes = malloc(window_length * width);
  if (!bytes) return false;
  PJRT_Buffer *inputs[2] = {storage->buffer}, *window = NULL;
  graft_status status = pjrt_buffer_upload(device, &start, sizeof start, &pjrt_i32, &inputs[1]);
  if (!status)
    status = pjrt_executable_run_helper(
        device, slicing_source(storage->type, (int64_t)length, (int64_t)window_length), inputs, 2,
        &window);
  if (!status) status = pjrt_buffer_download(window, bytes, window_length * width);
  if (!status) memcpy(dst, bytes + (src->offset_bytes - (uint64_t)start * width), src->size_bytes);
  pjrt_buffer_release(window);
  pjrt_buffer_release(inputs[1]);
  free(bytes);
  pjrt_host->discard(status);
  return !status;
}

bool pjrt_partial_read(pjrt_device *device, void *dst, const graft_span *src) {
  const pjrt_storage *storage = src->handle;
  if (!storage->buffer) return false;
  return (lies_in_order(device, storage->type) &&
          read_raw(storage->buffer, dst, src->offset_bytes, src->size_bytes)) ||
         read_window(device, dst, src);
}
