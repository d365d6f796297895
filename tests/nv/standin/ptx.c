#include "ptx.h"

#include <stdlib.h>
#include <string.h>

#include "checked.h"
#include "translator.h"

enum { MAX_THREADS = 1024, MAX_SHARED_BYTES = 48 * 1024 };

/* ------------------------------------------------------------------------ Declarations */

static symbol *declare(translator *t, token name) {
  t->symbols = checked(realloc(t->symbols, (t->symbol_count + 1) * sizeof *t->symbols));
  t->symbols[t->symbol_count] = (symbol){.name = name};
  return &t->symbols[t->symbol_count++];
}

static u64 read_type_bytes(translator *t) {
  if (lexer_accept(&t->in, ".pred")) return 1;
  const token type = lexer_take(&t->in);
  char *end = NULL;
  const bool has_kind = type.text[0] == '.' && type.text[1] && strchr("bsuf", type.text[1]);
  const u64 bits = has_kind ? strtoull(type.text + 2, &end, 10) : 0;
  if ((bits != 8 && bits != 16 && bits != 32 && bits != 64) || *end)
    lexer_refuse(&t->in, "unknown type `%s`", type.text);
  return bits / 8;
}

static void read_registers(translator *t) {
  const u64 size_bytes = read_type_bytes(t);
  do {
    symbol *made = declare(t, lexer_take(&t->in));
    made->is_register = true;
    made->variable.size_bytes = size_bytes;
    made->first_register = t->module->register_count;
    if (lexer_accept(&t->in, "<")) {
      made->count = (u32)lexer_number(&t->in);
      lexer_expect(&t->in, ">");
    }
    t->module->register_count += made->count ? made->count : 1;
  } while (lexer_accept(&t->in, ","));
}

/* Places the variable at the end of a state space, which so far has `*used_bytes` from `start`. */
static ptx_variable read_variable(translator *t, u64 start, u64 *used_bytes,
                                  u64 *out_element_bytes) {
  u64 alignment = lexer_accept(&t->in, ".align") ? lexer_number(&t->in) : 0;
  u64 size_bytes = read_type_bytes(t);
  if (out_element_bytes) *out_element_bytes = size_bytes;
  if (!alignment) alignment = size_bytes;
  /* What a pointer points to is only a hint. */
  if (lexer_accept(&t->in, ".ptr")) {
    lexer_accept(&t->in, ".global");
    if (lexer_accept(&t->in, ".align")) lexer_number(&t->in);
  }
  const token name = lexer_take(&t->in);
  if (lexer_accept(&t->in, "[")) {
    size_bytes *= lexer_number(&t->in);
    lexer_expect(&t->in, "]");
  }
  const u64 offset = (*used_bytes + alignment - 1) / alignment * alignment;
  *used_bytes = offset + size_bytes;
  return declare(t, name)->variable = (ptx_variable){start + offset, size_bytes};
}

static ptx_variable read_local(translator *t) {
  return read_variable(t, WINDOW_START(WINDOW_LOCAL), &t->module->local_bytes, NULL);
}

static void read_shared(translator *t) {
  read_variable(t, 0, &t->module->shared_bytes, NULL);
  if (t->module->shared_bytes > MAX_SHARED_BYTES)
    lexer_refuse(&t->in, "%llu bytes of shared memory are too many", t->module->shared_bytes);
}

static void read_global(translator *t) {
  ptx_module *module = t->module;
  u64 element_bytes;
  const ptx_variable variable =
      read_variable(t, WINDOW_START(WINDOW_MODULE), &module->variable_bytes, &element_bytes);
  module->variables = checked(realloc(module->variables, module->variable_bytes));
  u8 *bytes = module->variables + module->variable_bytes - variable.size_bytes;
  memset(bytes, 0, variable.size_bytes);
  if (!lexer_accept(&t->in, "=")) return;
  const bool is_list = lexer_accept(&t->in, "{");
  u64 offset = 0;
  do {
    const u64 value = lexer_number(&t->in);
    if (offset == variable.size_bytes) lexer_refuse(&t->in, "too many initial values");
    memcpy(bytes + offset, &value, element_bytes);
    offset += element_bytes;
  } while (is_list && lexer_accept(&t->in, ","));
  if (is_list) lexer_expect(&t->in, "}");
}

/* ------------------------------------------------------------------------ Functions */

static void read_directive(translator *t) {
  if (lexer_accept(&t->in, ".reg"))
    read_registers(t);
  else if (lexer_accept(&t->in, ".local") || lexer_accept(&t->in, ".param"))
    read_local(t);
  else if (lexer_accept(&t->in, ".shared"))
    read_shared(t);
  else if (lexer_accept(&t->in, ".pragma"))
    lexer_expect(&t->in, "\"nounroll\"");
  else
    lexer_refuse(&t->in, "unknown directive `%s`", t->in.next.text);
  lexer_expect(&t->in, ";");
}

static void read_body(translator *t) {
  size_t outer_counts[16], depth = 0;
  do {
    if (lexer_accept(&t->in, "{")) {
      if (depth == sizeof outer_counts / sizeof *outer_counts)
        lexer_refuse(&t->in, "blocks nest too deeply");
      outer_counts[depth++] = t->symbol_count;
    } else if (!depth) {
      lexer_refuse(&t->in, "unknown directive `%s`", t->in.next.text);
    } else if (lexer_accept(&t->in, "}")) {
      t->symbol_count = outer_counts[--depth];
    } else if (*t->in.next.text == '.') {
      read_directive(t);
    } else {
      statement_translate(t);
    }
  } while (depth);
}

