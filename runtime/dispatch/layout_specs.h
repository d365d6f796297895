/* The layouts of ops on whose strides PyTorch's CPU kernel, Python shape function and tracer
 * disagree. Internal. */
#ifndef GRAFT_LAYOUT_SPECS_H
#define GRAFT_LAYOUT_SPECS_H

#include <stdbool.h>
#include "runtime/base/export.h"

typedef enum graft_layout_kind {
  GRAFT_LAYOUT_ROW_MAJOR,
  GRAFT_LAYOUT_COLUMN_MAJOR,       /* In the last two dimensions of the last result. */
  GRAFT_LAYOUT_FIRST_COLUMN_MAJOR, /* The same of the first result. */
  GRAFT_LAYOUT_ELEMENTWISE,        /* As TensorIterator lays out a result of these operands. */
  GRAFT_LAYOUT_PRESERVED,          /* Result i is as empty_like of operand i. */
  GRAFT_LAYOUT_SUGGESTED,          /* Channels-last if any operand is, and otherwise row-major. */
  GRAFT_LAYOUT_FOURIER,      /* The operand's order, but the transformed dimensions innermost. */
  GRAFT_LAYOUT_REAL_FOURIER, /* The same, and the halved dimension innermost of all. */
} graft_layout_kind;

typedef struct graft_layout_spec {
  graft_layout_kind kind;
  const char *operands; /* A digit for each: its position among the op's arguments. */
  const char *ops;      /* Names in the namespace aten, with spaces between. */
} graft_layout_spec;

/* By a name such as "aten::add.Scalar". NULL for most ops. */
GRAFT_API const graft_layout_spec *graft_layout_spec_find(const char *full_name);

/* Whether the op's results are row-major if all its arguments are. */
GRAFT_API bool graft_layout_keeps_row_major(const char *full_name);

#endif
