#include "runtime/dispatch/binding.h"

#include <string.h>

static int32_t find_arg(const graft_schema *schema, const char *name) {
  for (size_t i = 0; i < schema->arg_count; i++)
    if (!strcmp(schema->args[i].name, name)) return (int32_t)i;
  return GRAFT_BINDING_DEFAULT;
}

static bool is_optional_of(const char *optional, const char *type) {
  size_t length = strlen(type);
  return !strncmp(optional, type, length) && !strcmp(optional + length, "?");
}

static bool same_results(const graft_schema *a, const graft_schema *b) {
  if (a->result_count != b->result_count) return false;
  for (size_t i = 0; i < a->result_count; i++)
    if (strcmp(a->results[i].type, b->results[i].type) != 0 ||
        a->results[i].is_aliased != b->results[i].is_aliased)
      return false;
  return true;
}

static bool takes_only_plain_attention(const graft_kernel_entry *entry) {
  static const char start[] = "aten::_scaled_dot_product_fused_attention_overrideable";
  return !strncmp(entry->schema.full_name, start, sizeof start - 1) &&
         entry->source.route != GRAFT_ROUTE_PROGRAM &&
         !(entry->kernel.flags & GRAFT_KERNEL_TAKES_ANY_ATTENTION);
}

/* The backward op has a gradient before the query, key, value and bias. */
static bool is_plain_attention(const graft_binding *binding, const graft_value *args) {
  enum { FORWARD_DROPOUT = 4, GRADIENT_MASK = 5, BACKWARD_DROPOUT = 12 };
  const bool is_backward = strstr(binding->entry->schema.full_name, "_backward");
  const graft_value *inputs = args + is_backward;
  for (int i = 0; i < 3; i++) {
    const graft_tensor *tensor = inputs[i].kind == GRAFT_KIND_TENSOR ? inputs[i].tensor : NULL;
    if (!tensor || tensor->rank != 4 || tensor->strides[3] != 1 ||
        tensor->sizes[3] != inputs[0].tensor->sizes[3])
      return false;
  }
  if (args[is_backward ? BACKWARD_DROPOUT : FORWARD_DROPOUT].real != 0) return false;
  if (inputs[3].kind != GRAFT_KIND_TENSOR) return true;
  const bool is_learnt = is_backward && args[GRADIENT_MASK].items[3].boolean;
  return !is_learnt && (inputs[3].tensor->rank == 2 || inputs[3].tensor->rank == 4);
}

/* Stands for "anything but None", where an argument became optional after the entry was written. */
static const graft_value present = {.kind = GRAFT_KIND_OPAQUE};

graft_status graft_binding_create(const graft_kernel_entry *entry, const graft_schema *live,
                                  graft_form form, graft_arena *arena, graft_binding *out_binding) {
  const graft_schema *written = &entry->schema;
  if (!same_results(written, live)) return GRAFT_DECLINED;
  int32_t *sources = GRAFT_ARENA_NEW(arena, int32_t, written->arg_count);
  const graft_value **required = GRAFT_ARENA_NEW(arena, const graft_value *, live->arg_count);
  graft_uniform_plans *plans = GRAFT_ARENA_NEW(arena, graft_uniform_plans, 1);
  if (!sources || !required || !plans) return graft_status_no_memory();
  *plans = (graft_uniform_plans){0};

  for (size_t i = 0; i < live->arg_count; i++) {
    bool is_listed = find_arg(written, live->args[i].name) != GRAFT_BINDING_DEFAULT;
    required[i] = is_listed ? NULL : live->args[i].default_value;
    if (!is_listed && !required[i]) return GRAFT_DECLINED;
  }
  for (size_t i = 0; i < written->arg_count; i++) {
    const graft_parameter *wanted = &written->args[i];
    sources[i] = find_arg(live, wanted->name);
    if (sources[i] == GRAFT_BINDING_DEFAULT) {
      if (!wanted->default_value) return GRAFT_DECLINED;
      continue;
    }
    const graft_parameter *given = &live->args[sources[i]];
    if (is_optional_of(given->type, wanted->type))
      required[sources[i]] = &present;
    else if (strcmp(given->type, wanted->type) != 0 && !is_optional_of(wanted->type, given->type))
      return GRAFT_DECLINED;
  }
  *out_binding = (graft_binding){.entry = entry,
                                 .form = form,
                                 .input_count = live->arg_count,
                                 .sources = sources,
                                 .required = required,
                                 .uniform_plans = plans,
                                 .takes_only_plain_attention = takes_only_plain_attention(entry)};
  return NULL;
}

bool graft_value_equal(const graft_value *a, const graft_value *b) {
  if (a->kind != b->kind) return false;
  switch (a->kind) {
    case GRAFT_KIND_NONE: return true;
    case GRAFT_KIND_BOOL: return a->boolean == b->boolean;
    case GRAFT_KIND_INT: return a->integer == b->integer;
    case GRAFT_KIND_FLOAT: return a->real == b->real;
    case GRAFT_KIND_STRING: return a->count == b->count && !memcmp(a->string, b->string, a->count);
    case GRAFT_KIND_LIST:
      if (a->count != b->count) return false;
      for (size_t i = 0; i < a->count; i++)
        if (!graft_value_equal(&a->items[i], &b->items[i])) return false;
      return true;
    default: return false;
  }
}

bool graft_binding_accepts(const graft_binding *binding, const graft_value *args) {
  if (binding->takes_only_plain_attention && !is_plain_attention(binding, args)) return false;
  for (size_t i = 0; i < binding->input_count; i++) {
    const graft_value *required = binding->required[i];
    if (required == &present ? args[i].kind == GRAFT_KIND_NONE
                             : required && !graft_value_equal(&args[i], required))
      return false;
  }
  return true;
}
