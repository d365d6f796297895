/* Runs one op as a program, and keeps the executable for the next call of that signature. A call
 * with other sizes or numbers is lowered again, but finds its kernels compiled. */
#include "compiler/exec/eager.h"

#include "compiler/exec/compiler.h"
#include "compiler/exec/executable.h"
#include "compiler/ir/listing.h"
#include "runtime/device/state.h"
#include "runtime/dispatch/binding.h"
#include "runtime/dispatch/kernel.h"

/* A cache entry holds the executable and the stage's findings. An empty one means that the call was
 * declined. */
static bool look_up(graft_signature_cache *cache, const graft_signature *key,
                    const graft_stage *stage, graft_executable **out_executable) {
  const graft_cached_value *found = graft_signature_cache_find(cache, key);
  if (!found) return false;
  if (found->object) *out_executable = graft_executable_retain(found->object);
  if (found->object && stage->findings) memcpy(stage->findings, found->bytes, found->size_bytes);
  graft_signature_cache_unlock(cache);
  return true;
}

static void remember(graft_signature_cache *cache, const graft_signature *key,
                     const graft_stage *stage, graft_executable *executable) {
  graft_cached_value value = {0};
  if (executable)
    value = (graft_cached_value){.object = graft_executable_retain(executable),
                                 .bytes = stage->findings,
                                 .size_bytes = stage->findings ? stage->findings_bytes : 0};
  graft_status_free(graft_signature_cache_add(cache, key, value)); /* Caching is optional. */
}

/* Counts the tensors, and lists them if there is a list. */
static size_t find_tensors(const graft_value *values, size_t count,
                           const graft_tensor **out_tensors) {
  size_t found = 0;
  for (const graft_value *value = values; value < values + count; value++) {
    if (value->kind == GRAFT_KIND_TENSOR && out_tensors) out_tensors[found] = value->tensor;
    found += value->kind == GRAFT_KIND_TENSOR;
    if (value->kind == GRAFT_KIND_LIST)
      found += find_tensors(value->items, value->count, out_tensors ? out_tensors + found : NULL);
  }
  return found;
}

/* Each tensor of the arguments and then the results gets the next buffer index. */
typedef struct bound_tensors {
  graft_program *program;
  const graft_tensor **tensors;
  int32_t read_count;
} bound_tensors;

static const graft_tensor **list_tensors(const graft_call *call, const graft_stage *stage,
                                         graft_arena *arena) {
  size_t arg_count = find_tensors(call->args, call->arg_count, NULL);
  const graft_tensor **tensors =
      GRAFT_ARENA_NEW(arena, const graft_tensor *, arg_count + stage->result_count);
  if (!tensors) return NULL;
  find_tensors(call->args, call->arg_count, tensors);
  find_tensors(stage->results, stage->result_count, tensors + arg_count);
  return tensors;
}

/* Between a tensor's values and what its memory holds, in either direction. */
static graft_expr apply_lazy_bits(graft_program *program, const graft_tensor *tensor,
                                  graft_expr value) {
  const graft_view *view = (const graft_view *)tensor;
  if (!view->is_conjugated && !view->is_negated) return value;
  value = graft_build_convert(program, value, tensor->dtype);
  if (view->is_conjugated) value = graft_build_conj(program, value);
  return view->is_negated ? graft_build_negated(program, value) : value;
}

static graft_expr read_tensor(void *context, const graft_tensor *tensor) {
  bound_tensors *bound = context;
  graft_expr stored = graft_build_input(bound->program, bound->read_count++, tensor);
  return apply_lazy_bits(bound->program, tensor, stored);
}

/* A result that is an argument too, as in an in-place op, has the argument's index. */
static int32_t buffer_index_of(const graft_tensor *const *tensors, const graft_tensor *tensor) {
  int32_t buffer_index = 0;
  while (tensors[buffer_index] != tensor) buffer_index++;
  return buffer_index;
}

static void write_tensor(void *context, const graft_tensor *tensor, graft_expr value) {
  const bound_tensors *bound = context;
  const int32_t buffer_index = buffer_index_of(bound->tensors, tensor);
  graft_build_output(bound->program,
                     graft_node_like(bound->program, GRAFT_PRIMITIVE_output, buffer_index, tensor),
                     apply_lazy_bits(bound->program, tensor, value));
}

static void lower(graft_program *program, const graft_lowering *lowering,
                  const graft_lowered_call *call, const graft_stage *stage) {
  switch (stage->kind) {
    case GRAFT_STAGE_BATCHED:
    case GRAFT_STAGE_FORMULA: graft_lower(program, lowering, call); break;
    case GRAFT_STAGE_SHAPES: graft_lower_shapes(program, lowering, call, stage->findings); break;
    case GRAFT_STAGE_COUNTS:
      *(int32_t *)stage->findings = graft_lower_counts(program, lowering, call);
      break;
  }
}

