/* The template for sort, argsort and topk. All three give the first elements of each sorted row.
 *
 * They sort keys: unsigned integers that are ordered as the op orders the elements, and that are
 * equal for ties. Each key travels with its index, from which its element is loaded at the end. */
#ifndef GRAFT_TEMPLATES_SORT_H
#define GRAFT_TEMPLATES_SORT_H

#include "compiler/templates/row.h"

graft_status graft_template_sort(graft_template *state);

/* For one lane, and for several. */
graft_status graft_sort_by_radix(graft_template *state);
graft_status graft_sort_by_merging(graft_template *state);

graft_dtype graft_sort_key_dtype(const graft_node *op);

/* How many of the lowest bits are the same in all keys. */
int32_t graft_sort_constant_bits(const graft_node *op);

/* A row of the operand, in the kernel that is being built. */
typedef struct graft_sort_source {
  graft_row row;
  graft_kir_value flip; /* All ones for a descending order, which so shares the kernel. */
} graft_sort_source;

graft_sort_source graft_sort_open_source(graft_template *state, graft_kir_value row_number);
graft_kir_value graft_sort_load_key(graft_template *state, const graft_sort_source *source,
                                    graft_kir_value at);

/* The same row of the results. */
typedef struct graft_sort_sink {
  graft_row source, values, indices; /* An argsort has only the last. */
} graft_sort_sink;

graft_sort_sink graft_sort_open_sink(graft_template *state, graft_kir_value row_number);

/* Puts the element with that index in its place. */
void graft_sort_store(graft_template *state, const graft_sort_sink *sink, graft_kir_value place,
                      graft_kir_value index);

#endif
