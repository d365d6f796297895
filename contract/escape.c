#include "contract/escape.h"

#include <stdio.h>
#include <string.h>

void escape_text(const char *text, char *out_text, size_t out_bytes) {
  if (!out_bytes) return;
  size_t used = 0;
  for (; *text; text++) {
    const unsigned char byte = (unsigned char)*text;
    char piece[sizeof "\\xff"] = {*text};
    if (byte < ' ' || byte > '~') snprintf(piece, sizeof piece, "\\x%02x", byte);
    const size_t length = strlen(piece);
    if (used + length >= out_bytes) break;
    memcpy(out_text + used, piece, length);
    used += length;
  }
  out_text[used] = '\0';
}
