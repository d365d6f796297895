/* The table of PTX's instructions, each with what it means in C. */
#ifndef STANDIN_INSTRUCTIONS_H
#define STANDIN_INSTRUCTIONS_H

#include <stdbool.h>

enum { MAX_CHOICES = 8, MAX_CHOICE_BYTES = 12 };

/* `mnemonic` is a pattern of parts between dots. A part with `|` or a final `?` is a choice: it
 * takes any of its words, or with `?` none.
 *
 * `operands` has a letter for each operand, in PTX's punctuation: "{d,e},[a]".
 *
 * `meaning` is C statements, which may call prelude.h. In them:
 *   $1 to $8  The word that each choice took, or nothing
 *   $T        The instruction's type, which is its last part
 *   $W        The type as which a $T fills a wider register: s64, or $T itself for floats
 *   $a        An operand, as a $T. One in brackets is its address.
 *   $a.u32    An operand as another type, which may also be $1 to $8 or $W
 *   $L        The line in the PTX
 *   $N        A new number, for YIELD */
typedef struct instruction {
  const char *mnemonic, *operands, *meaning;
} instruction;

typedef struct instruction_match {
  const instruction *row;
  char choices[MAX_CHOICES][MAX_CHOICE_BYTES];
} instruction_match;

/* Finds the first row that takes all of `mnemonic`, and operands of that `shape`, in which each is
 * an `x`: "{x,x},[x]". The row is NULL if there is none. */
instruction_match instruction_find(const char *mnemonic, const char *shape);

#endif
