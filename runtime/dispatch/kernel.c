#include "runtime/dispatch/kernel.h"

#include "runtime/base/settings.h"
#include "runtime/device/loss.h"
#include "runtime/device/state.h"
#include "runtime/device/stream.h"
#include "runtime/device/timeline.h"
#include "runtime/dispatch/bools.h"
#include "runtime/dispatch/op_record.h"
#include "runtime/dispatch/operand.h"
#include "runtime/dispatch/plan.h"
#include "runtime/memory/scratch.h"

/* For functions on the path of every call. Each has a second caller, so a compiler would not inline
 * it. */
#define ALWAYS_INLINE inline __attribute__((always_inline))

/* One try of one entry. */
typedef struct attempt {
  graft_call call; /* First, so that the host's services can find the rest. */
  graft_invocation *invocation;
  const graft_binding *binding;
  graft_operands operands;
  graft_value *returned; /* The results as the caller gets them. */
} attempt;

static bool is_list_type(const graft_parameter *parameter) { return strchr(parameter->type, '['); }

/* ------------------------------------------------------------------------ Arguments */

static graft_status take_arg(attempt *run, const graft_value *given, graft_access access,
                             graft_value *out_value) {
  *out_value = *given;
  if (given->kind == GRAFT_KIND_TENSOR) {
    const graft_view *view = graft_view_of(given);
    if (view->number && (run->operands.entry->flags & GRAFT_KERNEL_TAKES_NUMBERS)) {
      *out_value = *view->number;
      return NULL;
    }
    graft_operand *operand;
    GRAFT_TRY(graft_operands_add(&run->operands, view, access, &operand));
    out_value->tensor = &operand->prepared.tensor;
  } else if (given->kind == GRAFT_KIND_LIST) {
    graft_value *items = GRAFT_ARENA_NEW(run->operands.arena, graft_value, given->count);
    if (!items) return graft_status_no_memory();
    out_value->items = items;
    for (size_t i = 0; i < given->count; i++)
      GRAFT_TRY(take_arg(run, &given->items[i], access, &items[i]));
  }
  return NULL;
}

static ALWAYS_INLINE graft_status take_args(attempt *run) {
  const graft_binding *binding = run->binding;
  const graft_schema *schema = &binding->entry->schema;
  graft_value *args = GRAFT_ARENA_NEW(run->operands.arena, graft_value, schema->arg_count);
  if (!args) return graft_status_no_memory();
  run->call.args = args;
  for (size_t i = 0; i < schema->arg_count; i++) {
    int32_t source = binding->sources[i];
    if (source == GRAFT_BINDING_DEFAULT) {
      args[i] = *schema->args[i].default_value;
      continue;
    }
    const graft_arg_facts *facts = &run->invocation->op->args[source];
    bool is_replaced = binding->form == GRAFT_FORM_IN_PLACE && source == 0;
    graft_access access = is_replaced ? GRAFT_ACCESS_READ : facts->access;
    if (facts->writes_unannounced) access |= GRAFT_ACCESS_WRITE;
    GRAFT_TRY(take_arg(run, &run->invocation->args[source], access, &args[i]));
    const bool may_be_replaced = binding->form == GRAFT_FORM_OUT && facts->may_be_out;
    graft_operand *taken = args[i].kind == GRAFT_KIND_TENSOR ? run->operands.newest : NULL;
    if (taken && (is_replaced || may_be_replaced)) taken->is_replaced_in_place = true;
  }
  return NULL;
}

/* ------------------------------------------------------------------------ Results */

/* The caller's tensor in which result `index` belongs, if the form has one. */
static const graft_view *destination(const attempt *run, size_t index) {
  if (run->binding->form == GRAFT_FORM_SAME) return NULL;
  size_t arg = run->binding->form == GRAFT_FORM_OUT ? run->binding->input_count + index : 0;
  return graft_view_of(&run->invocation->args[arg]);
}

