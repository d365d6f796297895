#include "compiler/emit/support_pairs.h"

#include <assert.h>
#include <string.h>

#include "runtime/base/heap.h"

/* In a text, $ stands for "graft_pair", @ for the dialect's `global`, and ` for its
 * compare_and_swap32. A function calls only those before it. One that is named after a primitive
 * has that primitive's meaning for uint64, and with "_signed", for int64. */
typedef struct pair_function {
  const char *result, *name, *parameters, *body;
} pair_function;

#define UNARY(result, name, body) \
  { result, name, "$ a", body }
#define BINARY(result, name, body) \
  { result, name, "$ a, $ b", body }

/* Each step is exact. Out of range, they give what x86 does, as truncation_pattern's do. */
/* clang-format off */
#define FROM_REAL(type)                                                                            \
  {"$", "of_positive_" type, type " x",                                                            \
   "  unsigned high = (unsigned)(x * 2.32830644e-10f);\n"                                          \
   "  return $_of((unsigned)(x - (" type ")high * 4294967296.f), high);\n"},                       \
  {"$", "of_" type "_signed", type " x",                                                           \
   "  if (!(x > -9223372036854775808.f && x < 9223372036854775808.f)) return $_of(0, 1u << 31);\n" \
   "  return $_negate_if($_of_positive_" type "(x < 0 ? -x : x), x < 0);\n"},                      \
  {"$", "of_" type, type " x",                                                                     \
   "  if (x >= 0 && x < 18446744073709551616.f) return $_of_positive_" type "(x);\n"               \
   "  return $_of_" type "_signed(x);\n"}
/* clang-format on */

