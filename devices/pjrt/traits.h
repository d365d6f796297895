/* What a library can do, found by running tiny programs on it.
 *
 * PJRT has no way to ask, a name says nothing of next year's version, and some libraries take a
 * 64-bit program and then compute it in 32 bits. So each probe's result is checked. A library that
 * has everything compiles one program, with all the probes in it. */
#ifndef GRAFT_DEVICES_PJRT_TRAITS_H
#define GRAFT_DEVICES_PJRT_TRAITS_H

#include <stdio.h>

#include "pjrt/api.h"

struct pjrt_device;

/* Zero describes XLA's own plugins. */
typedef struct pjrt_traits {
  bool lacks_int64;   /* Signed and unsigned. */
  bool lacks_float64; /* Also if it lacks int64, since a float64's bits are handled as integers. */
  bool lacks_reduce_precision;
  bool rounds_conversions;    /* From a float to an integer, which should truncate. */
  uint32_t refused_overrides; /* A bit for each of those in compile_options.c. */
} pjrt_traits;

/* Fills pjrt.traits, if this is the first device, and the device's `needs_assignment`.
 * Threads: one at a time, as the host opens devices.
 * Failure: the library cannot run even a program that returns a constant. */
graft_status pjrt_traits_probe(struct pjrt_device *device);

graft_dtype_set pjrt_traits_missing_dtypes(const pjrt_traits *traits);

/* As a part of the identity. */
void pjrt_traits_write(FILE *text, const pjrt_traits *traits);

#endif
