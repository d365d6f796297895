/* What the two halves of the renderer share: render.c writes loops, render_value.c their bodies. */
#ifndef GRAFT_PROGRAM_RENDERER_H
#define GRAFT_PROGRAM_RENDERER_H

#include "render.h"
#include "support.h"

/* In the source, a value is v<number>, a word w<number>, a buffer b<number>, a pointer into one
 * p<word of its start>, and a loop's coordinate c<number>. */
typedef struct graft_variable {
  int32_t number;
  int32_t scope; /* In which it was declared. */
} graft_variable;

/* The words that a walk was given. */
typedef struct graft_walk_words {
  int32_t start;
  int32_t strides[GRAFT_MAX_RANK];
} graft_walk_words;

struct graft_renderer {
  graft_program *program;
  const graft_schedule *schedule;
  const graft_target *target;
  int32_t *seen_in;          /* By node, for graft_space_make. */
  int32_t *prepared_in;      /* By node: the row's scope, once its reductions are written. */
  graft_variable *variables; /* By node. */
  int32_t scope_count;

  /* The rest is of the kernel being written. */
  const graft_step *step;
  graft_space space;
  graft_walk_words walk_words[GRAFT_MAX_WALKS];
  graft_rendering *out;
  graft_dtype slot_dtypes[GRAFT_MAX_WORDS];
  FILE *head, *body; /* Reading the arguments, and then the work. */
  int32_t depth, variable_count, row_scope, scope;
  uint32_t support;
  bool overflows;
};

/* Starts a line of the body, and ends it unless the format's last character is a space. */
void graft_renderer_line(graft_renderer *renderer, const char *format, ...) GRAFT_PRINTF(2);

/* Declares a word of that C type, and returns its number. */
int32_t graft_renderer_word(graft_renderer *renderer, const char *type, graft_word word);
int32_t graft_renderer_index_word(graft_renderer *renderer, int64_t value);

void graft_renderer_declare_walks(graft_renderer *renderer);

/* Declares the node's value and all that it needs, but for reductions, unless it is in scope. */
int32_t graft_renderer_value(graft_renderer *renderer, const graft_node *node);

void graft_renderer_store(graft_renderer *renderer, int32_t store);

/* Writes an arithmetic primitive on operands given as text. */
void graft_renderer_apply(graft_renderer *renderer, graft_primitive primitive, graft_dtype dtype,
                          const char *left, const char *right);

/* Writes the value that changes nothing in a reduction. */
void graft_renderer_neutral(graft_renderer *renderer, graft_primitive combiner, graft_dtype dtype);

#endif
