/* What the runtime keeps for each op: its kernel entries, and what it writes. */
#ifndef GRAFT_OP_H
#define GRAFT_OP_H

#include "runtime/dispatch/routes.h"

typedef struct graft_op_registry graft_op_registry;

/* What PyTorch knows of an op beyond its schema. */
enum {
  GRAFT_OP_ELEMENTWISE = 1,
  GRAFT_OP_DATA_DEPENDENT = 2, /* The sizes of its results may depend on values. */
  GRAFT_OP_SEEDED = 4,         /* It draws random numbers, even if it takes no generator. */
  GRAFT_OP_STRUCTURED = 8,     /* Its shape function is the C++ that the CPU's kernel runs too. */
};

/* Lends the op with this schema for the backend's life, and makes it at the first call. */
GRAFT_API graft_status graft_op_get(graft_backend *backend, const char *schema, uint32_t traits,
                                    graft_op **out_op);

/* aten::copy_, which the runtime routes itself. */
graft_op *graft_op_copy(graft_backend *backend);

GRAFT_API const char *graft_op_name(const graft_op *op);

/* The bits of an op's state. They may change during calls, and share one word so that a call needs
 * only one load. */
enum {
  GRAFT_OP_HAS_KERNELS = 1 << 0,
  GRAFT_OP_HAS_RULE_ENTRIES = 1 << 1,

  /* The frontend sets the rest, by which it has the steps of router/router.h. */
  GRAFT_OP_OVERRIDES = 1 << 2,
  GRAFT_OP_FIRST_RULE_BIT = 1 << 3, /* One for each stage at which it has rules in Python. */
  GRAFT_OP_RULE_BITS = 7 << 3,
  GRAFT_OP_HAS_COMPOSITE = 1 << 6,
  GRAFT_OP_DECOMPOSES = 1 << 7,
  GRAFT_OP_DECOMPOSES_TO_PROGRAMS = 1 << 8, /* Only where single ops run as programs. */
};

/* Built-ins rather than _Atomic, which C++ cannot read. */
static inline uint32_t graft_op_state(const graft_op *op) {
  return __atomic_load_n((const uint32_t *)(const void *)op, __ATOMIC_RELAXED);
}

static inline bool graft_op_has_kernels(const graft_op *op) {
  return graft_op_state(op) & GRAFT_OP_HAS_KERNELS;
}

/* Replaces the bits of `mask` with `bits`. */
GRAFT_API void graft_op_set_state(graft_op *op, uint32_t mask, uint32_t bits);

/* Whether the plugin, an add-on or a rule has claimed the op, so that a graph has to call it. */
GRAFT_API bool graft_op_is_claimed(const graft_op *op);

/* What the op does to the tensors of an argument: READ, WRITE or both. */
GRAFT_API graft_access graft_op_access(const graft_op *op, size_t arg_index);
GRAFT_API bool graft_op_is_foreach_in_place(const graft_op *op);

/* Whether the op may write an argument that it is only said to read. Nobody vouches for the schemas
 * of other libraries, and a few of PyTorch's own are known to be wrong. */
GRAFT_API bool graft_op_may_write(const graft_op *op, size_t arg_index);

/* Whether one of PyTorch's ops, such as index_add_, may not write back the elements of that buffer
 * that it leaves as they are. Another library may be writing to those, and no lock keeps it out. */
GRAFT_API bool graft_op_must_write_exactly(const graft_op *op, const graft_buffer *buffer);

/* Either of those. */
GRAFT_API bool graft_op_may_change(const graft_op *op, size_t arg_index);

graft_status graft_op_registry_create(graft_backend *backend);
void graft_op_registry_release(graft_op_registry *registry);

#endif
