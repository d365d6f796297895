#include "compiler/ops/expansion.h"

#include <string.h>

#include "compiler/ops/lowering.h"

static const graft_lowering *find_expansion(graft_primitive primitive) {
  for (uint32_t i = 0; i < graft_op_formulas.lowering_count; i++) {
    const graft_lowering *lowering = &graft_op_formulas.lowerings[i];
    if (lowering->use == GRAFT_USE_AS_EXPANSION &&
        !strcmp(lowering->op, graft_primitive_name(primitive)))
      return lowering;
  }
  return NULL;
}

static graft_term term_of_attribute(graft_formula *formula, const graft_node *op,
                                    const graft_attribute *field) {
  const void *value = graft_attribute_of(op, field);
  if (field->kind == GRAFT_ATTRIBUTE_REAL)
    return (graft_term){GRAFT_TERM_NUMBER,
                        .number = {.kind = GRAFT_KIND_FLOAT, .real = *(const double *)value}};
  const int64_t *integers = value;
  if (field->kind == GRAFT_ATTRIBUTE_INTEGER) return graft_term_of_integer(*integers);
  const int32_t length = graft_high_level_find(op->primitive)->list_length(op);
  graft_term *items, list = graft_term_list(formula, length, &items);
  for (int32_t i = 0; items && i < length; i++) items[i] = graft_term_of_integer(integers[i]);
  return list;
}

/* An operand, an attribute, or one of the node's own fields. */
static graft_term find_argument(graft_formula *formula, const graft_node *op,
                                const graft_expr *operands, const char *name) {
  const graft_high_level_op *row = graft_high_level_find(op->primitive);
  for (int32_t i = 0, place = 0; i < GRAFT_MAX_OPERANDS && row->operands[i]; i++) {
    const bool is_given = row->has_operand ? row->has_operand(op, i) : i < op->operand_count;
    if (!strcmp(row->operands[i], name))
      return graft_term_of_tensor(is_given ? operands[place] : NULL);
    place += is_given;
  }
  for (int32_t i = 0; i < GRAFT_MAX_ATTRIBUTES && row->attributes[i].name; i++)
    if (!strcmp(row->attributes[i].name, name))
      return term_of_attribute(formula, op, &row->attributes[i]);
  if (op->mask && !strcmp(name, "dim")) return graft_term_of_integer(__builtin_ctz(op->mask));
  if (graft_node_has_combiner(op) && !strcmp(name, "combiner"))
    return (graft_term){GRAFT_TERM_COMBINER, .combiner = op->combiner};
  if (!strcmp(name, "channels_last")) return graft_term_of_bool(op->is_channels_last);
  if (op->accumulator && !strcmp(name, "accumulator"))
    return (graft_term){GRAFT_TERM_DTYPE, .dtype = op->accumulator};
  return graft_term_fail(formula, "an expansion names an argument that its op does not have");
}

/* Converts before it reshapes, so that a rounding shares the kernel of a reduction. */
static graft_expr fit_to_result(graft_formula *formula, graft_term term, const graft_node *result,
                                const graft_shape *shape) {
  graft_program *program = formula->program;
  graft_expr value =
      graft_build_reshape(program, graft_term_as_tensor(formula, term, result->dtype), shape);
  if (result->has_heads_inside)
    return graft_build_permute(program, value, graft_heads_inside_order);
  if (!result->is_channels_last) return value;
  int32_t order[GRAFT_MAX_RANK] = {0};
  for (int32_t d = 1; d < shape->rank; d++) order[d] = d + 1 < shape->rank ? d + 1 : 1;
  return graft_build_permute(program, value, order);
}

void graft_expand(graft_program *program, const graft_node *op, const graft_expr *operands,
                  graft_expr *out_results) {
  const graft_lowering *expansion = find_expansion(op->primitive);
  if (!expansion) graft_program_fail(program, "a high-level op has no expansion");
  if (!expansion || program->failure) return;

  graft_formula formula = {&graft_op_formulas, program, .dtype = graft_dtype_widen(op->dtype)};
  const graft_op_argument *known = &graft_op_formulas.arguments[expansion->first_argument];
  for (uint32_t i = 0; i < expansion->argument_count; i++)
    formula.arguments[known[i].index].value = find_argument(&formula, op, operands, known[i].name);
  graft_shape shapes[GRAFT_MAX_RESULTS];
  for (int32_t i = 0; i < op->result_count; i++) {
    const graft_node *result = graft_node_result(op, i);
    graft_layout layout;
    graft_node_logical_result(result, &shapes[i], &layout);
    formula.arguments[i].value =
        graft_term_of_tensor(graft_build_zeros(program, result->dtype, &shapes[i]));
  }

  const graft_term values = graft_lowering_evaluate(&formula, expansion->results);
  if (values.count < op->result_count) graft_program_fail(program, "an expansion lacks a result");
  for (int32_t i = 0; !program->failure && i < op->result_count; i++)
    out_results[i] = fit_to_result(&formula, values.items[i], graft_node_result(op, i), &shapes[i]);
}

void graft_expand_complex(graft_program *program, const graft_node *node, const graft_expr *parts,
                          graft_expr *out_parts) {
  static const char names[] = "xyuv";
  const graft_lowering *expansion = find_expansion(node->primitive);
  if (!expansion) graft_program_fail(program, "a complex primitive has no expansion");
  if (!expansion || program->failure) return;

  graft_formula formula = {&graft_op_formulas, program, .dtype = parts[0]->dtype};
  const graft_op_argument *known = &graft_op_formulas.arguments[expansion->first_argument];
  for (uint32_t i = 0; i < expansion->argument_count; i++)
    for (int32_t part = 0; part < 2 * node->operand_count; part++)
      if (*known[i].name == names[part])
        formula.arguments[known[i].index].value = graft_term_of_tensor(parts[part]);

  const graft_term values = graft_lowering_evaluate(&formula, expansion->results);
  if (values.count != 1 + graft_dtype_is_complex(node->dtype))
    graft_program_fail(program, "an expansion lacks a result");
  for (int32_t i = 0; !program->failure && i < values.count; i++) {
    graft_expr part =
        graft_term_as_tensor(&formula, values.items[i], graft_dtype_real(node->dtype));
    out_parts[i] = graft_build_expand(program, part, &node->shape);
  }
}