/* Finds memory for a result with the geometry of `view`. */
static ALWAYS_INLINE graft_status place_result(attempt *run, size_t index, graft_view *view,
                                               graft_value *out_prepared,
                                               graft_value *out_returned) {
  const graft_view *given = destination(run, index);
  bool fits = given && graft_view_same_sizes(given, view);
  /* Which casts an op allows is for its CPU kernel to say, as is the error for a wrong shape. */
  if (given &&
      (given->tensor.dtype != view->tensor.dtype ||
       (!fits && (run->binding->form == GRAFT_FORM_IN_PLACE || graft_view_repeats(given)))))
    return GRAFT_DECLINED;
  /* An out= tensor that has to be resized might grow into an input in the same buffer. */
  for (const graft_operand *other = run->operands.newest; given && !fits && other;
       other = other->next)
    if (given->buffer && other->prepared.buffer == given->buffer) return GRAFT_DECLINED;
  graft_operand *operand;
  GRAFT_TRY(fits ? graft_operands_add(&run->operands, given, GRAFT_ACCESS_WRITE, &operand)
                 : graft_operands_add_new(&run->operands, view, &operand));
  *out_prepared = (graft_value){.kind = GRAFT_KIND_TENSOR, .tensor = &operand->prepared.tensor};
  *out_returned =
      (graft_value){.kind = fits ? GRAFT_KIND_NONE : GRAFT_KIND_TENSOR, .tensor = &view->tensor};
  return NULL;
}

/* Finds memory for a planned result. `planned` is updated in place to what the caller receives. */
static graft_status place_planned(attempt *run, size_t index, graft_value *planned,
                                  graft_value *out_prepared) {
  *out_prepared = *planned;
  if (planned->kind == GRAFT_KIND_TENSOR)
    return place_result(run, index, (graft_view *)planned->tensor, out_prepared, planned);
  if (planned->kind != GRAFT_KIND_LIST) return NULL;
  graft_value *items = GRAFT_ARENA_NEW(run->operands.arena, graft_value, planned->count);
  if (!items) return graft_status_no_memory();
  out_prepared->items = items;
  for (size_t i = 0; i < planned->count; i++)
    GRAFT_TRY(place_planned(run, index, (graft_value *)&planned->items[i], &items[i]));
  return NULL;
}

static ALWAYS_INLINE graft_status make_results(attempt *run, graft_invocation *invocation) {
  const graft_kernel_entry *entry = run->binding->entry;
  size_t count = entry->schema.result_count;
  run->call.results = GRAFT_ARENA_NEW(run->operands.arena, graft_value, count);
  if (!run->call.results) return graft_status_no_memory();
  bool makes_tensors = false;
  for (size_t i = 0; i < count; i++) {
    const graft_parameter *result = &entry->schema.results[i];
    run->call.results[i] = run->returned[i] = (graft_value){.kind = GRAFT_KIND_NONE};
    makes_tensors = makes_tensors || (result->holds_tensors && !result->is_mutable);
  }
  if (!makes_tensors || (entry->kernel.flags & GRAFT_KERNEL_SIZES_RESULTS)) return NULL;
  GRAFT_TRY(graft_plan_get(invocation, run->binding, run->returned));
  for (size_t i = 0; i < count; i++)
    GRAFT_TRY(place_planned(run, i, &run->returned[i], &run->call.results[i]));
  return NULL;
}

/* Capacities are powers of two, so a list needs no field for its own. */
static graft_value *append(graft_value *list, graft_arena *arena) {
  size_t count = list->count;
  if (!(count & (count - 1))) {
    graft_value *items = GRAFT_ARENA_NEW(arena, graft_value, count ? 2 * count : 1);
    if (!items) return NULL;
    if (count) memcpy(items, list->items, count * sizeof *items);
    list->items = items;
  }
  list->kind = GRAFT_KIND_LIST;
  return (graft_value *)&list->items[list->count++];
}