static graft_status make(graft_device *device, const graft_kernel_entry *entry,
                         const graft_call *call, const graft_stage *stage,
                         const graft_tensor **tensors, graft_dtype common_dtype,
                         graft_executable **out_executable) {
  const graft_lowering *lowering = entry->kernel.user_data;
  FILE *log = device->backend->programs->prints ? stderr : NULL;
  graft_arena arena;
  graft_arena_init(&arena);
  graft_program program = {&arena, graft_compiler_capabilities(device->compiler),
                           .name = call->name,
                           .is_deterministic = call->settings->is_deterministic};
  graft_capabilities_withdraw(&program.capabilities, stage->declined_ops);
  lower(&program, lowering,
        &(graft_lowered_call){&entry->schema, call->args, stage->results, common_dtype, read_tensor,
                              write_tensor, &(bound_tensors){&program, tensors, 0}, stage->counts},
        stage);
  if (stage->kind == GRAFT_STAGE_SHAPES && !program.failure) log = NULL; /* It computes nothing. */
  if (log) fprintf(log, "/* %s */\n", call->name);
  if (log && !program.failure) graft_program_print(&program, log);
  graft_status status = graft_program_status(&program);
  if (!status)
    status = stage->kind == GRAFT_STAGE_BATCHED
                 ? graft_executable_create_batched(device, &program, log, out_executable)
                 : graft_executable_create(device, &program, true, log, out_executable);
  if (log && status == GRAFT_DECLINED)
    fprintf(log, "declined: %s\n",
            program.failure ? program.failure : "a kernel has too many arguments");
  graft_arena_release(&arena);
  GRAFT_TRY(status);
  status = graft_executables_build(device, out_executable, 1);
  if (status) {
    graft_executable_release(*out_executable);
    *out_executable = NULL;
  }
  return status;
}

static void put_call(graft_signature *key, const graft_call *call, const graft_stage *stage,
                     const graft_tensor *const *tensors) {
  for (size_t i = 0; i < call->arg_count; i++) graft_signature_put_value(key, &call->args[i], true);
  for (size_t i = 0; i < stage->result_count; i++) {
    const graft_value *result = &stage->results[i];
    graft_signature_put_value(key, result, true);
    if (result->kind == GRAFT_KIND_TENSOR)
      graft_signature_put(key, buffer_index_of(tensors, result->tensor));
  }
  for (int32_t i = 0; stage->counts && i < stage->counts->length; i++)
    graft_signature_put(key, stage->counts->values[i]);
}

graft_status graft_eager_prepare(const graft_invocation *invocation,
                                 const graft_kernel_entry *entry, const graft_call *call,
                                 const graft_stage *stage, graft_dtype common_dtype,
                                 graft_executable **out_executable, graft_run *out_run) {
  *out_executable = NULL;
  graft_device *device = invocation->stream->device;
  graft_programs *programs = device->backend->programs;
  const graft_tensor **tensors = list_tensors(call, stage, invocation->arena);
  if (!tensors) return graft_status_no_memory();
  *out_run = (graft_run){invocation->stream, call->name,   tensors,
                         call->seed,         call->offset, call->settings};

  graft_signature key;
  key.length = 0;
  graft_signature_put(&key, (int64_t)entry->index << 18 | (int64_t)stage->kind << 16 |
                                device->index << 8 | common_dtype);
  graft_signature_put(&key, (int64_t)stage->declined_ops << 1 | call->settings->is_deterministic);
  put_call(&key, call, stage, tensors);
  if (!look_up(programs->executables, &key, stage, out_executable)) {
    graft_status status = make(device, entry, call, stage, tensors, common_dtype, out_executable);
    if (status && status != GRAFT_DECLINED) return status;
    remember(programs->executables, &key, stage, *out_executable);
  }
  return *out_executable ? NULL : GRAFT_DECLINED;
}

graft_status graft_eager_run_stage(const graft_call *call, const graft_stage *stage) {
  const graft_invocation *invocation = graft_kernel_invocation(call);
  const graft_binding *binding = graft_kernel_binding(call);
  const graft_lowering *lowering = call->user_data;
  const graft_dtype common_dtype =
      lowering->inputs == GRAFT_IN_COMMON
          ? graft_lowering_common_dtype(invocation->stream->device->backend->frontend,
                                        &binding->entry->schema, invocation->args,
                                        binding->input_count, invocation->default_dtype)
          : GRAFT_DTYPE_UNKNOWN;
  graft_executable *executable;
  graft_run run;
  GRAFT_TRY(graft_eager_prepare(invocation, binding->entry, call, stage, common_dtype, &executable,
                                &run));
  graft_status status =
      stage->kind == GRAFT_STAGE_SHAPES ? NULL : graft_executable_run(executable, &run);
  const graft_primitive_set whole_ops = graft_executable_whole_ops(executable);
  graft_executable_release(executable);
  if (status != GRAFT_DECLINED || !(whole_ops & ~stage->declined_ops)) return status;

  /* The expansions may have whole ops in turn, as that of a topk has an argsort. */
  graft_stage expanded = *stage;
  expanded.declined_ops |= whole_ops;
  return graft_eager_run_stage(call, &expanded);
}

graft_status graft_eager_run(graft_call *call) {
  return graft_eager_run_stage(
      call, &(graft_stage){GRAFT_STAGE_FORMULA, call->results, .result_count = call->result_count});
}
