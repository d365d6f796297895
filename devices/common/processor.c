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

bool processor_is_slow_in_mkl(void) {
#ifdef __x86_64__
  __builtin_cpu_init();
  return !__builtin_cpu_is("intel") && __builtin_cpu_supports("avx2") &&
         __builtin_cpu_supports("fma");
#else
  return false;
#endif
}