static graft_status describe_new(graft_dtype dtype, int32_t rank, const int64_t *sizes,
                                 graft_arena *arena, graft_view *out_view) {
  int64_t element_bytes = graft_dtype_size_bytes(dtype), size_bytes = element_bytes;
  bool is_valid = element_bytes && rank >= 0;
  for (int32_t d = 0; is_valid && d < rank; d++)
    is_valid = sizes[d] >= 0 && !__builtin_mul_overflow(size_bytes, sizes[d], &size_bytes);
  if (!is_valid)
    return graft_status_make(GRAFT_CODE_INVALID, "allocate_result got an invalid dtype or size");
  int64_t *kept_sizes = GRAFT_ARENA_NEW(arena, int64_t, rank);
  if (!kept_sizes) return graft_status_no_memory();
  for (int32_t d = 0; d < rank; d++) kept_sizes[d] = sizes[d];
  *out_view = (graft_view){.tensor = {.dtype = dtype,
                                      .element_size_bytes = (uint32_t)element_bytes,
                                      .element_count = size_bytes / element_bytes,
                                      .rank = rank,
                                      .sizes = kept_sizes}};
  return graft_view_pack(out_view, false, arena);
}

/* `strides` may be NULL. */
static graft_status allocate_result(graft_call *call, size_t index, graft_dtype dtype, int32_t rank,
                                    const int64_t *sizes, const int64_t *strides,
                                    const graft_tensor **out_tensor) {
  *out_tensor = NULL;
  attempt *run = (attempt *)call;
  const graft_kernel_entry *entry = run->binding->entry;
  const graft_parameter *result = index < call->result_count ? &entry->schema.results[index] : NULL;
  if (!(entry->kernel.flags & GRAFT_KERNEL_SIZES_RESULTS) || !result || !result->holds_tensors ||
      result->is_mutable || call->results[index].kind == GRAFT_KIND_TENSOR)
    return graft_status_make(GRAFT_CODE_INVALID, "result %zu is not the kernel's to allocate",
                             index);

  graft_arena *arena = run->operands.arena;
  graft_view *view = GRAFT_ARENA_NEW(arena, graft_view, 1);
  if (!view) return graft_status_no_memory();
  GRAFT_TRY(describe_new(dtype, rank, sizes, arena, view));
  if (strides)
    view->tensor.strides = strides;
  else if (!is_list_type(result))
    GRAFT_TRY(graft_plan_restride(run->invocation, run->binding, index, view));
  graft_value *prepared = &call->results[index], *returned = &run->returned[index];
  if (is_list_type(result)) {
    prepared = append(prepared, arena);
    returned = append(returned, arena);
    if (!prepared || !returned) return graft_status_no_memory();
    *prepared = *returned = (graft_value){.kind = GRAFT_KIND_NONE};
  }
  GRAFT_TRY(place_result(run, index, view, prepared, returned));
  /* A plugin is promised a contiguous result, even where it takes strides. */
  if (entry->source.route != GRAFT_ROUTE_PROGRAM && !graft_view_is_contiguous(view))
    run->operands.newest->needs_scratch = true;
  GRAFT_TRY(graft_operands_prepare_late(&run->operands, run->operands.newest));
  *out_tensor = prepared->tensor;
  return NULL;
}

graft_status graft_kernel_allocate_result(graft_call *call, size_t index, graft_dtype dtype,
                                          int32_t rank, const int64_t *sizes,
                                          const graft_tensor **out_tensor) {
  return allocate_result(call, index, dtype, rank, sizes, NULL, out_tensor);
}

graft_status graft_kernel_allocate_like(graft_call *call, size_t index, const graft_view *like,
                                        const graft_tensor **out_tensor) {
  const graft_tensor *model = &like->tensor;
  const int64_t *strides = graft_view_is_contiguous(like) ? NULL : model->strides;
  return allocate_result(call, index, model->dtype, model->rank, model->sizes, strides, out_tensor);
}

