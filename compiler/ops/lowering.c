#include "compiler/ops/lowering.h"

#include <stdio.h>

#include "runtime/base/heap.h"
#include "runtime/dispatch/binding.h"

enum { MAX_MESSAGE_BYTES = 200 };

/* Arguments that a formula may leave out. They only affect the results' shapes and dtypes, which
 * are already known, or select the generator. */
static const char *const settled_arguments[] = {
    "bias_sizes",    "ceil_mode",   "device",         "dtype",      "generator",
    "half_to_float", "input_dtype", "keepdim",        "layout",     "memory_format",
    "non_blocking",  "output_mask", "output_padding", "pin_memory", "unsafe",
};

static const char *const index_arguments[] = {"index",      "indices", "mask",
                                              "offset2bag", "offsets", "target"};

typedef struct lowerer {
  graft_formula formula;
  const graft_lowering *lowering;
  graft_dtype dtype; /* Before 16-bit floats are widened. */
  const graft_lowered_call *call;
  const graft_op_argument **known; /* For each argument of the schema, or NULL. */
} lowerer;

static graft_dtype first_dtype(const graft_value *values, size_t count) {
  graft_dtype dtype = GRAFT_DTYPE_UNKNOWN;
  for (size_t i = 0; !dtype && i < count; i++) {
    if (values[i].kind == GRAFT_KIND_TENSOR) dtype = values[i].tensor->dtype;
    if (values[i].kind == GRAFT_KIND_LIST) dtype = first_dtype(values[i].items, values[i].count);
  }
  return dtype;
}

static bool is_named(const graft_parameter *arg, const char *const *names, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (!strcmp(arg->name, names[i])) return true;
  return false;
}

/* Whether all tensors are converted to one dtype. */
static bool promotes(graft_inputs inputs) { return inputs <= GRAFT_IN_COMMON; }

static bool has_one_value(const graft_tensor *tensor) {
  for (int32_t d = 0; d < tensor->rank; d++)
    if (tensor->sizes[d] > 1 && tensor->strides[d]) return false;
  return true;
}

static graft_dtype leading_dtype(const graft_lowering *lowering, const graft_lowered_call *call) {
  if (lowering->inputs == GRAFT_IN_COMMON) return call->common_dtype;
  graft_dtype given = first_dtype(call->args, call->schema->arg_count);
  return !call->results || (given && !promotes(lowering->inputs))
             ? given
             : first_dtype(call->results, call->schema->result_count);
}

static graft_term take_tensor(lowerer *state, const graft_tensor *tensor,
                              const graft_parameter *arg) {
  graft_program *program = state->formula.program;
  graft_inputs inputs = state->lowering->inputs;
  graft_expr value = state->call->read(state->call->context, tensor);
  if (inputs == GRAFT_IN_WIDE && tensor->dtype != state->dtype &&
      graft_dtype_is_floating(graft_dtype_real(state->dtype)) &&
      (graft_dtype_is_floating(graft_dtype_real(tensor->dtype)) ||
       !is_named(arg, index_arguments, GRAFT_COUNT_OF(index_arguments))))
    graft_program_fail(program, "the dtypes are mixed");
  graft_dtype dtype = promotes(inputs) ? state->dtype : tensor->dtype;
  if (graft_dtype_is_complex(tensor->dtype) && inputs != GRAFT_IN_RAW &&
      !(state->lowering->families >> GRAFT_FAMILY_COMPLEX & 1))
    graft_program_fail(program, "the lowering does not take that dtype");
  if (inputs == GRAFT_IN_FACTOR && !strcmp(arg->name, "other") && has_one_value(tensor))
    dtype = graft_dtype_widen(dtype);
  value = graft_build_convert(program, value, dtype);
  return graft_term_of_tensor(inputs == GRAFT_IN_RAW
                                  ? value
                                  : graft_build_convert(program, value, graft_dtype_widen(dtype)));
}

/* Declines a number that does not fit the dtype, since ops differ in whether that raises, wraps or
 * saturates, and the CPU's kernel knows. Arithmetic in 16-bit floats accepts any number that fits
 * float32. */
