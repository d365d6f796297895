/* Prints the statements of kernel IR, and the entry point that graft/program.h describes. */
#include <stdlib.h>

#include "compiler/emit/emitter.h"
#include "runtime/base/status.h"

static void emit_block(graft_emitter *emitter, const graft_kir_statement *first, int depth);

static void emit_after(graft_emitter *emitter, const char *text, graft_kir_value expr) {
  graft_emit_text(emitter, text);
  graft_emit_expr(emitter, expr);
}

static void emit_indent(graft_emitter *emitter, int depth) {
  for (int i = 0; i < depth; i++) graft_emit_text(emitter, "  ");
}

/* With a space after it, unless it is empty. */
static void emit_keyword(graft_emitter *emitter, const char *keyword) {
  graft_emit_text(emitter, keyword);
  if (*keyword) graft_emit_text(emitter, " ");
}

/* ------------------------------------------------------------------------ Declarations */

static void emit_declarator(graft_emitter *emitter, const char *qualifier,
                            const graft_kir_variable *variable) {
  emit_keyword(emitter, qualifier);
  graft_emit_type(emitter, variable->type);
  graft_emit_text(emitter, " ");
  if (variable->storage == GRAFT_KIR_GLOBAL) graft_emit_text(emitter, "*const ");
  graft_emit_name(emitter, variable);
}

void graft_emit_scalar_argument(graft_emitter *emitter, int32_t scalar_arg) {
  graft_emit_text(emitter, emitter->is_batched ? "words.at[run + " : "words.at[");
  graft_emit_number(emitter, scalar_arg);
  graft_emit_text(emitter, "]");
}

static void emit_argument(graft_emitter *emitter, const graft_kir_variable *argument) {
  const bool is_pair = graft_emit_is_pair(emitter, argument->type.dtype);
  if (!is_pair) graft_emit_cast(emitter, argument->type.dtype);
  graft_emit_scalar_argument(emitter, argument->scalar_arg);
  if (!is_pair) graft_emit_text(emitter, graft_emit_low_half(emitter));
}

static void emit_start(graft_emitter *emitter, const graft_kir_variable *memory) {
  if (emitter->lacks_int64) {
    graft_emit_far_address(emitter, memory, NULL);
    return;
  }
  graft_emit_text(emitter, "b");
  graft_emit_number(emitter, memory->buffer);
  graft_emit_text(emitter, " + ");
  graft_emit_scalar_argument(emitter, memory->scalar_arg);
}

static void emit_declare(graft_emitter *emitter, const graft_kir_statement *statement) {
  const graft_kir_variable *variable = statement->variable;
  switch (variable->storage) {
    case GRAFT_KIR_ARGUMENT:
      emit_declarator(emitter, "const", variable);
      graft_emit_text(emitter, " = ");
      emit_argument(emitter, variable);
      break;
    case GRAFT_KIR_IMMUTABLE:
    case GRAFT_KIR_MUTABLE:
      emit_declarator(emitter, variable->storage == GRAFT_KIR_IMMUTABLE ? "const" : "", variable);
      emit_after(emitter, " = ", statement->value);
      break;
    case GRAFT_KIR_GLOBAL:
      emit_declarator(emitter, emitter->dialect->global, variable);
      graft_emit_text(emitter, " = ");
      emit_start(emitter, variable);
      break;
    case GRAFT_KIR_PRIVATE:
      emit_declarator(emitter, "", variable);
      fprintf(emitter->file, "[%d]", variable->length);
      break;
    case GRAFT_KIR_WORKGROUP:
      emit_declarator(emitter, emitter->dialect->shared, variable);
      fprintf(emitter->file, "[%d%s]", variable->length,
              variable->is_for_group ? "" : " * GRAFT_LANES");
      break;
  }
  if (variable->alignment_bytes)
    fprintf(emitter->file, " __attribute__((aligned(%d)))", variable->alignment_bytes);
}

static void emit_compare_and_swap(graft_emitter *emitter, const graft_kir_statement *swap) {
  const graft_dialect *dialect = emitter->dialect;
  const graft_dtype bits = swap->result->type.dtype;
  const char *function =
      bits == GRAFT_DTYPE_UINT64 ? dialect->compare_and_swap64 : dialect->compare_and_swap32;
  emit_declarator(emitter, "const", swap->result);
  fprintf(emitter->file, " = %s((", function);
  emit_keyword(emitter, dialect->global);
  fprintf(emitter->file, "%s *)&", graft_emit_type_name(emitter, bits));
  graft_emit_element(emitter, swap->variable, swap->index);
  emit_after(emitter, ", ", swap->expected);
  emit_after(emitter, ", ", swap->value);
  graft_emit_text(emitter, ")");
}

