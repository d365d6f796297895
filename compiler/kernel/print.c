/* The printed form of kernel IR. */
#include <inttypes.h>

#include "compiler/kernel/kir.h"

static void print_expr(graft_kir_value expr, FILE *file);

static void print_name(const graft_kir_variable *variable, FILE *file) {
  fprintf(file, "%s_%d", variable->name, variable->id);
}

static void print_width(graft_kir_type type, FILE *file) {
  if (type.width) fprintf(file, "x%d", type.width);
}

static void print_element(const graft_kir_variable *memory, graft_kir_value index, FILE *file) {
  print_name(memory, file);
  fputc('[', file);
  print_expr(index, file);
  fputc(']', file);
}

static void print_call(const char *name, graft_kir_value expr, FILE *file) {
  fprintf(file, "%s(", name);
  for (int32_t i = 0; i < expr->operand_count; i++) {
    if (i) fputs(", ", file);
    print_expr(expr->operands[i], file);
  }
  fputc(')', file);
}

/* Index arithmetic is infix, to tell it from the arithmetic that wraps. */
static void print_index_arithmetic(graft_kir_value expr, FILE *file) {
  static const char *const symbols[] = {
      [GRAFT_PRIMITIVE_add] = " + ", [GRAFT_PRIMITIVE_sub] = " - ",
      [GRAFT_PRIMITIVE_mul] = " * ", [GRAFT_PRIMITIVE_div] = " / ",
      [GRAFT_PRIMITIVE_rem] = " % ", [GRAFT_PRIMITIVE_bit_and] = " & ",
  };
  for (int32_t i = 0; i < 2; i++) {
    const bool is_nested = expr->operands[i]->op == GRAFT_KIR_INDEX;
    if (i) fputs(symbols[expr->primitive], file);
    if (is_nested) fputc('(', file);
    print_expr(expr->operands[i], file);
    if (is_nested) fputc(')', file);
  }
}

static void print_expr(graft_kir_value expr, FILE *file) {
  switch (expr->op) {
    case GRAFT_KIR_CONSTANT:
      if (graft_dtype_family(expr->type.dtype) == GRAFT_FAMILY_UNSIGNED)
        fprintf(file, "%#" PRIx64, (uint64_t)expr->integer);
      else
        fprintf(file, "%" PRId64, expr->integer);
      break;
    case GRAFT_KIR_READ: print_name(expr->variable, file); break;
    case GRAFT_KIR_LOAD:
      print_element(expr->variable, expr->operands[0], file);
      print_width(expr->type, file);
      break;
    case GRAFT_KIR_GROUP_INDEX: fputs("group_index", file); break;
    case GRAFT_KIR_LANE_INDEX: fputs("lane_index", file); break;
    case GRAFT_KIR_LANE_COUNT: fputs("lane_count", file); break;
    case GRAFT_KIR_APPLY: print_call(graft_primitive_name(expr->primitive), expr, file); break;
    case GRAFT_KIR_INDEX: print_index_arithmetic(expr, file); break;
    case GRAFT_KIR_CONVERT: print_call(graft_dtype_name(expr->type.dtype), expr, file); break;
    case GRAFT_KIR_BITCAST:
      fputs("as_", file);
      print_call(graft_dtype_name(expr->type.dtype), expr, file);
      break;
    case GRAFT_KIR_CALL: print_call(graft_kir_signatures[expr->function].name, expr, file); break;
    case GRAFT_KIR_MULTIPLY_ADD: print_call("multiply_add", expr, file); break;
    case GRAFT_KIR_SPLAT: print_call("splat", expr, file); break;
    case GRAFT_KIR_INTERLEAVE:
      print_call(expr->integer ? "interleave_high" : "interleave_low", expr, file);
      break;
    case GRAFT_KIR_IS_ALIGNED:
      fprintf(file, "is_aligned_to_%" PRId64, expr->integer);
      print_call("", expr, file);
      break;
    case GRAFT_KIR_SELECT: print_call("select", expr, file); break;
    case GRAFT_KIR_AND: print_call("and", expr, file); break;
  }
}

static void print_after(const char *text, graft_kir_value expr, FILE *file) {
  fputs(text, file);
  print_expr(expr, file);
}

