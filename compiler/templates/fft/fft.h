/* The template for fft. See docs/internals/fft.md. */
#ifndef GRAFT_TEMPLATES_FFT_FFT_H
#define GRAFT_TEMPLATES_FFT_FFT_H

#include "compiler/templates/template.h"

/* It takes lengths with no large prime factor, but real transforms only if they fit a tile. The
 * expansion reduces the others to those. */
bool graft_template_accepts_fft(const graft_target *target, const graft_node *op);
graft_status graft_template_fft(graft_template *context);

#endif
