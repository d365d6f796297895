/* The language of formulas: what its parser refuses, and what its constructs mean. */
#include "compiler/lang/formula.h"

#include <string.h>

#include "compiler/lang/parser/parser.h"
#include "runtime/base/heap.h"
#include "runtime/base/testing.h"

#define OP(body) "op f(n) on numbers as raw " body

static const char prelude[] =
    "def twice(f(x), x) = f(f(x));\n"
    "def pair(x) = x, x + 1;\n";

static graft_parser *parse(const char *text, const char **out_error) {
  graft_parser *parser = graft_parser_create();
  GRAFT_EXPECT(!graft_parser_add(parser, "prelude", prelude, true));
  *out_error = graft_parser_add(parser, "file", text, false);
  return parser;
}

static void expect_error(const char *error, const char *wanted) {
  if (error && !strcmp(error, wanted)) return;
  fprintf(stderr, "expected \"%s\", got \"%s\"\n", wanted, error ? error : "no error");
  abort();
}

static void refuses_mistakes_with_their_line(void) {
  static const char *const cases[][2] = {
      /* In a branch that is never taken. */
      {OP("=\n false ? m : n;"), "file:2: error: unknown name 'm'"},
      {OP("=\n\n false ? epx(n) : n;"), "file:3: error: unknown function 'epx'"},
      {OP("= false ? exp(n, n) : n;"), "file:1: error: 'exp' takes 1 argument, not 2"},
      {OP("= false ? cast(n) : n;"), "file:1: error: 'cast' takes 2 arguments, not 1"},
      {OP("= false ? pair() : n;"), "file:1: error: 'pair' takes 1 argument, not 0"},
      {OP("= false ? reduce(n, 0, AD) : n;"), "file:1: error: unknown name 'AD'"},
      {OP("{ for i in [] { chek(i); } return n; }"), "file:1: error: unknown function 'chek'"},
      /* Scope is lexical. */
      {"def g() = n;\n" OP("= g();"), "file:1: error: unknown name 'n'"},
      {"def g() = out;", "file:1: error: unknown name 'out'"},
      {OP("{ for i in [n] { j = i; n := j; } return j; }"), "file:1: error: unknown name 'j'"},
      {OP("= [i for i in [n]] + [i];"), "file:1: error: unknown name 'i'"},
      {"with (m) { def g() = m; " OP("= g() + n;") " }\n" OP("= g();"),
       "file:2: error: unknown function 'g'"},
      /* What is never used is likely to be misspelt or forgotten. */
      {OP("{ total = n;\n totl = total + 1; return total; }"),
       "file:2: error: 'totl' is never used"},
      {OP("= 1;"), "file:1: error: 'n' is never used"},
      {"def g(x) = g(x);", "file:1: error: 'g' is never used"},
      {"op f(_n) on numbers as raw = _n;", "file:1: error: '_n' is marked as unused"},
      /* Functions as arguments. */
      {OP("= twice((a, b) => a + b, n);"),
       "file:1: error: this lambda has 2 parameters, but needs 1"},
      {OP("= twice(n, n);"), "file:1: error: expected a lambda or the name of a 'def', found 'n'"},
      {"def g(h(x)) = h(1, 2);", "file:1: error: 'h' takes 1 argument, not 2"},
      {"def g(h(x)) = h;", "file:1: error: unknown name 'h'"},
      /* The rest. */
      {"def exp(x) = x;", "file:1: error: there is a function 'exp' already"},
      {OP("{ a, b, c = pair(n); return a + b + c; }"),
       "file:1: error: there are 3 names for 2 values"},
      {OP("{ n = 1; }"), "file:1: error: 'n' is an argument of the op: use ':=', or another name"},
      {OP("{ m = n; m := 1; }"), "file:1: error: 'm' is no argument of the op"},
      {OP("{ stage shapes = out + n; }"),
       "file:1: error: only the stage 'results' can use 'out' and ':='"},
      {OP("= counts + n;"), "file:1: error: 'counts' needs the stages 'counts' and 'shapes'"},
      {OP("= (n;"), "file:1: error: expected ')', found ';'"},
      {OP("= n"), "file:1: error: expected ';', found the end of the file"},
      {OP("= n + 1x;"), "file:1: error: '1x' is malformed or out of range"},
      {OP("= 'n;"), "file:1: error: the text has no closing quote"},
      {"# $\n$", "file:2: error: unexpected character '$'"},
  };
  for (size_t i = 0; i < GRAFT_COUNT_OF(cases); i++) {
    const char *error;
    graft_parser *parser = parse(cases[i][0], &error);
    expect_error(error, cases[i][1]);
    graft_parser_release(parser);
  }
}

