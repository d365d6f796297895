#include "runtime/router/call.h"

#include "runtime/device/state.h"
#include "runtime/memory/race_uses.h"

/* ------------------------------------------------------------------------ Describing */

static graft_status describe_args(graft_routed_call *call, bool may_decline) {
  if (call->args.values) return NULL;
  graft_invocation *invocation = &call->invocation;
  graft_status status = call->frontend->describe(invocation->frontend_data, false, may_decline,
                                                 invocation->arena, &call->args);
  invocation->args = call->args.values;
  if (!invocation->stream) invocation->stream = call->args.stream;
  if (status) call->args = (graft_described){0};
  return status;
}

graft_status graft_call_describe(graft_routed_call *call) { return describe_args(call, false); }

bool graft_call_try_args(graft_routed_call *call) {
  graft_status_free(describe_args(call, true));
  return call->args.values;
}

bool graft_call_try_results(graft_routed_call *call) {
  if (call->results.values) return true;
  graft_status status = call->frontend->describe(call->invocation.frontend_data, true, true,
                                                 call->invocation.arena, &call->results);
  if (status) call->results = (graft_described){0};
  graft_status_free(status);
  GRAFT_EACH_USE(use, &call->results.tensors) use->access = GRAFT_ACCESS_WRITE;
  return call->results.values;
}

void graft_call_forget_tensors(graft_routed_call *call) {
  if (call->invocation.op->facts.may_change_args) call->args = (graft_described){0};
  call->results = (graft_described){0};
}

static graft_status add_result(graft_routed_call *call, size_t index, const graft_value *value) {
  for (size_t i = 0; value->kind == GRAFT_KIND_LIST && i < value->count; i++)
    GRAFT_TRY(add_result(call, index, &value->items[i]));
  if (value->kind != GRAFT_KIND_TENSOR) return NULL;
  graft_tensor_use *use =
      graft_uses_add(&call->results.tensors, index, GRAFT_ACCESS_WRITE, call->invocation.arena);
  if (!use) return graft_status_no_memory();
  use->view = *graft_view_of(value);
  return NULL;
}

graft_status graft_call_set_results(graft_routed_call *call, const graft_value *results) {
  call->results.values = results;
  for (size_t i = 0; i < call->invocation.op->schema.result_count; i++)
    GRAFT_TRY(add_result(call, i, &results[i]));
  return NULL;
}

/* ------------------------------------------------------------------------ Devices */

static bool may_be_elsewhere(const graft_op *op, const graft_tensor_use *use) {
  const graft_arg_facts *facts = &op->args[use->index];
  const bool is_on_cpu = !use->view.stream && !use->foreign_device;
  return is_on_cpu && !(facts->access & GRAFT_ACCESS_WRITE) &&
         (!use->view.tensor.rank || facts->takes_from_host);
}

static graft_status refuse_mix(const graft_routed_call *call, const graft_tensor_use *use) {
  const graft_schema *schema = &call->invocation.op->schema;
  const char *other = use->foreign_device ? use->foreign_device : "cpu";
  if (use->view.stream) other = use->view.stream->device->name;
  return graft_status_make(GRAFT_CODE_INVALID,
                           "Expected all tensors to be on the same device, but found at least two "
                           "devices, %s and %s! (when checking argument %s of %s)",
                           call->args.stream->device->name, other, schema->args[use->index].name,
                           schema->full_name);
}

graft_status graft_call_check_devices(graft_routed_call *call) {
  GRAFT_TRY(describe_args(call, false));
  if (call->has_checked_devices) return NULL;
  const graft_op *op = call->invocation.op;
  if (!call->args.stream) /* Only a generator can have brought the call here. */
    return graft_status_make(GRAFT_CODE_INVALID,
                             "Expected a 'cpu' device type for generator but found '%s'",
                             graft_backend_name(op->backend));
  GRAFT_EACH_USE(use, &call->args.tensors) {
    if (use->view.stream != call->args.stream && !may_be_elsewhere(op, use))
      return refuse_mix(call, use);
  }
  call->has_checked_devices = true;
  return NULL;
}

static bool spans_devices(const graft_routed_call *call) {
  GRAFT_EACH_USE(use, &call->args.tensors) {
    if (use->view.stream != call->args.stream && !may_be_elsewhere(call->invocation.op, use))
      return true;
  }
  return false;
}

