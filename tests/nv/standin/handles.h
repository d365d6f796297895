/* The streams, events and modules that are alive, so that a stale handle is an error. */
#ifndef STANDIN_HANDLES_H
#define STANDIN_HANDLES_H

#include "context.h"

typedef enum {
  HANDLE_STREAM,
  HANDLE_EVENT,
  HANDLE_MODULE,
  HANDLE_FUNCTION,
  HANDLE_KINDS
} handle_kind;

void handle_add(handle_kind kind, const void *handle);
void handle_remove(handle_kind kind, const void *handle);
CUresult handle_check(handle_kind kind, const void *handle);

#endif
