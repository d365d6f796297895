/* Recognisable contents for memory, and the comparisons that say how they went wrong. */
#ifndef CONTRACT_PATTERN_H
#define CONTRACT_PATTERN_H

#include "objects.h"

/* Patterns whose seeds differ, modulo 256, differ in every byte. */
void pattern_fill(uint8_t *bytes, size_t size_bytes, unsigned seed);

/* New host memory that holds a pattern. */
uint8_t *pattern_make(rig *r, const device *d, host_kind kind, size_t size_bytes, unsigned seed);

/* `what` names the memory in the message. */
void pattern_expect(rig *r, const char *what, const uint8_t *seen, const uint8_t *expected,
                    size_t size_bytes);

/* Likewise, and places a wrong byte in relation to the span that was meant to change. `what` names
 * one byte. */
void pattern_expect_around(rig *r, const char *what, const uint8_t *seen, const uint8_t *expected,
                           size_t size_bytes, size_t span_offset_bytes, size_t span_size_bytes);

/* These transfer a whole buffer, and wait. The first returns a copy of what it wrote. */
uint8_t *pattern_upload(rig *r, stream s, buffer b, unsigned seed);
uint8_t *pattern_download(rig *r, stream s, buffer b);
void pattern_expect_buffer(rig *r, const char *what, stream s, buffer b, const uint8_t *expected);

/* Shows that a stream and its device work at all. */
void pattern_round_trip(rig *r, stream s, unsigned seed);

#endif
