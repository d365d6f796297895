/* Keeps each op's list of bindings in step with the kernel table. */
#include "runtime/device/state.h"
#include "runtime/dispatch/op_record.h"

static const graft_binding_list no_bindings;

/* Declines if the entry cannot serve the op. */
static graft_status create(graft_op *op, const graft_kernel_entry *entry,
                           graft_binding *out_binding) {
  if (!strcmp(entry->schema.full_name, op->schema.full_name))
    return graft_binding_create(entry, &op->schema, GRAFT_FORM_SAME, &op->arena, out_binding);
  bool is_out = graft_schema_is_out_form(&op->schema);
  if (!op->takes_other_forms || (!is_out && op->schema.name_length == entry->schema.name_length))
    return GRAFT_DECLINED;
  const char *text;
  GRAFT_TRY(op->backend->frontend->find_schema(entry->schema.full_name, &op->arena, &text));
  if (!text) return GRAFT_DECLINED;
  graft_schema functional;
  GRAFT_TRY(graft_schema_parse(text, &op->arena, &functional));
  if (!graft_schema_is_form_of(&op->schema, &functional)) return GRAFT_DECLINED;
  return graft_binding_create(entry, &functional, is_out ? GRAFT_FORM_OUT : GRAFT_FORM_IN_PLACE,
                              &op->arena, out_binding);
}

static graft_status bind(graft_op *op, const graft_kernel_entry *entry, graft_binding_list *list) {
  graft_binding binding;
  graft_status status = create(op, entry, &binding);
  if (status) return status == GRAFT_DECLINED ? NULL : status;
  graft_binding *kept = GRAFT_ARENA_NEW(&op->arena, graft_binding, 1);
  if (!kept) return graft_status_no_memory();
  *kept = binding;
  list->items[list->count++] = kept;
  return NULL;
}

static int compare(size_t a, size_t b) { return (a > b) - (a < b); }

static int compare_priority(const void *left, const void *right) {
  const graft_binding *a = *(const graft_binding *const *)left;
  const graft_binding *b = *(const graft_binding *const *)right;
  int order = compare(a->entry->source.precedence, b->entry->source.precedence);
  if (!order && a->entry->source.precedence == GRAFT_PRECEDENCE_RULE)
    order = compare(b->entry->table_start, a->entry->table_start);
  if (!order) order = compare(a->form != GRAFT_FORM_SAME, b->form != GRAFT_FORM_SAME);
  return order ? order : compare(a->entry->index, b->entry->index);
}

/* The bindings of entries that stay keep their addresses, and so their cached plans. */
static graft_status prepare_bindings(graft_op *op, const graft_binding_list *old) {
  const graft_backend *backend = op->backend;
  size_t most = old->count;
  for (const graft_kernel_entry *entry = NULL;
       (entry = graft_kernel_table_next(backend, &op->schema, entry)) &&
       entry->index >= op->entries_seen;)
    most++;
  op->pending_bindings = old;
  if (!most) return NULL;
  graft_binding_list *list =
      graft_arena_take(&op->arena, sizeof *list + most * sizeof(graft_binding *));
  if (!list) return graft_status_no_memory();
  list->count = 0;
  for (size_t i = 0; i < old->count; i++)
    if (!graft_entry_is_removed(old->items[i]->entry)) list->items[list->count++] = old->items[i];
  for (const graft_kernel_entry *entry = NULL;
       (entry = graft_kernel_table_next(backend, &op->schema, entry)) &&
       entry->index >= op->entries_seen;)
    GRAFT_TRY(bind(op, entry, list));
  qsort(list->items, list->count, sizeof(graft_binding *), compare_priority);
  op->pending_bindings = list;
  return NULL;
}

static void publish(graft_op *op) {
  const graft_binding_list *list = op->pending_bindings;
  op->entries_seen = graft_kernel_table_size(op->backend);
  op->bindings = list;
  bool has_rules = list->count && list->items[0]->entry->source.precedence == GRAFT_PRECEDENCE_RULE;
  graft_op_set_state(
      op, GRAFT_OP_HAS_KERNELS | GRAFT_OP_HAS_RULE_ENTRIES,
      (list->count ? GRAFT_OP_HAS_KERNELS : 0U) | (has_rules ? GRAFT_OP_HAS_RULE_ENTRIES : 0U));
}

bool graft_op_is_claimed(const graft_op *op) {
  const graft_binding_list *bindings = op->bindings;
  for (size_t i = 0; i < bindings->count; i++) {
    const graft_kernel_entry *entry = bindings->items[i]->entry;
    if (entry->source.route != GRAFT_ROUTE_PROGRAM && !(entry->kernel.flags & GRAFT_KERNEL_FUSIBLE))
      return true;
  }
  return graft_op_state(op) & (GRAFT_OP_OVERRIDES | GRAFT_OP_RULE_BITS);
}

graft_status graft_op_bind(graft_op *op) {
  GRAFT_TRY(prepare_bindings(op, &no_bindings));
  publish(op);
  return NULL;
}

graft_status graft_op_rebind_all(graft_backend *backend) {
  for (graft_op *op = graft_op_newest(backend); op; op = op->next)
    if (graft_kernel_table_touches(backend, &op->schema))
      GRAFT_TRY(prepare_bindings(op, op->bindings));
  for (graft_op *op = graft_op_newest(backend); op; op = op->next)
    if (graft_kernel_table_touches(backend, &op->schema)) publish(op);
  return NULL;
}
