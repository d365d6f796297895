#include "common/scalar.h"
#include "common/strided.h"
#include "sim/kernels.h"
#include "sim/launch.h"

static bool same_sizes(const graft_tensor *a, const graft_tensor *b) {
  if (a->rank != b->rank) return false;
  for (int32_t dim = 0; dim < a->rank; dim++) {
    if (a->sizes[dim] != b->sizes[dim]) return false;
  }
  return true;
}

/* `numbers` has the value of an operand that is a number instead of a tensor. */
typedef struct binary_job {
  int64_t count;
  float numbers[2];
} binary_job;

static graft_status run_add(char *const data[SIM_JOB_EXTENTS], const void *arguments) {
  const binary_job job = *(const binary_job *)arguments;
  float *out = (float *)data[0];
  const float *a = (float *)data[1], *b = (float *)data[2];
  for (int64_t i = 0; i < job.count; i++)
    out[i] = (a ? a[i] : job.numbers[0]) + (b ? b[i] : job.numbers[1]);
  return NULL;
}

static graft_status run_mul(char *const data[SIM_JOB_EXTENTS], const void *arguments) {
  const binary_job job = *(const binary_job *)arguments;
  float *out = (float *)data[0];
  const float *a = (float *)data[1], *b = (float *)data[2];
  for (int64_t i = 0; i < job.count; i++)
    out[i] = (a ? a[i] : job.numbers[0]) * (b ? b[i] : job.numbers[1]);
  return NULL;
}

/* An entry without GRAFT_KERNEL_TAKES_STRIDES gets contiguous tensors of one shape, whatever the
 * user passed. These entries take numbers, or Graft would expand each number to a tensor of that
 * shape. */
static graft_status launch_dense(const graft_call *call, sim_job_function *run) {
  const graft_tensor *out = call->results[0].tensor;
  const graft_tensor *tensors[SIM_LAUNCH_TENSORS] = {out};
  binary_job job = {.count = out->element_count};
  for (int i = 0; i < 2; i++) {
    const graft_value *arg = &call->args[i];
    scalar_element element = {{0}};
    if (arg->kind == GRAFT_KIND_TENSOR) {
      tensors[i + 1] = arg->tensor;
    } else if (!scalar_convert(arg, GRAFT_DTYPE_FLOAT32, &element)) {
      return GRAFT_DECLINED;
    }
    job.numbers[i] = element.f32;
  }
  for (int i = 0; i < SIM_LAUNCH_TENSORS; i++) {
    if (tensors[i] && (!same_sizes(tensors[i], out) || !strided_is_contiguous(tensors[i]))) {
      return sim_launch_refuse(call, "operands are not contiguous and of one shape");
    }
  }
  return sim_launch(call, run, tensors, &job, sizeof job);
}

graft_status sim_kernel_add(graft_call *call) {
  const graft_value *alpha = &call->args[2];
  const bool is_one = (alpha->kind == GRAFT_KIND_INT && alpha->integer == 1) ||
                      (alpha->kind == GRAFT_KIND_FLOAT && alpha->real == 1);
  return is_one ? launch_dense(call, run_add) : GRAFT_DECLINED;
}

graft_status sim_kernel_mul(graft_call *call) { return launch_dense(call, run_mul); }

/* From a tensor, or else from `element`. */
typedef struct assignment {
  strided_plan plan;
  scalar_element element;
} assignment;

static graft_status run_assignment(char *const data[SIM_JOB_EXTENTS], const void *arguments) {
  const assignment *job = arguments;
  strided_copy(&job->plan, data[0], data[1] ? data[1] : (const char *)&job->element);
  return NULL;
}

static graft_status assign(const graft_call *call, const graft_tensor *src,
                           scalar_element element) {
  const graft_tensor *tensors[SIM_LAUNCH_TENSORS] = {call->args[0].tensor, src};
  assignment job = {.element = element};
  if (!strided_prepare(tensors[0], src, NULL, &job.plan)) return GRAFT_DECLINED;
  return sim_launch(call, run_assignment, tensors, &job, sizeof job);
}

graft_status sim_kernel_fill(graft_call *call) {
  scalar_element element = {{0}};
  if (!scalar_convert(&call->args[1], call->args[0].tensor->dtype, &element)) return GRAFT_DECLINED;
  return assign(call, NULL, element);
}

graft_status sim_kernel_zero(graft_call *call) { return assign(call, NULL, (scalar_element){{0}}); }

graft_status sim_kernel_copy(graft_call *call) {
  const graft_tensor *self = call->args[0].tensor, *src = call->args[1].tensor;
  if (self->dtype != src->dtype) return GRAFT_DECLINED;
  if (!same_sizes(self, src)) return sim_launch_refuse(call, "operands are not of one shape");
  return assign(call, src, (scalar_element){{0}});
}
