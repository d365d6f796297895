/* Runs a kernel's grid on the calling thread. Blocks run one after another, and a block's threads
 * take turns between barriers, both in an order that is scrambled anew each time. */
#ifndef STANDIN_GRID_H
#define STANDIN_GRID_H

#include "context.h"
#include "ptx.h"

typedef struct grid {
  CUcontext context;
  const ptx_module *module;
  const ptx_function *kernel;
  thread_step *step;
  u32 block_count, thread_count;
  u8 *parameters;
  bool has_mma;
} grid;

/* A fault ends the run, and becomes the context's sticky error. */
void grid_run(const grid *launch);

#endif
