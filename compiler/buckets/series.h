/* Decides which runs of a device that translates get a padded program.
 *
 * A series is a set of runs whose programs have one structure, and whose sizes are near each other.
 * Each distinct set of sizes is a member. Once a series has many members, its runs are padded along
 * the sizes in which the members differ, and allocations of those magnitudes get size classes.
 * A member that keeps coming back is steady: it has its exact program and exact allocations.
 *
 * All of this is a guess about what comes next, so the table is bounded, and forgets. A wrong guess
 * costs time, and never changes a result. Threads: any. */
#ifndef GRAFT_BUCKETS_SERIES_H
#define GRAFT_BUCKETS_SERIES_H

#include "compiler/buckets/bucketing.h"
#include "compiler/emit/export.h"

typedef struct graft_series_table graft_series_table;

/* Hashes of a program: of all but its figures, and of those. Its figures are its sizes, strides,
 * offsets and integer constants. */
typedef struct graft_program_hashes {
  uint64_t structure, figures;
} graft_program_hashes;

typedef struct graft_sized_run {
  const graft_export *program;
  graft_program_hashes hashes;
  const uint64_t *storage_bytes; /* By buffer, without slack. 0 if it is unused. */
  bool has_slack;
} graft_sized_run;

/* Finds a series for as long as the table keeps it. A zeroed one finds none. */
typedef struct graft_series_ticket {
  uint32_t index, serial;
} graft_series_ticket;

/* NULL if there is no memory. `release` accepts NULL. */
graft_series_table *graft_series_table_create(graft_device *device);
void graft_series_table_release(graft_series_table *table);

graft_program_hashes graft_series_hash(const graft_export *program);

/* Call for every run. Returns whether to pad it. A steady run gets a zeroed ticket. */
bool graft_series_note_run(graft_series_table *table, const graft_sized_run *run,
                           graft_series_ticket *out_ticket);

/* What varies in the series, by instruction. Declines if the series has been forgotten. */
graft_status graft_series_variations(graft_series_table *table, graft_series_ticket ticket,
                                     const graft_export *program, graft_variation *out_variations);

/* The series cannot be padded. */
void graft_series_keep_exact(graft_series_table *table, graft_series_ticket ticket);

/* A run has needed a new kernel. Warns, once for the device, if most members of a long series have.
 */
void graft_series_note_compile(graft_series_table *table, graft_series_ticket ticket,
                               const char *op);

#endif
