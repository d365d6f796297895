/* Work that keeps a stream busy, so that what is queued behind it has not run yet when the host
 * looks. This is what makes a missing wait show. */
#ifndef CONTRACT_BALLAST_H
#define CONTRACT_BALLAST_H

#include "objects.h"

/* One busy stream proves nothing if the host's thread was held up meanwhile, so clauses repeat. */
enum { BALLAST_ROUNDS = 6 };

typedef struct ballast {
  stream stream;
  buffer buffer;
  const uint8_t *source;
  int repeats;
} ballast;

/* Measures the device, to find an amount that takes some milliseconds. */
ballast ballast_prepare(rig *r, stream s);

void ballast_queue(rig *r, const ballast *load);

#endif
