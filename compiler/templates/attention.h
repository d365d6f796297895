/* Fused attention, forward and backward, in memory that is linear in the length. */
#ifndef GRAFT_TEMPLATES_ATTENTION_H
#define GRAFT_TEMPLATES_ATTENTION_H

#include "compiler/templates/template.h"

bool graft_template_accepts_attention(const graft_target *target, const graft_node *op);

graft_status graft_template_attention(graft_template *state);
graft_status graft_template_attention_backward(graft_template *state);

#endif