static const pair_function functions[] = {
    {"$", "of", "unsigned low, unsigned high",
     "  $ a;\n"
     "  a.low = low;\n"
     "  a.high = high;\n"
     "  return a;\n"},
    {"$", "of_word", "unsigned word", "  return $_of(word, 0);\n"},
    {"$", "of_word_signed", "int word", "  return $_of((unsigned)word, word < 0 ? ~0u : 0);\n"},
    UNARY("unsigned", "low", "  return a.low;\n"),
    UNARY("int", "is_true", "  return (a.low | a.high) != 0;\n"),

    /* ---------------------------------------------------------------------- Bits and order */

    UNARY("$", "bit_not", "  return $_of(~a.low, ~a.high);\n"),
    BINARY("$", "bit_and", "  return $_of(a.low & b.low, a.high & b.high);\n"),
    BINARY("$", "bit_or", "  return $_of(a.low | b.low, a.high | b.high);\n"),
    BINARY("$", "bit_xor", "  return $_of(a.low ^ b.low, a.high ^ b.high);\n"),

    BINARY("int", "eq", "  return (a.low == b.low) & (a.high == b.high);\n"),
    BINARY("int", "ne", "  return !$_eq(a, b);\n"),
    BINARY("int", "lt", "  return (a.high < b.high) | ((a.high == b.high) & (a.low < b.low));\n"),
    BINARY("int", "le", "  return !$_lt(b, a);\n"),
    BINARY("int", "lt_signed",
           "  return ((int)a.high < (int)b.high) | ((a.high == b.high) & (a.low < b.low));\n"),
    BINARY("int", "le_signed", "  return !$_lt_signed(b, a);\n"),
    BINARY("$", "max", "  return $_lt(a, b) ? b : a;\n"),
    BINARY("$", "min", "  return $_lt(a, b) ? a : b;\n"),
    BINARY("$", "max_signed", "  return $_lt_signed(a, b) ? b : a;\n"),
    BINARY("$", "min_signed", "  return $_lt_signed(a, b) ? a : b;\n"),

    /* The bits that cross are shifted in two steps, since C has no shift by 32. */
    BINARY("$", "shift_left",
           "  unsigned count = b.low & 31, low = a.low << count;\n"
           "  if (b.high | b.low >> 6) return $_of(0, 0);\n"
           "  if (b.low & 32) return $_of(0, low);\n"
           "  return $_of(low, a.high << count | a.low >> 1 >> (31 - count));\n"),
    BINARY("$", "shift_right",
           "  unsigned count = b.low & 31, high = a.high >> count;\n"
           "  if (b.high | b.low >> 6) return $_of(0, 0);\n"
           "  if (b.low & 32) return $_of(high, 0);\n"
           "  return $_of(a.low >> count | a.high << 1 << (31 - count), high);\n"),
    BINARY("$", "shift_right_signed",
           "  $ sign = $_of(0 - (a.high >> 31), 0 - (a.high >> 31));\n"
           "  return $_bit_xor($_shift_right($_bit_xor(a, sign), b), sign);\n"),

    /* ---------------------------------------------------------------------- Arithmetic */

    BINARY("$", "add",
           "  return $_of(a.low + b.low, a.high + b.high + (a.low + b.low < a.low));\n"),
    BINARY("$", "sub", "  return $_of(a.low - b.low, a.high - b.high - (a.low < b.low));\n"),
    UNARY("$", "neg", "  return $_sub($_of(0, 0), a);\n"),
    {"$", "negate_if", "$ a, unsigned condition", "  return condition ? $_neg(a) : a;\n"},
    UNARY("$", "abs_signed", "  return $_negate_if(a, a.high >> 31);\n"),

    /* From products of 16 bits. No sum overflows. */
    {"$", "product", "unsigned a, unsigned b",
     "  unsigned first = (a >> 16) * (b & 0xffffu) + ((a & 0xffffu) * (b & 0xffffu) >> 16);\n"
     "  unsigned second = (a & 0xffffu) * (b >> 16) + (first & 0xffffu);\n"
     "  return $_of(a * b, (a >> 16) * (b >> 16) + (first >> 16) + (second >> 16));\n"},
    BINARY("$", "mul",
           "  $ lows = $_product(a.low, b.low);\n"
           "  return $_of(lows.low, lows.high + a.low * b.high + a.high * b.low);\n"),

    /* Indices fit one word. Otherwise the low word of the quotient takes a long division. */
    BINARY("$", "div",
           "  if (!$_is_true(b)) return b;\n"
           "  if (!(a.high | b.high)) return $_of(a.low / b.low, 0);\n"
           "  unsigned low = 0, high = b.high ? 0 : a.high / b.low;\n"
           "  $ rest = $_of(a.high - high * b.low, 0);\n"
           "  for (int bit = 31; bit >= 0; bit--) {\n"
           "    rest = $_add(rest, rest);\n"
           "    rest.low |= a.low >> bit & 1;\n"
           "    int fits = $_le(b, rest);\n"
           "    if (fits) rest = $_sub(rest, b);\n"
           "    low = 2 * low + (unsigned)fits;\n"
           "  }\n"
           "  return $_of(low, high);\n"),
    BINARY("$", "rem",
           "  if (!$_is_true(b)) return b;\n"
           "  if (!(a.high | b.high)) return $_of(a.low % b.low, 0);\n"
           "  return $_sub(a, $_mul($_div(a, b), b));\n"),
    BINARY("$", "div_signed",
           "  $ size = $_div($_abs_signed(a), $_abs_signed(b));\n"
           "  return $_negate_if(size, (a.high ^ b.high) >> 31);\n"),
    BINARY("$", "rem_signed",
           "  return $_negate_if($_rem($_abs_signed(a), $_abs_signed(b)), a.high >> 31);\n"),

    /* ---------------------------------------------------------------------- Floats */

    /* Two pieces of 24 bits are exact, so only their sum rounds. From 2^48 on, the lowest 16 bits
     * can only break a tie, and one bit stands for them. */
    UNARY("float", "to_float",
          "  int is_large = a.high >> 16 != 0;\n"
          "  if (is_large)\n"
          "    a = $_of(a.high << 16 | a.low >> 16 | ((a.low & 0xffffu) != 0), a.high >> 16);\n"
          "  float upper = (float)(int)(a.high << 8 | a.low >> 24) * 16777216.f;\n"
          "  return (upper + (float)(int)(a.low & 0xffffffu)) * (is_large ? 65536.f : 1.f);\n"),
    UNARY("float", "to_float_signed",
          "  float size = $_to_float($_abs_signed(a));\n"
          "  return a.high >> 31 ? -size : size;\n"),
    FROM_REAL("float"),

    /* The rest of these are for a device that has float64 all the same. */
    UNARY("double", "to_double", "  return (double)a.high * 4294967296.f + (double)a.low;\n"),
    UNARY("double", "to_double_signed",
          "  return (double)(int)a.high * 4294967296.f + (double)a.low;\n"),
    FROM_REAL("double"),
    UNARY("double", "as_double",
          "  union { $ bits; double real; } both;\n"
          "  both.bits = a;\n"
          "  return both.real;\n"),
    {"$", "bits", "double real",
     "  union { $ bits; double real; } both;\n"
     "  both.real = real;\n"
     "  return both.bits;\n"},
    UNARY("$", "reflect", "  return a.high >> 31 ? $_of(~a.low, a.high ^ 0x7fffffffu) : a;\n"),
    {"$", "rank64", "double real, int is_nan_lowest",
     "  $ nan = is_nan_lowest ? $_of(~0u, ~0u) : $_of(0, 0x7ff80000u);\n"
     "  return $_reflect(real == real ? $_bits(real) : nan);\n"},
    UNARY("double", "unrank64",
          "  $ bits = $_reflect(a);\n"
          "  return $_as_double(~(bits.low & bits.high) ? bits : $_of(0, 0x7ff80000u));\n"),

    /* ---------------------------------------------------------------------- The rest */

    /* The bits of graft_random, in support.c. */
    {"$", "random", "$ seed, $ offset, $ count",
     "  $ first = $_of(count.low, count.high & ~0x40000000u), second = offset;\n"
     "#ifdef __clang__\n#pragma unroll\n#endif\n"
     "  for (unsigned turn = 0; turn < 10; turn++) {\n"
     "    $ left = $_product(first.low, 0xd2511f53u), right = $_product(second.low, 0xcd9e8d57u);\n"
     "    first = $_of(right.high ^ first.high ^ (seed.low + turn * 0x9e3779b9u), right.low);\n"
     "    second = $_of(left.high ^ second.high ^ (seed.high + turn * 0xbb67ae85u), left.low);\n"
     "  }\n"
     "  return count.high >> 30 & 1 ? second : first;\n"},

    /* An offset, as whole blocks of 2^26 elements and the rest. Neither has the other's sign. */
    UNARY("int", "blocks",
          "  if (a.high >> 31) a = $_add(a, $_of(0x3ffffffu, 0));\n"
          "  return (int)(a.high << 6 | a.low >> 26);\n"),
    UNARY("int", "past_blocks", "  return (int)(a.low - ((unsigned)$_blocks(a) << 26));\n"),

    /* Each update passes on its own carry, so the sum is whole once all of them are done. */
    {"unsigned", "add_to_word", "@unsigned *word, unsigned term",
     "  unsigned guess = 0, seen;\n"
     "  while (term && (seen = `(word, guess, guess + term)) != guess) guess = seen;\n"
     "  return guess;\n"},
    {"void", "atomic_add", "@$ *sum, $ term",
     "  unsigned old = $_add_to_word(&sum->low, term.low);\n"
     "  $_add_to_word(&sum->high, term.high + (old + term.low < old));\n"},
};

