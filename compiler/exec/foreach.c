#include "compiler/exec/foreach.h"

#include <assert.h>
#include <stdio.h>

#include "compiler/exec/eager.h"
#include "compiler/exec/executable.h"
#include "runtime/device/state.h"
#include "runtime/dispatch/binding.h"
#include "runtime/dispatch/kernel.h"

typedef enum list_kind {
  ELEMENTWISE, /* Has a functional and an in-place form. */
  WRITING,     /* In place only, and converts from any floating dtype. */
  REDUCING,    /* Each item gives one number. */
  OPTIMIZER,   /* Has its own formula, which is given lists of one item. */
} list_kind;

typedef struct list_op {
  const char *name, *overloads; /* Each overload ends with a space. */
  const char *single;           /* The op for one item. Default: the name. */
  list_kind kind;
} list_op;

#define SCALARS ".Scalar .ScalarList "

// clang-format off
static const list_op list_ops[] = {
    {.name = "abs"}, {.name = "acos"}, {.name = "asin"}, {.name = "atan"}, {.name = "ceil"},
    {.name = "cos"}, {.name = "cosh"}, {.name = "erf"}, {.name = "erfc"}, {.name = "exp"},
    {.name = "expm1"}, {.name = "floor"}, {.name = "frac"}, {.name = "lgamma"}, {.name = "log"},
    {.name = "log10"}, {.name = "log1p"}, {.name = "log2"}, {.name = "neg"}, {.name = "reciprocal"},
    {.name = "round"}, {.name = "rsqrt"}, {.name = "sigmoid"}, {.name = "sign"}, {.name = "sin"},
    {.name = "sinh"}, {.name = "sqrt"}, {.name = "tan"}, {.name = "tanh"}, {.name = "trunc"},

    {"add", SCALARS ".List .Tensor ", "add.Tensor", ELEMENTWISE},
    {"sub", SCALARS ".List ", "sub.Tensor", ELEMENTWISE},
    {"mul", SCALARS ".List .Tensor ", "mul.Tensor", ELEMENTWISE},
    {"div", SCALARS ".List .Tensor ", "div.Tensor", ELEMENTWISE},
    {"addcdiv", SCALARS, "addcdiv", ELEMENTWISE},
    {"addcmul", SCALARS, "addcmul", ELEMENTWISE},
    {"clamp_max", SCALARS, "clamp_max", ELEMENTWISE},
    {"clamp_max", ".List ", "clamp_max.Tensor", ELEMENTWISE},
    {"clamp_min", SCALARS, "clamp_min", ELEMENTWISE},
    {"clamp_min", ".List ", "clamp_min.Tensor", ELEMENTWISE},
    {"minimum", SCALARS, "clamp_max", ELEMENTWISE},
    {"minimum", ".List ", "clamp_max.Tensor", ELEMENTWISE},
    {"maximum", SCALARS, "clamp_min", ELEMENTWISE},
    {"maximum", ".List ", "clamp_min.Tensor", ELEMENTWISE},
    {"lerp", SCALARS, "lerp.Scalar", ELEMENTWISE},
    {"lerp", ".List ", "lerp.Tensor", ELEMENTWISE},
    {"pow", SCALARS, "pow.Tensor_Scalar", ELEMENTWISE},
    {"pow", ".List ", "pow.Tensor_Tensor", ELEMENTWISE},
    {"pow", ".ScalarAndTensor ", "pow.Scalar", ELEMENTWISE},

    {"copy", " ", "copy_", WRITING},
    {"zero", " ", "zero_", WRITING},
    {"max", " ", "max", REDUCING},
    {"norm", ".Scalar ", "linalg_vector_norm", REDUCING},

    {"adagrad", " .tensor_lr ", NULL, OPTIMIZER},
    {"adam", " .tensor_lr ", NULL, OPTIMIZER},
    {"adamw", " .tensor_lr ", NULL, OPTIMIZER},
    {"sgd", " .tensor_lr ", NULL, OPTIMIZER},
};
// clang-format on

/* An entry's user data. */
typedef struct list_entry {
  list_kind kind;
  const graft_lowering *lowering; /* For one item. */
} list_entry;

/* ------------------------------------------------------------------------ Items */

typedef struct list_call {
  graft_call *call;
  const graft_invocation *invocation;
  const graft_schema *schema;
  list_kind kind;
  const graft_value *lead; /* The first list, whose items have the dtypes and sizes of the rest. */

  const graft_kernel_entry *single;
  /* For each argument of `single`, its index in the list op, or -1. */
  int32_t sources[GRAFT_MAX_OP_ARGUMENTS];
} list_call;