static graft_term take_number(lowerer *state, const graft_value *number, const char *type) {
  graft_formula *formula = &state->formula;
  graft_inputs inputs = state->lowering->inputs;
  graft_term term = {GRAFT_TERM_NUMBER, .number = *number};
  bool is_tensor = !strncmp(type, "Tensor", strlen("Tensor")),
       is_scalar = !strncmp(type, "Scalar", strlen("Scalar"));
  if (number->kind == GRAFT_KIND_COMPLEX && !graft_dtype_is_complex(state->dtype))
    return graft_term_fail(formula, "a number does not fit the dtype");
  if (!promotes(inputs))
    return is_tensor && inputs != GRAFT_IN_RAW ? graft_term_fail(formula, "a tensor is on the CPU")
                                               : term;
  if ((is_tensor || is_scalar) &&
      !graft_dtype_holds(is_tensor ? formula->dtype : state->dtype, number))
    return graft_term_fail(formula, "a number does not fit the dtype");
  if (inputs == GRAFT_IN_COMMON && (is_tensor || is_scalar))
    term = graft_term_of_tensor(graft_term_as_tensor(formula, term, state->dtype));
  else if (!is_tensor)
    return term;
  return graft_term_of_tensor(graft_term_as_tensor(formula, term, formula->dtype));
}

static graft_term take(lowerer *state, const graft_value *value, const graft_parameter *arg) {
  graft_term *items, list;
  switch (value->kind) {
    case GRAFT_KIND_TENSOR: return take_tensor(state, value->tensor, arg);
    case GRAFT_KIND_BOOL:
    case GRAFT_KIND_INT:
    case GRAFT_KIND_FLOAT:
    case GRAFT_KIND_COMPLEX: return take_number(state, value, arg->type);
    case GRAFT_KIND_STRING: return (graft_term){GRAFT_TERM_TEXT, .text = value->string};
    case GRAFT_KIND_LIST:
      list = graft_term_list(&state->formula, (int32_t)value->count, &items);
      for (size_t i = 0; items && i < value->count; i++)
        items[i] = take(state, &value->items[i], arg);
      return list;
    case GRAFT_KIND_OPAQUE: return graft_term_fail(&state->formula, "programs have no such values");
    default: return (graft_term){0};
  }
}

static graft_term with_a_dimension(graft_program *program, graft_term term) {
  if (term.kind != GRAFT_TERM_TENSOR || term.tensor->shape.rank) return term;
  term = graft_term_of_tensor(graft_build_raise_rank(program, term.tensor, 1));
  term.had_no_rank = true;
  return term;
}

static graft_term zeros_like(graft_program *program, const graft_value *result) {
  if (result->kind != GRAFT_KIND_TENSOR) return (graft_term){0};
  const graft_node *like = graft_build_input(program, 0, result->tensor);
  graft_expr zero = graft_build_number(program, result->tensor->dtype,
                                       (graft_value){.kind = GRAFT_KIND_INT}, true);
  return like ? with_a_dimension(
                    program, graft_term_of_tensor(graft_build_expand(program, zero, &like->shape)))
              : (graft_term){0};
}

static bool may_be_unknown(const graft_parameter *arg, const graft_value *value) {
  return is_named(arg, settled_arguments, GRAFT_COUNT_OF(settled_arguments)) ||
         (arg->default_value && graft_value_equal(arg->default_value, value));
}

static void write_to(lowerer *state, const graft_value *target, graft_term value) {
  if (target->kind == GRAFT_KIND_LIST && value.kind == GRAFT_TERM_LIST)
    for (size_t i = 0; i < target->count && i < (size_t)value.count; i++)
      write_to(state, &target->items[i], value.items[i]);
  if (target->kind != GRAFT_KIND_TENSOR || !target->tensor->element_count) return;
  graft_expr tensor = value.kind == GRAFT_TERM_TENSOR
                          ? value.tensor
                          : graft_term_as_tensor(&state->formula, value, target->tensor->dtype);
  if (tensor) state->call->write(state->call->context, target->tensor, tensor);
}

static graft_term list_of_counts(graft_formula *formula, const graft_counts *counts) {
  graft_term *items, list = graft_term_list(formula, counts->length, &items);
  for (int32_t i = 0; items && i < counts->length; i++)
    items[i] = graft_term_of_integer(counts->values[i]);
  return list;
}

