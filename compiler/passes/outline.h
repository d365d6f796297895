/* Cuts a program that has loops into blocks: programs with none, which pass values to each other in
 * temporary buffers. Running a loop's blocks again and again needs nothing of a plugin. */
#ifndef GRAFT_PASSES_OUTLINE_H
#define GRAFT_PASSES_OUTLINE_H

#include "compiler/ir/program.h"

/* A block, and then perhaps a loop. All blocks number their buffers alike: the program's own come
 * first, and then the temporaries. */
typedef struct graft_block {
  graft_program program;
  bool has_outputs;

  struct graft_block *body; /* The loop's first block, or NULL. */
  int64_t most_turns;
  int32_t condition; /* The buffer of the bool that lets it go on, or -1. */

  /* From this buffer on, each carried value has two. A turn reads the first and writes the second,
   * and then they change places. */
  int32_t first_carried, carried_count;

  struct graft_block *next;
} graft_block;

typedef struct graft_outlined_buffer {
  uint64_t size_bytes;
  int32_t first_block, last_block; /* Of the outermost blocks, those between which it is needed. */
} graft_outlined_buffer;

typedef struct graft_outline {
  graft_block *first;
  int32_t buffer_count;
  graft_outlined_buffer *buffers; /* Only the temporaries are filled in. */
} graft_outline;

/* The result lives as long as the program. */
graft_status graft_outline_make(graft_program *program, graft_outline *out_outline);

#endif
