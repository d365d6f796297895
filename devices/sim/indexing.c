#include <inttypes.h>
#include <string.h>

#include "common/strided.h"
#include "sim/kernels.h"
#include "sim/launch.h"

/* out[outer, index_count, inner] from self[outer, size, inner] */
typedef struct selection {
  int64_t outer, size, inner, index_count;
  int32_t device_index;
  const char *name;
} selection;

static graft_status run_index_select(char *const data[SIM_JOB_EXTENTS], const void *arguments) {
  const selection *job = arguments;
  float *out = (float *)data[0];
  const float *self = (float *)data[1];
  const int64_t *indices = (int64_t *)data[2];
  for (int64_t block = 0; block < job->outer; block++) {
    for (int64_t i = 0; i < job->index_count; i++, out += job->inner) {
      const int64_t index = indices[i];
      if (index < 0 || index >= job->size) {
        return sim_host->fail(GRAFT_CODE_INVALID,
                              "sim:%d: %s: index %" PRId64 " is out of range for size %" PRId64,
                              job->device_index, job->name, index, job->size);
      }
      memcpy(out, self + (block * job->size + index) * job->inner,
             (size_t)job->inner * sizeof *out);
    }
  }
  return NULL;
}

graft_status sim_kernel_index_select(graft_call *call) {
  const sim_device *device = call->device;
  const graft_tensor *out = call->results[0].tensor;
  const graft_tensor *self = call->args[0].tensor, *index = call->args[2].tensor;
  if (self->dtype != GRAFT_DTYPE_FLOAT32 || out->dtype != GRAFT_DTYPE_FLOAT32 ||
      index->dtype != GRAFT_DTYPE_INT64) {
    return GRAFT_DECLINED;
  }
  /* For a scalar or empty input and an index that is no vector, the CPU has rules of its own. */
  const int64_t dim = call->args[1].integer + (call->args[1].integer < 0 ? self->rank : 0);
  if (dim < 0 || dim >= self->rank || self->element_count == 0 || index->rank > 1) {
    return GRAFT_DECLINED;
  }

  selection job = {1, self->sizes[dim], 1, index->element_count, device->index, call->name};
  for (int64_t i = 0; i < dim; i++) job.outer *= self->sizes[i];
  for (int64_t i = dim + 1; i < self->rank; i++) job.inner *= self->sizes[i];
  if (!strided_is_contiguous(out) || !strided_is_contiguous(self) ||
      !strided_is_contiguous(index) ||
      out->element_count != job.outer * job.index_count * job.inner) {
    return sim_launch_refuse(call, "operands are not contiguous and of matching shapes");
  }
  return sim_launch(call, run_index_select, (const graft_tensor *[]){out, self, index}, &job,
                    sizeof job);
}

enum { SEARCH_MAX_RANK = 16 };

typedef struct search {
  int64_t element_count, found_count;
  int32_t rank;
  int64_t sizes[SEARCH_MAX_RANK];
} search;

static graft_status run_count(char *const data[SIM_JOB_EXTENTS], const void *arguments) {
  search *job = *(search *const *)arguments;
  int64_t count = 0;
  for (int64_t i = 0; i < job->element_count; i++) count += data[0][i] != 0;
  job->found_count = count;
  return NULL;
}

static graft_status run_nonzero(char *const data[SIM_JOB_EXTENTS], const void *arguments) {
  const search *job = arguments;
  int64_t *out = (int64_t *)data[0];
  /* Bounded by the count as well, in case another stream has changed the input since. */
  for (int64_t i = 0, row = 0; i < job->element_count && row < job->found_count; i++) {
    if (!data[1][i]) continue;
    int64_t rest = i;
    for (int32_t dim = job->rank - 1; dim >= 0; dim--) {
      out[row * job->rank + dim] = rest % job->sizes[dim];
      rest /= job->sizes[dim];
    }
    row++;
  }
  return NULL;
}

/* The result's size depends on the data, so this waits for the stream, as real devices do. */
graft_status sim_kernel_nonzero(graft_call *call) {
  const graft_tensor *self = call->args[0].tensor, *out;
  if (self->dtype != GRAFT_DTYPE_BOOL || self->rank > SEARCH_MAX_RANK) return GRAFT_DECLINED;
  if (!strided_is_contiguous(self)) return sim_launch_refuse(call, "the input is not contiguous");
  search job = {.element_count = self->element_count, .rank = self->rank};
  for (int32_t dim = 0; dim < self->rank; dim++) job.sizes[dim] = self->sizes[dim];

  const sim_job count = {
      .name = call->name,
      .run = run_count,
      .extents = {sim_launch_extent(call, self)},
      .arguments = &(search *){&job},
      .arguments_size_bytes = sizeof(search *),
  };
  graft_status status = sim_stream_submit(call->device, call->stream, &count);
  if (!status) status = sim_stream_finish(call->device, call->stream);
  if (status) return status;

  const int64_t sizes[] = {job.found_count, self->rank};
  status = sim_host->allocate_result(call, 0, GRAFT_DTYPE_INT64, 2, sizes, &out);
  if (status) return status;
  return sim_launch(call, run_nonzero, (const graft_tensor *[]){out, self, NULL}, &job, sizeof job);
}