/* The call of the op for one item. */
typedef struct item_call {
  const graft_view *lead;
  graft_value args[GRAFT_MAX_OP_ARGUMENTS], result;

  /* Copies of the views, broadcast to the lead's sizes. Their dimensions are coalesced together. */
  graft_view *views[GRAFT_MAX_OP_ARGUMENTS + 1];
  size_t view_count;
} item_call;

static graft_status add_view(const list_call *list, item_call *item, const graft_view *given,
                             graft_value *out_value) {
  graft_view *view = GRAFT_ARENA_NEW(list->invocation->arena, graft_view, 1);
  if (!view) return graft_status_no_memory();
  *view = *given;
  item->views[item->view_count++] = view;
  *out_value = (graft_value){.kind = GRAFT_KIND_TENSOR, .tensor = &view->tensor};
  return graft_view_broadcast(view, item->lead, list->invocation->arena);
}

static bool has_same_strides(const graft_tensor *a, const graft_tensor *b) {
  for (int32_t d = 0; d < a->rank; d++)
    if (a->sizes[d] > 1 && a->strides[d] != b->strides[d]) return false;
  return true;
}

/* Takes an item of a list of tensors. Declines one that was replaced by a copy because it overlaps
 * another: such items have to run in order. */
static graft_status take_tensor(const list_call *list, item_call *item, const graft_value *given,
                                const graft_value *original, graft_value *out_value) {
  if (given->kind != GRAFT_KIND_TENSOR) return GRAFT_DECLINED;
  const graft_view *view = graft_view_of(given);
  const graft_dtype dtype = view->tensor.dtype;
  const bool is_convertible = list->kind == WRITING && graft_dtype_is_floating(dtype);
  if (view->buffer != graft_view_of(original)->buffer || !graft_view_same_sizes(view, item->lead) ||
      (dtype != item->lead->tensor.dtype && !is_convertible))
    return GRAFT_DECLINED;

  /* A new result's layout is certain only if all operands are dense and have the same strides. */
  if (list->kind == ELEMENTWISE && list->call->result_count &&
      !(graft_view_is_dense(view) && has_same_strides(&view->tensor, &item->lead->tensor)))
    return GRAFT_DECLINED;
  return add_view(list, item, view, out_value);
}

/* Takes an operand that all items share. A 0-d tensor of another dtype would promote a 0-d item, so
 * that case is declined. */
static graft_status take_shared(const list_call *list, item_call *item, const graft_value *given,
                                const graft_value *original, graft_value *out_value) {
  *out_value = *given;
  if (original->kind != GRAFT_KIND_TENSOR || list->kind == OPTIMIZER) return NULL;
  const graft_tensor *tensor = original->tensor, *lead = &item->lead->tensor;
  if (tensor->rank || !graft_dtype_is_floating(tensor->dtype) ||
      (tensor->dtype != lead->dtype && !lead->rank))
    return GRAFT_DECLINED;
  return given->kind == GRAFT_KIND_TENSOR ? add_view(list, item, graft_view_of(given), out_value)
                                          : NULL;
}

static graft_status take_arg(const list_call *list, size_t index, item_call *item, int32_t source,
                             graft_value *out_value) {
  const graft_value *given = &list->call->args[source];
  const graft_value *original = &list->invocation->args[source];
  const graft_parameter *parameter = &list->schema->args[source];
  if (given->kind != GRAFT_KIND_LIST) return take_shared(list, item, given, original, out_value);
  *out_value = *given;
  if (list->kind == OPTIMIZER && !given->count) return NULL;
  if (given->count != list->lead->count) return GRAFT_DECLINED;

  if (list->kind == OPTIMIZER) {
    graft_value *only = GRAFT_ARENA_NEW(list->invocation->arena, graft_value, 1);
    if (!only) return graft_status_no_memory();
    *out_value = (graft_value){.kind = GRAFT_KIND_LIST, .count = 1, .items = only};
    out_value = only;
  }
  *out_value = given->items[index];
  if (!parameter->holds_tensors || !strcmp(parameter->name, "state_steps")) return NULL;
  return take_tensor(list, item, &given->items[index], &original->items[index], out_value);
}

/* A norm may be asked for in another dtype, but not in a narrower one. */
static graft_dtype reduced_dtype(const list_call *list, graft_dtype dtype) {
  const graft_value *last = &list->call->args[list->call->arg_count - 1];
  if (last->kind != GRAFT_KIND_DTYPE || last->integer == dtype) return graft_dtype_real(dtype);
  if (graft_dtype_is_complex(dtype)) return GRAFT_DTYPE_UNKNOWN;
  const graft_dtype wanted = (graft_dtype)last->integer;
  const bool is_wider = graft_dtype_size_bytes(wanted) > graft_dtype_size_bytes(dtype);
  return is_wider && graft_dtype_is_floating(wanted) ? wanted : GRAFT_DTYPE_UNKNOWN;
}

