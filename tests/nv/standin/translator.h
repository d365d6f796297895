/* What ptx.c, which reads declarations, shares with statement.c, which reads instructions. */
#ifndef STANDIN_TRANSLATOR_H
#define STANDIN_TRANSLATOR_H

#include <stdio.h>

#include "ptx.h"

/* A variable, a register, or the numbered registers that `%r<count>` declares. */
typedef struct symbol {
  token name;
  bool is_register;
  u32 first_register, count;
  ptx_variable variable; /* A register has only the size. */
} symbol;

typedef struct translator {
  lexer in;
  FILE *out;
  ptx_module *module;
  symbol *symbols; /* Those in scope, the innermost last. */
  size_t symbol_count;
  u32 function_number; /* Of the one being read. */
  u32 resume_count;
} translator;

/* Translates one instruction or label. */
void statement_translate(translator *t);

#endif
