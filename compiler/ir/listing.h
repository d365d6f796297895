/* Which primitives a plugin that translates takes, and in which dtypes. */
#ifndef GRAFT_IR_LISTING_H
#define GRAFT_IR_LISTING_H

#include "compiler/ir/program.h"

typedef struct graft_listing {
  graft_dtype_set dtypes[GRAFT_PRIMITIVE_COUNT];
  graft_dtype_set matmul_dtypes, narrow_matmul_dtypes;
} graft_listing;

/* From graft_target.primitives, or its default. */
void graft_listing_read(const graft_target *target, graft_listing *out_listing);

/* Leaves out the primitives of the default listing that take or give indices. */
void graft_listing_drop_indices(graft_listing *listing);

/* GRAFT_PRIMITIVE_COUNT if none has that name. */
graft_primitive graft_primitive_find(const char *name);

/* Whether the primitive can be an instruction on values of that dtype. Never, for a device that
 * does not translate. */
bool graft_capabilities_list(const graft_capabilities *capabilities, graft_primitive primitive,
                             graft_dtype dtype);

/* The high-level ops that the program has as instructions, and that an expansion could replace.
 * `dot` stands for products of 16-bit floats. */
graft_primitive_set graft_program_whole_ops(graft_program *program);

/* Has programs do without these. */
void graft_capabilities_withdraw(graft_capabilities *capabilities, graft_primitive_set whole_ops);

#endif
