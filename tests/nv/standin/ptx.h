/* Translates a module of PTX to one C function, a thread_step.
 *
 * A thread has to stop at a barrier and go on later, so all of its state is outside the function,
 * whose body is a switch on thread.resume. Each PTX function has its own registers and local
 * memory in every thread, and a call is a jump. That rules out recursion, which traps. */
#ifndef STANDIN_PTX_H
#define STANDIN_PTX_H

#include <stdbool.h>
#include <stddef.h>

#include "lexer.h"

#define PTX_STEP_NAME "standin_step"

enum { MAX_FUNCTIONS = 64, MAX_PARAMETERS = 512 };

typedef struct ptx_variable {
  u64 address, size_bytes;
} ptx_variable;

typedef struct ptx_function {
  token name;
  bool is_kernel;
  u32 start;        /* Its first thread.resume. */
  u32 most_threads; /* Of a block. */
  u32 return_register;
  ptx_variable result;
  ptx_variable parameters[MAX_PARAMETERS];
  u32 parameter_count;
  u64 parameter_bytes; /* Of a kernel, with padding. */
} ptx_function;

typedef struct ptx_module {
  char *source;
  ptx_function *functions[MAX_FUNCTIONS];
  u32 function_count;
  u32 register_count;
  u64 shared_bytes, local_bytes;
  u8 *variables; /* Those in global and constant memory. */
  u64 variable_bytes;
} ptx_module;

/* Returns false, having printed why, for any PTX that it does not know in full.
 * Ownership: the caller passes the module to ptx_release either way. */
bool ptx_translate(const char *ptx, ptx_module *out_module);
void ptx_release(ptx_module *module);

#endif
