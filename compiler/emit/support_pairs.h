/* 64-bit integers for a device that has none: the struct graft_pair of two 32-bit words, and its
 * functions. A device's compiler inlines them, and drops the high words that nothing uses. */
#ifndef GRAFT_EMIT_SUPPORT_PAIRS_H
#define GRAFT_EMIT_SUPPORT_PAIRS_H

#include <graft/program.h>
#include <stdio.h>

/* A bit for each function that a source calls. It starts as 0. */
typedef uint64_t graft_pair_uses;

/* Prints graft_pair_<name><suffix>, and notes that it has to be defined. Where there is no function
 * with that suffix, the one without serves. */
void graft_pair_use(graft_pair_uses *uses, const char *name, const char *suffix, FILE *file);

/* Writes the type, and the functions that are used, with those that they call. */
void graft_pair_define(graft_pair_uses uses, const graft_dialect *dialect, FILE *file);

#endif
