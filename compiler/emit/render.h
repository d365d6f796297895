/* Writes a step as source in a device's dialect. Sizes, strides, offsets and parameters stay out of
 * the source, so that it serves other shapes too. */
#ifndef GRAFT_PROGRAM_RENDER_H
#define GRAFT_PROGRAM_RENDER_H

#include <graft/program.h>

#include "compiler/exec/run.h"
#include "compiler/schedule/space.h"

enum { GRAFT_MAX_WORDS = 512 };

typedef struct graft_rendering {
  char *source; /* Goes to free(). */
  /* If there are more groups than one launch may have, the last word is the number of a launch's
   * first. Other kernels have no such word, and so pay nothing for the limit. */
  uint64_t group_count, most_groups;
  int32_t slot_count, word_count;
  int32_t slots[GRAFT_MAX_WORDS];
  graft_word words[GRAFT_MAX_WORDS];
} graft_rendering;

/* For the steps of one schedule. The target's defaults have been filled in. The
 * complaint of each check goes to `complaints` with a NUL, and its number is added to its token. */
typedef struct graft_renderer graft_renderer;
graft_renderer *graft_renderer_create(graft_program *program, const graft_schedule *schedule,
                                      const graft_target *target, FILE *complaints);

/* Declines if the kernel's arguments would not fit. */
graft_status graft_render(graft_renderer *renderer, const graft_step *step, graft_rendering *out);

#endif
