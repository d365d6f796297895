#include "pattern.h"

void pattern_fill(uint8_t *bytes, size_t size_bytes, unsigned seed) {
  for (size_t i = 0; i < size_bytes; i++) {
    const uint32_t mixed = (uint32_t)(i + 1) * 0x9E3779B1U;
    bytes[i] = (uint8_t)((mixed >> 24 ^ mixed >> 13) + seed * 37);
  }
}

uint8_t *pattern_make(rig *r, const device *d, host_kind kind, size_t size_bytes, unsigned seed) {
  uint8_t *bytes = host_allocate(r, d, kind, size_bytes);
  pattern_fill(bytes, size_bytes, seed);
  return bytes;
}

void pattern_expect(rig *r, const char *what, const uint8_t *seen, const uint8_t *expected,
                    size_t size_bytes) {
  for (size_t i = 0; i < size_bytes; i++) {
    const uint8_t byte = seen[i]; /* Once, as work that should be over may be changing it. */
    if (byte != expected[i])
      rig_broken(r, "byte %zu of %s is 0x%02x, not 0x%02x", i, what, byte, expected[i]);
  }
}

void pattern_expect_around(rig *r, const char *what, const uint8_t *seen, const uint8_t *expected,
                           size_t size_bytes, size_t span_offset_bytes, size_t span_size_bytes) {
  const size_t start = span_offset_bytes, end = start + span_size_bytes;
  pattern_expect(r, "the span", seen + start, expected + start, span_size_bytes);
  for (size_t i = end; i < size_bytes; i++)
    if (seen[i] != expected[i])
      rig_broken(r, "it changed %s %zu past the end of the span, from 0x%02x to 0x%02x", what,
                 i - end + 1, expected[i], seen[i]);
  for (size_t i = start; i--;)
    if (seen[i] != expected[i])
      rig_broken(r, "it changed %s %zu before the start of the span, from 0x%02x to 0x%02x", what,
                 start - i, expected[i], seen[i]);
}

uint8_t *pattern_upload(rig *r, stream s, buffer b, unsigned seed) {
  uint8_t *bytes = pattern_make(r, s.device, PAGEABLE, b.size_bytes, seed);
  buffer_queue_write(r, s, b, bytes);
  stream_synchronize(r, s);
  /* A plugin that kept the pointer, and not the bytes, gets nothing from it. */
  memset(bytes, 0, b.size_bytes);
  return pattern_make(r, s.device, PAGEABLE, b.size_bytes, seed);
}

uint8_t *pattern_download(rig *r, stream s, buffer b) {
  uint8_t *bytes = host_allocate(r, s.device, PAGEABLE, b.size_bytes);
  buffer_queue_read(r, s, bytes, b);
  stream_synchronize(r, s);
  return bytes;
}

void pattern_expect_buffer(rig *r, const char *what, stream s, buffer b, const uint8_t *expected) {
  pattern_expect(r, what, pattern_download(r, s, b), expected, b.size_bytes);
}

void pattern_round_trip(rig *r, stream s, unsigned seed) {
  const buffer b = buffer_allocate(r, s.device, 256);
  pattern_expect_buffer(r, "what was read back", s, b, pattern_upload(r, s, b, seed));
}