static graft_status make_result(const list_call *list, item_call *item) {
  if (!list->call->result_count) {
    if (list->kind == ELEMENTWISE) item->result = item->args[0];
    return NULL;
  }
  const graft_tensor *made;
  if (list->kind == REDUCING) {
    const graft_dtype dtype = reduced_dtype(list, item->lead->tensor.dtype);
    if (!dtype || !item->lead->tensor.element_count) return GRAFT_DECLINED;
    GRAFT_TRY(graft_kernel_allocate_result(list->call, 0, dtype, 0, NULL, &made));
    item->result = (graft_value){.kind = GRAFT_KIND_TENSOR, .tensor = made};
    return NULL;
  }
  GRAFT_TRY(graft_kernel_allocate_like(list->call, 0, item->lead, &made));
  return add_view(list, item, (const graft_view *)made, &item->result);
}

/* An elementwise result gets its item's dtype, which the abs of a complex number does not have. */
static bool takes_dtype(const list_call *list, graft_dtype dtype) {
  if (!graft_dtype_is_complex(dtype)) return graft_dtype_is_floating(dtype);
  return strcmp(list->single->schema.full_name, "aten::abs") != 0;
}

static graft_status describe_item(const list_call *list, size_t index, item_call *item) {
  const graft_value *lead = &list->lead->items[index];
  if (lead->kind != GRAFT_KIND_TENSOR || !takes_dtype(list, lead->tensor->dtype))
    return GRAFT_DECLINED;
  item->lead = graft_view_of(lead);
  item->view_count = 0;
  item->result = (graft_value){.kind = GRAFT_KIND_NONE};
  const graft_schema *schema = &list->single->schema;
  for (size_t i = 0; i < schema->arg_count; i++) {
    if (list->sources[i] < 0)
      item->args[i] = *schema->args[i].default_value;
    else
      GRAFT_TRY(take_arg(list, index, item, list->sources[i], &item->args[i]));
    /* Each op has its own rule for a bool among floats. */
    if (item->args[i].kind == GRAFT_KIND_BOOL && strcmp(schema->args[i].type, "bool") != 0)
      return GRAFT_DECLINED;
  }
  return make_result(list, item);
}

/* Gives no executable for an item with no elements. */
static graft_status prepare_item(const list_call *list, size_t index,
                                 graft_executable **out_executable, graft_run *out_run) {
  *out_executable = NULL;
  item_call item;
  GRAFT_TRY(describe_item(list, index, &item));
  if (!item.lead->tensor.element_count) return NULL;
  GRAFT_TRY(graft_view_simplify(item.views, item.view_count, list->invocation->arena));

  graft_call call = *list->call;
  call.args = item.args;
  call.arg_count = list->single->schema.arg_count;
  const graft_stage stage = {.kind = GRAFT_STAGE_BATCHED,
                             .results = &item.result,
                             .result_count = list->single->schema.result_count};
  return graft_eager_prepare(list->invocation, list->single, &call, &stage, item.lead->tensor.dtype,
                             out_executable, out_run);
}

/* ------------------------------------------------------------------------ Lists */

static const graft_kernel_entry *find_entry(const graft_backend *backend,
                                            const graft_lowering *lowering) {
  for (size_t i = 0; i < graft_kernel_table_size(backend); i++) {
    const graft_kernel_entry *entry = graft_kernel_table_entry(backend, i);
    if (entry->kernel.user_data == lowering) return entry;
  }
  return NULL;
}

/* Matches the list op's arguments to the single op's by name, or else by position. False if an
 * argument of the single op is left without a value. */
static bool match_arguments(list_call *list) {
  const graft_schema *single = &list->single->schema;
  if (single->arg_count > GRAFT_MAX_OP_ARGUMENTS) return false;
  for (size_t i = 0; i < single->arg_count; i++) list->sources[i] = -1;
  for (size_t source = 0; source < list->schema->arg_count; source++) {
    size_t i = 0;
    const char *name = list->schema->args[source].name;
    while (i < single->arg_count && strcmp(single->args[i].name, name) != 0) i++;
    if (i == single->arg_count) i = source;
    if (i >= single->arg_count || list->sources[i] >= 0) return false;
    list->sources[i] = (int32_t)source;
  }
  for (size_t i = 0; i < single->arg_count; i++)
    if (list->sources[i] < 0 && !single->args[i].default_value) return false;
  return true;
}

