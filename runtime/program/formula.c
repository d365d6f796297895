/* Evaluates a formula as it reads it. */
#include "formula.h"

#include <ctype.h>
#include <math.h>

#include "../heap.h"

typedef struct reader {
  graft_formula *formula;
  const char *at;
  bool is_skipping; /* Reads, and evaluates nothing. */
} reader;

typedef struct word {
  const char *text;
  size_t length;
} word;

static const graft_term none;

static graft_term read_expression(reader *in);

static bool is_live(const reader *in) { return !in->is_skipping && !in->formula->program->failure; }

static bool accept(reader *in, const char *token) {
  in->at += strspn(in->at, " ");
  size_t length = strlen(token);
  if (in->formula->program->failure || strncmp(in->at, token, length) != 0) return false;
  in->at += length;
  return true;
}

static void expect(reader *in, const char *token) {
  if (!accept(in, token)) graft_term_fail(in->formula, "a formula is malformed");
}

static word read_word(reader *in) {
  in->at += strspn(in->at, " ");
  word found = {in->at,
                strspn(in->at, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789")};
  in->at += found.length;
  return found;
}

static bool is_word(word given, const char *text) {
  return !strncmp(given.text, text, given.length) && !text[given.length];
}

static graft_name *add_name(graft_formula *formula, word name, graft_term value) {
  graft_name *added = graft_program_take(formula->program, 1, sizeof *added);
  if (!added) return NULL;
  *added = (graft_name){
      .earlier = formula->newest, .text = name.text, .length = name.length, .value = value};
  return formula->newest = added;
}

graft_name *graft_formula_bind(graft_formula *formula, const char *name, graft_term value) {
  return add_name(formula, (word){name, strlen(name)}, value);
}

static graft_name *find(const graft_formula *formula, word wanted) {
  graft_name *name = formula->newest;
  while (name &&
         (name->length != wanted.length || memcmp(name->text, wanted.text, wanted.length) != 0))
    name = name->earlier;
  if (name) name->is_mentioned = true;
  return name;
}

/* Not by strtod, which obeys the locale. Exact digits and one division round correctly. */
static graft_term read_number(reader *in) {
  int64_t digits = 0;
  double scale = 0;
  for (; isdigit((unsigned char)*in->at) || *in->at == '.'; in->at++) {
    scale = *in->at == '.' ? 1 : scale * 10;
    if (*in->at != '.') digits = digits * 10 + (*in->at - '0');
  }
  graft_term number = graft_term_of_integer(digits);
  if (scale)
    number.number = (graft_value){.kind = GRAFT_KIND_FLOAT, .real = (double)digits / scale};
  number.is_literal = true;
  return number;
}

static graft_term read_text(reader *in) {
  size_t length = strcspn(in->at, "'");
  char *text = graft_program_take(in->formula->program, length + 1, 1);
  if (text) memcpy(text, in->at, length);
  in->at += length;
  expect(in, "'");
  return text ? (graft_term){GRAFT_TERM_TEXT, .text = text} : none;
}

/* Up to `closer`, or to the end if that is empty. */
static graft_term read_list(reader *in, const char *closer) {
  graft_term read[GRAFT_MAX_FORMULA_ARGS], *items;
  int32_t count = 0;
  in->at += strspn(in->at, " ");
  if (*in->at != *closer) do
      read[count++] = read_expression(in);
    while (count < GRAFT_MAX_FORMULA_ARGS && accept(in, ","));
  expect(in, closer);
  graft_term list = graft_term_list(in->formula, count, &items);
  if (items) memcpy(items, read, (size_t)count * sizeof *items);
  return list;
}

static graft_term call_macro(graft_formula *formula, const char *definition, graft_term args) {
  reader in = {formula, strchr(definition, '(') + 1, false};
  graft_name *outer = formula->newest;
  for (int32_t i = 0; i < args.count; i++) {
    add_name(formula, read_word(&in), args.items[i]);
    expect(&in, i + 1 < args.count ? "," : "");
  }
  expect(&in, ")");
  graft_term results = graft_formula_evaluate(formula, in.at);
  formula->newest = outer;
  return results.count == 1 ? results.items[0] : results;
}

static graft_term call(graft_formula *formula, word name, graft_term args) {
  graft_primitive primitive = graft_primitive_named(name.text, name.length);
  if (primitive != GRAFT_PRIMITIVE_COUNT && args.count == graft_primitive_arity(primitive))
    return graft_term_apply(formula, primitive, args.items[0], args.items[args.count - 1]);
  graft_term result;
  if (graft_builtin_call(formula, name.text, name.length, args.items, args.count, &result))
    return result;
  const char *macro = graft_macro_find(name.text, name.length);
  return macro ? call_macro(formula, macro, args)
               : graft_term_fail(formula, "a formula calls an unknown function");
}

static graft_term read_named(reader *in) {
  word name = read_word(in);
  if (!name.length) return graft_term_fail(in->formula, "a formula is malformed");
  if (accept(in, "(")) {
    graft_term args = read_list(in, ")");
    return is_live(in) ? call(in->formula, name, args) : none;
  }
  const graft_name *bound = find(in->formula, name);
  if (bound) return bound->value;
  graft_dtype dtype = graft_dtype_named(name.text, name.length);
  if (dtype) return (graft_term){GRAFT_TERM_DTYPE, .dtype = dtype};
  if (is_word(name, "inf"))
    return (graft_term){GRAFT_TERM_NUMBER, true,
                        .number = {.kind = GRAFT_KIND_FLOAT, .real = INFINITY}};
  return is_word(name, "none") || in->is_skipping
             ? none
             : graft_term_fail(in->formula, "a formula has an unknown name");
}

static graft_term item_of(graft_formula *formula, graft_term list, graft_term index) {
  if (list.kind != GRAFT_TERM_LIST || index.kind != GRAFT_TERM_NUMBER ||
      index.number.kind != GRAFT_KIND_INT || index.number.integer < -list.count ||
      index.number.integer >= list.count)
    return graft_term_fail(formula, "a list has no such item");
  return list.items[(index.number.integer + list.count) % list.count];
}

static graft_term read_operand(reader *in) {
  graft_term value;
  if (accept(in, "(")) {
    value = read_expression(in);
    expect(in, ")");
  } else if (accept(in, "[")) {
    value = read_list(in, "]");
  } else if (accept(in, "'")) {
    value = read_text(in);
  } else {
    value = isdigit((unsigned char)*in->at) ? read_number(in) : read_named(in);
  }
  while (accept(in, "[")) {
    graft_term index = read_expression(in);
    expect(in, "]");
    if (is_live(in)) value = item_of(in->formula, value, index);
  }
  return value;
}

static graft_term read_prefixed(reader *in) {
  bool negates = accept(in, "-"), denies = !negates && accept(in, "!");
  if (!negates && !denies && !accept(in, "~")) return read_operand(in);
  graft_term value = read_prefixed(in);
  if (!is_live(in)) return none;
  if (denies && value.kind != GRAFT_TERM_TENSOR)
    return graft_term_of_bool(!graft_term_is_true(in->formula, value));
  if (denies)
    value = graft_term_of_tensor(graft_term_as_tensor(in->formula, value, GRAFT_DTYPE_BOOL));
  return graft_term_apply(in->formula, negates ? GRAFT_PRIMITIVE_neg : GRAFT_PRIMITIVE_bit_not,
                          value, value);
}

static const struct {
  const char *token;
  int32_t tightness;
  graft_primitive primitive;
  bool swaps;
} operators[] = {
    {"|", 1, GRAFT_PRIMITIVE_bit_or, false},  {"^", 2, GRAFT_PRIMITIVE_bit_xor, false},
    {"&", 3, GRAFT_PRIMITIVE_bit_and, false}, {"==", 4, GRAFT_PRIMITIVE_eq, false},
    {"!=", 4, GRAFT_PRIMITIVE_ne, false},     {"<=", 5, GRAFT_PRIMITIVE_le, false},
    {"<", 5, GRAFT_PRIMITIVE_lt, false},      {">=", 5, GRAFT_PRIMITIVE_le, true},
    {">", 5, GRAFT_PRIMITIVE_lt, true},       {"+", 6, GRAFT_PRIMITIVE_add, false},
    {"-", 6, GRAFT_PRIMITIVE_sub, false},     {"*", 7, GRAFT_PRIMITIVE_mul, false},
    {"/", 7, GRAFT_PRIMITIVE_div, false},     {"%", 7, GRAFT_PRIMITIVE_rem, false},
};

static graft_term read_infix(reader *in, int32_t least_tightness) {
  graft_term left = read_prefixed(in);
  for (;;) {
    size_t i = 0;
    while (i < GRAFT_COUNT_OF(operators) &&
           (operators[i].tightness < least_tightness || !accept(in, operators[i].token)))
      i++;
    if (i == GRAFT_COUNT_OF(operators)) return left;
    graft_term right = read_infix(in, operators[i].tightness + 1);
    if (is_live(in))
      left = graft_term_apply(in->formula, operators[i].primitive,
                              operators[i].swaps ? right : left, operators[i].swaps ? left : right);
  }
}

static graft_term read_expression(reader *in) {
  graft_term condition = read_infix(in, 0);
  if (!accept(in, "?")) return condition;
  bool was_skipping = in->is_skipping,
       holds = is_live(in) && graft_term_is_true(in->formula, condition);
  in->is_skipping = was_skipping || !holds;
  graft_term then = read_expression(in);
  expect(in, ":");
  in->is_skipping = was_skipping || holds;
  graft_term otherwise = read_expression(in);
  in->is_skipping = was_skipping;
  return holds ? then : otherwise;
}

/* Returns false, having read nothing, unless a statement comes next. */
static bool read_statement(reader *in) {
  const char *start = in->at;
  word name = read_word(in);
  bool writes = accept(in, ":=");
  if (!name.length || !(writes || accept(in, "= "))) {
    in->at = start;
    return false;
  }
  graft_term value = read_expression(in);
  expect(in, ";");
  graft_name *target = writes ? find(in->formula, name) : add_name(in->formula, name, value);
  if (!target) graft_term_fail(in->formula, "a formula has an unknown name");
  if (target && writes) target->written = value;
  return target;
}

graft_term graft_formula_evaluate(graft_formula *formula, const char *text) {
  reader in = {formula, text, false};
  while (read_statement(&in)) {
  }
  graft_term results = read_list(&in, "");
  return *in.at ? graft_term_fail(formula, "a formula is malformed") : results;
}
