/* Prints the expressions of kernel IR. */
#include <inttypes.h>

#include "compiler/emit/emitter.h"

/* C's, from the loosest. */
typedef enum precedence {
  CONDITIONAL,
  LOGICAL_AND,
  BITWISE_AND,
  EQUALITY,
  RELATIONAL,
  ADDITIVE,
  MULTIPLICATIVE,
  UNARY,
} precedence;

/* Comparisons, and the arithmetic of indices and of vectors, are C's own operators. */
static const struct {
  const char *symbol;
  precedence binds;
} operators[GRAFT_PRIMITIVE_COUNT] = {
    [GRAFT_PRIMITIVE_add] = {" + ", ADDITIVE},
    [GRAFT_PRIMITIVE_sub] = {" - ", ADDITIVE},
    [GRAFT_PRIMITIVE_mul] = {" * ", MULTIPLICATIVE},
    [GRAFT_PRIMITIVE_div] = {" / ", MULTIPLICATIVE},
    [GRAFT_PRIMITIVE_rem] = {" % ", MULTIPLICATIVE},
    [GRAFT_PRIMITIVE_bit_and] = {" & ", BITWISE_AND},
    [GRAFT_PRIMITIVE_eq] = {" == ", EQUALITY},
    [GRAFT_PRIMITIVE_ne] = {" != ", EQUALITY},
    [GRAFT_PRIMITIVE_lt] = {" < ", RELATIONAL},
    [GRAFT_PRIMITIVE_le] = {" <= ", RELATIONAL},
};

static const uint32_t function_support[GRAFT_KIR_FUNCTION_COUNT] = {
    [GRAFT_KIR_EXP] = GRAFT_SUPPORT_EXP | GRAFT_SUPPORT_BITS32,
    [GRAFT_KIR_LOG] = GRAFT_SUPPORT_LOG | GRAFT_SUPPORT_BITS32,
    [GRAFT_KIR_TANH] = GRAFT_SUPPORT_TANH | GRAFT_SUPPORT_BITS32,
    [GRAFT_KIR_ERF] = GRAFT_SUPPORT_ERF | GRAFT_SUPPORT_BITS32,
    [GRAFT_KIR_DIVIDE] = GRAFT_SUPPORT_DIVIDE | GRAFT_SUPPORT_BITS32,
    [GRAFT_KIR_CORRECT_SQRT] = GRAFT_SUPPORT_SQRT | GRAFT_SUPPORT_BITS32,
    [GRAFT_KIR_RANDOM] = GRAFT_SUPPORT_RANDOM,
    [GRAFT_KIR_QUOTIENT] = GRAFT_SUPPORT_QUOTIENT,
    [GRAFT_KIR_WIDE_QUOTIENT] = GRAFT_SUPPORT_WIDE_QUOTIENT,
    [GRAFT_KIR_EXCHANGE] = GRAFT_SUPPORT_EXCHANGE,
    [GRAFT_KIR_RANK32] = GRAFT_SUPPORT_RANK32,
    [GRAFT_KIR_RANK64] = GRAFT_SUPPORT_RANK64,
    [GRAFT_KIR_UNRANK32] = GRAFT_SUPPORT_RANK32,
    [GRAFT_KIR_UNRANK64] = GRAFT_SUPPORT_RANK64,
};

/* ------------------------------------------------------------------------ Names and numbers */

/* A source has hundreds of these, and fprintf would take most of the time. */
void graft_emit_number(graft_emitter *emitter, int64_t number) {
  if (number >= 10) graft_emit_number(emitter, number / 10);
  putc_unlocked('0' + (int)(number % 10), emitter->file);
}

void graft_emit_name(graft_emitter *emitter, const graft_kir_variable *variable) {
  graft_emit_text(emitter, variable->name);
  graft_emit_text(emitter, "_");
  graft_emit_number(emitter, variable->id);
}

void graft_emit_cast(graft_emitter *emitter, graft_dtype dtype) {
  graft_emit_text(emitter, "(");
  graft_emit_text(emitter, graft_emit_type_name(emitter, dtype));
  graft_emit_text(emitter, ")");
}

void graft_emit_element(graft_emitter *emitter, const graft_kir_variable *memory,
                        graft_kir_value index) {
  if (memory->storage == GRAFT_KIR_GLOBAL && graft_emit_is_pair(emitter, index->type.dtype)) {
    graft_emit_text(emitter, "*");
    graft_emit_far_address(emitter, memory, index);
    return;
  }
  graft_emit_name(emitter, memory);
  graft_emit_text(emitter, "[");
  graft_emit_near_index(emitter, index);
  graft_emit_text(emitter, "]");
}

