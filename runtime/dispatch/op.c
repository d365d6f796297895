#include "runtime/dispatch/op.h"

#include <stdio.h>

#include "runtime/copy/copy.h"
#include "runtime/device/state.h"
#include "runtime/dispatch/kernel.h"
#include "runtime/dispatch/op_record.h"

/* Ops are only ever added, at the head, so readers need no lock. */
struct graft_op_registry {
  _Atomic(graft_op *) newest;
  graft_copy_op copy;
};

static void release_op(graft_op *op) {
  graft_arena_release(&op->arena);
  free(op);
}

/* Under the kernel table's lock, so that the op misses no entry. */
static graft_status add_op(graft_backend *backend, const char *schema, uint32_t traits,
                           bool with_forms, graft_op **out_op) {
  graft_op *op = graft_heap_zeroed(sizeof *op);
  if (!op) return graft_status_no_memory();
  graft_arena_init(&op->arena);
  op->backend = backend;
  op->traits = traits;
  op->takes_other_forms = with_forms;
  op->schema_text = graft_arena_string(&op->arena, schema, strlen(schema));
  graft_status status = op->schema_text ? NULL : graft_status_no_memory();
  if (!status) status = graft_schema_parse(schema, &op->arena, &op->schema);
  if (!status) status = graft_op_learn_facts(op);
  if (!status) status = graft_op_bind(op);
  if (status) {
    release_op(op);
    return status;
  }
  op->layout_spec = graft_layout_spec_find(op->schema.full_name);
  op->keeps_row_major = graft_layout_keeps_row_major(op->schema.full_name);
  op->next = backend->ops->newest;
  backend->ops->newest = op;
  *out_op = op;
  return NULL;
}

static graft_op *find_op(graft_op *from, const graft_op *until, const char *schema,
                         uint32_t traits) {
  for (graft_op *op = from; op != until; op = op->next)
    if (op->traits == traits && !strcmp(op->schema_text, schema)) return op;
  return NULL;
}

graft_status graft_op_get(graft_backend *backend, const char *schema, uint32_t traits,
                          graft_op **out_op) {
  graft_op *searched = backend->ops->newest;
  *out_op = find_op(searched, NULL, schema, traits);
  if (*out_op) return NULL;
  graft_kernel_table_lock(backend);
  *out_op = find_op(backend->ops->newest, searched, schema, traits);
  graft_status status = *out_op ? NULL : add_op(backend, schema, traits, true, out_op);
  graft_kernel_table_unlock(backend);
  return status;
}

graft_op *graft_op_newest(const graft_backend *backend) { return backend->ops->newest; }

graft_op *graft_op_copy(graft_backend *backend) { return backend->ops->copy.op; }

const char *graft_op_name(const graft_op *op) { return op->schema.full_name; }

_Static_assert(offsetof(graft_op, state) == 0, "graft_op_state reads it there");

void graft_op_set_state(graft_op *op, uint32_t mask, uint32_t bits) {
  uint32_t old = graft_op_state(op);
  while (!__atomic_compare_exchange_n(&op->state, &old, (old & ~mask) | bits, true,
                                      __ATOMIC_SEQ_CST, __ATOMIC_RELAXED)) {
  }
}

graft_status graft_op_registry_create(graft_backend *backend) {
  backend->ops = graft_heap_zeroed(sizeof *backend->ops);
  if (!backend->ops) return graft_status_no_memory();
  graft_op *op;
  GRAFT_TRY(add_op(
      backend, "aten::copy_(Tensor(a!) self, Tensor src, bool non_blocking=False) -> Tensor(a!)",
      GRAFT_OP_ELEMENTWISE, false, &op));
  backend->ops->copy = (graft_copy_op){.op = op,
                                       .name = graft_op_name(op),
                                       .tally = &op->tally,
                                       .run_kernel = graft_kernel_copy,
                                       .admit_fallback = graft_op_admit_fallback};
  backend->copy_op = &backend->ops->copy;
  return NULL;
}

void graft_op_registry_release(graft_op_registry *registry) {
  if (!registry) return;
  for (graft_op *op = registry->newest, *next; op; op = next) {
    next = op->next;
    release_op(op);
  }
  free(registry);
}