/* Fails the program, or rewords its failure, with a message that lasts as long as the program. */
static void fail_with(graft_program *program, const char *message) {
  if (program->is_out_of_memory) return;
  program->failure = graft_arena_string(program->arena, message, strlen(message));
  program->is_out_of_memory = !program->failure;
  graft_program_fail(program, "the heap is exhausted");
}

static void fail_on_argument(graft_program *program, const char *problem, const char *name) {
  char message[MAX_MESSAGE_BYTES];
  snprintf(message, sizeof message, "%s '%s'", problem, name);
  if (!program->failure) fail_with(program, message);
}

/* Pairs the arguments that the lowering knows with those of the running PyTorch's schema. */
static void match_arguments(lowerer *state) {
  graft_program *program = state->formula.program;
  const graft_schema *schema = state->call->schema;
  state->known = graft_program_take(program, schema->arg_count, sizeof(graft_op_argument *));
  if (!state->known) return;
  for (uint32_t k = 0; k < state->lowering->argument_count; k++) {
    const graft_op_argument *known =
        &graft_op_formulas.arguments[state->lowering->first_argument + k];
    size_t i = 0;
    while (i < schema->arg_count && strcmp(schema->args[i].name, known->name) != 0) i++;
    if (i < schema->arg_count)
      state->known[i] = known;
    else if (!known->is_ignored)
      fail_on_argument(program, "this PyTorch's op has no argument", known->name);
  }
  for (size_t i = 0; i < schema->arg_count; i++)
    if (!state->known[i] && !may_be_unknown(&schema->args[i], &state->call->args[i]))
      fail_on_argument(program, "the lowering does not know the argument", schema->args[i].name);
}

static void bind_arguments(lowerer *state, graft_program *program, const graft_lowering *lowering,
                           const graft_lowered_call *call) {
  const graft_schema *schema = call->schema;
  const graft_dtype dtype = leading_dtype(lowering, call);
  *state = (lowerer){.formula = {&graft_op_formulas, program, .dtype = graft_dtype_widen(dtype)},
                     .lowering = lowering,
                     .dtype = dtype,
                     .call = call};
  if (!(lowering->families >> graft_dtype_family(dtype) & 1) ||
      schema->result_count > GRAFT_MAX_LOWERED_RESULTS)
    graft_program_fail(program, "the lowering does not take that dtype");
  match_arguments(state);
  graft_bound_argument *bound = state->formula.arguments;
  if (call->counts)
    bound[GRAFT_COUNTS_ARGUMENT].value = list_of_counts(&state->formula, call->counts);
  for (size_t i = 0; !program->failure && i < schema->arg_count; i++) {
    const graft_term value =
        with_a_dimension(program, take(state, &call->args[i], &schema->args[i]));
    if (state->known[i]) bound[state->known[i]->index].value = value;
  }
}

graft_term graft_lowering_evaluate(graft_formula *formula, uint32_t stage) {
  const graft_term values = graft_formula_evaluate(formula, stage);
  const graft_syntax *culprit = formula->failed_at;
  if (culprit) {
    char message[MAX_MESSAGE_BYTES];
    snprintf(message, sizeof message, "%s (%s:%d)", formula->program->failure,
             graft_op_formulas.file_names[culprit->file], culprit->line);
    fail_with(formula->program, message);
  }
  return values;
}

static graft_term value_at(graft_term values, size_t index) {
  return (int32_t)index < values.count ? values.items[index] : (graft_term){0};
}

/* In the order of the formula's `:=`. */
static void write_arguments(lowerer *state) {
  const graft_formula *formula = &state->formula;
  for (int32_t turn = 1; turn <= formula->write_count; turn++)
    for (size_t i = 0; !formula->program->failure && i < state->call->schema->arg_count; i++) {
      if (!state->known[i]) continue;
      const graft_bound_argument *bound = &formula->arguments[state->known[i]->index];
      if (bound->write_turn == turn && bound->written.kind)
        write_to(state, &state->call->args[i], bound->written);
    }
}

static bool is_logsumexp(graft_term value) {
  return value.kind == GRAFT_TERM_TENSOR && value.tensor->primitive == GRAFT_PRIMITIVE_result &&
         value.tensor->operands[0]->primitive == GRAFT_PRIMITIVE_attention;
}

