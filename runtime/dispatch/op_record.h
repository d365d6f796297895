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
  bool takes_from_host;    /* CUDA takes it from the CPU whatever its size, as it does indices. */
  bool may_be_out;         /* `out=` may be this very tensor, which makes the call in-place. */
} graft_arg_facts;

typedef struct graft_nondeterminism graft_nondeterminism;

/* What each call would otherwise have to look up by the op's name, or in its schema. */
typedef struct graft_op_facts {
  bool writes_args;       /* It is known to. */
  bool may_change_args;   /* That, or it is another library's. */
  bool writes_partly;     /* It may leave some elements of the tensor that it writes as they are. */
  bool makes_tensors;     /* Some result is a new tensor. */
  bool is_data_dependent; /* Its trait says so, or it is a form that PyTorch has left untagged. */
  bool hides_views;       /* Its results are views, which its schema does not say. */
  bool returns_number;
  bool takes_masks;  /* It waits for the device only if a mask is among its indices. */
  bool reads_number; /* CUDA takes its last argument from any device, and reads one number of it. */
  bool splits_lists; /* It treats each tensor of its lists by itself. */
  bool is_foreach;   /* The items of its lists may be on different devices. */
  bool convolves;
  bool takes_generator, is_random;
  int32_t device_index, dropout_index; /* Of a Device and of `dropout_p`, or -1. */
  int32_t size_index; /* Of an argument that gives a data-dependent size ahead of time, or -1. */
  const graft_nondeterminism *nondeterminism; /* NULL for most ops. */
} graft_op_facts;

struct graft_op {
  uint32_t state; /* First, for graft_op_state. Only used atomically. */
  graft_backend *backend;
  graft_op *next;
  const char *schema_text;
  graft_schema schema;
  uint32_t traits;
  bool is_pytorchs_own;
  graft_arg_facts *args;
  graft_op_facts facts;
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

/* Fills in `args` and `facts`, from the schema and from what is known beyond it. */
graft_status graft_op_learn_facts(graft_op *op);
const graft_nondeterminism *graft_nondeterminism_find(const graft_schema *schema);

/* These three are about a call with these arguments. */

/* Whether it takes a seed and an offset from a generator. */
bool graft_op_draws(const graft_op *op, const graft_value *args);

/* Whether deterministic mode objects to it. */
bool graft_op_is_nondeterministic(const graft_op *op, const graft_value *args);

/* Whether a Device among them, described as in router/router.h, is another than `device`. */
bool graft_op_names_other_device(const graft_op *op, const graft_value *args,
                                 const graft_device *device);

#endif
