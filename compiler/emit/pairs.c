/* Prints what a kernel does with 64-bit integers, for a device that has none, as calls of the
 * functions of support_pairs.h. So no lowering or template has to know about such a device. */
#include <inttypes.h>
#include <string.h>

#include "compiler/emit/emitter.h"

static const char *suffix_of(graft_dtype dtype) {
  return graft_dtype_family(dtype) == GRAFT_FAMILY_SIGNED ? "_signed" : "";
}

/* Up to and with the parenthesis. `dtype` chooses between signed and unsigned arithmetic. */
static void open_call(graft_emitter *emitter, const char *name, graft_dtype dtype) {
  graft_pair_use(&emitter->pair_uses, name, suffix_of(dtype), emitter->file);
  graft_emit_text(emitter, "(");
}

static void emit_call(graft_emitter *emitter, const char *name, graft_dtype dtype,
                      const graft_kir_value *operands, int32_t count) {
  open_call(emitter, name, dtype);
  for (int32_t i = 0; i < count; i++) {
    if (i) graft_emit_text(emitter, ", ");
    graft_emit_expr(emitter, operands[i]);
  }
  graft_emit_text(emitter, ")");
}

static void emit_enclosed(graft_emitter *emitter, graft_kir_value expr) {
  graft_emit_text(emitter, "(");
  graft_emit_expr(emitter, expr);
  graft_emit_text(emitter, ")");
}

/* ------------------------------------------------------------------------ Values */

static void emit_bits(graft_emitter *emitter, uint64_t bits) {
  open_call(emitter, "of", GRAFT_DTYPE_UINT64);
  fprintf(emitter->file, "0x%" PRIx32 "u, 0x%" PRIx32 "u)", (uint32_t)bits, (uint32_t)(bits >> 32));
}

void graft_emit_wide_constant(graft_emitter *emitter, graft_kir_value constant) {
  const graft_dtype dtype = constant->type.dtype;
  if (graft_dtype_family(dtype) != GRAFT_FAMILY_REAL) {
    graft_emit_cast(emitter, dtype);
    fprintf(emitter->file, "0x%" PRIx32 "u", (uint32_t)constant->integer);
    return;
  }
  open_call(emitter, dtype == GRAFT_DTYPE_FLOAT32 ? "to_float" : "to_double", GRAFT_DTYPE_INT64);
  emit_bits(emitter, (uint64_t)constant->integer);
  graft_emit_text(emitter, ")");
}

static void emit_builtin(graft_emitter *emitter, graft_kir_value builtin) {
  graft_kir_expr word = *builtin;
  word.type.dtype = GRAFT_DTYPE_UINT32;
  emit_call(emitter, "of_word", GRAFT_DTYPE_UINT32, &(graft_kir_value){&word}, 1);
}

static void emit_arithmetic(graft_emitter *emitter, graft_kir_value expr) {
  const graft_dtype dtype = expr->operands[0]->type.dtype;
  if (!strcmp(graft_primitive_pattern(expr->primitive, dtype), "$0"))
    emit_enclosed(emitter, expr->operands[0]);
  else
    emit_call(emitter, graft_primitive_name(expr->primitive), dtype, expr->operands,
              expr->operand_count);
}

static void emit_from_pair(graft_emitter *emitter, graft_kir_value pair, graft_dtype to) {
  const char *name = to == GRAFT_DTYPE_FLOAT32   ? "to_float"
                     : to == GRAFT_DTYPE_FLOAT64 ? "to_double"
                     : to == GRAFT_DTYPE_BOOL    ? "is_true"
                                                 : "low";
  graft_emit_cast(emitter, to);
  emit_call(emitter, name, pair->type.dtype, &pair, 1);
}

static void emit_to_pair(graft_emitter *emitter, graft_kir_value value, graft_dtype to) {
  const graft_dtype from = value->type.dtype;
  if (graft_emit_is_pair(emitter, from))
    emit_enclosed(emitter, value);
  else if (graft_dtype_is_floating(from))
    emit_call(emitter, from == GRAFT_DTYPE_FLOAT32 ? "of_float" : "of_double", to, &value, 1);
  else
    emit_call(emitter, "of_word", from, &value, 1);
}

