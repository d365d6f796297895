/* Translates one instruction, by filling in its row of the table. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "instructions.h"
#include "translator.h"

enum { MAX_OPERANDS = 16 };

typedef struct operand {
  enum { OPERAND_NUMBER, OPERAND_REGISTER, OPERAND_LABEL } kind;
  bool is_address;
  u32 register_number;
  u64 size_bytes; /* Of a register or a variable. */
  u64 number;     /* Its bits, or the offset from a register. */
  token label;
} operand;

typedef struct statement {
  u32 line;
  token mnemonic;
  char shape[4 * MAX_OPERANDS];
  operand operands[MAX_OPERANDS];
  size_t operand_count;
  instruction_match match;
} statement;

/* ------------------------------------------------------------------------ Reading */

/* Grids and blocks have one dimension. */
static const struct {
  const char *name;
  operand value;
} built_in[] = {
    {"%tid.x", {OPERAND_REGISTER, .register_number = REG_TID}},
    {"%ntid.x", {OPERAND_REGISTER, .register_number = REG_NTID}},
    {"%ctaid.x", {OPERAND_REGISTER, .register_number = REG_CTAID}},
    {"%nctaid.x", {OPERAND_REGISTER, .register_number = REG_NCTAID}},
    {"%laneid", {OPERAND_REGISTER, .register_number = REG_LANEID}},
    {"_", {OPERAND_REGISTER, .register_number = REG_SINK}},
    {"WARP_SZ", {OPERAND_NUMBER, .number = WARP_SIZE}},
};

static bool names(const symbol *candidate, const char *name, u32 *out_index) {
  const size_t length = strlen(candidate->name.text);
  *out_index = 0;
  if (strncmp(candidate->name.text, name, length) != 0) return false;
  if (!candidate->count) return !name[length];
  char *end;
  *out_index = (u32)strtoul(name + length, &end, 10);
  return isdigit(name[length]) && !*end && *out_index < candidate->count;
}

static operand read_value(translator *t) {
  if (lexer_sees_number(&t->in)) return (operand){OPERAND_NUMBER, .number = lexer_number(&t->in)};
  const token name = lexer_take(&t->in);
  for (size_t i = t->symbol_count; i--;) {
    const symbol *found = &t->symbols[i];
    u32 index;
    if (names(found, name.text, &index))
      return (operand){.kind = found->is_register ? OPERAND_REGISTER : OPERAND_NUMBER,
                       .register_number = found->first_register + index,
                       .size_bytes = found->variable.size_bytes,
                       .number = found->variable.address};
  }
  for (size_t i = 0; i < sizeof built_in / sizeof *built_in; i++)
    if (!strcmp(built_in[i].name, name.text)) return built_in[i].value;
  if (*name.text != '$') lexer_refuse(&t->in, "unknown operand `%s`", name.text);
  return (operand){OPERAND_LABEL, .label = name};
}

/* Stops before the semicolon. */
static void read_operands(translator *t, statement *s) {
  for (size_t length = 0; !lexer_sees(&t->in, ";"); length++) {
    if (length + 1 == sizeof s->shape || s->operand_count == MAX_OPERANDS)
      lexer_refuse(&t->in, "too many operands");
    if (strchr(",|[]{}", *t->in.next.text)) {
      s->shape[length] = *lexer_take(&t->in).text;
      continue;
    }
    operand *value = &s->operands[s->operand_count++];
    *value = read_value(t);
    value->is_address = length && s->shape[length - 1] == '[';
    if (value->is_address && lexer_accept(&t->in, "+")) value->number += lexer_number(&t->in);
    s->shape[length] = 'x';
  }
}

/* ------------------------------------------------------------------------ Writing */

static void write_operand(FILE *out, const operand *value, const char *type) {
  if (value->kind == OPERAND_LABEL)
    fputs(value->label.text, out);
  else if (value->is_address && value->kind == OPERAND_NUMBER)
    fprintf(out, "%#llxULL", value->number);
  else if (value->is_address && value->size_bytes == 4)
    fprintf(out, "(u32)(R[%u].u32 + %#llxULL)", value->register_number, value->number);
  else if (value->is_address)
    fprintf(out, "R[%u].u64 + %#llxULL", value->register_number, value->number);
  else if (value->kind == OPERAND_REGISTER)
    fprintf(out, "R[%u].%s", value->register_number, type);
  else if (*type == 'f')
    fprintf(out, "((reg){%#llxULL}).%s", value->number, type);
  else
    fprintf(out, "((%s)%#llxULL)", type, value->number);
}

/* What $1 to $8, $T or $W stands for. */
static const char *word_of(const statement *s, char key) {
  if (isdigit(key)) return s->match.choices[key - '1'];
  const char *dot = strrchr(s->mnemonic.text, '.'), *type = dot ? dot + 1 : "";
  return key == 'W' && *type != 'f' ? "s64" : type;
}