static bool is_number(const graft_value *value) {
  return value->kind >= GRAFT_KIND_BOOL && value->kind <= GRAFT_KIND_COMPLEX;
}

/* Hands back the numbers that the kernel stored, and checks that no result is left unmade. */
static graft_status collect_results(attempt *run) {
  const graft_schema *schema = &run->binding->entry->schema;
  for (size_t i = 0; i < schema->result_count; i++) {
    const graft_value *made = &run->call.results[i];
    bool is_made = destination(run, i) ? made->kind == GRAFT_KIND_TENSOR
                                       : schema->results[i].holds_tensors || is_number(made);
    if (!is_made) return graft_status_make(GRAFT_CODE_FAILED, "it did not produce result %zu", i);
    if (!schema->results[i].holds_tensors) run->returned[i] = *made;
  }
  return NULL;
}

/* ------------------------------------------------------------------------ Running */

/* aten::equal has the pointwise tag, but its formula takes tensors of any sizes. */
static bool is_elementwise(const graft_op *op, const graft_kernel_entry *entry) {
  return (op->traits & GRAFT_OP_ELEMENTWISE) &&
         (entry->source.route != GRAFT_ROUTE_PROGRAM || !entry->schema.result_count ||
          entry->schema.results[0].holds_tensors);
}

static graft_dtype_set dtypes_taken(const graft_kernel_entry *entry, const graft_device *device) {
  const bool is_plugins = entry->source.route == GRAFT_ROUTE_KERNEL;
  return entry->kernel.dtypes & ~device->info.missing_dtypes &
         ~(is_plugins ? device->emulated_dtypes : 0);
}

static ALWAYS_INLINE void begin(attempt *run, graft_invocation *invocation,
                                const graft_binding *binding, graft_value *results) {
  const graft_kernel_entry *entry = binding->entry;
  graft_stream *stream = invocation->stream;
  run->call = (graft_call){.struct_size = sizeof run->call,
                           .device = stream->device->impl,
                           .stream = stream->impl,
                           .user_data = entry->kernel.user_data,
                           .name = invocation->op->schema.full_name,
                           .arg_count = entry->schema.arg_count,
                           .result_count = entry->schema.result_count,
                           .seed = invocation->seed,
                           .offset = invocation->offset,
                           .settings = invocation->settings};
  if (!run->call.settings) run->call.settings = graft_settings_get(false, GRAFT_PRECISION_HIGHEST);
  run->invocation = invocation;
  run->binding = binding;
  run->operands = (graft_operands){stream,
                                   invocation->arena,
                                   &entry->kernel,
                                   dtypes_taken(entry, stream->device),
                                   .is_elementwise = is_elementwise(invocation->op, entry),
                                   .takes_lazy_bits = entry->source.route == GRAFT_ROUTE_PROGRAM};
  run->returned = results;
}

/* Whether the kernel returns numbers or sizes. It may then have waited for the stream and read the
 * garbage that failed work left, so failures have to be checked before its results are trusted. */
static bool returns_values(const graft_kernel_entry *entry) {
  return entry->source.route != GRAFT_ROUTE_PROGRAM &&
         ((entry->kernel.flags & GRAFT_KERNEL_SIZES_RESULTS) ||
          (entry->schema.result_count && !entry->schema.results[0].holds_tensors));
}

static graft_status launch(attempt *run) {
  graft_stream *stream = run->invocation->stream;
  struct graft_timeline_entry *timed = graft_timeline_begin(stream);
  graft_scratch scratch = {.stream = stream};
  run->call.scratch = &scratch;
  graft_status status =
      GRAFT_DEVICE_CALL(stream->device, run->binding->entry->kernel.run(&run->call));
  run->call.scratch = NULL;
  graft_stream_note_work(stream);
  graft_scratch_release(&scratch);
  graft_timeline_end(timed, run->binding->entry->source.route, status ? NULL : run->call.name);
  if (!status && graft_device_is_async(stream->device) && returns_values(run->binding->entry))
    status = graft_stream_report(stream);
  if (!status) status = collect_results(run);
  if (!status || status == GRAFT_DECLINED) return status;
  return graft_status_note(status, "%s on %s", run->call.name, stream->device->name);
}