void graft_emit_type(graft_emitter *emitter, graft_kir_type type) {
  if (type.width)
    graft_vector_use(&emitter->vectors, type, GRAFT_VECTOR_TYPE, emitter->file);
  else
    graft_emit_text(emitter, graft_emit_type_name(emitter, type.dtype));
}

void graft_emit_access(graft_emitter *emitter, const graft_kir_variable *memory,
                       graft_kir_value index, graft_kir_type type) {
  if (type.width) {
    const graft_dialect *dialect = emitter->dialect;
    graft_emit_text(emitter, "*(");
    if (memory->storage == GRAFT_KIR_GLOBAL) fprintf(emitter->file, "%s ", dialect->global);
    if (memory->storage == GRAFT_KIR_WORKGROUP) fprintf(emitter->file, "%s ", dialect->shared);
    graft_emit_type(emitter, type);
    graft_emit_text(emitter, " *)&");
  }
  graft_emit_element(emitter, memory, index);
}

static bool fits_int(int64_t integer) { return integer > INT32_MIN && integer <= INT32_MAX; }

/* Whether the constant is printed as a plain int, which C widens where it is used. */
static bool is_plain_int(graft_kir_value constant) {
  const graft_dtype dtype = constant->type.dtype;
  return fits_int(constant->integer) &&
         (dtype == GRAFT_DTYPE_BOOL || dtype == GRAFT_DTYPE_INT32 || dtype == GRAFT_DTYPE_INT64);
}

static void emit_constant(graft_emitter *emitter, graft_kir_value constant) {
  const int64_t integer = constant->integer;
  if (constant->type.dtype == GRAFT_DTYPE_UINT32) {
    fprintf(emitter->file, "0x%" PRIx32 "u", (uint32_t)integer);
    return;
  }
  if (emitter->lacks_int64 && !fits_int(integer)) {
    graft_emit_wide_constant(emitter, constant);
    return;
  }
  if (!is_plain_int(constant)) graft_emit_cast(emitter, constant->type.dtype);
  if (!fits_int(integer)) {
    fprintf(emitter->file, "0x%" PRIx64 "u", (uint64_t)integer);
    return;
  }
  if (integer < 0) graft_emit_text(emitter, "-");
  graft_emit_number(emitter, integer < 0 ? -integer : integer);
}

/* ------------------------------------------------------------------------ Operands */

static bool is_infix(graft_kir_value expr) {
  if (expr->op != GRAFT_KIR_APPLY) return expr->op == GRAFT_KIR_INDEX;
  return expr->type.width || graft_primitive_compares(expr->primitive);
}

static precedence precedence_of(graft_kir_value expr) {
  if (is_infix(expr)) return operators[expr->primitive].binds;
  if (expr->op == GRAFT_KIR_SELECT) return CONDITIONAL;
  if (expr->op == GRAFT_KIR_AND) return LOGICAL_AND;
  if (expr->op == GRAFT_KIR_CONVERT && expr->type.dtype == GRAFT_DTYPE_BOOL) return EQUALITY;
  return UNARY;
}

/* In parentheses if it binds less tightly than `least`. */
static void emit_operand(graft_emitter *emitter, graft_kir_value expr, precedence least) {
  const bool needs_parentheses = precedence_of(expr) < least;
  if (needs_parentheses) graft_emit_text(emitter, "(");
  graft_emit_expr(emitter, expr);
  if (needs_parentheses) graft_emit_text(emitter, ")");
}

/* For a place where its width matters, such as the left of a shift. */
static void emit_typed_operand(graft_emitter *emitter, graft_kir_value expr) {
  const bool may_be_plain_int = precedence_of(expr) < UNARY || expr->op == GRAFT_KIR_LANE_COUNT ||
                                (expr->op == GRAFT_KIR_CONSTANT && is_plain_int(expr));
  if (may_be_plain_int) graft_emit_cast(emitter, expr->type.dtype);
  emit_operand(emitter, expr, UNARY);
}

static void emit_infix(graft_emitter *emitter, graft_kir_value expr, const char *symbol) {
  const precedence binds = precedence_of(expr);
  const bool is_bitwise = binds == BITWISE_AND; /* Compilers warn of `a & b - 1`. */
  emit_operand(emitter, expr->operands[0], is_bitwise ? UNARY : binds);
  graft_emit_text(emitter, symbol);
  emit_operand(emitter, expr->operands[1], is_bitwise ? UNARY : binds + 1);
}

