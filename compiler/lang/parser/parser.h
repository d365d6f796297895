/* Parses and checks formula files. It is a tool of the build and of the tests, and no part of the
 * library: it needs only standard C, and ends the process if memory runs out. */
#ifndef GRAFT_LANG_PARSER_H
#define GRAFT_LANG_PARSER_H

#include "compiler/lang/syntax.h"

typedef struct graft_parser graft_parser;

graft_parser *graft_parser_create(void);
void graft_parser_release(graft_parser *parser);

/* Adds a file. Later files see the functions of one that `is_prelude`.
 * Ownership: `name` and `text` are copied.
 * Failure: returns "name:line: error: ...", which the parser owns. Later calls return the same. */
const char *graft_parser_add(graft_parser *parser, const char *name, const char *text,
                             bool is_prelude);

/* The same for a file on disk. */
const char *graft_parser_add_file(graft_parser *parser, const char *path, bool is_prelude);

/* After the last file: an error if a function of the prelude is never used, and otherwise NULL. */
const char *graft_parser_finish(graft_parser *parser);

/* Points into the parser, until the next call that changes it. */
graft_formulas graft_parser_formulas(const graft_parser *parser);

#endif