/* Nothing is launched until every item is known to have an executable. */
static graft_status run_items(const list_call *list) {
  graft_arena *arena = list->invocation->arena;
  graft_executable **executables = GRAFT_ARENA_NEW(arena, graft_executable *, list->lead->count);
  graft_run *runs = GRAFT_ARENA_NEW(arena, graft_run, list->lead->count);
  if (!executables || !runs) return graft_status_no_memory();
  graft_status status = NULL;
  size_t count = 0;
  for (size_t i = 0; !status && i < list->lead->count; i++) {
    status = prepare_item(list, i, &executables[count], &runs[count]);
    count += executables[count] != NULL;
  }
  if (!status) status = graft_executables_run_batched(executables, runs, count);
  while (count) graft_executable_release(executables[--count]);
  return status;
}

static graft_status run_list(graft_call *call) {
  const list_entry *entry = call->user_data;
  const graft_invocation *invocation = graft_kernel_invocation(call);
  list_call list = {
      .call = call,
      .invocation = invocation,
      .schema = &graft_kernel_binding(call)->entry->schema,
      .kind = entry->kind,
      .lead = call->args[0].kind == GRAFT_KIND_LIST ? &call->args[0] : &call->args[1],
      .single = find_entry(invocation->stream->device->backend, entry->lowering),
  };
  if (!list.single || !list.lead->count || !match_arguments(&list)) return GRAFT_DECLINED;
  return run_items(&list);
}

/* ------------------------------------------------------------------------ Entries */

typedef struct entry_list {
  graft_backend *backend;
  graft_dtype_set dtypes;
  graft_kernel *entries;
  size_t count;
} entry_list;

static const graft_lowering *find_lowering(const char *op) {
  for (uint32_t i = 0; i < graft_op_formulas.lowering_count; i++) {
    const graft_lowering *lowering = &graft_op_formulas.lowerings[i];
    if (lowering->use == GRAFT_USE_ANYWHERE && !strcmp(lowering->op, op)) return lowering;
  }
  return NULL;
}

static graft_status add_entry(entry_list *all, const char *name, list_entry entry) {
  assert(entry.lowering && all->count < GRAFT_MAX_FOREACH_ENTRIES);
  graft_arena *arena = &all->backend->programs->arena;
  const char *schema = NULL;
  GRAFT_TRY(all->backend->frontend->find_schema(name, arena, &schema));
  if (!schema) return NULL;
  list_entry *kept = GRAFT_ARENA_NEW(arena, list_entry, 1);
  if (!kept) return graft_status_no_memory();
  *kept = entry;
  all->entries[all->count++] = (graft_kernel){
      .schema = schema,
      .run = run_list,
      .dtypes = all->dtypes,
      .flags = GRAFT_KERNEL_TAKES_STRIDES | GRAFT_KERNEL_TAKES_NUMBERS | GRAFT_KERNEL_SIZES_RESULTS,
      .user_data = kept,
  };
  return NULL;
}

static graft_status add_forms(entry_list *all, const list_op *op, const char *overload,
                              int length) {
  char in_place[64], other[64];
  snprintf(in_place, sizeof in_place, "aten::_%s_%s_%.*s",
           op->kind == OPTIMIZER ? "fused" : "foreach", op->name, length, overload);
  snprintf(other, sizeof other, "aten::%s", op->single ? op->single : op->name);
  const list_entry entry = {op->kind, find_lowering(op->kind == OPTIMIZER ? in_place : other)};
  if (op->kind != REDUCING) GRAFT_TRY(add_entry(all, in_place, entry));
  if (op->kind == WRITING || op->kind == OPTIMIZER) return NULL;
  snprintf(other, sizeof other, "aten::_foreach_%s%.*s", op->name, length, overload);
  return add_entry(all, other, entry);
}

graft_status graft_foreach_list_entries(graft_backend *backend, graft_dtype_set dtypes,
                                        graft_kernel *out_entries, size_t *out_count) {
  *out_count = 0;
  entry_list all = {.backend = backend, .dtypes = dtypes, .entries = out_entries};
  for (const list_op *op = list_ops; op < list_ops + GRAFT_COUNT_OF(list_ops); op++) {
    for (const char *overload = op->overloads ? op->overloads : " "; *overload;) {
      const size_t length = strcspn(overload, " ");
      GRAFT_TRY(add_forms(&all, op, overload, (int)length));
      overload += length + 1;
    }
  }
  *out_count = all.count;
  return NULL;
}