static const graft_binding_list *bindings_of(const graft_invocation *invocation) {
  return atomic_load_explicit(&invocation->op->bindings, memory_order_acquire);
}

static bool is_candidate(const graft_invocation *invocation, const graft_binding *binding) {
  if (invocation->is_for_rules_only && binding->entry->source.precedence != GRAFT_PRECEDENCE_RULE)
    return false;
  const graft_device *device = invocation->stream->device;
  graft_route route = binding->entry->source.route;
  if (route == GRAFT_ROUTE_PROGRAM && graft_routes_prefer_fallback(device->backend)) return false;
  if (route == GRAFT_ROUTE_BORROWED && !(device->info.flags & GRAFT_DEVICE_HOST_VISIBLE))
    return false;
  return graft_binding_accepts(binding, invocation->args);
}

bool graft_kernel_has_candidate(const graft_invocation *invocation) {
  const graft_binding_list *bindings = bindings_of(invocation);
  for (size_t i = 0; i < bindings->count; i++)
    if (is_candidate(invocation, bindings->items[i])) return true;
  return false;
}

/* A functional kernel writes all of its result, and a scratch copy goes back whole. A program
 * turns the first into the writes of an in-place op. */
static bool rewrites_lent_memory(const attempt *run) {
  const graft_op *op = run->invocation->op;
  if (!op->facts.writes_partly) return false;
  const bool is_program = run->binding->entry->source.route == GRAFT_ROUTE_PROGRAM;
  for (const graft_operand *each = run->operands.newest; each; each = each->next) {
    const graft_view *given = each->scratch ? &each->original : &each->prepared;
    const bool goes_back = each->scratch && each->prepared.tensor.access & GRAFT_ACCESS_WRITE;
    if ((goes_back || (each->is_replaced_in_place && !is_program)) &&
        graft_op_must_write_exactly(op, given->buffer))
      return true;
  }
  return false;
}

/* False if each stride steps past all that the smaller ones reach. */
static bool may_overlap_itself(const graft_tensor *tensor) {
  for (int32_t d = 0; tensor->element_count && d < tensor->rank; d++) {
    int64_t reach = 0;
    for (int32_t other = 0; other < tensor->rank; other++)
      if (other != d && tensor->strides[other] <= tensor->strides[d])
        reach += (tensor->sizes[other] - 1) * tensor->strides[other];
    if (tensor->sizes[d] > 1 && reach >= tensor->strides[d]) return true;
  }
  return false;
}

/* Kernels take different coordinates for different memory. In the windows of an `unfold`, an update
 * would then be undone by that of another window, or by an element that is written back. */
static bool updates_overlapping_elements(const attempt *run) {
  const graft_op *op = run->invocation->op;
  if (!op->facts.writes_partly || !op->is_pytorchs_own) return false;
  for (const graft_operand *each = run->operands.newest; each; each = each->next) {
    const graft_tensor *given = &each->prepared.tensor;
    if (given->access & GRAFT_ACCESS_WRITE && may_overlap_itself(given)) return true;
  }
  return false;
}

static graft_status try_entries(graft_invocation *invocation, graft_value *results,
                                bool (*admits)(const attempt *run)) {
  const graft_binding_list *bindings = bindings_of(invocation);
  graft_status status = GRAFT_DECLINED;
  for (size_t i = 0; status == GRAFT_DECLINED && i < bindings->count; i++) {
    const graft_binding *binding = bindings->items[i];
    if (!is_candidate(invocation, binding)) continue;
    attempt run;
    begin(&run, invocation, binding, results);
    status = take_args(&run);
    if (!status && admits && !admits(&run)) status = GRAFT_DECLINED;
    if (!status) invocation->route = binding->entry->source.route;
    if (invocation->route == GRAFT_ROUTE_BORROWED)
      return graft_operands_end(&run.operands, GRAFT_DECLINED);
    if (!status) status = make_results(&run, invocation);
    if (!status && updates_overlapping_elements(&run)) status = GRAFT_DECLINED;
    if (!status) status = graft_operands_prepare(&run.operands);
    if (!status && rewrites_lent_memory(&run)) status = GRAFT_DECLINED;
    if (!status && binding->entry->needs_plain_bools) status = graft_bools_normalize(&run.operands);
    if (!status) status = launch(&run);
    status = graft_operands_end(&run.operands, status);
  }
  return status;
}

