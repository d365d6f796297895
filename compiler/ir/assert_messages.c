#include "compiler/ir/assert_messages.h"

#include <string.h>

void graft_complaints_write(FILE *texts, const char *origin, const char *complaint) {
  if (origin) fprintf(texts, "%s: ", origin);
  fwrite(complaint, 1, strlen(complaint) + 1, texts);
}
