/* Compiles many kernels of one dialect as one C file. $RANDOM_CC replaces `cc -O0`. */
#ifndef GRAFT_TESTS_BATCH_H
#define GRAFT_TESTS_BATCH_H

#include <stddef.h>
#include <stdint.h>

/* For graft_dialect.shared. It gathers each kernel's workgroup memory in a section of its own. */
#define BATCH_SHARED "static __attribute__((section(SECTION)))"

typedef struct batch batch;

typedef struct batch_kernel {
  /* NULL until it is compiled. A kernel whose dialect has a group index ignores the range. */
  void (*function)(void *const *buffers, const void *words, long long first, long long end);
  void *shared; /* Its workgroup memory, or NULL. */
  size_t shared_bytes;

  char *source;
  struct batch_kernel *next;
} batch_kernel;

/* `lanes` is the value of GRAFT_LANES, or 0 for the source's own. */
batch *batch_create(uint32_t lanes);
void batch_release(batch *self);

/* Threads: any. The kernel lasts as long as the batch. */
batch_kernel *batch_add(batch *self, const char *source);

/* Compiles all that have been added since the last call. Aborts if the compiler fails. */
void batch_compile(batch *self);

#endif