graft_status graft_kernel_run(graft_invocation *invocation, graft_value *results) {
  GRAFT_TRY(try_entries(invocation, results, NULL));
  graft_op_count(invocation->op, invocation->route);
  return NULL;
}

static graft_status dry_run(graft_invocation *invocation, const graft_binding *binding) {
  size_t result_count = binding->entry->schema.result_count;
  graft_value *results = GRAFT_ARENA_NEW(invocation->arena, graft_value, result_count);
  if (!results) return graft_status_no_memory();
  attempt run;
  begin(&run, invocation, binding, results);
  run.operands.is_dry_run = true;
  graft_status status = take_args(&run);
  if (binding->entry->source.route == GRAFT_ROUTE_BORROWED) {
    graft_status_free(graft_operands_end(&run.operands, GRAFT_DECLINED));
    return status;
  }
  /* The shape function of such an op would run kernels. */
  if (!status && !invocation->op->facts.is_data_dependent) status = make_results(&run, invocation);
  if (!status) status = graft_operands_prepare(&run.operands);
  graft_status_free(graft_operands_end(&run.operands, GRAFT_DECLINED));
  return status;
}

graft_status graft_kernel_dry_run(graft_invocation *invocation,
                                  void (*visit)(void *context, size_t entry_index), void *context) {
  const graft_binding_list *bindings = bindings_of(invocation);
  for (size_t i = 0; i < bindings->count; i++) {
    const graft_binding *binding = bindings->items[i];
    if (!is_candidate(invocation, binding)) continue;
    graft_status status = dry_run(invocation, binding);
    if (!status) visit(context, binding->entry->index);
    if (status && status != GRAFT_DECLINED) return status;
  }
  return NULL;
}

/* A kernel for copy_ must take its operands as they are, since rearranging them would need a
 * copy. */
static bool needs_no_layout(const attempt *run) {
  bool takes_strides = run->operands.entry->flags & GRAFT_KERNEL_TAKES_STRIDES;
  for (const graft_operand *operand = run->operands.newest; operand; operand = operand->next)
    if (operand->needs_scratch || !(takes_strides || graft_view_is_contiguous(&operand->prepared)))
      return false;
  return true;
}

graft_status graft_kernel_copy(const graft_view *dst, const graft_view *src, graft_arena *arena,
                               graft_route *out_route) {
  graft_view to = *dst, from = *src;
  if (graft_view_same_encoding(dst, src))
    to.is_conjugated = to.is_negated = from.is_conjugated = from.is_negated = false;
  const graft_value args[] = {{.kind = GRAFT_KIND_TENSOR, .tensor = &to.tensor},
                              {.kind = GRAFT_KIND_TENSOR, .tensor = &from.tensor},
                              {.kind = GRAFT_KIND_BOOL, .boolean = false}};
  graft_invocation invocation = {graft_op_copy(dst->stream->device->backend), dst->stream, arena,
                                 .args = args};
  graft_value result;
  GRAFT_TRY(try_entries(&invocation, &result, needs_no_layout));
  *out_route = invocation.route;
  return NULL;
}

const graft_invocation *graft_kernel_invocation(const graft_call *call) {
  return ((const attempt *)call)->invocation;
}

const graft_binding *graft_kernel_binding(const graft_call *call) {
  return ((const attempt *)call)->binding;
}