static void emit_call(graft_emitter *emitter, const char *name, uint32_t support,
                      graft_kir_value expr) {
  emitter->support |= support;
  graft_emit_text(emitter, name);
  graft_emit_text(emitter, "(");
  for (int32_t i = 0; i < expr->operand_count; i++) {
    if (i) graft_emit_text(emitter, ", ");
    graft_emit_expr(emitter, expr->operands[i]);
  }
  graft_emit_text(emitter, ")");
}

static void emit_vector_call(graft_emitter *emitter, graft_vector_part function,
                             graft_kir_value expr) {
  graft_vector_use(&emitter->vectors, expr->type, function, emitter->file);
  emit_call(emitter, "", 0, expr);
}

/* ------------------------------------------------------------------------ Ops */

/* Fills in a pattern, whose notation primitive.h gives, and casts it to the result's type. */
static void emit_pattern(graft_emitter *emitter, const char *pattern, graft_kir_value expr) {
  const graft_dtype dtype = expr->operands[0]->type.dtype;
  graft_emit_cast(emitter, expr->type.dtype);
  graft_emit_text(emitter, "(");
  for (const char *at = pattern; *at; at++) {
    if (*at != '$') {
      putc_unlocked(*at, emitter->file);
      continue;
    }
    at++;
    if (*at == '0' || *at == '1')
      emit_typed_operand(emitter, expr->operands[*at - '0']);
    else if (*at == 'B')
      graft_emit_number(emitter, 8 * (int64_t)graft_dtype_size_bytes(dtype));
    else if (*at == 'U')
      graft_emit_text(emitter, graft_emit_type_name(emitter, graft_kir_bits_dtype(dtype)));
    else if (dtype == GRAFT_DTYPE_FLOAT32)
      graft_emit_text(emitter, emitter->dialect->float_suffix);
  }
  graft_emit_text(emitter, ")");
}

/* C leaves a float that is out of range undefined. These give what x86 does. */
#define TRUNCATE(type, limit, sign_bit) \
  "$0 > -" limit " && $0 < " limit " ? (graft_uint64)(" type ")$0 : (graft_uint64)1 << " sign_bit
#define TRUNCATE32 TRUNCATE("int", "2147483648.f", "31")
#define TRUNCATE64 TRUNCATE("graft_int64", "9223372036854775808.f", "63")

static const char *truncation_pattern(const graft_emitter *emitter, graft_dtype to) {
  if (emitter->lacks_int64) /* pairs.c has taken all that goes through an int64. */
    return "$0 > -2147483648.f && $0 < 2147483648.f ? (unsigned)(int)$0 : 1u << 31";
  if (to == GRAFT_DTYPE_UINT64)
    return "$0 >= 0 && $0 < 18446744073709551616.f ? (graft_uint64)$0 : " TRUNCATE64;
  const bool is_narrow = graft_dtype_family(to) == GRAFT_FAMILY_SIGNED && to != GRAFT_DTYPE_INT64;
  return is_narrow ? TRUNCATE32 : TRUNCATE64;
}

static void emit_cast_of_operand(graft_emitter *emitter, graft_kir_value expr) {
  graft_emit_cast(emitter, expr->type.dtype);
  emit_operand(emitter, expr->operands[0], UNARY);
}

static void emit_convert(graft_emitter *emitter, graft_kir_value expr) {
  const graft_dtype from = expr->operands[0]->type.dtype;
  const graft_dtype to = expr->type.dtype;
  if (graft_dtype_family(to) == GRAFT_FAMILY_HALF) graft_emit_cast(emitter, to);
  if (from == GRAFT_DTYPE_FLOAT16) {
    emit_call(emitter, "graft_from_float16", GRAFT_SUPPORT_FLOAT16, expr);
  } else if (to == GRAFT_DTYPE_FLOAT16) {
    emit_call(emitter, "graft_to_float16", GRAFT_SUPPORT_FLOAT16, expr);
  } else if (from == GRAFT_DTYPE_BFLOAT16) {
    emit_call(emitter, "graft_from_bfloat16", GRAFT_SUPPORT_BFLOAT16, expr);
  } else if (to == GRAFT_DTYPE_BFLOAT16) {
    emit_call(emitter, "graft_to_bfloat16", GRAFT_SUPPORT_BFLOAT16, expr);
  } else if (to == GRAFT_DTYPE_BOOL) {
    emit_operand(emitter, expr->operands[0], EQUALITY);
    graft_emit_text(emitter, " != 0");
  } else if (graft_dtype_is_floating(from) && graft_dtype_is_integer(to)) {
    emit_pattern(emitter, truncation_pattern(emitter, to), expr);
  } else {
    emit_cast_of_operand(emitter, expr);
  }
}

