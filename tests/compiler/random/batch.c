#include "tests/compiler/random/batch.h"

#include <dlfcn.h>
#include <graft/program.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/testing.h"

#define FLAGS                                                                               \
  "-w -fopenmp-simd -ffp-contract=off -fsanitize=signed-integer-overflow,bounds,alignment " \
  "-fsanitize-undefined-trap-on-error -shared -fPIC"

struct batch {
  uint32_t lanes;
  pthread_mutex_t mutex;
  batch_kernel *kernels; /* The newest first. */
};

batch *batch_create(uint32_t lanes) {
  batch *self = malloc(sizeof *self);
  GRAFT_EXPECT(self);
  *self = (batch){.lanes = lanes};
  pthread_mutex_init(&self->mutex, NULL);
  return self;
}

void batch_release(batch *self) {
  while (self->kernels) {
    batch_kernel *kernel = self->kernels;
    self->kernels = kernel->next;
    free(kernel->source);
    free(kernel);
  }
  pthread_mutex_destroy(&self->mutex);
  free(self);
}

batch_kernel *batch_add(batch *self, const char *source) {
  batch_kernel *kernel = malloc(sizeof *kernel);
  GRAFT_EXPECT(kernel);
  pthread_mutex_lock(&self->mutex);
  *kernel = (batch_kernel){.source = strdup(source), .next = self->kernels};
  self->kernels = kernel;
  pthread_mutex_unlock(&self->mutex);
  GRAFT_EXPECT(kernel->source);
  return kernel;
}

/* Where the support functions end, which many kernels share. */
static const char *own_part(const batch_kernel *kernel) {
  const char *found = strstr(kernel->source, "} graft_words;");
  GRAFT_EXPECT(found);
  while (found[-1] != '\n') found--;
  return found;
}

/* A definition runs to the end of the first line at which its braces are closed. */
static size_t definition_length(const char *start) {
  const char *end = start;
  for (int depth = 0; depth || *end != '\n'; end++) depth += (*end == '{') - (*end == '}');
  return (size_t)(end - start) + 1;
}

static void write_support(const batch_kernel *first, FILE *out) {
  char *text = NULL;
  size_t size_bytes = 0;
  FILE *file = open_memstream(&text, &size_bytes);
  GRAFT_EXPECT(file);
  for (const batch_kernel *kernel = first; kernel && !kernel->function; kernel = kernel->next) {
    const char *end = own_part(kernel);
    for (const char *at = kernel->source; at < end; at += definition_length(at)) {
      GRAFT_EXPECT(!fflush(file));
      const bool is_conditional = !strncmp(at, "#if", 3) || !strncmp(at, "#e", 2);
      if (is_conditional || !memmem(text, size_bytes, at, definition_length(at)))
        fwrite(at, 1, definition_length(at), file);
    }
  }
  GRAFT_EXPECT(!fclose(file));
  fputs(text, out);
  free(text);
}

/* Defines run<number>, which has the type of batch_kernel.function. */
static void write_kernel(const batch_kernel *kernel, int number, FILE *file) {
  const char *text = own_part(kernel), *entry = strstr(text, GRAFT_PROGRAM_ENTRY "(");
  const char *words = strstr(entry, "graft_words words) {");
  fprintf(file, "#define graft_kernel kernel%d\n", number);
  fprintf(file, "#define graft_words words%d\n#define SECTION \"shared%d\"\n", number, number);
  fputs(text, file);
  fprintf(file, "void run%d(void *const *buffers, const void *words, long long a, long long b) {\n",
          number);
  fputs("  graft_kernel(", file);
  for (int buffer = 0; words && entry < words; entry++)
    if (*entry == ',') fprintf(file, "buffers[%d], ", buffer++);
  fputs(words ? "*(const graft_words *)words);\n}\n" : "buffers, words, a, b);\n}\n", file);
  if (strstr(text, BATCH_SHARED))
    fprintf(file,
            "extern char __start_shared%d[] __attribute__((weak)), __stop_shared%d[] "
            "__attribute__((weak));\n"
            "char *bounds%d[] = {__start_shared%d, __stop_shared%d};\n",
            number, number, number, number, number);
  fputs("#undef graft_kernel\n#undef graft_words\n#undef SECTION\n", file);
}

static void *find_symbol(void *library, const char *stem, int number) {
  char name[32];
  snprintf(name, sizeof name, "%s%d", stem, number);
  return dlsym(library, name);
}

void batch_compile(batch *self) {
  char folder[] = "/tmp/graft-random-XXXXXX", source[64], output[64], command[512];
  GRAFT_EXPECT(mkdtemp(folder));
  snprintf(source, sizeof source, "%s/kernels.c", folder);
  snprintf(output, sizeof output, "%s/kernels.so", folder);
  FILE *file = fopen(source, "w");
  GRAFT_EXPECT(file);
  if (self->lanes) fprintf(file, "#define GRAFT_LANES %u\n", self->lanes);
  write_support(self->kernels, file);
  int number = 0;
  for (batch_kernel *kernel = self->kernels; kernel && !kernel->function; kernel = kernel->next)
    write_kernel(kernel, number++, file);
  GRAFT_EXPECT(!fclose(file));

  snprintf(command, sizeof command, "${RANDOM_CC:-cc -O0} " FLAGS " %s -lm -o %s", source, output);
  GRAFT_EXPECT(system(command) == 0); /* NOLINT(cert-env33-c) */
  void *library = dlopen(output, RTLD_NOW);
  if (!library) fprintf(stderr, "%s\n", dlerror());
  GRAFT_EXPECT(library && !unlink(source) && !unlink(output) && !rmdir(folder));

  number = 0;
  for (batch_kernel *kernel = self->kernels; kernel && !kernel->function; kernel = kernel->next) {
    void *function = find_symbol(library, "run", number);
    char **bounds = find_symbol(library, "bounds", number++);
    GRAFT_EXPECT(function);
    memcpy(&kernel->function, &function, sizeof function);
    kernel->shared = bounds ? bounds[0] : NULL;
    kernel->shared_bytes = bounds ? (size_t)(bounds[1] - bounds[0]) : 0;
  }
}
