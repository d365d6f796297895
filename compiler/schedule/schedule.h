/* A schedule: how one kernel divides its iteration domain among groups, lanes and loops. */
#ifndef GRAFT_SCHEDULE_SCHEDULE_H
#define GRAFT_SCHEDULE_SCHEDULE_H

#include "compiler/schedule/tunables.h"

typedef enum graft_schedule_kind {
  /* Groups of one lane, as on a CPU. The innermost loop over rows counts columns, and the others
   * together count lines. A group takes a tile of lines and columns. Its innermost loop runs... */
  GRAFT_SCHEDULE_ALONG,  /* ...along each row in turn; */
  GRAFT_SCHEDULE_ACROSS, /* ...or across the columns, with an array for each accumulator. */

  GRAFT_SCHEDULE_SQUARES, /* One lane, and a transposing copy, in squares of vector registers. */

  /* Groups of several lanes, as on a GPU. A lane takes one row, or some lanes share one. */
  GRAFT_SCHEDULE_LANES,

  /* Likewise, with no reduction. A group turns a tile of some loads round in workgroup memory. */
  GRAFT_SCHEDULE_TRANSPOSED,

  /* A scatter whose result must not depend on timing. A lane takes whole rows, in order. */
  GRAFT_SCHEDULE_ORDERED,

  GRAFT_SCHEDULE_TILED, /* A contraction, for groups of one lane or of several. */
} graft_schedule_kind;

enum { GRAFT_STRIP_LINES = 256 }; /* A transposition on a CPU goes through strips of this height. */

/* Every choice that is made for a kernel, as plain data. The lowering to kernel IR sees this and
 * not the target, so a search can try other values without touching the lowering.
 *
 * The fields marked "argument" reach the kernel at launch. The others are part of its source, and
 * take few values, so that a new shape compiles nothing. */
typedef struct graft_schedule {
  graft_schedule_kind kind;
  graft_domain domain; /* The analysis's, perhaps with loops moved or added. */
  graft_dtype index_dtype;
  graft_dims inner_loops;       /* Those that the kernel's innermost loop goes through. */
  graft_dims specialized_loops; /* In these, a stride of 0 or 1 is a constant, not an argument. */
  int32_t block_length;         /* The terms that a sum adds plainly between two Kahan steps. */

  uint32_t lanes;
  uint64_t group_count;
  uint64_t launch_groups; /* The most of one launch. With fewer than `group_count`, see lower.h. */

  bool has_own_maths;     /* float32 exp, log, tanh and erf are Graft's, which can be vectorised. */
  bool corrects_division; /* float32 quotients and square roots are corrected. */
  bool has_atomic_add;    /* Scatters use the dialect's. */
  uint32_t subgroup_lanes; /* If not 0, reductions exchange values within subgroups. */

  /* ALONG and ACROSS. */
  struct {
    int64_t lines, columns; /* Arguments. */
    int32_t strip_columns;  /* If not 0, the tile is done in strips of this many columns. */
    bool is_vectorized;
  } tile;

  /* ALONG. Costly values that a later sweep needs again are cached in arrays. */
  struct {
    int32_t cache_count, cache_length;
  } along;

  /* ACROSS. A step is one position along the rows. */
  struct {
    int32_t array_length;                 /* No less than `tile.columns`. */
    int32_t bundle_steps, bundle_columns; /* So many steps take turns over so many columns. */
    int32_t unrolled_steps;               /* In one iteration of the innermost loop... */
    uint32_t unrolled_sweeps;             /* ...of the sweeps that have a bit here. */
  } across;

  /* SQUARES. All but the width are arguments. */
  struct {
    int32_t width;
    int64_t strips_down, strip_count, group_strips;
  } squares;

  /* LANES. */
  uint32_t row_lanes;     /* How many share a row: a power of two, and an argument. */
  bool has_adjacent_rows; /* Adjacent lanes take adjacent rows, so those of one row lie apart. */

  /* LANES. With a `length`, a lane takes so many elements of the last loop at once, and in `domain`
   * that loop counts such chunks. */
  struct {
    int32_t length;
    int64_t loop_size; /* In elements. An argument. */
    /* An argument. Chunks would not be aligned in all tensors, so a lane's elements lie apart, and
     * those of adjacent lanes are adjacent. */
    bool is_interleaved;
  } chunk;

  /* TRANSPOSED. In `domain`, the last two loops count tiles. */
  struct {
    int32_t tile_length;
    int64_t lines, columns; /* The sizes of those loops in elements. Arguments. */
    uint64_t staged;        /* A bit for each access that goes through workgroup memory. */
  } transposed;

  int64_t lane_rows; /* ORDERED. How many rows a lane takes. An argument. */

  /* TILED. */
  graft_contraction contraction;
  atomic_uint_fast64_t *tuning_count; /* Counts its launches for `graft tune`, or is NULL. */
} graft_schedule;

/* For the region that was analysed last. The target's defaults have been filled in. False if no
 * schedule fits the region. */
bool graft_schedule_choose(const graft_target *target, const graft_analysis *analysis,
                           graft_schedule *out_schedule);

/* One line. */
void graft_schedule_print(const graft_schedule *schedule, FILE *file);

#endif
