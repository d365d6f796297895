/* Reads PTX one token at a time. A token is a word, a string or one other character. */
#ifndef STANDIN_LEXER_H
#define STANDIN_LEXER_H

#include <setjmp.h>
#include <stdbool.h>

#include "thread.h"

typedef struct token {
  char text[256];
} token;

typedef struct lexer {
  const char *rest;
  token next; /* Empty at the end. */
  u32 line;   /* Of `next`. */
  jmp_buf refusal;
} lexer;

/* Prints why the PTX is refused, and jumps to `refusal`. */
_Noreturn void lexer_refuse(lexer *in, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

void lexer_start(lexer *in, const char *ptx);
token lexer_take(lexer *in);
bool lexer_sees(const lexer *in, const char *text);
bool lexer_accept(lexer *in, const char *text);
void lexer_expect(lexer *in, const char *text);

/* An integer, or a float in hexadecimal such as 0f3F800000, as its bits. */
bool lexer_sees_number(const lexer *in);
u64 lexer_number(lexer *in);

#endif