static const operand *operand_of(const statement *s, char letter) {
  size_t index = 0;
  for (const char *at = s->match.row->operands; *at != letter; at++) index += islower(*at) != 0;
  return &s->operands[index];
}

/* `at` is at the operand's letter. Returns the last character that belongs to it. */
static const char *expand_operand(FILE *out, const statement *s, const char *at) {
  const operand *value = operand_of(s, *at);
  if (at[1] != '.') {
    write_operand(out, value, word_of(s, 'T'));
    return at;
  }
  if (at[2] == '$') {
    write_operand(out, value, word_of(s, at[3]));
    return at + 3;
  }
  char type[8] = "";
  size_t length = 0;
  for (; isalnum(at[2 + length]); length++) type[length] = at[2 + length];
  write_operand(out, value, type);
  return at + 1 + length;
}

static void write_meaning(translator *t, const statement *s) {
  for (const char *at = s->match.row->meaning; *at; at++) {
    if (*at != '$')
      fputc(*at, t->out);
    else if (*++at == 'L')
      fprintf(t->out, "%u", s->line);
    else if (*at == 'N')
      fprintf(t->out, "%u", t->resume_count++);
    else if (islower(*at))
      at = expand_operand(t->out, s, at);
    else
      fputs(word_of(s, *at), t->out);
  }
}

/* ------------------------------------------------------------------------ Calls */

static ptx_variable read_argument(translator *t) {
  const operand value = read_value(t);
  if (value.kind != OPERAND_NUMBER || value.number >> WINDOW_BITS != WINDOW_LOCAL)
    lexer_refuse(&t->in, "an argument that is not a parameter");
  return (ptx_variable){value.number, value.size_bytes};
}

static void write_copy(translator *t, ptx_variable to, ptx_variable from) {
  if (to.size_bytes != from.size_bytes) lexer_refuse(&t->in, "an argument of the wrong size");
  fprintf(t->out,
          "__builtin_memcpy(AT(u8, 1, SPACE_local, %#llxULL, %u), "
          "AT(u8, 1, SPACE_local, %#llxULL, %u), %llu); ",
          to.address, t->in.line, from.address, t->in.line, to.size_bytes);
}

static u32 read_callee(translator *t) {
  const token name = lexer_take(&t->in);
  for (u32 i = 0; i < t->module->function_count; i++)
    if (!strcmp(t->module->functions[i]->name.text, name.text)) return i;
  lexer_refuse(&t->in, "unknown function `%s`", name.text);
}

static void translate_call(translator *t) {
  ptx_variable result = {0};
  if (lexer_accept(&t->in, "(")) {
    result = read_argument(t);
    lexer_expect(&t->in, ")");
    lexer_expect(&t->in, ",");
  }
  const u32 number = read_callee(t), resume = t->resume_count++;
  const ptx_function *callee = t->module->functions[number];
  lexer_expect(&t->in, ",");
  lexer_expect(&t->in, "(");
  for (u32 i = 0; i < callee->parameter_count; i++) {
    if (i) lexer_expect(&t->in, ",");
    write_copy(t, callee->parameters[i], read_argument(t));
  }
  lexer_expect(&t->in, ")");
  fprintf(t->out, "if (T->active_calls >> %u & 1) T->trap(T, \"recursion\", %u); ", number,
          t->in.line);
  fprintf(t->out, "T->active_calls ^= 1ULL << %u; R[%u].u32 = %u; goto function%u; ", number,
          callee->return_register, resume, callee->start);
  fprintf(t->out, "case %u: T->active_calls ^= 1ULL << %u; ", resume, number);
  if (result.size_bytes) write_copy(t, result, callee->result);
}

static void translate_return(translator *t) {
  const ptx_function *function = t->module->functions[t->function_number];
  if (function->is_kernel)
    fputs("T->state = THREAD_EXITED; return", t->out);
  else
    fprintf(t->out, "T->resume = R[%u].u32; goto dispatch", function->return_register);
}

void statement_translate(translator *t) {
  statement s = {.line = t->in.line};
  if (lexer_accept(&t->in, "@")) {
    fputs(lexer_accept(&t->in, "!") ? "if (!" : "if (", t->out);
    const operand guard = read_value(t);
    write_operand(t->out, &guard, "pred");
    fputs(") ", t->out);
  }
  s.mnemonic = lexer_take(&t->in);
  const char *name = s.mnemonic.text;
  if (lexer_accept(&t->in, ":")) {
    fprintf(t->out, "%s:;\n", name);
    return;
  }
  fputs("{ ", t->out);
  if (!strcmp(name, "call") || !strcmp(name, "call.uni")) {
    translate_call(t);
  } else if (!strcmp(name, "ret")) {
    translate_return(t);
  } else {
    read_operands(t, &s);
    s.match = instruction_find(name, s.shape);
    if (!s.match.row) lexer_refuse(&t->in, "unknown instruction `%s %s`", name, s.shape);
    write_meaning(t, &s);
  }
  lexer_expect(&t->in, ";");
  fputs("; }\n", t->out);
}
