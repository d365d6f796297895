#include "compiler/exec/sizing.h"

#include "compiler/exec/eager.h"
#include "runtime/base/status.h"
#include "runtime/copy/copy.h"
#include "runtime/dispatch/kernel.h"
#include "runtime/memory/allocator.h"

static graft_view counts_in(graft_buffer *buffer, graft_stream *stream, int32_t first,
                            int32_t length, int64_t *out_size) {
  graft_view view =
      graft_view_flat((uint64_t)length * sizeof(int64_t), GRAFT_DTYPE_INT64, out_size);
  view.stream = stream;
  graft_view_place(&view, buffer, (uint64_t)first * sizeof(int64_t));
  return view;
}

static graft_status compute_counts(const graft_call *call, graft_buffer *buffer,
                                   graft_stream *stream, graft_counts *out_counts) {
  int64_t one;
  graft_view views[GRAFT_MAX_COUNTS];
  graft_value places[GRAFT_MAX_COUNTS];
  for (int32_t i = 0; i < GRAFT_MAX_COUNTS; i++) {
    views[i] = counts_in(buffer, stream, i, 1, &one);
    places[i] = (graft_value){.kind = GRAFT_KIND_TENSOR, .tensor = &views[i].tensor};
  }
  return graft_eager_run_stage(
      call, &(graft_stage){GRAFT_STAGE_COUNTS, places, GRAFT_MAX_COUNTS,
                           .findings = &out_counts->length, sizeof out_counts->length});
}

/* Waits for the stream. */
static graft_status read_back(graft_buffer *buffer, graft_stream *stream, graft_counts *counts) {
  int64_t size;
  const graft_view device = counts_in(buffer, stream, 0, counts->length, &size);
  graft_view host = graft_view_flat((uint64_t)size * sizeof(int64_t), GRAFT_DTYPE_INT64, &size);
  host.tensor.address = counts->values;
  return graft_copy_for_op(&host, &device);
}

static graft_status count(const graft_call *call, bool reads_back, graft_counts *out_counts) {
  graft_stream *stream = graft_kernel_invocation(call)->stream;
  graft_buffer *buffer;
  GRAFT_TRY(graft_buffer_allocate(stream, sizeof out_counts->values, &buffer));
  graft_status status = compute_counts(call, buffer, stream, out_counts);
  if (!status && reads_back) status = read_back(buffer, stream, out_counts);
  graft_buffer_release(buffer);
  return status;
}

static graft_status make_results(graft_call *call, const graft_counts *counts) {
  graft_result_shape shapes[GRAFT_MAX_LOWERED_RESULTS];
  GRAFT_TRY(graft_eager_run_stage(
      call, &(graft_stage){GRAFT_STAGE_SHAPES, .counts = counts, .findings = shapes,
                           .findings_bytes = call->result_count * sizeof *shapes}));
  for (size_t i = 0; i < call->result_count; i++) {
    const graft_tensor *tensor;
    if (shapes[i].dtype)
      GRAFT_TRY(graft_kernel_allocate_result(call, i, shapes[i].dtype, shapes[i].shape.rank,
                                             shapes[i].shape.sizes, &tensor));
    else
      call->results[i] = shapes[i].number;
  }
  return NULL;
}

graft_status graft_sizing_run(graft_call *call) {
  const graft_lowering *lowering = call->user_data;
  graft_counts counts = {0};
  if (lowering->counts) GRAFT_TRY(count(call, lowering->shapes, &counts));
  if (lowering->shapes) GRAFT_TRY(make_results(call, &counts));
  if (!lowering->results) return NULL;
  return graft_eager_run_stage(call, &(graft_stage){GRAFT_STAGE_FORMULA, call->results,
                                                    call->result_count, .counts = &counts});
}
