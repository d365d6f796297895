/* The layout of an op. Internal. */
#ifndef GRAFT_OP_RECORD_H
#define GRAFT_OP_RECORD_H

#include <stdatomic.h>

#include "runtime/device/tally.h"
#include "runtime/dispatch/binding.h"
#include "runtime/dispatch/layout_specs.h"
#include "runtime/dispatch/op.h"

typedef struct graft_arg_facts {
  graft_access access;
  bool writes_unannounced; /* Known to, unlike the arguments of other libraries' ops. */
  bool takes_from_host;
  bool is_read_as_number;
} graft_arg_facts;

struct graft_op {
  uint32_t state; /* First, for graft_op_state. Only used atomically. */
  graft_backend *backend;
  graft_op *next;
  const char *schema_text;
  graft_schema schema;
  uint32_t traits;
  bool is_pytorchs_own;
  graft_arg_facts *args;
  const graft_layout_spec *layout_spec;
  bool keeps_row_major;

  _Atomic(const graft_binding_list *) bindings;

  /* These, and the arena, are used under the kernel table's lock. */
  bool takes_other_forms;
  size_t entries_seen; /* Entries with a lower index have had their chance to be bound. */
  const graft_binding_list *pending_bindings;

  graft_tally tally;
  atomic_bool has_warned;
  graft_arena arena;
};

/* The head of the list of all ops. */
graft_op *graft_op_newest(const graft_backend *backend);

/* Under the kernel table's lock. The first binds a new op. The second brings up to date all ops
 * that a change touches, or none. */
graft_status graft_op_bind(graft_op *op);
graft_status graft_op_rebind_all(graft_backend *backend);

/* Fills in `args`, from the schema and from what is known beyond it. */
graft_status graft_op_learn_facts(graft_op *op);

#endif
