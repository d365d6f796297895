/* Rewrites a program for a plugin that translates, so that its instructions serve other sizes too.
 *
 * Each size that varies is padded to a bucket. The true size becomes a word of the launch, as does
 * each stride, offset and integer that varies. The padding holds garbage, which is masked wherever
 * it could reach a true element. See docs/internals/buckets.md. */
#ifndef GRAFT_BUCKETS_BUCKETING_H
#define GRAFT_BUCKETS_BUCKETING_H

#include "compiler/ir/program.h"

/* Which numbers of one instruction change from run to run. No size of 0 or 1 does. */
typedef struct graft_variation {
  graft_dims sizes, strides;
  bool offset, bits;
} graft_variation;

/* An exported program, for one arrangement of its tensors in storages. */
typedef struct graft_bound_program {
  graft_instruction *instructions;
  const void **attributes; /* By instruction. */
  int32_t instruction_count;

  graft_span *storages;
  const uint64_t *used_bytes; /* By storage. The rest of its allocation is slack. */
  size_t storage_count;

  /* The words of a launch are `word_count` that the run gives, and then these. */
  size_t word_count;
  uint64_t *added_words;
  size_t added_word_count;
} graft_bound_program;

/* `variations` is by instruction, or NULL if nothing varies. On entry, GRAFT_ACCESS_REPLACE means
 * that a storage's used bytes are overwritten, and on return that all of it is. The storages are
 * changed in place, and the new lists are in `arena`.
 * Failure: declines if padding would not be exact, or needs what the plugin does not list. It
 * never declines without `variations`. The storages may have changed all the same. */
graft_status graft_bucket_program(graft_bound_program *program, const graft_variation *variations,
                                  const graft_capabilities *capabilities, graft_arena *arena);

#endif