void graft_lower(graft_program *program, const graft_lowering *lowering,
                 const graft_lowered_call *call) {
  const size_t result_count = call->schema->result_count;
  lowerer state;
  bind_arguments(&state, program, lowering, call);
  if (!lowering->results) graft_program_fail(program, "the lowering computes no results");
  if (program->failure) return;
  for (size_t i = 0; i < result_count && i < GRAFT_NAMED_RESULTS; i++)
    state.formula.arguments[i].value = zeros_like(program, &call->results[i]);
  const graft_term values = graft_lowering_evaluate(&state.formula, lowering->results);
  /* Kernels are made in the order of the outputs. An expansion has a logsumexp on its way to its
   * first result, so written first, the logsumexp needs no kernel of its own. */
  for (int is_late = 0; is_late <= 1; is_late++)
    for (size_t i = 0; !program->failure && i < result_count; i++)
      if (is_logsumexp(value_at(values, i)) != is_late)
        write_to(&state, &call->results[i], value_at(values, i));
  write_arguments(&state);
}

int32_t graft_lower_counts(graft_program *program, const graft_lowering *lowering,
                           const graft_lowered_call *call) {
  lowerer state;
  bind_arguments(&state, program, lowering, call);
  graft_term values = graft_lowering_evaluate(&state.formula, lowering->counts);
  if (values.count > GRAFT_MAX_COUNTS) graft_program_fail(program, "there are too many counts");
  for (int32_t i = 0; !program->failure && i < values.count; i++)
    write_to(&state, &call->results[i], values.items[i]);
  return values.count;
}

void graft_lower_shapes(graft_program *program, const graft_lowering *lowering,
                        const graft_lowered_call *call, graft_result_shape *out_shapes) {
  lowerer state;
  bind_arguments(&state, program, lowering, call);
  graft_term values = graft_lowering_evaluate(&state.formula, lowering->shapes);
  for (size_t i = 0; !program->failure && i < call->schema->result_count; i++) {
    graft_term like = value_at(values, i);
    out_shapes[i] = (graft_result_shape){.number.kind = GRAFT_KIND_NONE};
    if (like.kind == GRAFT_TERM_NUMBER) out_shapes[i].number = like.number;
    if (like.kind != GRAFT_TERM_TENSOR) continue;
    out_shapes[i].dtype = like.tensor->dtype;
    if (!like.had_no_rank) out_shapes[i].shape = like.tensor->shape;
  }
}

static graft_promoted promoted_number(const graft_value *number, graft_dtype default_dtype) {
  graft_promoted operand = {.dtype = GRAFT_DTYPE_BOOL, .is_number = true};
  if (number->kind == GRAFT_KIND_INT) operand.dtype = GRAFT_DTYPE_INT64;
  if (number->kind == GRAFT_KIND_FLOAT) operand.dtype = default_dtype;
  if (number->kind == GRAFT_KIND_COMPLEX) operand.dtype = graft_dtype_complex(default_dtype);
  return operand;
}

graft_dtype graft_lowering_common_dtype(const graft_frontend *frontend, const graft_schema *schema,
                                        const graft_value *args, size_t count,
                                        graft_dtype default_dtype) {
  graft_promoted operands[GRAFT_MAX_OP_ARGUMENTS];
  if (!frontend->result_type || count > GRAFT_COUNT_OF(operands)) return GRAFT_DTYPE_UNKNOWN;
  size_t operand_count = 0;
  for (size_t i = 0; i < count; i++) {
    const graft_value *arg = &args[i];
    const char *type = schema->args[i].type;
    if (arg->kind != GRAFT_KIND_TENSOR) {
      if (!strcmp(type, "Scalar") || !strcmp(type, "Tensor"))
        operands[operand_count++] = promoted_number(arg, default_dtype);
    } else if (graft_view_of(arg)->is_weak) {
      operands[operand_count++] = promoted_number(graft_view_of(arg)->number, default_dtype);
    } else {
      if (arg->tensor->dtype == GRAFT_DTYPE_UNKNOWN) return GRAFT_DTYPE_UNKNOWN;
      operands[operand_count++] =
          (graft_promoted){.dtype = arg->tensor->dtype, .has_dimensions = arg->tensor->rank > 0};
    }
  }
  return frontend->result_type(operands, operand_count);
}
