/* Device memory, with one window of addresses for each allocation, and pinned host memory. */
#ifndef STANDIN_MEMORY_H
#define STANDIN_MEMORY_H

#include "context.h"
#include "thread.h"

enum {
  FIRST_ALLOCATION_WINDOW = 2048,
  JUNK_BYTE = 0xff, /* Fills memory that nothing has written: NaN in every floating dtype. */
};

/* The context whose allocation holds all of these bytes, or NULL. */
CUcontext memory_owner(CUdeviceptr address, u64 size_bytes);

bool memory_is_pinned(const void *start, u64 size_bytes);

/* Where the bytes are kept, or NULL unless work of the context `user` may touch them all. */
void *memory_locate(CUcontext user, CUdeviceptr address, u64 size_bytes);

void memory_free_all(CUcontext context);

#endif
