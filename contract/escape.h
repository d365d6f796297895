/* Keeps a plugin's text from breaking a line of output, or steering a terminal. */
#ifndef CONTRACT_ESCAPE_H
#define CONTRACT_ESCAPE_H

#include <stddef.h>

/* Copies as much as fits, with \xNN for each byte that is not printable ASCII. */
void escape_text(const char *text, char *out_text, size_t out_bytes);

#endif
