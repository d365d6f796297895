/* How PyTorch's ops become programs: a row for each, with a formula (see formula.h).
 *
 * A formula names the op's arguments as the running PyTorch's schema does, and gives a value for
 * each result. Those are sized already, by PyTorch's shape rule or the row's own: `out` and `out1`
 * to `out3` are tensors of zeros like them, and each value is converted, and reshaped or broadcast,
 * to fit. A tensor argument of rank 0 has rank 1. A call goes to the op's next row, or to another
 * route, if a formula fails, or if it has an argument that `formula` does not mention and that is
 * not at its default. */
#ifndef GRAFT_PROGRAM_LOWERING_H
#define GRAFT_PROGRAM_LOWERING_H

#include "compiler/lang/formula.h"
#include "runtime/dispatch/schema.h"

/* What tensor arguments are converted to. But for the last, 16-bit floats then become float32. */
typedef enum graft_inputs {
  GRAFT_IN_RESULT, /* The first result's dtype. */
  GRAFT_IN_FACTOR, /* The same, but an `other` with one value is not rounded to 16 bits first. */
  GRAFT_IN_COMMON, /* The dtype that they and the Scalars promote to. Scalars become tensors. */
  GRAFT_IN_WIDE,   /* Their own. If the first is floating, all but indices must have its dtype. */
  GRAFT_IN_MIXED,  /* Their own. */
  GRAFT_IN_RAW,
} graft_inputs;

/* Sets of families. For the last three kinds of input, it is the first tensor's that counts. */
enum {
  GRAFT_ON_BOOLS = 1 << GRAFT_FAMILY_BOOL,
  GRAFT_ON_INTEGERS = 1 << GRAFT_FAMILY_UNSIGNED | 1 << GRAFT_FAMILY_SIGNED,
  GRAFT_ON_REALS = 1 << GRAFT_FAMILY_REAL,
  GRAFT_ON_FLOATS = GRAFT_ON_REALS | 1 << GRAFT_FAMILY_HALF,
  GRAFT_ON_NUMBERS = GRAFT_ON_INTEGERS | GRAFT_ON_FLOATS,
  GRAFT_ON_BITS = GRAFT_ON_INTEGERS | GRAFT_ON_BOOLS,
  GRAFT_ON_VALUES = GRAFT_ON_NUMBERS | GRAFT_ON_BOOLS,
  GRAFT_ON_ANYTHING = GRAFT_ON_VALUES | 1 << GRAFT_FAMILY_OPAQUE,
};

typedef struct graft_lowering {
  const char *ops; /* Names in the namespace aten, with spaces between, or one whole schema. */
  graft_inputs inputs;
  uint32_t families;
  const char *formula; /* NULL if `shapes` and `counts` leave nothing to compute. */
  bool is_unfused;

  /* Optional, in place of PyTorch's shape rule, whose checks it must make too. For each result it
   * gives a tensor with its dtype and sizes, or none, or the number that the result is. Tensors are
   * made contiguous. A caller that knows the results of a valid call may leave it aside. */
  const char *shapes;

  /* Optional. It gives integers of one element each, which are computed first. If there are
   * `shapes`, they are read back, and the other two formulas have them as the list `counts`; if
   * not, only their checks matter. So such a row cannot be part of a larger program. */
  const char *counts;
} graft_lowering;

#define GRAFT_LOWER(ops, inputs, families, formula) \
  GRAFT_LOWER_COUNTED(ops, inputs, families, NULL, NULL, formula)
#define GRAFT_LOWER_SHAPED(ops, inputs, families, shapes, formula) \
  GRAFT_LOWER_COUNTED(ops, inputs, families, NULL, shapes, formula)
#define GRAFT_LOWER_COUNTED(ops, inputs, families, counts, shapes, formula) \
  { ops, GRAFT_IN_##inputs, GRAFT_ON_##families, formula, false, shapes, counts }

/* A function for formulas, as "name(a, b) a formula". It also sees the names of its caller. */
#define GRAFT_MACRO(definition) \
  { "", .formula = (definition) }

/* Each table ends with a row of zeros, and their list with NULL. */
extern const graft_lowering graft_common_macros[], graft_elementwise_lowerings[],
    graft_special_lowerings[], graft_loss_lowerings[], graft_reducing_lowerings[],
    graft_random_lowerings[], graft_moving_lowerings[], graft_layer_lowerings[],
    graft_pooling_lowerings[], graft_resampling_lowerings[], graft_searching_lowerings[],
    graft_linear_lowerings[], graft_activation_lowerings[], graft_bessel_lowerings[],
    graft_indexing_lowerings[], graft_embedding_lowerings[], graft_normalizing_lowerings[],
    graft_convolution_lowerings[], graft_grid_lowerings[], graft_optimizer_lowerings[],
    graft_ctc_lowerings[], graft_attention_lowerings[];
extern const graft_lowering *const graft_lowering_tables[];

/* NULL if there is none. It may be the lowering of the op's in-place form. */
const graft_lowering *graft_lowering_for_graph(const graft_schema *schema, bool *out_is_in_place);

enum { GRAFT_MAX_LOWERED_RESULTS = 4, GRAFT_MAX_COUNTS = 8 };

typedef struct graft_counts {
  int32_t length;
  int64_t values[GRAFT_MAX_COUNTS];
} graft_counts;

typedef struct graft_lowered_call {
  const graft_schema *schema;
  const graft_value *args, *results;
  graft_dtype common_dtype; /* For GRAFT_IN_COMMON. */

  /* Where the values of the arguments' tensors come from, and where those of the results and of
   * written arguments go. `read` is called once for each, in order. */
  graft_expr (*read)(void *context, const graft_tensor *tensor);
  void (*write)(void *context, const graft_tensor *tensor, graft_expr value);
  void *context;

  const graft_counts *counts; /* What was read back, or NULL. */
} graft_lowered_call;

void graft_lower(graft_program *program, const graft_lowering *lowering,
                 const graft_lowered_call *call);

/* Writes each of a row's counts to one of `results`, which are GRAFT_MAX_COUNTS int64 tensors of
 * one element. Returns how many there are. */
int32_t graft_lower_counts(graft_program *program, const graft_lowering *lowering,
                           const graft_lowered_call *call);

typedef struct graft_result_shape {
  graft_dtype dtype; /* GRAFT_DTYPE_UNKNOWN unless it is a tensor. */
  graft_shape shape;
  graft_value number; /* NONE unless it is a number. */
} graft_result_shape;

/* Fills in one for each result of the schema. Uses neither `results` nor `write`. */
void graft_lower_shapes(graft_program *program, const graft_lowering *lowering,
                        const graft_lowered_call *call, graft_result_shape *out_shapes);

/* As torch.result_type, of the first `count` arguments. Their tensors are graft_views, and the
 * caller's own, since broadcasting hides their ranks. */
graft_dtype graft_lowering_common_dtype(const graft_schema *schema, const graft_value *args,
                                        size_t count, graft_dtype default_dtype);

#endif
