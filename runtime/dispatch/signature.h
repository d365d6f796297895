/* The geometry and the numbers of a call as words, to be the key of a cache. */
#ifndef GRAFT_SIGNATURE_H
#define GRAFT_SIGNATURE_H

#include "runtime/base/types.h"

enum { GRAFT_MAX_SIGNATURE_WORDS = 1024 };

/* A tensor's second word has its rank above so many flags. */
enum { GRAFT_SIGNATURE_FLAG_BITS = 4 };

/* `length` starts at 0. It goes on counting past the end of `words`, which marks the signature as
 * too long to cache. */
typedef struct graft_signature {
  size_t length;
  int64_t words[GRAFT_MAX_SIGNATURE_WORDS];
} graft_signature;

static inline void graft_signature_put(graft_signature *out, int64_t word) {
  if (out->length < GRAFT_MAX_SIGNATURE_WORDS) out->words[out->length] = word;
  out->length++;
}

/* Appends a value, whose tensors are graft_views. Unless `is_exact`, a float is reduced to
 * graft_signature_range_of. */
void graft_signature_put_value(graft_signature *out, const graft_value *value, bool is_exact);

/* Shape functions compare a number with zero, and with the ends of a dtype's range. Two numbers
 * have the same range if no such comparison tells them apart. */
int8_t graft_signature_range_of(double real);

/* The signature must not be too long. */
uint32_t graft_signature_hash(const graft_signature *signature);

#endif
