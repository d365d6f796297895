/* Parts of a graft_target.identity, each written after "; ". */
#ifndef GRAFT_DEVICES_COMMON_IDENTITY_H
#define GRAFT_DEVICES_COMMON_IDENTITY_H

#include <stdio.h>

/* Its name and value, if it is set. */
void identity_write_variable(FILE *text, const char *name);

/* Its size and the time of its last change, if `path` leads to a regular file. */
void identity_write_file(FILE *text, const char *path);

/* Likewise, of the file that a shell would run for `name`. */
void identity_write_program(FILE *text, const char *name);

#endif