static bool emit_convert(graft_emitter *emitter, graft_kir_value expr) {
  graft_kir_value value = expr->operands[0];
  const graft_dtype from = value->type.dtype, to = expr->type.dtype;
  if (graft_emit_is_pair(emitter, to)) {
    emit_to_pair(emitter, value, to);
  } else if (graft_emit_is_pair(emitter, from)) {
    emit_from_pair(emitter, value, to);
  } else if (graft_dtype_is_floating(from) && graft_dtype_family(to) == GRAFT_FAMILY_UNSIGNED) {
    graft_kir_expr whole = *expr; /* It wraps from an int64. */
    whole.type.dtype = GRAFT_DTYPE_INT64;
    emit_from_pair(emitter, &whole, to);
  } else {
    return false;
  }
  return true;
}

static void emit_bitcast(graft_emitter *emitter, graft_kir_value expr) {
  if (expr->type.dtype == GRAFT_DTYPE_FLOAT64)
    emit_call(emitter, "as_double", GRAFT_DTYPE_UINT64, expr->operands, 1);
  else if (expr->operands[0]->type.dtype == GRAFT_DTYPE_FLOAT64)
    emit_call(emitter, "bits", GRAFT_DTYPE_UINT64, expr->operands, 1);
  else
    emit_enclosed(emitter, expr->operands[0]);
}

static bool touches_pair(const graft_emitter *emitter, graft_kir_value expr) {
  return graft_emit_is_pair(emitter, expr->type.dtype) ||
         (expr->operand_count && graft_emit_is_pair(emitter, expr->operands[0]->type.dtype));
}

bool graft_emit_pair_expr(graft_emitter *emitter, graft_kir_value expr) {
  if (expr->op == GRAFT_KIR_CONVERT) return emit_convert(emitter, expr);
  if (!touches_pair(emitter, expr)) return false;
  switch (expr->op) {
    case GRAFT_KIR_CONSTANT: emit_bits(emitter, (uint64_t)expr->integer); return true;
    case GRAFT_KIR_GROUP_INDEX:
    case GRAFT_KIR_LANE_INDEX:
    case GRAFT_KIR_LANE_COUNT: emit_builtin(emitter, expr); return true;
    case GRAFT_KIR_APPLY:
    case GRAFT_KIR_INDEX: emit_arithmetic(emitter, expr); return true;
    case GRAFT_KIR_BITCAST: emit_bitcast(emitter, expr); return true;
    case GRAFT_KIR_CALL:
      emit_call(emitter, graft_kir_signatures[expr->function].name + strlen("graft_"),
                GRAFT_DTYPE_UINT64, expr->operands, expr->operand_count);
      return true;
    default: return false; /* C reads, loads and selects a struct as it does a number. */
  }
}

/* ------------------------------------------------------------------------ Memory */

void graft_emit_near_index(graft_emitter *emitter, graft_kir_value index) {
  if (graft_emit_is_pair(emitter, index->type.dtype))
    emit_from_pair(emitter, index, GRAFT_DTYPE_INT32);
  else
    graft_emit_expr(emitter, index);
}

static void emit_base(graft_emitter *emitter, const graft_kir_variable *memory,
                      graft_kir_value index) {
  if (index)
    graft_emit_name(emitter, memory);
  else
    fprintf(emitter->file, "b%d", memory->buffer);
}

static void emit_part_of_offset(graft_emitter *emitter, const char *part,
                                const graft_kir_variable *memory, graft_kir_value index) {
  open_call(emitter, part, GRAFT_DTYPE_INT64);
  if (index)
    graft_emit_expr(emitter, index);
  else
    graft_emit_scalar_argument(emitter, memory->scalar_arg);
  graft_emit_text(emitter, ")");
}

/* No integer can count that far, but a pointer to large arrays can step there. */
void graft_emit_far_address(graft_emitter *emitter, const graft_kir_variable *memory,
                            graft_kir_value index) {
  const char *global = emitter->dialect->global, *space = *global ? " " : "";
  const char *type = graft_emit_type_name(emitter, memory->type.dtype);
  fprintf(emitter->file, "((%s%s%s *)((%s%s%s (*)[1 << 26])", global, space, type, global, space,
          type);
  emit_base(emitter, memory, index);
  graft_emit_text(emitter, " + ");
  emit_part_of_offset(emitter, "blocks", memory, index);
  graft_emit_text(emitter, ") + ");
  emit_part_of_offset(emitter, "past_blocks", memory, index);
  graft_emit_text(emitter, ")");
}

void graft_emit_pair_atomic_add(graft_emitter *emitter, const graft_kir_statement *add) {
  open_call(emitter, "atomic_add", GRAFT_DTYPE_UINT64);
  graft_emit_text(emitter, "&");
  graft_emit_element(emitter, add->variable, add->index);
  graft_emit_text(emitter, ", ");
  graft_emit_expr(emitter, add->value);
  graft_emit_text(emitter, ")");
}