/* Integers wrap, so they are added as unsigned ones. */
static void emit_atomic_add(graft_emitter *emitter, const graft_kir_statement *add) {
  graft_dtype dtype = add->value->type.dtype;
  if (graft_emit_is_pair(emitter, dtype)) {
    graft_emit_pair_atomic_add(emitter, add);
    return;
  }
  if (graft_dtype_is_integer(dtype)) dtype = graft_kir_bits_dtype(dtype);
  fprintf(emitter->file, "%s((", emitter->dialect->atomic_add);
  emit_keyword(emitter, emitter->dialect->global);
  fprintf(emitter->file, "%s *)&", graft_emit_type_name(emitter, dtype));
  graft_emit_element(emitter, add->variable, add->index);
  fprintf(emitter->file, ", (%s)(", graft_emit_type_name(emitter, dtype));
  graft_emit_expr(emitter, add->value);
  graft_emit_text(emitter, "))");
}

static void emit_chunk(graft_emitter *emitter, const graft_kir_variable *memory,
                       graft_kir_value index) {
  /* NVRTC splits an access to workgroup memory unless its index shows that it is aligned. */
  if (memory->storage == GRAFT_KIR_WORKGROUP) {
    graft_emit_text(emitter, "((chunk *)");
    graft_emit_name(emitter, memory);
    graft_emit_text(emitter, ")[(unsigned)(");
    graft_emit_near_index(emitter, index);
    fprintf(emitter->file, ") / (unsigned)(sizeof(chunk) / %u)]",
            graft_dtype_size_bytes(memory->type.dtype));
    return;
  }
  graft_emit_text(emitter, "*(");
  if (memory->storage == GRAFT_KIR_GLOBAL) emit_keyword(emitter, emitter->dialect->global);
  graft_emit_text(emitter, "chunk *)&");
  graft_emit_element(emitter, memory, index);
}

/* A struct or a union may alias its members' types, and a compiler moves an aligned one at once. */
static void emit_copy(graft_emitter *emitter, const graft_kir_statement *copy) {
  const graft_dtype dtype = copy->variable->type.dtype;
  const graft_dtype other = copy->value->type.dtype;
  fprintf(emitter->file, "{ typedef %s __attribute__((aligned(%u))) { %s at[%d]; ",
          other == dtype ? "struct" : "union",
          (uint32_t)copy->count * graft_dtype_size_bytes(dtype),
          graft_emit_type_name(emitter, dtype), copy->count);
  if (other != dtype) fprintf(emitter->file, "%s other; ", graft_emit_type_name(emitter, other));
  graft_emit_text(emitter, "} chunk; ");
  emit_chunk(emitter, copy->variable, copy->index);
  graft_emit_text(emitter, " = ");
  emit_chunk(emitter, copy->value->variable, copy->value->operands[0]);
  graft_emit_text(emitter, "; }");
}

/* ------------------------------------------------------------------------ Fragments */

static void emit_fragments(graft_emitter *emitter, const graft_kir_statement *statement) {
  emitter->fragment_ops |= 1U << statement->fragment_op;
  fprintf(emitter->file, "graft_%s(", graft_kir_fragment_op_names[statement->fragment_op]);
  for (int32_t i = 0; i < GRAFT_KIR_MAX_OPERANDS && statement->elements[i]; i++) {
    emit_after(emitter, i ? ", (&" : "(&", statement->elements[i]);
    graft_emit_text(emitter, ")");
  }
  graft_emit_text(emitter, ")");
}

