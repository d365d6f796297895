/* Counts how well kernels use the 32-byte sectors in which a GPU moves global memory. The accesses
 * that a warp's lanes make at the nth run of one instruction are one request. Caches are ignored.
 *
 * It also counts conflicts in the 32 banks of shared memory, which have 4 bytes each. There, as
 * many lanes as ask for 128 bytes are served together, and each further turn that they need is one.
 */
#ifndef STANDIN_SECTORS_H
#define STANDIN_SECTORS_H

#include <stdbool.h>

#include "thread.h"

/* These two are for the calling thread's block, and do nothing unless counting is on. */
void sectors_note(u32 thread_number, u32 line, u64 address, u64 size_bytes);
void sectors_end_block(bool has_mma);

#pragma GCC visibility push(default)
/* It is off at first, since it makes kernels several times slower. */
void standin_count_sectors(int is_on);
#pragma GCC visibility pop

#endif
