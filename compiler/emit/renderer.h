/* What the parts of the renderer share. render.c writes a kernel's frame, render_lanes.c,
 * render_loops.c and render_ordered.c each a kind of loops, and render_value.c their bodies.
 *
 * In the source, a value is v<number>, one that is held from an earlier pass h<number>, a word
 * w<number>, a buffer b<number>, a pointer into one p<word of its start>, and a loop's coordinate
 * c<number>. */
#ifndef GRAFT_PROGRAM_RENDERER_H
#define GRAFT_PROGRAM_RENDERER_H

#include "compiler/emit/render.h"
#include "compiler/emit/support.h"

enum {
  GRAFT_MAX_NESTING = 16,
  GRAFT_LONGEST_HELD_ROW = 4096,
  GRAFT_NO_WORD = -1,
  GRAFT_STRIDE_OF_ONE = -2
};

/* What the kernel being written knows of a node. */
typedef struct graft_note {
  int32_t kernel; /* If it is another, the rest is stale. */
  int32_t walk;   /* Or -1. */
  int32_t pass;   /* How many passes over the row have to come before it. */
  bool varies;    /* In the innermost loop. */

  int32_t variable, depth, scope;
  int32_t first_word; /* Of those that it declared when it was first written. */

  const char *held_at; /* What follows h<held>, or NULL if it is not held. */
  int32_t held;
} graft_note;

/* The words that a walk was given. */
typedef struct graft_walk_words {
  int32_t start;
  int32_t strides[GRAFT_MAX_RANK];
} graft_walk_words;

/* One way through a row: the totals that it makes, and the stores. */
typedef struct graft_pass {
  const graft_node *totals[GRAFT_MAX_REDUCTIONS];
  int32_t total_count;
  uint32_t stores; /* A bit for each. */
} graft_pass;

struct graft_renderer {
  graft_program *program;
  const graft_schedule *schedule;
  const graft_target *target;
  int32_t *seen_in;  /* By node, for graft_space_make. */
  graft_note *notes; /* By node. */
  int32_t scope_count, check_count;
  FILE *complaints;

  /* The rest is of the kernel being written. */
  const graft_step *step;
  graft_space space;
  graft_walk_words walk_words[GRAFT_MAX_WALKS];
  graft_pass passes[GRAFT_MAX_REDUCTIONS + 1];
  int32_t pass_count;
  uint32_t row_stores; /* Those with one element for each row. */

  graft_rendering *out;
  graft_dtype slot_dtypes[GRAFT_MAX_WORDS];
  FILE *head, *body; /* Reading the arguments, and then the work. */
  int32_t scopes[GRAFT_MAX_NESTING], depth, variable_count;
  int32_t next_old_word;   /* While a node is written once more; otherwise GRAFT_NO_WORD. */
  int32_t spare_row_count; /* How many more costly values may be held for a whole row. */
  uint32_t support;
  bool has_idle_lanes; /* Those with no row compute too, from totals of nothing. */
  bool overflows;
};

#define LINE(...) graft_renderer_line(renderer, __VA_ARGS__)

/* ------------------------------------------------------------------------ render.c */

/* Declares the walks, and plans the passes. A stride of 0 or 1 in one of `exact_loops` is written
 * into the source. `inner_loops` are those of the innermost loop of the source. */
void graft_renderer_plan(graft_renderer *renderer, graft_dims exact_loops, graft_dims inner_loops);

void graft_renderer_declare_size(graft_renderer *renderer, const char *name, int64_t size);

/* Declares the sizes that graft_renderer_coordinates needs for those loops. */
void graft_renderer_declare_loops(graft_renderer *renderer, int32_t first, int32_t end);

/* Of loops `first` up to `end`, from their row-major position. */
void graft_renderer_coordinates(graft_renderer *renderer, const char *position, int32_t first,
                                int32_t end);

/* Declares what the pass needs and its innermost loop would only repeat. */
void graft_renderer_hoist(graft_renderer *renderer, const graft_pass *pass);

void graft_renderer_stores(graft_renderer *renderer, uint32_t stores);

bool graft_renderer_is_compensated(const graft_node *total);

/* Joins one term to each total: to part<held> if it is compensated, and else to h<held>. */
void graft_renderer_terms(graft_renderer *renderer, const graft_pass *pass, const char *at);

/* Kahan's summation: adds part<held> to h<held>, and leaves in it what was lost. */
void graft_renderer_compensate(graft_renderer *renderer, const graft_node *total, const char *at);

/* ------------------------------------------------------------------------ The schedules */

void graft_render_lanes(graft_renderer *renderer);
void graft_render_loops(graft_renderer *renderer);
void graft_render_ordered(graft_renderer *renderer);

/* Declares GRAFT_LANES and `lane`, once the groups have been counted. */
void graft_renderer_declare_lanes(graft_renderer *renderer);

/* ------------------------------------------------------------------------ render_value.c */

/* Starts a line of the body, and ends it unless the format's last character is a space. */
void graft_renderer_line(graft_renderer *renderer, const char *format, ...) GRAFT_PRINTF(2);

/* Declares a word of that C type, and returns its number. */
int32_t graft_renderer_word(graft_renderer *renderer, const char *type, graft_word word);

void graft_renderer_declare_walks(graft_renderer *renderer, graft_dims exact_loops);

/* Declares the node's value and all that it needs, unless it is in scope. Its reductions are held.
 */
int32_t graft_renderer_value(graft_renderer *renderer, const graft_node *node);

void graft_renderer_store(graft_renderer *renderer, int32_t store);

/* Writes `into = into <combiner> other;`. */
void graft_renderer_join(graft_renderer *renderer, graft_primitive combiner, graft_dtype dtype,
                         const char *into, const char *other);

/* Ends a line with the value that changes nothing in the reduction. */
void graft_renderer_neutral(graft_renderer *renderer, const graft_node *total);

/* Whether it has one element for each row. */
bool graft_renderer_is_of_row(const graft_renderer *renderer, const graft_node *node);

#endif