static void define_fragment_ops(const graft_emitter *emitter, uint32_t lanes, FILE *file) {
  if (!emitter->fragment_ops) return;
  const char *const bodies[GRAFT_KIR_FRAGMENT_OP_COUNT] = {
      [GRAFT_KIR_MULTIPLY_FLOAT16] = emitter->dialect->multiply_float16_fragments,
      [GRAFT_KIR_MULTIPLY_BFLOAT16] = emitter->dialect->multiply_bfloat16_fragments,
      [GRAFT_KIR_LOAD_PLAIN] = emitter->dialect->load_fragments,
      [GRAFT_KIR_LOAD_TRANSPOSED] = emitter->dialect->load_transposed_fragments,
  };
  for (int32_t op = 0; op < GRAFT_KIR_FRAGMENT_OP_COUNT; op++)
    if (emitter->fragment_ops >> op & 1)
      fprintf(file, "#define graft_%s(%s) %s\n", graft_kir_fragment_op_names[op],
              op < GRAFT_KIR_LOAD_PLAIN ? "c, a, b" : "out, row", bodies[op]);
  fprintf(file,
          "#if defined GRAFT_LANES && GRAFT_LANES != %u\n"
          "#error \"a kernel with matrix fragments needs all of its lanes\"\n#endif\n",
          lanes);
}

/* ------------------------------------------------------------------------ Loops */

/* As OpenMP names it. */
static const char *reduction_operator(const graft_kir_reduction *reduction) {
  const bool is_bool = reduction->accumulator->type.dtype == GRAFT_DTYPE_BOOL;
  if (reduction->combiner == GRAFT_PRIMITIVE_add) return is_bool ? "|" : "+";
  if (reduction->combiner == GRAFT_PRIMITIVE_mul) return is_bool ? "&" : "*";
  return graft_primitive_name(reduction->combiner);
}

/* OpenMP cannot count or reduce with a struct. */
static bool carries_pair(const graft_emitter *emitter, const graft_kir_statement *loop) {
  for (const graft_kir_reduction *each = loop->reductions; each; each = each->next)
    if (graft_emit_is_pair(emitter, each->accumulator->type.dtype)) return true;
  return graft_emit_is_pair(emitter, loop->variable->type.dtype);
}

static void emit_pragmas(graft_emitter *emitter, const graft_kir_statement *loop) {
  const graft_dialect *dialect = emitter->dialect;
  if (loop->vectorization == GRAFT_KIR_UNROLLED) {
    graft_emit_text(emitter, "#pragma unroll\n");
    return;
  }
  const bool is_vector = loop->vectorization == GRAFT_KIR_VECTOR && !carries_pair(emitter, loop);
  if (is_vector) {
    graft_emit_text(emitter, dialect->vector_loop);
    const graft_kir_reduction *first = *dialect->vector_total ? loop->reductions : NULL;
    for (const graft_kir_reduction *each = first; each; each = each->next) {
      fprintf(emitter->file, "%s(%s:", dialect->vector_total, reduction_operator(each));
      graft_emit_name(emitter, each->accumulator);
      graft_emit_text(emitter, ")");
    }
    graft_emit_text(emitter, "\n");
  }
  /* LLVM 15 ends a loop of 16 or more elements a step with a narrower one, in which it may count
   * from the start again (llvm-project issue 59459). */
  fprintf(emitter->file, "#if __clang_major__ == 15\n#pragma clang loop %s\n#endif\n",
          is_vector ? "vectorize_width(8)" : "vectorize(disable)");
}

static void emit_for(graft_emitter *emitter, const graft_kir_statement *loop) {
  graft_emit_text(emitter, "for (");
  emit_declarator(emitter, "", loop->variable);
  emit_after(emitter, " = ", loop->value);
  emit_after(emitter, "; ", loop->condition);
  graft_emit_text(emitter, "; ");
  graft_emit_name(emitter, loop->variable);
  const bool is_pair = graft_emit_is_pair(emitter, loop->variable->type.dtype);
  graft_kir_value step = is_pair ? NULL : graft_kir_loop_step(loop);
  if (graft_kir_is_constant(step, 1))
    graft_emit_text(emitter, "++");
  else if (step)
    emit_after(emitter, " += ", step);
  else
    emit_after(emitter, " = ", loop->successor);
  graft_emit_text(emitter, ") ");
}

/* ------------------------------------------------------------------------ Statements */

