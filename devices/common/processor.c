#include "common/processor.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *processor_features(void) {
  FILE *processors = fopen("/proc/cpuinfo", "re");
  if (!processors) return NULL;
  char *line = NULL, *found = NULL;
  size_t capacity = 0;
  while (!found && getline(&line, &capacity, processors) > 0)
    if (!strncmp(line, "flags", strlen("flags")) || !strncmp(line, "Features", strlen("Features")))
      found = line;
  fclose(processors);
  if (!found) free(line);
  return found;
}

uint32_t processor_vector_registers(uint32_t vector_bytes) {
#ifdef __x86_64__
  return vector_bytes == 64 ? 32 : 16;
#else
  return 32;
#endif
}
