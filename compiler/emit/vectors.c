#include "compiler/emit/vectors.h"

#include <assert.h>

/* The elements of an int32 vector are unsigned, so that they wrap. */
static const struct {
  graft_dtype dtype;
  const char *element;
} kinds[GRAFT_VECTOR_DTYPE_COUNT] = {
    {GRAFT_DTYPE_FLOAT32, "float"},
    {GRAFT_DTYPE_FLOAT64, "double"},
    {GRAFT_DTYPE_INT32, "unsigned"},
};

static const char *const suffixes[] = {
    [GRAFT_VECTOR_TYPE] = "",        [GRAFT_VECTOR_MULTIPLY_ADD] = "_multiply_add",
    [GRAFT_VECTOR_SPLAT] = "_splat", [GRAFT_VECTOR_LOW] = "_low",
    [GRAFT_VECTOR_HIGH] = "_high",
};

void graft_vector_use(graft_vector_uses *uses, graft_kir_type type, graft_vector_part part,
                      FILE *file) {
  int32_t kind = 0;
  while (kind < GRAFT_VECTOR_DTYPE_COUNT - 1 && kinds[kind].dtype != type.dtype) kind++;
  assert(kinds[kind].dtype == type.dtype);
  const int32_t width = type.width ? type.width : 1;
  uses->parts[kind][__builtin_ctz((uint32_t)width)] |= (uint8_t)(1U << part);
  fprintf(file, "graft_%sx%d%s", graft_dtype_name(type.dtype), width, suffixes[part]);
}

/* The vector type has its element's alignment, and may alias its elements. */
static void define_type(const char *name, int32_t kind, int32_t width, FILE *file) {
  const int32_t element_bytes = (int32_t)graft_dtype_size_bytes(kinds[kind].dtype);
  fprintf(file, "typedef %s %s", kinds[kind].element, name);
  if (width > 1)
    fprintf(file, " __attribute__((vector_size(%d), aligned(%d), may_alias))",
            width * element_bytes, element_bytes);
  fputs(";\n", file);
}

static void define_function(const char *name, int32_t kind, int32_t width, graft_vector_part part,
                            const graft_dialect *dialect, FILE *file) {
  fprintf(file, "%s %s %s%s(", dialect->function, name, name, suffixes[part]);
  if (part == GRAFT_VECTOR_MULTIPLY_ADD) {
    fprintf(file, "%s a, %s b, %s c) {\n", name, name, name);
    fprintf(file, "typedef %s graft_element;\n{\n%s\n}\n}\n", kinds[kind].element,
            dialect->fast_multiply_add);
    return;
  }
  if (part == GRAFT_VECTOR_SPLAT)
    fprintf(file, "%s a", kinds[kind].element);
  else
    fprintf(file, "%s a, %s b", name, name);
  fprintf(file, ") {\n  const %s result = {", name);
  for (int32_t i = 0; i < width; i++) {
    fputs(i ? ", " : "", file);
    if (part == GRAFT_VECTOR_SPLAT)
      fputc('a', file);
    else
      fprintf(file, "%c[%d]", "ab"[i % 2], (i + (part == GRAFT_VECTOR_HIGH ? width : 0)) / 2);
  }
  fputs("};\n  return result;\n}\n", file);
}

void graft_vector_define(const graft_vector_uses *uses, const graft_dialect *dialect, FILE *file) {
  for (int32_t kind = 0; kind < GRAFT_VECTOR_DTYPE_COUNT; kind++) {
    for (int32_t log = 0; log < GRAFT_VECTOR_WIDTH_COUNT; log++) {
      const uint32_t parts = uses->parts[kind][log];
      if (!parts) continue;
      const int32_t width = 1 << log;
      char name[40];
      snprintf(name, sizeof name, "graft_%sx%d", graft_dtype_name(kinds[kind].dtype), width);
      define_type(name, kind, width, file);
      for (graft_vector_part part = GRAFT_VECTOR_MULTIPLY_ADD; part <= GRAFT_VECTOR_HIGH; part++)
        if (parts >> part & 1) define_function(name, kind, width, part, dialect, file);
    }
  }
}
