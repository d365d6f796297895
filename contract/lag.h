/* Work that lags behind ballast, and two ways to see whether it has had its effect. */
#ifndef CONTRACT_LAG_H
#define CONTRACT_LAG_H

#include "ballast.h"

typedef struct lag {
  ballast load;
  buffer buffer;
  uint8_t *source, *echo, *seen;
  unsigned round;
} lag;

lag lag_prepare(rig *r, stream s);

/* Waits for the last round's work, and queues ballast, then a write of new contents. Rounds take
 * turns to add a read of them, since some devices finish a read before they return from it. */
void lag_queue(rig *r, lag *work);

/* Demands that the work is done, by the host memory that it read into, or else by a read on
 * `witness`. That is another stream of its device. */
void lag_expect_done(rig *r, lag *work, stream witness);

/* Demands it by the read on `witness` alone. */
void lag_expect_seen_by(rig *r, lag *work, stream witness);

#endif
