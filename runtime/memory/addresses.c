/* An unpooled device needs a range for each tensor, and mmap with munmap would cost more than a
 * small op. So small ranges are rounded up to a power of two, and a few of each size are cached. */
#include "runtime/memory/addresses.h"

#include <stdatomic.h>
#include <stddef.h>
#include <sys/mman.h>

enum { MIN_BYTES = 4096, CLASS_COUNT = 9, SPARES_OF_A_CLASS = 32 };

static _Atomic(void *) spares[CLASS_COUNT][SPARES_OF_A_CLASS];

static size_t class_of(uint64_t size_bytes) {
  size_t found = 0;
  while (found < CLASS_COUNT && size_bytes > (uint64_t)MIN_BYTES << found) found++;
  return found;
}

static uint64_t mapped_bytes(uint64_t size_bytes) {
  const size_t kind = class_of(size_bytes);
  return kind < CLASS_COUNT ? (uint64_t)MIN_BYTES << kind : size_bytes;
}

void *graft_addresses_reserve(uint64_t size_bytes) {
  const size_t kind = class_of(size_bytes);
  for (size_t i = 0; kind < CLASS_COUNT && i < SPARES_OF_A_CLASS; i++) {
    void *spare = spares[kind][i] ? atomic_exchange(&spares[kind][i], NULL) : NULL;
    if (spare) return spare;
  }
  void *pages = mmap(NULL, mapped_bytes(size_bytes), PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return pages == MAP_FAILED ? NULL : pages;
}

void graft_addresses_release(void *first, uint64_t size_bytes) {
  const size_t kind = class_of(size_bytes);
  for (size_t i = 0; kind < CLASS_COUNT && i < SPARES_OF_A_CLASS; i++)
    if (!spares[kind][i] &&
        atomic_compare_exchange_strong(&spares[kind][i], &(void *){NULL}, first))
      return;
  munmap(first, mapped_bytes(size_bytes));
}