static void keeps_functions_to_their_file(void) {
  const char *error;
  graft_parser *parser = parse("def g(x) = x;" OP("= g(n);"), &error);
  GRAFT_EXPECT(!error);
  expect_error(graft_parser_add(parser, "next", OP("= g(n);"), false),
               "next:1: error: unknown function 'g'");
  graft_parser_release(parser);

  parser = parse(OP("= pair(n);"), &error);
  expect_error(graft_parser_finish(parser), "prelude:1: error: 'twice' is never used");
  graft_parser_release(parser);
}

/* An op that took another's argument without using it would give a wrong result. */
static void lets_an_op_know_only_the_arguments_that_it_uses(void) {
  const char *error;
  graft_parser *parser = parse(
      "with (a, b) { def g() = a; op f(_c) on numbers as raw = g(); op h() on reals as raw = b; }",
      &error);
  GRAFT_EXPECT(!error);
  const graft_formulas formulas = graft_parser_formulas(parser);
  const graft_lowering *f = &formulas.lowerings[0], *h = &formulas.lowerings[1];
  GRAFT_EXPECT(!strcmp(f->op, "aten::f") && f->argument_count == 2 && h->argument_count == 1);
  const graft_op_argument *known = &formulas.arguments[f->first_argument];
  GRAFT_EXPECT(!strcmp(known[0].name, "a") && !known[0].is_ignored);
  GRAFT_EXPECT(!strcmp(known[1].name, "c") && known[1].is_ignored);
  GRAFT_EXPECT(!strcmp(formulas.arguments[h->first_argument].name, "b"));
  graft_parser_release(parser);
}

/* The integer that the file's op gives for n = 3, or minus the line at which it declines. */
static int64_t evaluate(const char *text) {
  const char *error;
  graft_parser *parser = parse(text, &error);
  if (error) expect_error(error, "");
  const graft_formulas formulas = graft_parser_formulas(parser);
  graft_arena arena;
  graft_arena_init(&arena);
  graft_program program = {.arena = &arena};
  graft_formula formula = {.formulas = &formulas, .program = &program};
  formula.arguments[formulas.arguments[0].index].value = graft_term_of_integer(3);
  const graft_term values = graft_formula_evaluate(&formula, formulas.lowerings[0].results);
  GRAFT_EXPECT(program.failure || values.items[0].number.kind == GRAFT_KIND_INT);
  const int64_t result =
      program.failure ? -formula.failed_at->line : values.items[0].number.integer;
  graft_arena_release(&arena);
  graft_parser_release(parser);
  return result;
}

static void evaluates_each_construct(void) {
  static const struct {
    const char *text;
    int64_t result;
  } cases[] = {
      {OP("= 20 - n - 2 * -n % 4;"), 19},
      {OP("= n > 2 & !(n >= 4) ? [5, 6, 7][-1] : 1 / 0;"), 7},
      {OP("{ total = 0; for i in range(0, n) { total = 10 * total + i + 1; } return total; }"),
       123},
      {OP("= [i * n for i in [1, 2, 3] if i != 2][1];"), 9},
      {OP("= [[i + j for j in [10, 20]] for i in [1, n]][1][0];"), 13},
      {OP("{ a, b = pair(n); a, b = [b, a]; return 10 * a + b; }"), 43},
      {"def factorial(k) = k ? k * factorial(k - 1) : 1;" OP("= factorial(n + 2);"), 120},
      /* A lambda sees the `x` around it, and not that of `twice`. */
      {OP("{ x = 100; return twice(y => x + y, n); }"), 203},
      {OP("= twice(a => twice(b => a + b, 1), n);"), 15},
      {"def square(x) = x * x; def on(g(x), x) = twice(g, x);" OP("= on(square, n);"), 81},
      /* A callee's locals are its own, and a value may have the name of a function. */
      {"def g(x) { x = x + 1; return x; }" OP("{ x = n; max = g(x); return max(x, max) * x; }"),
       12},
      {OP("{ decline if n != 3; decline unless n; return n; }"), 3},
      {OP("{\n decline unless n;\n decline if n == 3;\n return n; }"), -3},
      {"def g(x) =\n x ? decline : x;\n" OP("= g(n);"), -2},
      {OP("{\n a, b = [n];\n return a + b; }"), -2},
      {"def endless(x) = endless(x);\n" OP("= endless(n);"), -1},
  };
  for (size_t i = 0; i < GRAFT_COUNT_OF(cases); i++) {
    if (evaluate(cases[i].text) == cases[i].result) continue;
    fprintf(stderr, "%s\ngives %lld\n", cases[i].text, (long long)evaluate(cases[i].text));
    abort();
  }
}

int main(void) {
  GRAFT_RUN(refuses_mistakes_with_their_line);
  GRAFT_RUN(keeps_functions_to_their_file);
  GRAFT_RUN(lets_an_op_know_only_the_arguments_that_it_uses);
  GRAFT_RUN(evaluates_each_construct);
}
