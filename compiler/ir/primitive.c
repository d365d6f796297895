#include "compiler/ir/primitive.h"

static const struct {
  const char *name;
  int32_t arity;
  const char *real, *signed_integer, *unsigned_integer, *boolean;
} table[GRAFT_PRIMITIVE_COUNT] = {
#define NAMED(word) [GRAFT_PRIMITIVE_##word] = {.name = #word}
#define ROW(word, ...) [GRAFT_PRIMITIVE_##word] = {#word, __VA_ARGS__},
#define HIGH_LEVEL(word) NAMED(word),
#define UNARY(word) ROW(word, 1, #word "$f($0)", NULL, NULL, NULL)
#define BINARY(word) ROW(word, 2, #word "$f($0, $1)", NULL, NULL, NULL)
    NAMED(input),
    NAMED(iota),
    NAMED(view),
    NAMED(constant),
    NAMED(parameter),
    NAMED(draw),
    NAMED(reduce),
    NAMED(turn),
    NAMED(carried),
    NAMED(loop),
    NAMED(loop_result),
    NAMED(result),
    NAMED(gather),
    NAMED(concatenate),
    NAMED(scatter),
    NAMED(output),
    NAMED(convert),
    NAMED(select),
    NAMED(check),
    NAMED(materialize),
    NAMED(random),
    NAMED(real),
    NAMED(imag),
    NAMED(complex),
    GRAFT_HIGH_LEVEL(HIGH_LEVEL) GRAFT_ARITHMETIC(ROW) GRAFT_COMPARISONS(ROW)
        GRAFT_MATHS(UNARY, BINARY)};

const char *graft_primitive_name(graft_primitive primitive) { return table[primitive].name; }

int32_t graft_primitive_arity(graft_primitive primitive) { return table[primitive].arity; }

const char *graft_primitive_pattern(graft_primitive primitive, graft_dtype operands) {
  switch (graft_dtype_family(operands)) {
    case GRAFT_FAMILY_REAL: return table[primitive].real;
    case GRAFT_FAMILY_SIGNED: return table[primitive].signed_integer;
    case GRAFT_FAMILY_UNSIGNED: return table[primitive].unsigned_integer;
    case GRAFT_FAMILY_BOOL: return table[primitive].boolean;
    default: return NULL;
  }
}

static bool takes_complex(graft_primitive primitive) {
#define CASE(word) case GRAFT_PRIMITIVE_##word:
  switch (primitive) {
    GRAFT_COMPLEX_ARITHMETIC(CASE)
    case GRAFT_PRIMITIVE_add:
    case GRAFT_PRIMITIVE_sub:
    case GRAFT_PRIMITIVE_neg: return true;
    default: return false;
  }
}

graft_dtype graft_primitive_result(graft_primitive primitive, graft_dtype operands) {
  const bool is_complex = graft_dtype_is_complex(operands);
  if (is_complex ? !takes_complex(primitive) || operands == GRAFT_DTYPE_COMPLEX32
                 : !graft_primitive_pattern(primitive, operands))
    return GRAFT_DTYPE_UNKNOWN;
  if (graft_primitive_compares(primitive)) return GRAFT_DTYPE_BOOL;
  return primitive == GRAFT_PRIMITIVE_abs ? graft_dtype_real(operands) : operands;
}
