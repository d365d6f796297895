/* The printed form of a program. */
#include <inttypes.h>
#include <string.h>

#include "compiler/ir/high_level.h"

static void print_list(const int64_t *numbers, int32_t count, FILE *file) {
  fputc('[', file);
  for (int32_t i = 0; i < count; i++) fprintf(file, "%s%" PRId64, i ? ", " : "", numbers[i]);
  fputc(']', file);
}

static void print_number(const graft_node *node, FILE *file) {
  float narrow;
  double wide;
  uint32_t low = (uint32_t)node->bits;
  memcpy(&narrow, &low, sizeof narrow);
  memcpy(&wide, &node->bits, sizeof wide);
  if (graft_dtype_family(node->dtype) == GRAFT_FAMILY_REAL)
    fprintf(file, " %g", node->dtype == GRAFT_DTYPE_FLOAT32 ? narrow : wide);
  else
    fprintf(file, " %" PRId64, (int64_t)node->bits);
}

static void print_high_level(const graft_node *op, FILE *file) {
  static const char *const implementations[] = {
      [GRAFT_IMPLEMENTATION_CLAIM] = "claim",
      [GRAFT_IMPLEMENTATION_MATMUL] = "matmul",
      [GRAFT_IMPLEMENTATION_INSTRUCTION] = "instruction",
      [GRAFT_IMPLEMENTATION_TEMPLATE] = "template",
      [GRAFT_IMPLEMENTATION_EXPANSION] = "expansion",
  };
  const graft_high_level_op *row = graft_high_level_find(op->primitive);
  for (int32_t i = 0; i < GRAFT_MAX_ATTRIBUTES && row->attributes[i].name; i++) {
    const void *value = graft_attribute_of(op, &row->attributes[i]);
    fprintf(file, " %s ", row->attributes[i].name);
    switch (row->attributes[i].kind) {
      case GRAFT_ATTRIBUTE_INTEGER: fprintf(file, "%" PRId64, *(const int64_t *)value); break;
      case GRAFT_ATTRIBUTE_REAL: fprintf(file, "%g", *(const double *)value); break;
      case GRAFT_ATTRIBUTE_LIST: print_list(value, row->list_length(op), file); break;
    }
  }
  if (op->accumulator && op->accumulator != op->dtype)
    fprintf(file, " in %s", graft_dtype_name(op->accumulator));
  if (op->is_channels_last) fputs(" channels last", file);
  if (op->implementation) fprintf(file, " via %s", implementations[op->implementation]);
}

static void print_attributes(const graft_node *node, FILE *file) {
  graft_primitive primitive = node->primitive;
  if (primitive == GRAFT_PRIMITIVE_input || primitive == GRAFT_PRIMITIVE_output)
    fprintf(file, " buffer %d", node->buffer_index);
  if (graft_primitive_is_strided(primitive) || primitive == GRAFT_PRIMITIVE_output) {
    fputs(" strides ", file);
    print_list(node->layout.strides, node->shape.rank, file);
    if (node->layout.offset) fprintf(file, " offset %" PRId64, node->layout.offset);
  }
  if (primitive == GRAFT_PRIMITIVE_constant || primitive == GRAFT_PRIMITIVE_parameter)
    print_number(node, file);
  if (primitive == GRAFT_PRIMITIVE_draw) fprintf(file, " word %" PRIu64, node->bits);
  if (primitive == GRAFT_PRIMITIVE_loop) fprintf(file, " for %" PRIu64 " turns", node->bits);
  if (graft_node_has_combiner(node)) fprintf(file, " by %s", graft_primitive_name(node->combiner));
  if (node->mask) fputs(" along", file);
  for (int32_t d = 0; d < node->shape.rank; d++)
    if (node->mask >> d & 1) fprintf(file, " %d", d);
  if (primitive == GRAFT_PRIMITIVE_result) fprintf(file, " number %d", node->result_index);
  if (graft_primitive_is_high_level(primitive)) print_high_level(node, file);
  if (node->has_heads_inside) fputs(" heads inside", file);
  if (node->message) fprintf(file, " or \"%s\"", node->message);
}

void graft_program_print(graft_program *program, FILE *file) {
  const bool *is_used = graft_program_find_used(program);
  for (const graft_node *node = program->first; is_used && node; node = node->next) {
    if (!is_used[node->id]) continue;
    fprintf(file, "%%%d: %s", node->id, graft_dtype_name(node->dtype));
    print_list(node->shape.sizes, node->shape.rank, file);
    fprintf(file, " = %s", graft_primitive_name(node->primitive));
    for (int32_t i = 0; i < node->operand_count; i++) fprintf(file, " %%%d", node->operands[i]->id);
    print_attributes(node, file);
    if (node->origin) fprintf(file, " /* %s */", node->origin);
    fputc('\n', file);
  }
}