/* Up to its semicolon, or up to its body. Returns whether it has a body. */
static bool emit_head(graft_emitter *emitter, const graft_kir_statement *statement) {
  switch (statement->kind) {
    case GRAFT_KIR_DECLARE: emit_declare(emitter, statement); return false;
    case GRAFT_KIR_ASSIGN:
      graft_emit_name(emitter, statement->variable);
      emit_after(emitter, " = ", statement->value);
      return false;
    case GRAFT_KIR_STORE:
      graft_emit_access(emitter, statement->variable, statement->index, statement->value->type);
      emit_after(emitter, " = ", statement->value);
      return false;
    case GRAFT_KIR_COMPARE_AND_SWAP: emit_compare_and_swap(emitter, statement); return false;
    case GRAFT_KIR_ATOMIC_ADD: emit_atomic_add(emitter, statement); return false;
    case GRAFT_KIR_COPY: emit_copy(emitter, statement); return false;
    case GRAFT_KIR_FRAGMENTS: emit_fragments(emitter, statement); return false;
    case GRAFT_KIR_BARRIER:
      graft_emit_text(emitter, statement->is_global ? emitter->dialect->global_barrier
                                                    : emitter->dialect->barrier);
      return false;
    case GRAFT_KIR_BREAK: graft_emit_text(emitter, "break"); return false;
    case GRAFT_KIR_BLOCK: break;
    case GRAFT_KIR_FOR: emit_for(emitter, statement); break;
    case GRAFT_KIR_IF:
    case GRAFT_KIR_WHILE:
      emit_after(emitter, statement->kind == GRAFT_KIR_IF ? "if (" : "while (",
                 statement->condition);
      graft_emit_text(emitter, ") ");
      break;
  }
  return true;
}

static void emit_statement(graft_emitter *emitter, const graft_kir_statement *statement,
                           int depth) {
  if (statement->vectorization != GRAFT_KIR_ANY) emit_pragmas(emitter, statement);
  emit_indent(emitter, depth);
  if (!emit_head(emitter, statement)) {
    graft_emit_text(emitter, ";\n");
    return;
  }
  graft_emit_text(emitter, "{\n");
  emit_block(emitter, statement->body, depth + 1);
  emit_indent(emitter, depth);
  graft_emit_text(emitter, "}\n");
}

static void emit_block(graft_emitter *emitter, const graft_kir_statement *first, int depth) {
  for (const graft_kir_statement *each = first; each; each = each->next)
    emit_statement(emitter, each, depth);
}

/* ------------------------------------------------------------------------ The entry point */

static void emit_entry_name(graft_emitter *emitter) {
  emit_keyword(emitter, emitter->dialect->kernel);
  graft_emit_text(emitter, "void " GRAFT_PROGRAM_ENTRY "(");
}

static void emit_parameters(graft_emitter *emitter, const graft_kir_kernel *kernel) {
  for (int32_t i = 0; i < kernel->buffer_count; i++) {
    emit_keyword(emitter, emitter->dialect->global);
    fprintf(emitter->file, "%s *b%d, ", graft_emit_type_name(emitter, kernel->buffer_dtypes[i]), i);
  }
  graft_emit_text(emitter, "const graft_words words");
}

/* A driver for CPUs may copy the entry point into several launchers, and optimise each by itself.
 * PoCL has three. So the work of a one-lane group is a function that stays apart. */
static void emit_group_function(graft_emitter *emitter, const graft_kir_kernel *kernel) {
  graft_emit_text(emitter, "#ifdef __clang__\n__attribute__((noinline))\n#endif\n");
  fprintf(emitter->file, "%s void graft_group(", emitter->dialect->function);
  emit_parameters(emitter, kernel);
  if (emitter->is_batched) graft_emit_text(emitter, ", const int run");
  fprintf(emitter->file, ", const %s group) {\n", graft_emit_group_type(emitter));
  emit_block(emitter, kernel->prologue, 1);
  emit_block(emitter, kernel->body, 1);
  graft_emit_text(emitter, "}\n\n");
}

/* For a device that runs the groups itself. */
static void emit_grid_entry(graft_emitter *emitter, const graft_kir_kernel *kernel) {
  const bool calls = kernel->lanes == 1;
  emitter->has_group_variable = calls || emitter->is_batched;
  if (calls) emit_group_function(emitter, kernel);
  emit_entry_name(emitter);
  if (emitter->is_batched) {
    graft_emit_batched_grid_entry(emitter, kernel);
  } else {
    emit_parameters(emitter, kernel);
    graft_emit_text(emitter, ") {\n");
  }
  if (!calls) {
    emit_block(emitter, kernel->prologue, 1);
    emit_block(emitter, kernel->body, 1);
    return;
  }
  graft_emit_text(emitter, "  graft_group(");
  for (int32_t i = 0; i < kernel->buffer_count; i++) fprintf(emitter->file, "b%d, ", i);
  fprintf(emitter->file, "words, %s);\n",
          emitter->is_batched ? "run, group" : emitter->dialect->group_index);
}

