/* Matches a kernel entry, written for some PyTorch's schema, to the running PyTorch's. Internal. */
#ifndef GRAFT_BINDING_H
#define GRAFT_BINDING_H

#include "runtime/dispatch/kernel_table.h"
#include "runtime/dispatch/uniform_plans.h"

typedef enum graft_form {
  GRAFT_FORM_SAME,     /* The entry is for the very op that was called. */
  GRAFT_FORM_IN_PLACE, /* The entry is functional, and its result belongs in the first argument. */
  GRAFT_FORM_OUT,      /* The entry is functional, and its results belong in the last arguments. */
} graft_form;

enum { GRAFT_BINDING_DEFAULT = -1 };

typedef struct graft_binding {
  const graft_kernel_entry *entry;
  graft_form form;
  size_t input_count; /* The call's arguments, less those that only receive results. */

  /* For each of the entry's arguments, which of the call's it is, or GRAFT_BINDING_DEFAULT. */
  int32_t *sources;

  /* For each input that the entry does not list, the value that it must have. Others are NULL. */
  const graft_value **required;

  graft_uniform_plans *uniform_plans;
  bool takes_only_plain_attention; /* See GRAFT_KERNEL_TAKES_ANY_ATTENTION. */
} graft_binding;

/* An op's bindings, in the order in which they are tried. A list is immutable, and stays valid
 * after it is replaced, so that a call needs no lock. */
typedef struct graft_binding_list {
  size_t count;
  const graft_binding *items[];
} graft_binding_list;

/* `live` is the running PyTorch's schema of the entry's op. Declines if no call could fit the
 * entry. */
graft_status graft_binding_create(const graft_kernel_entry *entry, const graft_schema *live,
                                  graft_form form, graft_arena *arena, graft_binding *out_binding);

/* Compares only the kinds of value that a default can have. Tensors are never equal. */
bool graft_value_equal(const graft_value *a, const graft_value *b);

/* Whether each argument that the entry does not know is at its default. */
bool graft_binding_accepts(const graft_binding *binding, const graft_value *args);

#endif