/* One side is an unsigned integer. */
static void emit_bitcast(graft_emitter *emitter, graft_kir_value expr) {
  const graft_dtype from = expr->operands[0]->type.dtype;
  const graft_dtype to = expr->type.dtype;
  if (to == GRAFT_DTYPE_FLOAT32)
    emit_call(emitter, "graft_float32", GRAFT_SUPPORT_BITS32, expr);
  else if (to == GRAFT_DTYPE_FLOAT64)
    emit_call(emitter, "graft_float64", GRAFT_SUPPORT_BITS64, expr);
  else if (from == GRAFT_DTYPE_FLOAT32)
    emit_call(emitter, "graft_bits32", GRAFT_SUPPORT_BITS32, expr);
  else if (from == GRAFT_DTYPE_FLOAT64)
    emit_call(emitter, "graft_bits64", GRAFT_SUPPORT_BITS64, expr);
  else
    emit_cast_of_operand(emitter, expr);
}

/* Without int64, no integer may hold an address, and C++ refuses a cast that cuts one. */
static void emit_is_aligned(graft_emitter *emitter, graft_kir_value test) {
  const char *global = emitter->dialect->global;
  if (emitter->lacks_int64)
    fprintf(emitter->file, "!((unsigned)((%s char *)&", global);
  else
    graft_emit_text(emitter, "!((graft_uint64)&");
  graft_emit_expr(emitter, test->operands[0]);
  if (emitter->lacks_int64) fprintf(emitter->file, " - (%s char *)0)", global);
  fprintf(emitter->file, " %% %" PRId64 ")", test->integer);
}

void graft_emit_expr(graft_emitter *emitter, graft_kir_value expr) {
  const graft_dialect *dialect = emitter->dialect;
  const graft_kir_value *in = expr->operands;
  if (emitter->lacks_int64 && graft_emit_pair_expr(emitter, expr)) return;
  switch (expr->op) {
    case GRAFT_KIR_CONSTANT: emit_constant(emitter, expr); break;
    case GRAFT_KIR_READ: graft_emit_name(emitter, expr->variable); break;
    case GRAFT_KIR_LOAD: graft_emit_access(emitter, expr->variable, in[0], expr->type); break;
    case GRAFT_KIR_GROUP_INDEX:
      graft_emit_cast(emitter, expr->type.dtype);
      graft_emit_text(emitter, emitter->has_group_variable ? "group" : dialect->group_index);
      break;
    case GRAFT_KIR_LANE_INDEX:
      graft_emit_cast(emitter, expr->type.dtype);
      graft_emit_text(emitter, dialect->lane_index);
      break;
    case GRAFT_KIR_LANE_COUNT: graft_emit_text(emitter, "GRAFT_LANES"); break;
    case GRAFT_KIR_APPLY:
    case GRAFT_KIR_INDEX:
      if (is_infix(expr))
        emit_infix(emitter, expr, operators[expr->primitive].symbol);
      else
        emit_pattern(emitter, graft_primitive_pattern(expr->primitive, in[0]->type.dtype), expr);
      break;
    case GRAFT_KIR_CONVERT: emit_convert(emitter, expr); break;
    case GRAFT_KIR_BITCAST: emit_bitcast(emitter, expr); break;
    case GRAFT_KIR_CALL:
      emit_call(emitter, graft_kir_signatures[expr->function].name,
                function_support[expr->function], expr);
      break;
    case GRAFT_KIR_MULTIPLY_ADD: emit_vector_call(emitter, GRAFT_VECTOR_MULTIPLY_ADD, expr); break;
    case GRAFT_KIR_SPLAT: emit_vector_call(emitter, GRAFT_VECTOR_SPLAT, expr); break;
    case GRAFT_KIR_INTERLEAVE:
      emit_vector_call(emitter, expr->integer ? GRAFT_VECTOR_HIGH : GRAFT_VECTOR_LOW, expr);
      break;
    case GRAFT_KIR_IS_ALIGNED: emit_is_aligned(emitter, expr); break;
    case GRAFT_KIR_SELECT:
      emit_operand(emitter, in[0], LOGICAL_AND);
      graft_emit_text(emitter, " ? ");
      emit_operand(emitter, in[1], LOGICAL_AND);
      graft_emit_text(emitter, " : ");
      graft_emit_expr(emitter, in[2]);
      break;
    case GRAFT_KIR_AND: emit_infix(emitter, expr, " && "); break;
  }
}
