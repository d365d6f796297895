#include "compiler/ir/assert_messages.h"

#include <string.h>

void graft_assert_messages_write(FILE *texts, const char *origin, const char *message) {
  if (origin) fprintf(texts, "%s: ", origin);
  fwrite(message, 1, strlen(message) + 1, texts);
}