static void read_signature(translator *t, ptx_function *function) {
  if (!function->is_kernel && lexer_accept(&t->in, "(")) {
    lexer_expect(&t->in, ".param");
    function->result = read_local(t);
    lexer_expect(&t->in, ")");
  }
  function->name = lexer_take(&t->in);
  lexer_expect(&t->in, "(");
  while (!lexer_accept(&t->in, ")")) {
    if (function->parameter_count) lexer_expect(&t->in, ",");
    if (function->parameter_count == MAX_PARAMETERS) lexer_refuse(&t->in, "too many parameters");
    lexer_expect(&t->in, ".param");
    function->parameters[function->parameter_count++] =
        function->is_kernel
            ? read_variable(t, WINDOW_START(WINDOW_PARAMETERS), &function->parameter_bytes, NULL)
            : read_local(t);
  }
  if (lexer_accept(&t->in, ".maxntid")) {
    function->most_threads = (u32)lexer_number(&t->in);
    while (lexer_accept(&t->in, ",")) function->most_threads *= (u32)lexer_number(&t->in);
  }
  if (lexer_accept(&t->in, ".minnctapersm")) lexer_number(&t->in);
}

/* Calls may have been translated by an earlier declaration, so the names just read, from
 * `first_symbol` on, are bound to that one's memory. */
static void merge_with_declaration(translator *t, size_t first_symbol) {
  ptx_module *module = t->module;
  ptx_function *latest = module->functions[t->function_number];
  for (u32 number = 0; number + 1 < module->function_count; number++) {
    const ptx_function *earlier = module->functions[number];
    if (strcmp(earlier->name.text, latest->name.text) != 0) continue;
    if (earlier->parameter_count != latest->parameter_count ||
        earlier->result.size_bytes != latest->result.size_bytes)
      lexer_refuse(&t->in, "`%s` differs from its declaration", latest->name.text);
    symbol *name = t->symbols + first_symbol;
    if (earlier->result.size_bytes) name++->variable = earlier->result;
    for (u32 i = 0; i < earlier->parameter_count; i++) name++->variable = earlier->parameters[i];
    free(latest);
    module->function_count--;
    t->function_number = number;
    return;
  }
}

static void read_function(translator *t, bool is_kernel) {
  ptx_module *module = t->module;
  if (module->function_count == MAX_FUNCTIONS) lexer_refuse(&t->in, "too many functions");
  ptx_function *function = checked(calloc(1, sizeof *function));
  t->function_number = module->function_count++;
  module->functions[t->function_number] = function;
  function->is_kernel = is_kernel;
  function->most_threads = MAX_THREADS;
  function->start = t->resume_count++;
  function->return_register = module->register_count++;

  const size_t outer_count = t->symbol_count;
  read_signature(t, function);
  merge_with_declaration(t, outer_count);
  if (!lexer_accept(&t->in, ";")) {
    const u32 start = module->functions[t->function_number]->start;
    fprintf(t->out, "case %u: function%u:;\n", start, start);
    read_body(t);
    fprintf(t->out, "T->trap(T, \"the end of a function with no return\", %u);\n", t->in.line);
  }
  t->symbol_count = outer_count;
}

/* ------------------------------------------------------------------------ The module */

static void read_module(translator *t, const char *ptx) {
  lexer *in = &t->in;
  lexer_start(in, ptx);
  lexer_expect(in, ".version");
  lexer_take(in);
  lexer_expect(in, ".target");
  lexer_take(in);
  lexer_expect(in, ".address_size");
  lexer_expect(in, "64");
  while (*in->next.text) {
    if (lexer_accept(in, ".visible") || lexer_accept(in, ".weak")) continue;
    if (lexer_accept(in, ".entry")) {
      read_function(t, true);
    } else if (lexer_accept(in, ".func")) {
      read_function(t, false);
    } else if (lexer_accept(in, ".global") || lexer_accept(in, ".const")) {
      read_global(t);
      lexer_expect(in, ";");
    } else if (lexer_accept(in, ".shared")) {
      read_shared(t);
      lexer_expect(in, ";");
    } else {
      lexer_refuse(in, "unknown directive `%s`", in->next.text);
    }
  }
}

static bool try_reading(translator *t, const char *ptx) {
  if (setjmp(t->in.refusal)) return false;
  read_module(t, ptx);
  return true;
}

bool ptx_translate(const char *ptx, ptx_module *out_module) {
  *out_module = (ptx_module){.register_count = REG_FIRST_FREE};
  size_t size_bytes;
  translator t = {.module = out_module};
  t.out = checked(open_memstream(&out_module->source, &size_bytes));
  fputs("void " PTX_STEP_NAME "(thread *const T) {\n", t.out);
  fputs("reg *const R = T->registers;\ndispatch: switch (T->resume) {\n", t.out);
  const bool is_known = try_reading(&t, ptx);
  fputs("}}\n", t.out);
  free(t.symbols);
  return !fclose(t.out) && is_known;
}

void ptx_release(ptx_module *module) {
  for (u32 i = 0; i < module->function_count; i++) free(module->functions[i]);
  free(module->variables);
  free(module->source);
}