void graft_emit_range_parameters(graft_emitter *emitter) {
  const char *type = graft_emit_range_type(emitter);
  fprintf(emitter->file,
          "void *const *buffers, const void *given, %s first, %s end) {\n"
          "  const graft_words words = *(const graft_words *)given;\n",
          type, type);
}

/* For a device whose threads each call the kernel with a range of groups. */
static void emit_range_entry(graft_emitter *emitter, const graft_kir_kernel *kernel) {
  emitter->has_group_variable = true;
  emit_entry_name(emitter);
  if (emitter->is_batched) {
    graft_emit_batched_range_entry(emitter, kernel);
    emit_block(emitter, kernel->prologue, 2);
    emit_block(emitter, kernel->body, 2);
    graft_emit_text(emitter, "  }\n");
    return;
  }
  graft_emit_range_parameters(emitter);
  for (int32_t i = 0; i < kernel->buffer_count; i++) {
    const char *type = graft_emit_type_name(emitter, kernel->buffer_dtypes[i]);
    fprintf(emitter->file, "  %s *const b%d = (%s *)buffers[%d];\n", type, i, type, i);
  }
  emit_block(emitter, kernel->prologue, 1);
  const char *index =
      graft_support_type(emitter->lacks_int64 ? GRAFT_DTYPE_INT32 : kernel->index_dtype);
  fprintf(emitter->file, "  for (%s group = (%s)first; group < end; group++) {\n", index, index);
  emit_block(emitter, kernel->body, 2);
  graft_emit_text(emitter, "  }\n");
}

static void emit_kernel(graft_emitter *emitter, const graft_kir_kernel *kernel) {
  if (kernel->lanes > 1)
    fprintf(emitter->file, "#ifndef GRAFT_LANES\n#define GRAFT_LANES %u\n#endif\n", kernel->lanes);
  fprintf(emitter->file, "typedef struct { %s at[%d]; } graft_words;\n\n",
          graft_emit_type_name(emitter, GRAFT_DTYPE_UINT64),
          kernel->batch_size ? kernel->batch_size * (1 + kernel->scalar_arg_count)
                             : kernel->scalar_arg_count);
  emitter->is_batched = kernel->batch_size;
  if (*emitter->dialect->group_index)
    emit_grid_entry(emitter, kernel);
  else
    emit_range_entry(emitter, kernel);
  graft_emit_text(emitter, "}\n");
}

/* Whether all of it was written. */
static bool close_text(FILE *file) {
  const bool is_whole = !ferror(file);
  return !fclose(file) && is_whole;
}

/* The kernel is printed first, since that shows which functions have to stand before it. */
graft_status graft_emit(const graft_kir_kernel *kernel, const graft_dialect *dialect,
                        char **out_source) {
  *out_source = NULL;
  char *text = NULL;
  size_t text_bytes = 0, source_bytes = 0;
  graft_emitter emitter = {.dialect = dialect,
                           .file = open_memstream(&text, &text_bytes),
                           .lacks_int64 = kernel->lacks_int64};
  if (!emitter.file) return graft_status_no_memory();
  emit_kernel(&emitter, kernel);
  if (!close_text(emitter.file)) goto fail;

  FILE *source = open_memstream(out_source, &source_bytes);
  if (!source) goto fail;
  fprintf(source, "%s\n", dialect->prelude);
  if (kernel->lacks_int64)
    graft_pair_define(emitter.pair_uses, dialect, source);
  else
    fprintf(source, "typedef %s graft_int64;\ntypedef unsigned %s graft_uint64;\n", dialect->int64,
            dialect->int64);
  graft_support_write(dialect, emitter.support, source);
  graft_vector_define(&emitter.vectors, dialect, source);
  define_fragment_ops(&emitter, kernel->lanes, source);
  fwrite(text, 1, text_bytes, source);
  if (!close_text(source)) goto fail;
  free(text);
  return NULL;

fail:
  free(text);
  free(*out_source);
  *out_source = NULL;
  return graft_status_no_memory();
}
