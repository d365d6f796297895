/* The templates for eigh, svd and schur. Each is one launch, in which a lane reduces a matrix by
 * Householder reflections and then makes implicit QR sweeps until all of it has deflated. See
 * docs/internals/spectral.md. */
#ifndef GRAFT_TEMPLATES_SPECTRAL_SPECTRAL_H
#define GRAFT_TEMPLATES_SPECTRAL_SPECTRAL_H

#include "compiler/templates/template.h"

bool graft_template_accepts_spectral(const graft_target *target, const graft_node *op);

graft_status graft_template_eigh(graft_template *state);
graft_status graft_template_svd(graft_template *state);
graft_status graft_template_schur(graft_template *state);

#endif
