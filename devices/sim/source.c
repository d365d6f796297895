#include "sim/source.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "sim/dtype.h"
#include "sim/sim.h"

static const char int64_names[] =
    " long int64_t uint64_t size_t ptrdiff_t intptr_t uintptr_t intmax_t uintmax_t __int128 "
    "lrintf llrintf lroundf llroundf ";

/* Without their suffix, the functions of math.h take and give doubles. */
static const char float64_names[] =
    " double double_t acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc "
    "exp exp2 expm1 fabs floor fma fmax fmin fmod hypot lgamma log log10 log1p log2 nextafter pow "
    "rint round sin sinh sqrt tan tanh tgamma trunc ";

static bool is_among(const char *names, const char *start, size_t length) {
  for (const char *at = names; (at = memmem(at, strlen(at), start, length)); at++)
    if (at[-1] == ' ' && at[length] == ' ') return true;
  return false;
}

static bool has_any(const char *start, size_t length, const char *characters) {
  return strcspn(start, characters) < length;
}

static bool starts_number(const char *at) { return isdigit((unsigned char)at[*at == '.']); }

/* As C's preprocessor divides it, but for punctuation, which goes one character at a time. */
static size_t token_length(const char *start) {
  if (*start == '"') return 1 + strcspn(start + 1, "\"") + (strchr(start + 1, '"') != NULL);
  const bool is_number = starts_number(start);
  const char *end = start;
  while (isalnum((unsigned char)*end) || *end == '_' || (is_number && *end == '.') ||
         (is_number && (*end == '+' || *end == '-') && strchr("eEpP", end[-1])))
    end++;
  return end > start ? (size_t)(end - start) : 1;
}

static graft_dtype dtype_of_number(const char *start, size_t length) {
  const bool is_hexadecimal = has_any(start, length, "xX");
  if (has_any(start, length, is_hexadecimal ? "pP" : ".eE"))
    return tolower((unsigned char)start[length - 1]) == 'f' ? GRAFT_DTYPE_FLOAT32
                                                            : GRAFT_DTYPE_FLOAT64;
  const bool may_be_unsigned = *start == '0' || has_any(start, length, "uU");
  const bool fits = strtoull(start, NULL, 0) <= (may_be_unsigned ? UINT32_MAX : INT32_MAX);
  return fits && !has_any(start, length, "lL") ? GRAFT_DTYPE_INT32 : GRAFT_DTYPE_INT64;
}

static graft_dtype dtype_of_token(const char *start, size_t length) {
  if (starts_number(start)) return dtype_of_number(start, length);
  if (!isalpha((unsigned char)*start) && *start != '_') return GRAFT_DTYPE_UNKNOWN;
  if (is_among(int64_names, start, length)) return GRAFT_DTYPE_INT64;
  return is_among(float64_names, start, length) ? GRAFT_DTYPE_FLOAT64 : GRAFT_DTYPE_UNKNOWN;
}

graft_status sim_source_check(const char *source, graft_dtype_set missing) {
  missing &= SIM_SOURCE_DTYPES;
  int line = 1;
  for (const char *at = source; missing && *at; at += token_length(at)) {
    const graft_dtype dtype = dtype_of_token(at, token_length(at));
    if (missing & GRAFT_DTYPE_BIT(dtype))
      return sim_host->fail(GRAFT_CODE_FAILED, "line %d: '%.*s' needs %s, which the device lacks",
                            line, (int)token_length(at), at, sim_dtype_names[dtype]);
    line += *at == '\n';
  }
  return NULL;
}
