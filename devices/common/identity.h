/* Parts of a graft_target.identity, each written after "; ". */
#ifndef GRAFT_DEVICES_COMMON_IDENTITY_H
#define GRAFT_DEVICES_COMMON_IDENTITY_H

#include <stdio.h>

/* Writes an environment variable's name and value, if it is set. */
void identity_write_variable(FILE *text, const char *name);

/* Writes the file's size and mtime, if `path` is a regular file. */
void identity_write_file(FILE *text, const char *path);

/* The same, for the program that a shell would run for `name`. */
void identity_write_program(FILE *text, const char *name);

#endif