static void print_declaration(const graft_kir_variable *variable, FILE *file) {
  static const char *const keywords[] = {
      [GRAFT_KIR_ARGUMENT] = "argument", [GRAFT_KIR_IMMUTABLE] = "let",
      [GRAFT_KIR_MUTABLE] = "var",       [GRAFT_KIR_GLOBAL] = "global",
      [GRAFT_KIR_PRIVATE] = "private",   [GRAFT_KIR_WORKGROUP] = "workgroup",
  };
  fprintf(file, "%s ", keywords[variable->storage]);
  print_name(variable, file);
  fprintf(file, ": %s", graft_dtype_name(variable->type.dtype));
  print_width(variable->type, file);
  switch (variable->storage) {
    case GRAFT_KIR_ARGUMENT: fprintf(file, " = scalar %d", variable->scalar_arg); break;
    case GRAFT_KIR_GLOBAL:
      fprintf(file, "[] = buffer %d from scalar %d", variable->buffer, variable->scalar_arg);
      break;
    case GRAFT_KIR_PRIVATE: fprintf(file, "[%d]", variable->length); break;
    case GRAFT_KIR_WORKGROUP:
      fprintf(file, "[%d%s]", variable->length, variable->is_for_group ? "" : " * lane_count");
      break;
    default: break;
  }
}

static void print_for(const graft_kir_statement *loop, FILE *file) {
  if (loop->vectorization == GRAFT_KIR_VECTOR) fputs("vector ", file);
  if (loop->vectorization == GRAFT_KIR_SCALAR) fputs("scalar ", file);
  if (loop->vectorization == GRAFT_KIR_UNROLLED) fputs("unrolled ", file);
  fputs("for ", file);
  print_name(loop->variable, file);
  print_after(" = ", loop->value, file);
  print_after(" while ", loop->condition, file);
  print_after(" then ", loop->successor, file);
  for (const graft_kir_reduction *each = loop->reductions; each; each = each->next) {
    fputs(" reduce ", file);
    print_name(each->accumulator, file);
    fprintf(file, " by %s", graft_primitive_name(each->combiner));
  }
}

/* All but its body. */
static void print_statement(const graft_kir_statement *statement, FILE *file) {
  switch (statement->kind) {
    case GRAFT_KIR_DECLARE:
      print_declaration(statement->variable, file);
      if (statement->value) print_after(" = ", statement->value, file);
      break;
    case GRAFT_KIR_ASSIGN:
      print_name(statement->variable, file);
      print_after(" = ", statement->value, file);
      break;
    case GRAFT_KIR_STORE:
      print_element(statement->variable, statement->index, file);
      print_after(" = ", statement->value, file);
      break;
    case GRAFT_KIR_COMPARE_AND_SWAP:
      print_declaration(statement->result, file);
      fputs(" = compare_and_swap ", file);
      print_element(statement->variable, statement->index, file);
      print_after(" from ", statement->expected, file);
      print_after(" to ", statement->value, file);
      break;
    case GRAFT_KIR_ATOMIC_ADD:
      print_after("atomic_add ", statement->value, file);
      fputs(" to ", file);
      print_element(statement->variable, statement->index, file);
      break;
    case GRAFT_KIR_COPY:
      fprintf(file, "copy %d", statement->count);
      print_after(" from ", statement->value, file);
      fputs(" to ", file);
      print_element(statement->variable, statement->index, file);
      break;
    case GRAFT_KIR_FRAGMENTS:
      fputs(graft_kir_fragment_op_names[statement->fragment_op], file);
      for (int32_t i = 0; i < GRAFT_KIR_MAX_OPERANDS && statement->elements[i]; i++)
        print_after(i ? ", " : " ", statement->elements[i], file);
      break;
    case GRAFT_KIR_BARRIER: fputs(statement->is_global ? "global barrier" : "barrier", file); break;
    case GRAFT_KIR_BLOCK: fputs("block", file); break;
    case GRAFT_KIR_IF: print_after("if ", statement->condition, file); break;
    case GRAFT_KIR_FOR: print_for(statement, file); break;
    case GRAFT_KIR_WHILE: print_after("while ", statement->condition, file); break;
    case GRAFT_KIR_BREAK: fputs("break", file); break;
  }
}

static void print_block(const graft_kir_statement *first, int depth, FILE *file) {
  for (const graft_kir_statement *each = first; each; each = each->next) {
    fprintf(file, "%*s", 2 * depth, "");
    print_statement(each, file);
    fputc('\n', file);
    print_block(each->body, depth + 1, file);
  }
}

void graft_kir_print(const graft_kir_kernel *kernel, FILE *file) {
  fprintf(file, "kernel lanes=%u buffers=%d scalars=%d\n", kernel->lanes, kernel->buffer_count,
          kernel->scalar_arg_count);
  print_block(kernel->prologue, 1, file);
  print_block(kernel->body, 1, file);
}
