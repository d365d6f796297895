/* The template for scan. */
#ifndef GRAFT_TEMPLATES_SCAN_H
#define GRAFT_TEMPLATES_SCAN_H

#include "compiler/templates/template.h"

graft_status graft_template_scan(graft_template *state);

#endif
