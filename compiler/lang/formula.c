/* Evaluates a formula as it reads it. */
#include "compiler/lang/formula.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#include "runtime/base/heap.h"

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
static bool read_statement(reader *in);

static bool is_live(const reader *in) { return !in->is_skipping && !in->formula->program->failure; }

static void skip_spaces(reader *in) {
  while (*in->at == ' ') in->at++;
}

static bool accept(reader *in, const char *token) {
  skip_spaces(in);
  const char *at = in->at;
  while (*token && *at == *token) at++, token++;
  if (*token || in->formula->program->failure) return false;
  in->at = at;
  return true;
}

static void expect(reader *in, const char *token) {
  if (!accept(in, token)) graft_term_fail(in->formula, "a formula is malformed");
}

/* Not by isalnum, which obeys the locale. */
static bool is_in_word(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

static word read_word(reader *in) {
  skip_spaces(in);
  const char *start = in->at;
  while (is_in_word(*in->at)) in->at++;
  return (word){start, (size_t)(in->at - start)};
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

/* Not by strtod, which obeys the locale. Exact digits and one exact power round correctly. */
static graft_term read_number(reader *in) {
  int64_t digits = 0;
  long exponent = 0;
  bool is_real = false;
  for (; isdigit((unsigned char)*in->at) || *in->at == '.'; in->at++) {
    if (*in->at == '.') {
      is_real = true;
    } else if (digits > (INT64_MAX - 9) / 10) {
      return graft_term_fail(in->formula, "a number has too many digits");
    } else {
      digits = digits * 10 + (*in->at - '0');
      exponent -= is_real;
    }
  }
  if (*in->at == 'e') {
    char *end;
    exponent += (int16_t)strtol(in->at + 1, &end, 10);
    in->at = end;
    is_real = true;
  }
  double power = pow(10, (double)labs(exponent));
  if (is_real)
    return graft_term_of_literal(exponent < 0 ? (double)digits / power : (double)digits * power);
  graft_term number = graft_term_of_integer(digits);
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
  skip_spaces(in);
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
  const graft_primitive primitive = graft_primitive_named(name.text, name.length);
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
  if (is_word(name, "inf")) return graft_term_of_literal(INFINITY);
  if (is_word(name, "nan")) return graft_term_of_literal(NAN);
  if (is_word(name, "pi")) return graft_term_of_literal(3.141592653589793);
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

/* What follows `for`. The body is read once for each item, and skipped if there is none. */
static void read_loop(reader *in) {
  word name = read_word(in);
  expect(in, "in ");
  graft_term list = read_expression(in);
  expect(in, "{");
  if (is_live(in) && list.kind != GRAFT_TERM_LIST)
    graft_term_fail(in->formula, "a list was expected");
  const reader body = *in;
  int32_t count = is_live(in) ? list.count : 0, turn = 0;
  do {
    *in = body;
    in->is_skipping = !count;
    if (count) add_name(in->formula, name, list.items[turn]);
    while (read_statement(in)) {
    }
  } while (++turn < count);
  in->is_skipping = body.is_skipping;
  expect(in, "}");
}

/* Returns false unless a statement comes next, and has then read nothing. */
static bool read_statement(reader *in) {
  if (accept(in, "for ")) {
    read_loop(in);
    return true;
  }
  const char *start = in->at;
  word name = read_word(in);
  bool writes = accept(in, ":=");
  if (!name.length || !(writes || accept(in, "= "))) {
    in->at = start;
    return false;
  }
  graft_term value = read_expression(in);
  expect(in, ";");
  if (in->is_skipping) return true;
  graft_name *target = writes ? find(in->formula, name) : add_name(in->formula, name, value);
  if (!target) graft_term_fail(in->formula, "a formula has an unknown name");
  if (target && writes) {
    target->written = value;
    target->write_turn = ++in->formula->write_count;
  }
  return target;
}

graft_term graft_formula_evaluate(graft_formula *formula, const char *text) {
  reader in = {formula, text, false};
  while (read_statement(&in)) {
  }
  graft_term results = read_list(&in, "");
  return *in.at ? graft_term_fail(formula, "a formula is malformed") : results;
}
