#include "compiler/exec/library.h"

#include <string.h>

#include "compiler/ir/high_level.h"
#include "runtime/base/settings.h"
#include "runtime/device/loss.h"
#include "runtime/device/state.h"
#include "runtime/device/stream.h"

enum { MAX_TENSORS = GRAFT_MAX_OPERANDS + GRAFT_MAX_RESULTS };

typedef struct geometry {
  graft_dtype dtype;
  graft_shape shape;
  graft_layout layout;
} geometry;

struct graft_library_plan {
  graft_library_op op;
  bool is_matmul; /* Whether it goes to graft_program_ops.matmul. */
  const void *attributes;
  int32_t input_count, output_count;
  geometry *tensors;
};

/* The stride of a dimension of size 1 can be anything, so it is made what a BLAS expects. */
static void tidy_matrices(geometry *matrices) {
  const int64_t *sizes = matrices->shape.sizes;
  int64_t *strides = matrices->layout.strides;
  const bool is_row_major =
      (sizes[2] == 1 || strides[2] == 1) && (sizes[1] == 1 || strides[1] >= sizes[2]);
  const int32_t unit = is_row_major ? 2 : 1, other = 3 - unit;
  if (sizes[0] == 1) strides[0] = 0;
  strides[unit] = 1;
  if (sizes[other] == 1) strides[other] = sizes[unit];
}

/* A dimension of size 1 gets the stride that it would have in a row-major tensor. */
static void tidy_strides(geometry *tensor) {
  const graft_layout row_major = graft_layout_row_major(&tensor->shape);
  for (int32_t d = 0; d < tensor->shape.rank; d++)
    if (tensor->shape.sizes[d] == 1) tensor->layout.strides[d] = row_major.strides[d];
}

/* The plan has the nodes' offsets, but no buffers yet. */
static graft_library_plan describe(const graft_node *op, geometry *out_tensors) {
  for (int32_t i = 0; i < op->operand_count + op->result_count; i++) {
    const bool is_input = i < op->operand_count;
    const graft_node *node =
        is_input ? op->operands[i] : graft_node_result(op, i - op->operand_count);
    geometry *tensor = &out_tensors[i];
    *tensor = (geometry){.dtype = node->dtype, .shape = node->shape, .layout = node->layout};
    if (!is_input) graft_node_logical_result(node, &tensor->shape, &tensor->layout);
    if (op->primitive == GRAFT_PRIMITIVE_dot && !(is_input && i == 2))
      tidy_matrices(tensor);
    else
      tidy_strides(tensor);
  }
  return (graft_library_plan){.op = graft_high_level_find(op->primitive)->library_op,
                              .is_matmul = op->implementation == GRAFT_IMPLEMENTATION_MATMUL,
                              .attributes = op->attributes,
                              .input_count = op->operand_count,
                              .output_count = op->result_count,
                              .tensors = out_tensors};
}

/* The struct that the plugin is given, and the storage that it points to. */
typedef struct request {
  graft_library_call call;
  graft_tensor tensors[MAX_TENSORS];
  const graft_tensor *pointers[MAX_TENSORS];
} request;

/* `memories` is NULL for an offer. */
static void fill_in(const graft_library_plan *plan, const graft_device *device,
                    const graft_tensor *const *memories, request *out) {
  for (int32_t i = 0; i < plan->input_count + plan->output_count; i++) {
    const geometry *planned = &plan->tensors[i];
    graft_tensor *tensor = &out->tensors[i];
    out->pointers[i] = tensor;
    *tensor =
        (graft_tensor){.element_count = graft_shape_count(&planned->shape),
                       .sizes = planned->shape.sizes,
                       .strides = planned->layout.strides,
                       .rank = planned->shape.rank,
                       .element_size_bytes = graft_dtype_size_bytes(planned->dtype),
                       .dtype = planned->dtype,
                       .access = i < plan->input_count ? GRAFT_ACCESS_READ : GRAFT_ACCESS_WRITE};
    if (!memories) continue;
    const int64_t offset_bytes = planned->layout.offset * tensor->element_size_bytes;
    tensor->handle = memories[i]->handle;
    tensor->offset_bytes = memories[i]->offset_bytes + (uint64_t)offset_bytes;
    if (memories[i]->address) tensor->address = (char *)memories[i]->address + offset_bytes;
  }
  out->call = (graft_library_call){.struct_size = sizeof out->call,
                                   .device = device->impl,
                                   .op = plan->op,
                                   .attributes = plan->attributes,
                                   .inputs = out->pointers,
                                   .input_count = (size_t)plan->input_count,
                                   .outputs = out->pointers + plan->input_count,
                                   .output_count = (size_t)plan->output_count};
}

graft_status graft_library_offer(graft_device *device, const graft_program *program,
                                 const graft_node *op) {
  geometry tensors[MAX_TENSORS];
  const graft_library_plan plan = describe(op, tensors);
  for (int32_t i = 0; i < plan.input_count + plan.output_count; i++)
    if (device->emulated_dtypes & GRAFT_DTYPE_BIT(tensors[i].dtype)) return GRAFT_DECLINED;
  request offer;
  fill_in(&plan, device, NULL, &offer);
  offer.call.settings = graft_settings_get(program->is_deterministic, GRAFT_PRECISION_HIGHEST);
  graft_status status =
      GRAFT_DEVICE_CALL(device, device->backend->tables.programs.claim(&offer.call));
  if (status == GRAFT_DECLINED) return status;
  return graft_status_note(status, "offering a %s to the plugin",
                           graft_primitive_name(op->primitive));
}

graft_library_plan *graft_library_plan_create(const graft_partition *partition,
                                              const graft_region *region, graft_arena *arena,
                                              int32_t *out_buffer_indices) {
  const graft_node *op = region->op;
  const size_t attribute_bytes = graft_high_level_find(op->primitive)->attribute_bytes;
  const int32_t count = op->operand_count + op->result_count;
  graft_library_plan *plan = GRAFT_ARENA_NEW(arena, graft_library_plan, 1);
  geometry *tensors = GRAFT_ARENA_NEW(arena, geometry, count);
  void *attributes = graft_arena_take(arena, attribute_bytes);
  if (!plan || !tensors || !attributes) return NULL;
  *plan = describe(op, tensors);
  if (op->attributes) plan->attributes = memcpy(attributes, op->attributes, attribute_bytes);
  for (int32_t i = 0; i < count; i++) {
    graft_place place;
    if (i < op->operand_count)
      graft_partition_locate(partition, region, op->operands[i], &place);
    else
      place = region->stores[i - op->operand_count].place;
    out_buffer_indices[i] = place.buffer_index;
    tensors[i].layout.offset = place.layout.offset;
  }
  return plan;
}

graft_status graft_library_plan_run(const graft_library_plan *plan, const graft_run *run,
                                    const graft_tensor *const *memories, graft_scratch *scratch) {
  const graft_device *device = run->stream->device;
  const graft_program_ops *ops = &device->backend->tables.programs;
  request made;
  fill_in(plan, device, memories, &made);
  if (plan->is_matmul)
    return ops->matmul(&(graft_matmul){.struct_size = sizeof(graft_matmul),
                                       .device = device->impl,
                                       .stream = run->stream->impl,
                                       .out = &made.tensors[2],
                                       .left = &made.tensors[0],
                                       .right = &made.tensors[1],
                                       .settings = run->settings,
                                       .scratch = scratch});
  made.call.stream = run->stream->impl;
  made.call.settings = run->settings;
  made.call.scratch = scratch;
  return ops->call(&made.call);
}
