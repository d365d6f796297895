#include "sim/transfer.h"

#include <inttypes.h>
#include <string.h>

#include "sim/dtype.h"
#include "sim/injection.h"
#include "sim/stream.h"

/* Each end is host memory, or else the job's extent: 0 for the destination and 1 for the source. */
typedef struct transfer {
  void *host_dst;
  const void *host_src;
  uint64_t size_bytes;
} transfer;

static graft_status run_transfer(char *const data[SIM_JOB_EXTENTS], const void *arguments) {
  const transfer *ends = arguments;
  memcpy(data[0] ? data[0] : ends->host_dst, data[1] ? data[1] : ends->host_src, ends->size_bytes);
  return NULL;
}

static sim_extent extent_of(sim_device *device, const graft_span *span) {
  if (!span) return (sim_extent){0};
  return (sim_extent){device, span->handle, span->offset_bytes, span->size_bytes,
                      sim_dtype_size_bytes(span->dtype)};
}

static graft_status submit(sim_call_kind kind, sim_device *device, void *stream,
                           const graft_span *dst, sim_device *src_device, const graft_span *src,
                           transfer ends) {
  const sim_job job = {
      .name = sim_call_kind_names[kind],
      .run = run_transfer,
      .extents = {extent_of(device, dst), extent_of(src_device, src)},
      .arguments = &ends,
      .arguments_size_bytes = sizeof ends,
  };
  graft_status status = sim_dtype_check(device->index, job.name, (dst ? dst : src)->dtype);
  if (!status) status = sim_stream_admit(device, kind, job.name);
  return status ? status : sim_stream_submit(device, stream, &job);
}

static graft_status copy_spans(sim_call_kind kind, sim_device *device, void *stream,
                               const graft_span *dst, sim_device *src_device,
                               const graft_span *src) {
  const char *name = sim_call_kind_names[kind];
  const uint64_t to = dst->offset_bytes, from = src->offset_bytes, size = dst->size_bytes;
  if (src->size_bytes != size || src->dtype != dst->dtype) {
    return sim_host->fail(GRAFT_CODE_INVALID,
                          "sim:%d: %s: spans differ: %" PRIu64 " bytes of dtype %d into %" PRIu64
                          " bytes of dtype %d",
                          device->index, name, src->size_bytes, src->dtype, size, dst->dtype);
  }
  if (dst->handle == src->handle && (to > from ? to - from : from - to) < size) {
    return sim_host->fail(GRAFT_CODE_INVALID,
                          "sim:%d: %s: %" PRIu64 " bytes at offsets %" PRIu64 " and %" PRIu64
                          " overlap",
                          device->index, name, size, from, to);
  }
  return submit(kind, device, stream, dst, src_device, src, (transfer){.size_bytes = size});
}

graft_status sim_transfer_write(void *device, void *stream, const graft_span *dst,
                                const void *src) {
  const transfer ends = {.host_src = src, .size_bytes = dst->size_bytes};
  return submit(SIM_CALL_WRITE, device, stream, dst, NULL, NULL, ends);
}

graft_status sim_transfer_read(void *device, void *stream, void *dst, const graft_span *src) {
  const transfer ends = {.host_dst = dst, .size_bytes = src->size_bytes};
  return submit(SIM_CALL_READ, device, stream, NULL, device, src, ends);
}

graft_status sim_transfer_copy(void *device, void *stream, const graft_span *dst,
                               const graft_span *src) {
  return copy_spans(SIM_CALL_COPY, device, stream, dst, device, src);
}

graft_status sim_transfer_peer_copy(void *device, void *stream, const graft_span *dst,
                                    void *src_device, const graft_span *src) {
  return copy_spans(SIM_CALL_PEER_COPY, device, stream, dst, src_device, src);
}
