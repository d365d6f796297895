/* How skewed_pjrt.c reads and changes StableHLO in MLIR's generic form, which has an op a line. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *find_before(const char *start, const char *end, const char *text) {
  return memmem(start, (size_t)(end - start), text, strlen(text));
}

/* Whether a value's element type ends so. Attributes, as in `dense<0> : tensor<2xi64>`, do not
 * count. */
static bool has_values_of(const char *source, const char *type) {
  for (const char *at = source; (at = strstr(at, "tensor<")); at++) {
    const bool is_attribute = at - source >= 4 && !strncmp(at - 4, "> : ", 4);
    if (!is_attribute && !strncmp(strchr(at, '>') - strlen(type), type, strlen(type))) return true;
  }
  return false;
}

/* Whether a sort's region is more than a comparison and a return. */
static bool has_compound_comparator(const char *source) {
  for (const char *at = source; (at = strstr(at, "\"stablehlo.sort\""));) {
    const char *end = strstr(at, "})");
    int count = 0;
    for (const char *op = at; (op = find_before(op + 1, end, "\"stablehlo."));) count++;
    if (count > 2) return true;
    at = end;
  }
  return false;
}

/* The element type of the tensor type at `type`. */
static const char *element_of(const char *type) {
  const char *sizes = strchr(type, '<') + 1;
  return sizes + strspn(sizes, "0123456789x");
}

/* A copy, for free(), which rounds each float before it converts that to an integer. */
static char *with_rounded_conversions(const char *source) {
  char *copy;
  size_t size_bytes;
  FILE *text = open_memstream(&copy, &size_bytes);
  for (const char *line = source, *end; *line; line = end) {
    end = strchrnul(line, '\n');
    end += *end == '\n';
    char result[64], operand[64], from[256], to[256];
    char *one = strndup(line, (size_t)(end - line));
    const int found = sscanf(one, " %%%63s = \"stablehlo.convert\"(%63[^)]) : (%255[^)]) -> %255s",
                             result, operand, from, to);
    if (found == 4 && strchr("fb", *element_of(from)) && strchr("iu", *element_of(to))) {
      fprintf(text, "  %%round%s = \"stablehlo.round_nearest_even\"(%s) : (%s) -> %s\n", result,
              operand, from, from);
      fprintf(text, "  %%%s = \"stablehlo.convert\"(%%round%s) : (%s) -> %s\n", result, result,
              from, to);
    } else {
      fputs(one, text);
    }
    free(one);
  }
  fclose(text);
  return copy;
}
