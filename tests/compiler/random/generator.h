/* Makes a program and its inputs from a seed.
 *
 * Kernels may combine terms in any order, so a comparison of floats would need a tolerance, behind
 * which a lost term could hide. Instead the generator interprets each value as it goes, and gives a
 * sum only whole numbers that are small enough for it to be exact. What cannot be exact, such as
 * `exp`, comes last in a program, and only its own output has a tolerance. */
#ifndef GRAFT_TESTS_GENERATOR_H
#define GRAFT_TESTS_GENERATOR_H

#include "compiler/ir/build.h"
#include "tests/compiler/interpreter/interpreter.h"

enum { GENERATOR_MAX_BUFFERS = 96, GENERATOR_MAX_VALUES = 32 };

/* A result may be off by `absolute`, plus `relative` times its size. */
typedef struct tolerance {
  double relative, absolute;
} tolerance;

/* A whole allocation, which is larger than the tensor in it. */
typedef struct generated_buffer {
  graft_dtype dtype;
  int64_t start, count; /* In elements. The program's offsets count from `start`. */
  char *contents;       /* Before the run. */
  tolerance tolerance;
} generated_buffer;

static inline size_t generated_size_bytes(const generated_buffer *buffer) {
  return (size_t)buffer->count * graft_dtype_size_bytes(buffer->dtype);
}

/* It is never moved. */
typedef struct generator {
  uint64_t state;
  graft_arena arena;
  graft_program program;
  interpreter interpreter;

  generated_buffer buffers[GENERATOR_MAX_BUFFERS];
  void *starts[GENERATOR_MAX_BUFFERS];
  int32_t buffer_count;

  graft_expr values[GENERATOR_MAX_VALUES]; /* Exact ones, which later steps may use again. */
  int32_t value_count;

  bool has_specials;   /* Inputs have a few NaNs, infinities and extremes. */
  bool has_open_zeros; /* A zero's sign may depend on the order of terms. */
} generator;

/* `family` names the recipe that the program starts with, or is NULL for any. */
void generator_make(generator *g, uint64_t seed, const char *family,
                    graft_capabilities capabilities);
void generator_release(generator *g);

/* With an empty program, for a test that builds its own. */
void generator_start(generator *g, uint64_t seed, graft_capabilities capabilities);

/* On copies of the buffers. Returns whether a check failed. */
bool generator_interpret(generator *g, const graft_program *program, char **out_contents);

/* Of whole allocations, so that a store to an input or between an output's elements shows. */
void generator_expect_contents(const generator *g, int32_t index, const char *found,
                               const char *expected, const char *source);

/* ------------------------------------------------------------------------ For recipes */

/* From 0 up to `bound`. */
int32_t draw(generator *g, int64_t bound);
bool one_in(generator *g, int32_t count);

#define DRAW_FROM(g, type, ...) \
  ((const type[]){__VA_ARGS__})[draw(g, sizeof((const type[]){__VA_ARGS__}) / sizeof(type))]

/* Odd ones, powers of two and their neighbours, of at most `most`. */
int64_t draw_size(generator *g, int64_t most);
graft_shape draw_shape(generator *g, int32_t rank, int64_t most_elements);

/* A permutation. */
void draw_order(generator *g, int32_t count, int32_t *out_order);

/* One that programs compute with, so not of 16 bits. */
graft_dtype draw_dtype(generator *g);

/* An input of any layout. `elements` is in row-major order. */
graft_expr input_of(generator *g, graft_dtype dtype, const graft_shape *shape,
                    const scalar *elements);

/* Whole numbers from `low` up to `high`. */
graft_expr whole_input(generator *g, graft_dtype dtype, const graft_shape *shape, int64_t low,
                       int64_t high);

/* Fractions or whole numbers, and the specials. */
graft_expr any_input(generator *g, graft_dtype dtype, const graft_shape *shape);

/* Of just that shape: an input, an earlier value, a number or an iota, perhaps broadcast. */
graft_expr operand(generator *g, graft_dtype dtype, const graft_shape *shape);

/* The value if each of its finite elements is a whole number of at most `most`, or else one that is
 * made from it and is like that. `most` is at least 3. */
graft_expr small_whole(generator *g, graft_expr value, double most);

graft_expr number(generator *g, graft_dtype dtype, double real);

/* Builders sink views, split reductions and share nodes. This expects `built` to have the elements
 * that the plain node has, and returns `built`. */
graft_expr expect_meaning(generator *g, graft_expr built, graft_node plain);

void add_output(generator *g, graft_expr value, tolerance allowed);

/* Whether an element is right. Any NaN is as good as another. */
bool generator_agrees(const generator *g, graft_dtype dtype, scalar found, scalar expected,
                      tolerance allowed);

/* recipes.c. Adds the program's steps and outputs. */
void follow_recipes(generator *g, const char *family);

#endif