enum { FUNCTION_COUNT = GRAFT_COUNT_OF(functions) };
_Static_assert(FUNCTION_COUNT <= 8 * sizeof(graft_pair_uses), "each function needs a bit");

/* -1 if there is none. `name` need not end after `length`. */
static int32_t find(const char *name, size_t length, const char *suffix) {
  for (int32_t i = 0; i < FUNCTION_COUNT; i++)
    if (!strncmp(functions[i].name, name, length) && !strcmp(functions[i].name + length, suffix))
      return i;
  return -1;
}

void graft_pair_use(graft_pair_uses *uses, const char *name, const char *suffix, FILE *file) {
  int32_t number = find(name, strlen(name), suffix);
  if (number < 0) number = find(name, strlen(name), "");
  assert(number >= 0);
  *uses |= UINT64_C(1) << number;
  fprintf(file, "graft_pair_%s", functions[number].name);
}

static graft_pair_uses with_callees(graft_pair_uses uses) {
  for (int32_t i = FUNCTION_COUNT - 1; i >= 0; i--) {
    if (!(uses >> i & 1)) continue;
    for (const char *name = functions[i].body; (name = strstr(name, "$_"));) {
      name += strlen("$_");
      const int32_t callee = find(name, strcspn(name, "("), "");
      assert(callee >= 0 && callee < i);
      uses |= UINT64_C(1) << callee;
    }
  }
  return uses;
}

static void write_text(const char *text, const graft_dialect *dialect, FILE *file) {
  for (; *text; text++) {
    if (*text == '$')
      fputs("graft_pair", file);
    else if (*text == '@')
      fprintf(file, "%s%s", dialect->global, *dialect->global ? " " : "");
    else if (*text == '`')
      fputs(dialect->compare_and_swap32, file);
    else
      putc_unlocked(*text, file);
  }
}

void graft_pair_define(graft_pair_uses uses, const graft_dialect *dialect, FILE *file) {
  fputs("typedef struct { unsigned low, high; } graft_pair;\n", file);
  uses = with_callees(uses);
  for (int32_t i = 0; i < FUNCTION_COUNT; i++) {
    if (!(uses >> i & 1)) continue;
    const pair_function *own = &functions[i];
    const char *const parts[] = {" ",     own->result, " $_", own->name, "(", own->parameters,
                                 ") {\n", own->body,   "}\n"};
    fputs(dialect->function, file);
    for (size_t part = 0; part < GRAFT_COUNT_OF(parts); part++)
      write_text(parts[part], dialect, file);
  }
}