bool graft_call_changes_device(const graft_routed_call *call) {
  const graft_op *op = call->invocation.op;
  if (op->facts.is_foreach) return spans_devices(call);
  if (op->facts.device_index < 0) return false;
  const graft_value *wanted = &call->args.values[op->facts.device_index];
  if (wanted->kind != GRAFT_KIND_DEVICE) return false;
  GRAFT_EACH_USE(use, &call->args.tensors) {
    if (!use->view.stream || use->view.stream->device->index != wanted->integer) return true;
  }
  return wanted->integer < 0;
}

/* ------------------------------------------------------------------------ The stream checker */

bool graft_call_waits(const graft_routed_call *call) {
  const graft_op *op = call->invocation.op;
  const graft_value *size =
      op->facts.size_index < 0 ? NULL : &call->args.values[op->facts.size_index];
  if (size && size->kind == GRAFT_KIND_INT && size->integer > 0) return false;
  if (!op->facts.takes_masks) return op->facts.is_data_dependent || op->facts.returns_number;
  GRAFT_EACH_USE(use, &call->args.tensors) {
    if (use->index == 1 && use->view.stream && use->view.tensor.element_size_bytes == 1)
      return true;
  }
  return false;
}

static graft_status note_use(const graft_op *op, const graft_tensor_use *use, graft_access access) {
  return graft_races_note_use(&use->view, access, graft_op_name(op));
}

graft_status graft_call_note_args(graft_routed_call *call) {
  const graft_op *op = call->invocation.op;
  if (call->has_noted_args) return NULL;
  call->has_noted_args = true;
  GRAFT_EACH_USE(use, &call->args.tensors)
  GRAFT_TRY(note_use(op, use, op->args[use->index].access));
  return NULL;
}

graft_status graft_call_note_results(graft_routed_call *call, bool has_waited) {
  const graft_op *op = call->invocation.op;
  graft_call_try_args(call); /* A written argument may have been resized. */
  GRAFT_EACH_USE(use, &call->args.tensors) {
    if (op->args[use->index].access & GRAFT_ACCESS_WRITE)
      GRAFT_TRY(note_use(op, use, GRAFT_ACCESS_WRITE));
  }
  graft_call_try_results(call);
  GRAFT_EACH_USE(use, &call->results.tensors) GRAFT_TRY(note_use(op, use, GRAFT_ACCESS_WRITE));
  if (has_waited) graft_races_note_host_wait(call->invocation.stream);
  return NULL;
}

/* ------------------------------------------------------------------------ Work */

static void set_accesses(graft_routed_call *call, const graft_call_work *work) {
  GRAFT_EACH_USE(use, &call->args.tensors) {
    const graft_arg_facts *facts = &call->invocation.op->args[use->index];
    use->access = work->writes_later ? GRAFT_ACCESS_READ : facts->access;
    if (facts->writes_unannounced) use->access |= GRAFT_ACCESS_WRITE;
  }
}

graft_status graft_call_begin_work(graft_routed_call *call, bool is_on_cpu,
                                   graft_call_work *out_work) {
  const graft_op *op = call->invocation.op;
  graft_stream *stream = call->invocation.stream;
  out_work->has_begun = out_work->writes_later = false;
  if (!op->facts.writes_args && !graft_device_is_async(stream->device)) return NULL;

  graft_writing writing = op->facts.writes_partly ? GRAFT_WRITES_PARTLY : GRAFT_WRITES_WHOLE;
  if (is_on_cpu && !op->is_pytorchs_own) {
    /* Another library's kernel may wait for other threads, so it must not keep them from writing.
     * On opaque memory, the copies that write its changes back are work of their own. */
    out_work->writes_later = !graft_device_is_visible(stream->device);
    writing = out_work->writes_later ? GRAFT_WRITES_WHOLE : GRAFT_WRITES_EXACTLY;
  }
  set_accesses(call, out_work);
  GRAFT_TRY(graft_uses_begin_work(&call->args.tensors, writing, stream, call->invocation.arena,
                                  &out_work->work));
  out_work->has_begun = true;
  return NULL;
}

void graft_call_end_work(graft_routed_call *call, graft_call_work *work, bool has_results) {
  if (!work->has_begun) return;
  const graft_uses *written = NULL, *results = NULL;
  if (graft_device_is_async(call->invocation.stream->device)) {
    if (call->invocation.op->facts.writes_args && graft_call_try_args(call)) {
      set_accesses(call, work);
      written = &call->args.tensors;
    }
    if (has_results && graft_call_try_results(call)) results = &call->results.tensors;
  }
  graft_uses_end_work(&work->work, written, results, call->invocation.arena);
}
