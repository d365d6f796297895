/* Compiles translated code with the system's C compiler. The results are kept by hash in a folder
 * beside the stand-in's own library, since compiling takes longer than all the rest. */
#ifndef STANDIN_COMPILER_H
#define STANDIN_COMPILER_H

#include "thread.h"

/* Returns a library for dlclose, or NULL after it has printed why. */
void *compiler_load(const char *source, thread_step **out_step);

#endif
